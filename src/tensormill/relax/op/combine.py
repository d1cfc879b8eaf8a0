"""Operators that join, split, flip and repeat tensors along their axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensormill import te, topi
from tensormill.base.errors import InvalidValueError
from tensormill.ir.nodes import AnyNode, set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.op.manipulate import KeepingRank, Rearranging, store_as_integers
from tensormill.relax.operator import Operator, Order, Tensors, define_op
from tensormill.relax.struct_info import ShapeExpr, TensorStructInfo, TupleStructInfo
from tensormill.tir import op
from tensormill.topi.checks import (
    normalize_axis,
    require,
    require_one_dtype,
    require_rank,
    simplified,
)
from tensormill.topi.transform import flattened
from tensormill.topi.utils import get_const_int


@define_op("relax.concat")
class Concat(KeepingRank):
    """With `axis` None, the tensors must be vectors."""

    axis: int | None = 0

    def compute(self, tensors: Tensors) -> te.Tensor:
        for tensor in tensors if self.axis is None else ():
            require_rank(tensor, 1, 1, "with no axis, each tensor")
        return topi.concatenate(tensors, self.axis or 0)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return Concat(order[self.axis or 0]), order


@define_op("relax.stack")
class Stack(Rearranging):
    axis: int | None = 0

    def result_rank(self, rank: int) -> int:
        return rank + 1

    def compute(self, tensors: Tensors) -> te.Tensor:
        return topi.stack(tensors, self.axis or 0)


@define_op("relax.split")
class Split(KeepingRank):
    """The parts between these indices, or so many parts, of which the last may be smaller.

    As in TVM, a single part is a tensor and not a tuple.
    """

    indices_or_sections: AnyNode | Any  # an int, a tuple of them, or a shape if one is symbolic
    axis: int = 0

    def __post_init__(self) -> None:
        if not isinstance(given := self.indices_or_sections, Iterable):
            set_slot(self, "indices_or_sections", get_const_int(given))
            return
        cuts = ShapeExpr(tuple(given))
        numbers = tuple(map(op.const_int, cuts))
        set_slot(self, "indices_or_sections", cuts if None in numbers else numbers)

    @property
    def count(self) -> int:
        given = self.indices_or_sections
        if isinstance(given, int) and given < 1:
            raise InvalidValueError(f"cannot split into {given} parts")
        return given if isinstance(given, int) else len(given) + 1

    def compute(self, x: te.Tensor) -> te.Tensor | Tensors:
        extent = x.shape[normalize_axis(self.axis, x.ndim)]
        if isinstance(self.indices_or_sections, int):
            cuts = [op.ceildiv(extent, self.count) * at for at in range(1, self.count)]
        else:
            cuts = [op.int64(cut) for cut in self.indices_or_sections]
        cuts = [simplified(op.min(cut, extent)) for cut in cuts]
        return x if self.count == 1 else topi.split(x, cuts, self.axis)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        part = KeepingRank.vague_struct_info(self, *operands)
        return part if self.count == 1 else TupleStructInfo((part,) * self.count)


@define_op("relax.flip")
class Flip(KeepingRank):
    axis: int

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.flip(data, self.axis)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return Flip(order[self.axis]), order


@define_op("relax.repeat")
class Repeat(Rearranging):
    """Each element `repeats` times in a row, along `axis` or else in the flattened tensor."""

    repeats: int
    axis: int | None = None

    def __post_init__(self) -> None:
        set_slot(self, "repeats", get_const_int(self.repeats))

    def result_rank(self, rank: int) -> int:
        return 1 if self.axis is None else rank

    def compute(self, data: te.Tensor) -> te.Tensor:
        source = flattened(data) if self.axis is None else data
        return topi.repeat(source, self.repeats, self.axis or 0)

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        return None if self.axis is None else (self.replace(axis=order[self.axis]), order)


@define_op("relax.tile")
class Tile(Rearranging):
    repeats: tuple[int, ...]

    def __post_init__(self) -> None:
        store_as_integers(self, "repeats")

    def result_rank(self, rank: int) -> int:
        return max(rank, len(self.repeats))

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.tile(data, self.repeats)


@define_op("relax.meshgrid")
class Meshgrid(Operator):
    indexing: str | None = "ij"

    def compute(self, tensors: Tensors) -> Tensors:
        require(op.const(len(tensors) > 0), "there must be at least one vector")
        require_one_dtype(*tensors)
        return topi.meshgrid(tensors, self.indexing or "ij")

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        vectors = operands[0].fields
        grids = (TensorStructInfo(None, x.dtype, ndim=len(vectors)) for x in vectors)
        return TupleStructInfo(tuple(grids))
