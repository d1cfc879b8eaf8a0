"""Generated functions that can be called from Python."""

from __future__ import annotations

import ctypes
import numbers
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import ExecutionError, InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.host import thread_count
from tensormill.runtime import tensors
from tensormill.runtime.abi import Argument, Context, DLTensor, Entry, Kind
from tensormill.runtime.native_code import NativeCode


class Module:
    """Loaded code with its constants. Its functions may be called from several threads at once."""

    def __init__(
        self, code: NativeCode, constants: np.ndarray | None = None, threads: int | None = None
    ) -> None:
        self.code = code
        self.constants = np.empty(0, np.uint8) if constants is None else constants
        self.threads = thread_count(threads)
        self._idle: list[Context] = []  # each keeps the memory of the last call that it served
        weakref.finalize(
            self, _release, self._idle
        ).atexit = False  # a daemon thread may be running

    @cached_property
    def _entries(self) -> dict[str, Any]:
        # Loading waits for the first call, since code for another machine can still be saved.
        library = self.code.load()
        entries = {name: Entry(library[symbol]) for name, symbol in self.code.entries.items()}
        for entry in entries.values():
            entry.library = library  # type: ignore[attr-defined]
        return entries

    def __getitem__(self, name: str) -> Callable[..., None]:
        """A function of dense NumPy arrays, which it may write to, and of numbers."""
        if name not in self.code.entries:
            hint = did_you_mean(name, self.code.entries)
            raise InvalidValueError(f"the module has no function {name!r}", hint=hint)
        return partial(self._call_with_arrays, name)

    def __call__(self, *args: Any) -> None:
        """Call the only function, or else `main`."""
        names = list(self.code.entries)
        self[names[0] if len(names) == 1 else "main"](*args)

    def _call_with_arrays(self, name: str, *args: Any) -> None:
        for position, arg in enumerate(args):
            if isinstance(arg, np.ndarray) and not (tensors.is_dense(arg) and arg.flags.writeable):
                raise InvalidValueError(
                    f"argument {position} must be contiguous, aligned and writable"
                )
        self.invoke(name, [tensors.describe(a) if isinstance(a, np.ndarray) else a for a in args])

    def invoke(self, name: str, args: Sequence[DLTensor | float]) -> None:
        """Call an entry point, and raise the failure that it records."""
        entry = self._entries[name]
        packed = (Argument * len(args))()
        for slot, arg in zip(packed, args):
            if isinstance(arg, DLTensor):
                slot.kind, slot.payload.pointer = Kind.TENSOR, ctypes.pointer(arg)
            elif isinstance(arg, numbers.Integral) and -(2**63) <= int(arg) < 2**63:
                slot.kind, slot.payload.integer = Kind.INTEGER, int(arg)
            elif isinstance(arg, numbers.Real):
                slot.kind, slot.payload.real = Kind.REAL, float(arg)
            else:
                raise InvalidTypeError(f"a {type(arg).__name__} cannot be passed to {name!r}")
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context(self.threads, self.constants.ctypes.data)
        try:
            if entry(context, packed, len(args)):
                raise _failure(context)
        finally:
            context.failed, context.place = 0, None
            self._idle.append(context)


class _Shown(int):
    def __format__(self, spec: str) -> str:
        return DataType.describe_dlpack(self) if spec == "dtype" else str(int(self))


def _failure(context: Context) -> ExecutionError:
    message = context.message.decode().format(*map(_Shown, context.shown))
    return ExecutionError(message, at=context.place.decode() if context.place else None)


def _release(contexts: list[Context]) -> None:
    while contexts:
        context = contexts.pop()
        tensors.free(context.arena)
        tensors.free(context.scratch)
