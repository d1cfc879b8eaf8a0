"""What a user has set up in this process, and a worker needs too."""

from __future__ import annotations

import functools
import importlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle

from tensormill.base.errors import InvalidTypeError
from tensormill.base.registry import get_global_func, register_global_func
from tensormill.ir import IRModule, walk
from tensormill.ir.transform import PassContext
from tensormill.schedule.tensor_intrin import inherit_intrinsics, known_intrinsics
from tensormill.target import Target, kinds
from tensormill.tir import PrimFunc, StringImm

# What the nursery of the tuner's workers imports.
PRELOADED = ("tensormill.meta_schedule.builder.compiling", "tensormill.meta_schedule.runner.bench")
_AS_TVM = "tensormill.as_tvm"


def pickled(value: object, what: str) -> bytes:
    """A script's own functions and classes go by value, so a worker never runs the script."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InvalidTypeError(f"{what} cannot be sent to a worker process: {error}") from error


@functools.lru_cache(32)
def unpickled(content: bytes) -> Any:
    """The candidates of a kernel share most of what they send."""
    return pickle.loads(content)


def hook(function: str | Callable[..., Any] | None) -> Callable[..., Any] | None:
    """As in TVM, a global function's name may stand for it."""
    return get_global_func(function) if isinstance(function, str) else function


@dataclass(frozen=True)
class Surroundings:
    """Only bytes, so that it can pass through a process that runs none of the user's code."""

    is_called_tvm: bool
    initializer: bytes
    intrinsics: bytes
    settings: bytes

    @staticmethod
    def of(
        mod: IRModule | None, target: Target | None, initializer: Callable[[], object] | None
    ) -> Surroundings:
        kernels = mod.functions_of(PrimFunc).values() if mod else ()
        names = {text.value for func in kernels for text in walk(func.body, StringImm)}
        functions = {name: f for name in sorted(names) if (f := get_global_func(name, True))}
        kind = target and target.kind.name
        backends = {kind: own} if kind and (own := kinds.registered_backend(kind)) else {}
        settings = PassContext.current().options, functions, backends
        return Surroundings(
            sys.modules.get("tvm") is sys.modules["tensormill"],
            pickled(initializer, "the initializer"),
            _pickled_intrinsics(tuple(known_intrinsics().items())),
            pickled(settings, "a pass of the PassContext, or a function that the kernel calls,"),
        )

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self.is_called_tvm:
            importlib.import_module(_AS_TVM)
        _initialize(self.initializer)
        inherit_intrinsics(dict(unpickled(self.intrinsics)))
        options, functions, backends = unpickled(self.settings)
        for name, function in functions.items():
            register_global_func(name, function, override=True)
        for kind, backend in backends.items():
            kinds.register_backend(kind, backend, override=True)
        with PassContext(*options):
            yield


@functools.lru_cache(1)
def _pickled_intrinsics(intrinsics: tuple[Any, ...]) -> bytes:
    return pickled(intrinsics, "a tensor intrinsic")


@functools.cache
def _initialize(initializer: bytes) -> None:
    if function := pickle.loads(initializer):
        function()
