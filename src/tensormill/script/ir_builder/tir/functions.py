"""Building a PrimFunc."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from tensormill import tir
from tensormill.base.dtype import HANDLE
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.script.ir_builder.base import IRBuilder
from tensormill.script.ir_builder.ir import IRModuleFrame, def_function
from tensormill.script.ir_builder.tir.frames import TIRFrame, directly_in
from tensormill.script.ir_builder.tir.values import ScalarType, dtype_of
from tensormill.tir.printer.conventions import needs_root_block
from tensormill.tir.stmt import root_block

V = TypeVar("V")


class PrimFuncFrame(TIRFrame):
    def __init__(self, is_private: bool, implicit_root: bool) -> None:
        super().__init__()
        self.is_private, self.implicit_root = is_private, implicit_root
        self.name: str | None = None
        self.params: list[tir.Var] = []
        self.ret_type: str | None = None
        self.buffer_map: dict[tir.Var, tir.Buffer] = {}
        self.attrs: dict[str, Any] = {}
        self.alloc_buffers: list[tir.Buffer] = []
        self.func: tir.PrimFunc | None = None  # the result

    def build(self) -> None:
        body, attrs = self.body(), self.attrs
        if self.alloc_buffers or (self.implicit_root and needs_root_block(body)):
            body = root_block(body, self.alloc_buffers)
        if self.is_private and "global_symbol" in attrs:
            raise InvalidValueError("a private function cannot have a global_symbol")
        if not self.is_private and self.name is not None:
            attrs = {"global_symbol": self.name, **attrs}
        buffers = {p: self.buffer_map[p] for p in self.params if p in self.buffer_map}
        self.func = tir.PrimFunc(
            tuple(self.params), body, self.ret_type, buffers, attrs, span=self.span
        )
        if not self.builder.frames:
            self.builder.finish(self.func)
        elif not isinstance(self.builder.frames[-1], IRModuleFrame):
            raise InvalidValueError("a function cannot be defined inside another")
        elif self.name is None:
            raise InvalidValueError("a function of a module needs a name", hint="use T.func_name")
        else:
            def_function(self.name, self.func)


def prim_func(is_private: bool = False, implicit_root: bool = True) -> PrimFuncFrame:
    """A function. With `implicit_root`, a body that has blocks is put in one named "root"."""
    return PrimFuncFrame(is_private, implicit_root)


def arg(name: str, obj: V) -> V:
    """Add a parameter: a variable or a buffer."""
    frame = _function("T.arg")
    if isinstance(obj, tir.Buffer):
        frame.params.append(tir.Var(f"{name}_handle", HANDLE, span=frame.builder.span))
        frame.buffer_map[frame.params[-1]] = obj
    elif isinstance(obj, tir.Var):
        frame.params.append(obj)
    else:
        raise InvalidTypeError(
            f"the parameter {name!r} must be a scalar or a buffer, not a {type(obj).__name__}",
            hint='write a type such as T.int32, T.handle or T.Buffer((4,), "float32")',
        )
    return IRBuilder.name(name, obj)


def func_name(name: str) -> None:
    frame = _function("T.func_name")
    if frame.name is not None:
        raise InvalidValueError(f"the function is already named {frame.name!r}")
    frame.name = name


def func_attr(attrs: Mapping[str, Any]) -> None:
    add_attributes(_function("T.func_attr").attrs, attrs)


def func_ret(ret_type: Any) -> Any:
    """Say the dtype of what `T.ret` returns."""
    known = ret_type.dtype if isinstance(ret_type, tir.Var | ScalarType) else ret_type
    _function("T.func_ret").ret_type = None if known is None else dtype_of(known)
    return ret_type


def add_attributes(known: dict[str, Any], added: Mapping[str, Any]) -> None:
    if not isinstance(added, Mapping) or not all(isinstance(key, str) for key in added):
        raise InvalidTypeError("attributes are a dict whose keys are strings")
    for key in added.keys() & known.keys():
        raise InvalidValueError(f"the attribute {key!r} is given twice")
    known.update(added)


def _function(what: str) -> PrimFuncFrame:
    return directly_in(PrimFuncFrame, what, "a function")
