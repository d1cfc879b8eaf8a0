"""Calls from Python to generated code, and from there to the registry's functions."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from tensormill.base.dtype import DataType
from tensormill.base.errors import ExecutionError, InvalidTypeError, TVMError, located
from tensormill.base.registry import PackedFunc, get_global_func
from tensormill.runtime import allocation
from tensormill.runtime.abi import Argument, Callback, Context, Entry, Kind
from tensormill.runtime.arguments import PACKERS, pack, pack_any, unpack
from tensormill.runtime.devices import describe_device
from tensormill.runtime.gpu.arrays import Array
from tensormill.runtime.interrupts import InterruptGuard
from tensormill.runtime.ndarray import Tensor


class Frame:
    """The state of one call in progress. It keeps its memory for the next call that it serves."""

    finish: Callable[[], None] | None = None  # what is left to do when the code has returned

    def __init__(self, threads: int, constants: int) -> None:
        self.context = Context(threads, constants, _CALLBACK_ADDRESS, id(self))
        self.result = Argument()
        self.context_address = ctypes.c_void_p(ctypes.addressof(self.context))
        self.result_address = ctypes.c_void_p(ctypes.addressof(self.result))
        self.kept: list[Any] = []
        self.raised: BaseException | None = None
        # Not at exit, when a daemon thread may still be running.
        weakref.finalize(self, _release, self.context).atexit = False

    def packed_function(self, name: str) -> Callable[..., Any]:
        return get_global_func(name)

    def take_failure(self, function: str | None) -> BaseException:
        """The error that ended the call. The frame is then fit for another."""
        context, error = self.context, self.raised
        if error is None:
            message = context.message.decode().format(*map(_Shown, context.shown))
            error = ExecutionError(
                message, at=context.place.decode() if context.place else function
            )
        context.failed, context.place, self.raised = 0, None, None
        return error


class Frames(NamedTuple):
    """What the functions of a module share, on one device."""

    constants: Array
    new: Callable[[], Frame]
    idle: list[Frame]


class _Shown(int):
    def __format__(self, spec: str) -> str:
        describe = {"dtype": DataType.describe_dlpack, "device": describe_device}.get(spec, str)
        return describe(int(self))


def _release(context: Context) -> None:
    allocation.free(context.arena)
    allocation.free(context.scratch)


class NativeFunction(PackedFunc):
    """An entry point of a module. It checks its arguments, and returns what `T.ret` gives."""

    def __init__(self, name: str, address: int, library: object, frames: Frames) -> None:
        self._name = name
        self._entry = Entry(address)
        self._library = library  # keeps the code in memory
        self._idle, self._new_frame = frames.idle, frames.new
        self._constants = frames.constants  # likewise

    def __call__(self, *args: Any) -> Any:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        kept, packed = frame.kept, b""
        try:
            try:
                for arg in args:
                    if type(arg) is Tensor:
                        packed += arg.packed
                    else:
                        packed += PACKERS.get(type(arg), pack_any)(arg, kept)
            except TVMError as error:
                error.at = f"argument {len(packed) // ctypes.sizeof(Argument)} of {self._name!r}"
                raise
            try:
                if self._entry(frame.context_address, packed, len(args), frame.result_address):
                    raise frame.take_failure(self._place)
            finally:
                if frame.finish is not None:
                    frame.finish()
            return unpack(frame.result) if frame.result.kind else None
        finally:
            if frame.context.failed:  # an interrupt came before the failure was read
                frame.take_failure(None)
            kept.clear()
            self._idle.append(frame)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            f"the function {self._name!r} cannot be pickled apart from its module",
            hint="pass the module, and look the function up in it",
        )

    @property
    def _place(self) -> str | None:
        return None if self._name == "main" else f"the call of {self._name!r}"

    def __repr__(self) -> str:
        return f"<PackedFunc {self._name}>"


class CallingFunction(NativeFunction):
    """An entry point that makes packed calls."""

    def __call__(self, *args: Any) -> Any:
        with guarding_callbacks():
            return super().__call__(*args)


def guarding_callbacks() -> InterruptGuard:
    """In this context, Ctrl-C on the way into a callback fails the call that made it."""
    return InterruptGuard(_keep_for_callback)


def _keep_for_callback(running: FrameType, error: BaseException) -> bool:
    if running.f_code is not _call_registered.__code__ or "args" in running.f_locals:
        return False
    _frame_of(running.f_locals["caller"]).raised = error
    return True


def _frame_of(caller: int) -> Frame:
    return ctypes.cast(caller, ctypes.py_object).value


def _call_registered(caller: int, name: bytes, arguments: int, count: int, result: int) -> int:
    """What a packed call runs, on any of the pool's threads. It must not raise."""
    args: list[Any] = []
    try:
        if (frame := _frame_of(caller)).raised is not None:
            return 1
        try:
            function = frame.packed_function(name.decode())
            args.extend(map(unpack, (Argument * count).from_address(arguments)))
            value = function(*args)
            if Argument.from_address(result).kind != Kind.NONE:  # the caller uses the result
                with located(f"the result of {name.decode()!r}"):
                    ctypes.memmove(result, pack(value, frame.kept), ctypes.sizeof(Argument))
        finally:
            for arg in args:
                if isinstance(arg, Tensor):
                    arg.expire()
    except BaseException as error:
        frame = _frame_of(caller)
        frame.raised = frame.raised or error
        return 1
    return 0


_CALLBACK = Callback(_call_registered)
_CALLBACK_ADDRESS = ctypes.cast(_CALLBACK, ctypes.c_void_p).value
