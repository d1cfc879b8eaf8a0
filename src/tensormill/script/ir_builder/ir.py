"""Building an IRModule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.surface import internal
from tensormill.ir import BaseFunc, GlobalVar, IRModule
from tensormill.script.ir_builder.base import IRBuilder, IRBuilderFrame

__all__ = [
    "IRModuleFrame", "decl_function", "def_function", "ir_module", "lookup_vdevice", "module_attrs",
    "module_global_infos", "vdevice",
]  # fmt: skip


@internal("undefined")
class IRModuleFrame(IRBuilderFrame):
    def __init__(self) -> None:
        super().__init__()
        self.mod = IRModule()
        self.undefined: set[str] = set()  # the functions of which `mod` has only the signature

    def build(self) -> None:
        for name in self.undefined:
            raise InvalidValueError(f"the function {name!r} is declared, but never defined")
        self.builder.finish(self.mod)


def ir_module() -> IRModuleFrame:
    return IRModuleFrame()


def decl_function(func_name: str, func_signature: BaseFunc) -> GlobalVar:
    """Make a function callable before it is defined."""
    frame = _module("I.decl_function")
    if func_name in frame.mod:
        raise InvalidValueError(f"the module already has a function {func_name!r}")
    frame.mod[func_name] = func_signature
    frame.undefined.add(func_name)
    return frame.mod.get_global_var(func_name)


def def_function(func_name: str, func: BaseFunc) -> GlobalVar:
    frame = _module("I.def_function")
    if func_name in frame.mod and func_name not in frame.undefined:
        raise InvalidValueError(f"the module already has a function {func_name!r}")
    frame.mod[func_name] = func
    frame.undefined.discard(func_name)
    return frame.mod.get_global_var(func_name)


def module_attrs(attrs: Mapping[str, Any], allow_overwrite: bool = False) -> None:
    frame = _module("I.module_attrs")
    if frame.mod.attrs and not allow_overwrite:
        raise InvalidValueError("the module already has attributes")
    frame.mod.attrs = dict(attrs)


def module_global_infos(global_infos: Mapping[str, Any]) -> None:
    """TVM lists a module's virtual devices here. A graph runs on one device, so they are hints."""


def vdevice(target: Any = None, vdevice_id: int = 0, memory_scope: str = "global") -> Any:
    """A virtual device is known by its target alone."""
    return target


def lookup_vdevice(target_kind: Any = None, device_index: int = -1) -> Any:
    return target_kind


def _module(what: str) -> IRModuleFrame:
    frame = IRBuilder.current().find(IRModuleFrame)
    if frame is None:
        raise InvalidValueError(f"{what} belongs in a module")
    return frame
