"""The nodes of Relax, and the StructInfo that describes their values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.ir import EMPTY_MAP, BaseFunc, Binds, Hint, Node, Variable, node
from tensormill.ir.node import set_slot
from tensormill.tir import PrimExpr, op


class StructInfo(Node):
    __slots__ = ()


@node
class TensorStructInfo(StructInfo):
    """A tensor whose extents are int64 expressions in the open dimensions."""

    shape: tuple[PrimExpr, ...]
    dtype: DataType

    def __post_init__(self) -> None:
        set_slot(self, "shape", tuple(map(op.int64, self.shape)))
        set_slot(self, "dtype", DataType(self.dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in map(op.const_int, self.shape) if size is not None)
        return sizes if len(sizes) == self.ndim else None


@node
class TupleStructInfo(StructInfo):
    fields: tuple[StructInfo, ...]


# Which kind a value has is known to those who use it, and not to the type checker.
if TYPE_CHECKING:
    AnyStructInfo = Any
else:
    AnyStructInfo = StructInfo


class Expr(Node):
    """Variables, constants and tuples of them have a `struct_info`; a call gets one when bound."""

    __slots__ = ("struct_info",)
    struct_info: Any


@node
class Var(Expr, Variable):
    name_hint: Hint[str]
    struct_info: AnyStructInfo


@node
class DataflowVar(Var):
    """A variable that is visible only inside its dataflow block."""


@node
class Constant(Expr):
    data: np.ndarray

    def __post_init__(self) -> None:
        shape = tuple(map(op.int64, self.data.shape))
        set_slot(self, "struct_info", TensorStructInfo(shape, DataType(self.data.dtype)))


def const(value: Any, dtype: str | None = None) -> Constant:
    """A constant tensor. Without `dtype`, Python's floats are float32 and its integers int32."""
    array = np.asarray(value, dtype)
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype))
    return Constant(array)


@node
class Tuple(Expr):
    fields: tuple[Expr, ...]

    def __post_init__(self) -> None:
        set_slot(self, "struct_info", TupleStructInfo(tuple(f.struct_info for f in self.fields)))


@node
class ShapeExpr(Expr):
    values: tuple[PrimExpr, ...]


@node
class Call(Expr):
    """A call of an operator, whose definition and attributes are `attrs`, or of a function."""

    op: Any  # an Op, or a GlobalVar
    args: tuple[Expr, ...]
    attrs: Node | None = None
    sinfo_args: tuple[StructInfo, ...] = ()


@node
class VarBinding(Node):
    var: Binds[Var]
    value: Expr


@node
class BindingBlock(Node):
    bindings: tuple[VarBinding, ...]


@node
class DataflowBlock(BindingBlock):
    """Bindings with no side effect but to fail, which passes may reorder, merge and drop."""


@node
class SeqExpr(Expr):
    blocks: tuple[BindingBlock, ...]
    body: Expr


@node
class Function(BaseFunc):
    params: Binds[tuple[Var, ...]]
    body: SeqExpr
    attrs: Mapping[str, Any] = EMPTY_MAP

    @property
    def ret_struct_info(self) -> StructInfo:
        return self.body.body.struct_info

    def bindings(self) -> Iterator[VarBinding]:
        return (binding for block in self.body.blocks for binding in block.bindings)


def operands(value: Node) -> list[Expr]:
    """The variables and constants that a bound value uses, in order."""
    if isinstance(value, Var | Constant):
        return [value]
    parts = (
        value.args if isinstance(value, Call) else value.fields if isinstance(value, Tuple) else ()
    )
    return [leaf for part in parts for leaf in operands(part)]
