"""Operators that reduce along axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensormill import te, topi
from tensormill.ir import node
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.op.linear_algebra import stated_dtype
from tensormill.relax.operator import Operator, Order, define_op
from tensormill.relax.struct_info import TensorStructInfo, TupleStructInfo
from tensormill.topi.reduction import normalize_axes
from tensormill.topi.utils import get_const_tuple


@node
class AlongAxes(Operator):
    axis: tuple[int, ...] | None = None  # None is every axis
    keepdims: bool = False

    def __post_init__(self) -> None:
        if self.axis is not None:
            axes = self.axis if isinstance(self.axis, Iterable) else [self.axis]
            set_slot(self, "axis", get_const_tuple(axes))

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        is_scalar = self.axis is None and not self.keepdims
        return TensorStructInfo(() if is_scalar else None, operands[0].dtype)


@node
class Statistical(AlongAxes):
    """The TOPI reduction of the same name."""

    def compute(self, x: te.Tensor) -> te.Tensor:
        return getattr(topi, self.name)(x, self.axis, self.keepdims)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        reduced = [order[axis] for axis in normalize_axes(self.axis, len(order))]
        kept = [axis for axis in order if self.keepdims or axis not in reduced]
        return self.replace(axis=tuple(sorted(reduced))), tuple(map(sorted(kept).index, kept))


@define_op("relax.sum")
class Sum(Statistical): ...


@define_op("relax.prod")
class Prod(Statistical): ...


@define_op("relax.mean")
class Mean(Statistical): ...


@define_op("relax.max")
class Max(Statistical): ...


@define_op("relax.min")
class Min(Statistical): ...


@define_op("relax.variance")
class Variance(Statistical): ...


@define_op("relax.std")
class Std(Statistical): ...


@define_op("relax.median")
class Median(AlongAxes):
    """The lower of the middle elements. Along one axis, a tuple of it and its index."""

    def compute(self, x: te.Tensor) -> Any:
        values, indices = topi.median(x, self.axis or None, self.keepdims)
        return (values, indices) if len(self.axis or ()) == 1 else values

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        values, indices = (
            AlongAxes.vague_struct_info(self, *operands),
            TensorStructInfo(None, "int64"),
        )
        return TupleStructInfo((values, indices)) if len(self.axis or ()) == 1 else values


@node
class Scan(Operator):
    """The TOPI scan of the same name, along `axis`; None is all the elements, taken flat."""

    axis: int | None = None
    dtype: str | None = None
    exclusive: bool = False
    reverse: bool = False

    def compute(self, data: te.Tensor) -> te.Tensor:
        dtype = stated_dtype(self.dtype)
        return getattr(topi, self.name)(data, self.axis, dtype, self.exclusive, self.reverse)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        (data,) = operands
        result = TensorStructInfo(ndim=1) if self.axis is None else data
        return result.replace(dtype=stated_dtype(self.dtype) or data.dtype)


@define_op("relax.cumsum")
class Cumsum(Scan): ...


@define_op("relax.cumprod")
class Cumprod(Scan): ...
