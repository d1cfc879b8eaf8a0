"""The native code that a back end makes of a lowered module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.codegen import llvm
from tensormill.codegen.backends import Backend, backend_for
from tensormill.codegen.object_code import ObjectCode
from tensormill.ir import IRModule
from tensormill.runtime.gpu.device_code import DeviceCode
from tensormill.runtime.native_code import NativeCode
from tensormill.target import Target
from tensormill.tir import PrimFunc


def native_code(
    lowered: IRModule, target: Target, kernels: Sequence[ObjectCode] = (), optimize: bool = True
) -> NativeCode:
    """The code of a lowered module, with the objects of the `kernels` that it calls."""
    if target.host is not None and target.host.architecture != target.architecture:
        raise InvalidValueError(
            f"the target is {target.triple}, but its host is {target.host.triple}",
            hint="a CPU is its own host: give -mtriple to the target, and leave the host out",
        )
    backend = backend_for(target)
    entries = {
        func.attrs["global_symbol"]: backend.symbol_of(name, func)
        for name, func in lowered.functions_of(PrimFunc).items()
        if "global_symbol" in func.attrs
    }
    images = (each.image for each in kernels)
    others = tuple(dict.fromkeys([*images, *backend.imported_objects(lowered, target)]))
    source = _Source(backend, backend.module_text(lowered, target), target, optimize, others)
    objects = _Objects(source) if backend.needs_toolchain else source.objects
    support = llvm.support_object(target)
    launched = (
        *backend.device_kernels(lowered, target),
        *(k for x in kernels for k in x.device_kernels),
    )
    device = DeviceCode(target.kind.name, launched) if target.gpu else None
    return NativeCode(
        target.triple, target.features, support, objects, entries, source, device=device
    )


@dataclass
class _Source:
    backend: Backend
    module_text: str
    target: Target
    optimize: bool
    kernels: tuple[bytes, ...]

    @property
    def language(self) -> str:
        return self.backend.language

    @cached_property
    def objects(self) -> tuple[bytes, ...]:
        return self._file("o", self.module_text), *self.kernels

    def text(self, fmt: str) -> str:
        return self._file(fmt, self.module_text).decode()

    def standalone(self, fmt: str, description: bytes) -> bytes:
        complete = self.backend.standalone(self.module_text, self.target, description)
        return self._file(fmt, complete)

    def _file(self, fmt: str, text: str) -> bytes:
        backend = self.backend
        if fmt == "o":
            return backend.object_code(text, self.target, self.optimize)
        return (backend.assembly(text, self.target) if fmt == "s" else text).encode()


@dataclass
class _Objects(Sequence[bytes]):
    """The objects of a source, which is compiled when one of them is asked for."""

    source: _Source

    def __len__(self) -> int:
        return 1 + len(self.source.kernels)

    def __getitem__(self, index: Any) -> Any:
        return self.source.objects[index]
