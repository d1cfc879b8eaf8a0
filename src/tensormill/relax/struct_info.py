"""The kinds of StructInfo. Shapes are int64 expressions in the open dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tensormill.base import limits
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.ir import Binds, node
from tensormill.ir.nodes import AnyNode, set_slot
from tensormill.relax.base import Expr, StructInfo
from tensormill.tir import PrimExpr, op

UNKNOWN_RANK = -1
UNKNOWN_DTYPE = ""


def as_extents(values: Iterable[Any]) -> tuple[PrimExpr, ...]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise InvalidTypeError(f"a shape is a list of integers, not {values!r}")
    extents = tuple(map(op.convert, values))
    for extent in extents:
        if not extent.dtype.is_integer:
            raise InvalidTypeError(f"a dimension must be an integer, and {extent} is not")
    return tuple(map(op.int64, extents))


@node
class ShapeExpr(Expr):
    """A shape as a value. It is a sequence of its extents too."""

    values: tuple[PrimExpr, ...]

    def __post_init__(self) -> None:
        set_slot(self, "values", as_extents(self.values))

    def infer_struct_info(self) -> StructInfo:
        return ShapeStructInfo(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[PrimExpr]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)


@node
class ObjectStructInfo(StructInfo):
    """Any value at all."""


@node
class PrimStructInfo(StructInfo):
    """A scalar. `value` is given if it is a known expression in the open dimensions."""

    dtype: Any = None
    value: AnyNode | Any = None

    def __post_init__(self) -> None:
        if isinstance(self.dtype, PrimExpr | int | float):  # as TVM allows
            set_slot(self, "value", as_scalar(self.dtype))
        elif self.value is not None:
            value = as_scalar(self.value)
            set_slot(self, "value", op.cast(value, self.dtype or value.dtype))
        set_slot(self, "dtype", DataType(self.dtype) if self.value is None else self.value.dtype)


def as_scalar(value: Any) -> PrimExpr:
    """Python's integers are int64 in a graph, and its floats float64."""
    if type(value) in (int, float):
        return op.const(value, "int64" if type(value) is int else "float64")
    return op.convert(value)


def _rank(extents: Any, ndim: int) -> int:
    if ndim < UNKNOWN_RANK or (extents is not None and ndim not in (UNKNOWN_RANK, len(extents))):
        raise InvalidValueError(f"ndim cannot be {ndim} for the shape {extents}")
    return ndim if extents is None else len(extents)


@node
class ShapeStructInfo(StructInfo):
    values: tuple[PrimExpr, ...] | None = None
    ndim: int = UNKNOWN_RANK

    def __post_init__(self) -> None:
        if self.values is not None:
            set_slot(self, "values", as_extents(self.values))
        set_slot(self, "ndim", _rank(self.values, self.ndim))


@internal("is_known static_shape")
@node
class TensorStructInfo(StructInfo):
    """`shape` is a `ShapeExpr`, or None if it is not known. `vdevice` is only a hint."""

    shape: AnyNode | Any = None
    dtype: Any = "float32"
    vdevice: Any = None
    ndim: int = UNKNOWN_RANK

    def __post_init__(self) -> None:
        shape, ndim = self.shape, self.ndim
        if isinstance(shape, Expr) and not isinstance(shape, ShapeExpr):
            if not isinstance(given := shape.struct_info, ShapeStructInfo):
                raise InvalidTypeError(f"the shape of a tensor cannot be {given}")
            shape, ndim = given.values, max(ndim, given.ndim)
        if shape is not None and not isinstance(shape, ShapeExpr):
            shape = ShapeExpr(as_extents(shape))
        set_slot(self, "shape", shape)
        set_slot(self, "ndim", _rank(shape, ndim))
        limits.RANK.require(self.ndim)
        set_slot(self, "vdevice", None)
        is_open = self.dtype is None or self.dtype in (UNKNOWN_DTYPE, "void")
        set_slot(self, "dtype", UNKNOWN_DTYPE if is_open else DataType(self.dtype))

    @property
    def is_known(self) -> bool:
        """Whether a kernel can be made for it."""
        return self.shape is not None and bool(self.dtype)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in map(op.const_int, self.shape or ()) if size is not None)
        return sizes if self.shape is not None and len(sizes) == self.ndim else None


@node
class TupleStructInfo(StructInfo):
    fields: tuple[StructInfo, ...]


@node
class FuncStructInfo(StructInfo):
    """With `params` None it takes anything, as a packed function does."""

    params: Binds[tuple[StructInfo, ...] | None]
    ret: StructInfo
    purity: bool = True

    @staticmethod
    def opaque_func(*, ret: StructInfo | None = None, purity: bool = False) -> FuncStructInfo:
        return FuncStructInfo(None, ret or ObjectStructInfo(), purity)


NOTHING = TupleStructInfo(())


def as_struct_info(value: Any) -> StructInfo:
    """A list stands for a tuple, and a function for what it gives when called with nothing."""
    if isinstance(value, list | tuple):
        return TupleStructInfo(tuple(value))
    if callable(value) and not isinstance(value, Expr):
        value = value()
    if not isinstance(value, StructInfo):
        raise InvalidTypeError(f"expected a StructInfo, such as R.Tensor(...), not {value!r}")
    return value
