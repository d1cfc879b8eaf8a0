"""Operators that give one tensor another shape or layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensormill import te, topi
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir.nodes import AnyNode, set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.expr import Expr, PrimValue
from tensormill.relax.matching import leaves_of
from tensormill.relax.operator import Operator, Order, Shape, define_op
from tensormill.relax.struct_info import UNKNOWN_RANK, ShapeExpr, TensorStructInfo
from tensormill.tir import FloatImm, IntImm, PrimExpr, op
from tensormill.tir.index_map import IndexMap
from tensormill.topi.layout import remapped
from tensormill.topi.reduction import normalize_axes
from tensormill.topi.transform import flattened, reshaped
from tensormill.topi.utils import get_const_int, simplify


class Rearranging(Operator):
    """The result has the dtype of the first tensor."""

    __slots__ = ()

    def result_rank(self, rank: int) -> int:
        """From the rank of the first tensor, for a result whose shape cannot be worked out."""
        return UNKNOWN_RANK

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        first: Any = next(leaves_of(operands[0]))
        rank = UNKNOWN_RANK if first.ndim == UNKNOWN_RANK else self.result_rank(first.ndim)
        return TensorStructInfo(None, first.dtype, ndim=rank)


class KeepingRank(Rearranging):
    __slots__ = ()

    def result_rank(self, rank: int) -> int:
        return rank


class KeepingShape(Operator):
    """The result has the shape of the first operand, and by default its dtype."""

    __slots__ = ()

    def result_dtype(self, dtype: str) -> str:
        return dtype

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return operands[0].replace(dtype=self.result_dtype(operands[0].dtype))


class _ToShape(Operator):
    """The second operand gives the shape of the result."""

    __slots__ = ()

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        data, target = operands
        shape = target.shape if isinstance(target, TensorStructInfo) else target.values
        return TensorStructInfo(shape, data.dtype, ndim=target.ndim)


def store_as_integers(operator: Operator, field: str) -> None:
    """An attribute that is a list may be given as one integer."""
    if (value := getattr(operator, field)) is not None:
        listed = value if isinstance(value, Iterable) else [value]
        set_slot(operator, field, tuple(map(get_const_int, listed)))


@define_op("relax.reshape")
class Reshape(_ToShape):
    def compute(self, x: te.Tensor, shape: Shape) -> te.Tensor:
        return topi.reshape(x, shape)

    @classmethod
    def function(cls, *args: Any, **options: Any) -> Expr:
        """Here a 0 copies the dimension of the same axis, and a -1 takes what is left."""
        call = Operator.function.__func__(cls, *args, **options)  # type: ignore[attr-defined]
        x, shape = call.args
        if not isinstance(shape, ShapeExpr) or not isinstance(x.struct_info, TensorStructInfo):
            return call
        return cls()(x, _spelled_out(shape.values, x.struct_info.shape))


def _spelled_out(new: Sequence[PrimExpr], old: ShapeExpr | None) -> Sequence[PrimExpr]:
    zeros, rest = ([at for at, x in enumerate(new) if op.is_const(x, n)] for n in (0, -1))
    if not zeros and not rest:
        return new
    if old is None:
        hint = "name its dimensions with R.match_cast"
        raise InvalidValueError("reshape needs the shape of its input for a 0 or a -1", hint=hint)
    if len(rest) > 1:
        raise InvalidValueError("at most one dimension of a reshape can be -1")
    if not rest and any(op.is_const(extent, 0) for extent in old):
        return new  # the result is empty too, so a 0 means what it says
    if zeros and zeros[-1] >= len(old):
        raise InvalidValueError(f"reshape cannot copy axis {zeros[-1]} from rank {len(old)}")
    extents = [old[at] if at in zeros else extent for at, extent in enumerate(new)]
    for at in rest:
        others = simplify(op.product(extents[:at] + extents[at + 1 :]))
        if op.is_const(others, 0):
            raise InvalidValueError("reshape cannot infer a dimension when another is 0")
        extents[at] = simplify(op.product(old) // others)
    return extents


@define_op("relax.flatten")
class Flatten(Operator):
    def compute(self, x: te.Tensor) -> te.Tensor:
        return flattened(x)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return TensorStructInfo(None, operands[0].dtype, ndim=1)


@define_op("relax.expand_dims")
class ExpandDims(Rearranging):
    """`axis` lists where the new axes are in the result."""

    axis: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.axis is None:
            raise InvalidTypeError("expand_dims needs an axis, or a list of them")
        store_as_integers(self, "axis")

    def result_rank(self, rank: int) -> int:
        return rank + len(self.axis)

    def compute(self, x: te.Tensor) -> te.Tensor:
        extents = list(x.shape)
        for axis in sorted(normalize_axes(self.axis, self.result_rank(x.ndim))):
            extents.insert(axis, op.int64(1))
        return reshaped(x, extents, self.name)


@define_op("relax.squeeze")
class Squeeze(Rearranging):
    """By default, the axes go that are known to have size 1 before the program runs."""

    axis: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        store_as_integers(self, "axis")

    def compute(self, x: te.Tensor) -> te.Tensor:
        return topi.squeeze(x, self.axis and normalize_axes(self.axis, x.ndim))


@define_op("relax.permute_dims")
class PermuteDims(KeepingRank):
    """Axis `i` of the result is axis `axes[i]`. By default the axes are reversed."""

    axes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        store_as_integers(self, "axes")

    def order(self, rank: int) -> Order:
        return tuple(axis % rank for axis in self.axes or range(rank)[::-1])

    def compute(self, x: te.Tensor) -> te.Tensor:
        return topi.transpose(x, self.axes)


@define_op("relax.layout_transform")
class LayoutTransform(Rearranging):
    """All memory is flat, so the separators are only hints. Padding is 0 by default."""

    index_map: AnyNode
    pad_value: Any = None
    axis_separators: tuple[int, ...] | None = None
    input_axis_separators: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.index_map, IndexMap):
            set_slot(self, "index_map", IndexMap.from_func_with_separators(self.index_map)[0])
        value = self.pad_value.value if isinstance(self.pad_value, PrimValue) else self.pad_value
        number = value.value if isinstance(value, IntImm | FloatImm) else value
        if number is not None and not hasattr(number, "real"):
            raise InvalidTypeError(f"pad_value must be a number, not {number!r}")
        set_slot(self, "pad_value", number)

    def result_rank(self, rank: int) -> int:
        return len(self.index_map.final_indices)

    def compute(self, x: te.Tensor) -> te.Tensor:
        return remapped(x, self.index_map, 0 if self.pad_value is None else self.pad_value)


@define_op("relax.broadcast_to")
class BroadcastTo(_ToShape):
    def compute(self, x: te.Tensor, shape: Shape) -> te.Tensor:
        return topi.broadcast_to(x, shape)


@define_op("relax.collapse_sum_to")
class CollapseSumTo(_ToShape):
    """The sums over the axes along which `shape` would broadcast to `data`."""

    def compute(self, data: te.Tensor, shape: Shape) -> te.Tensor:
        return topi.collapse_sum(data, shape)


@define_op("relax.collapse_sum_like")
class CollapseSumLike(_ToShape):
    def compute(self, data: te.Tensor, collapse_target: te.Tensor) -> te.Tensor:
        return topi.collapse_sum(data, collapse_target.shape)
