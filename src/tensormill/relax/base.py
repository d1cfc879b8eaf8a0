"""The two roots of Relax: an expression, and the StructInfo that describes its value."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from tensormill.base.surface import internal
from tensormill.ir import Node
from tensormill.ir.nodes import set_slot


@functools.cache
def later_module(name: str) -> Any:
    """A module of this package that stands on the nodes, for their methods to call."""
    return importlib.import_module(f"tensormill.relax.{name}")


class StructInfo(Node):
    """What is known of a value before the program runs. `==` compares structure."""

    __slots__ = ("_canonical",)

    @staticmethod
    def coerce(value: Any) -> StructInfo:
        """`value` itself, or what a bare annotation of a script, such as `R.Object`, stands for."""
        return later_module("struct_info").as_struct_info(value)

    def is_base_of(self, derived: StructInfo) -> bool:
        """Whether this describes every value that `derived` does."""
        return later_module("matching").is_base_of(self, derived)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StructInfo) and later_module("matching").is_same(self, other)

    def __hash__(self) -> int:
        return hash(type(self))


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return getattr(later_module("op"), name)(*(operands[::-1] if reflected else operands))

    return method


@internal("infer_struct_info")
class Expr(Node):
    """A value of a graph. Arithmetic builds calls of operators, and `==` is identity."""

    __slots__ = ("_operands", "_struct_info")
    __array_ufunc__ = None  # a NumPy array on the left defers to us

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__ = _operator("negative")
    astype = _operator("astype")

    @staticmethod
    def coerce(value: Any) -> Any:
        return later_module("expr").as_expr(value)

    @property
    def struct_info(self) -> Any:
        """Which kind a value has is known to those who use it, and not to the type checker."""
        try:
            return self._struct_info  # type: ignore[attr-defined]
        except AttributeError:
            pass
        set_slot(self, "_struct_info", info := self.infer_struct_info())
        return info

    @property
    def struct_info_(self) -> Any:
        return self.struct_info

    def infer_struct_info(self) -> StructInfo:
        raise NotImplementedError

    def __call__(self, *args: Any) -> Any:
        return later_module("expr").Call(self, args)

    def __getitem__(self, index: Any) -> Any:
        """A field of a tuple. Python unpacks a tuple this way too."""
        return later_module("expr").field_of(self, index)
