"""Building an IRModule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.ir import BaseFunc, GlobalVar, IRModule
from tensormill.script.ir_builder.base import IRBuilder, IRBuilderFrame


class IRModuleFrame(IRBuilderFrame):
    def __init__(self) -> None:
        super().__init__()
        self.signatures: dict[str, BaseFunc] = {}
        self.functions: dict[str, BaseFunc] = {}
        self.attrs: dict[str, Any] = {}

    def build(self) -> None:
        for name in self.signatures.keys() - self.functions.keys():
            raise InvalidValueError(f"the function {name!r} is declared, but never defined")
        self.builder.finish(IRModule(self.functions, self.attrs))


def ir_module() -> IRModuleFrame:
    return IRModuleFrame()


def decl_function(func_name: str, func_signature: BaseFunc) -> GlobalVar:
    """Make a function callable before it is defined."""
    frame = _module("I.decl_function")
    if func_name in frame.signatures:
        raise InvalidValueError(f"the module already has a function {func_name!r}")
    frame.signatures[func_name] = func_signature
    return GlobalVar(func_name)


def def_function(func_name: str, func: BaseFunc) -> None:
    frame = _module("I.def_function")
    if func_name in frame.functions:
        raise InvalidValueError(f"the module already has a function {func_name!r}")
    frame.signatures[func_name] = frame.functions[func_name] = func


def module_attrs(attrs: Mapping[str, Any], allow_overwrite: bool = False) -> None:
    frame = _module("I.module_attrs")
    if frame.attrs and not allow_overwrite:
        raise InvalidValueError("the module already has attributes")
    frame.attrs = dict(attrs)


def _module(what: str) -> IRModuleFrame:
    frame = IRBuilder.current().find(IRModuleFrame)
    if frame is None:
        raise InvalidValueError(f"{what} belongs in a module")
    return frame
