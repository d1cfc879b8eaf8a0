"""Operators on weights that are quantized in groups; `topi.groups` gives the format."""

from __future__ import annotations

from typing import ClassVar

from tensormill import te, topi
from tensormill.ir import node
from tensormill.relax.operator import Operator, Shape, define_op
from tensormill.tir import PrimExpr
from tensormill.topi import groups


@define_op("relax.decode_groups")
class DecodeGroups(Operator):
    """The matrix in float32. It is there to be fused into a product, so it is never folded."""

    is_foldable: ClassVar[bool] = False

    bits: int

    def compute(self, stored: te.Tensor, depth: PrimExpr) -> te.Tensor:
        return groups.decode_groups(stored, self.bits, depth)


@define_op("relax.look_up_groups")
class LookUpGroups(Operator):
    """Columns of the matrix, as `take` gives rows of its transpose."""

    bits: int
    mode: str = "fast"

    def compute(self, stored: te.Tensor, indices: te.Tensor, depth: PrimExpr) -> te.Tensor:
        table = topi.transpose(groups.decode_groups(stored, self.bits, depth))
        return topi.take(table, indices, 0, mode=self.mode)


@node
class OnIntegers(Operator):
    """A step of a product that runs on dot products of integers."""

    bits: int
    holds: tuple[str, ...]

    @property
    def operands(self) -> groups.Operands:
        return groups.Operands(self.bits, self.holds)


@define_op("relax.scales_of_rows")
class ScalesOfRows(OnIntegers):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return groups.scales_of_rows(data, self.operands)


@define_op("relax.words_of_rows")
class WordsOfRows(OnIntegers):
    def compute(self, data: te.Tensor, scales: te.Tensor) -> te.Tensor:
        return groups.words_of_rows(data, scales, self.operands)


@define_op("relax.sums_of_rows")
class SumsOfRows(Operator):
    def compute(self, data: te.Tensor, scales: te.Tensor) -> te.Tensor:
        return groups.sums_of_rows(data, scales)


@define_op("relax.matmul_of_groups")
class MatmulOfGroups(OnIntegers):
    """`leading` is the shape of the result, but for its columns."""

    def compute(
        self,
        words: te.Tensor,
        stored: te.Tensor,
        scales: te.Tensor,
        sums: te.Tensor,
        leading: Shape,
    ) -> te.Tensor:
        return groups.grouped_product((words, scales, sums), stored, leading, self.operands)
