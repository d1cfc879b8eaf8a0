"""Operators that pick elements."""

from __future__ import annotations

from tensormill import te, topi
from tensormill.relax.operator import Operator, Order, define_op
from tensormill.tir import PrimExpr


@define_op("relax.slice_axis")
class SliceAxis(Operator):
    axis: int
    first: PrimExpr
    count: PrimExpr
    step: int = 1

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.slice_axis(data, self.axis, self.first, self.count, self.step)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return self.replace(axis=order[self.axis]), order


@define_op("relax.take")
class Take(Operator):
    axis: int

    def compute(self, data: te.Tensor, indices: te.Tensor) -> te.Tensor:
        return topi.take(data, indices, self.axis, mode="fast")


@define_op("relax.gather_elements")
class GatherElements(Operator):
    axis: int = 0

    def compute(self, data: te.Tensor, indices: te.Tensor) -> te.Tensor:
        return topi.gather(data, self.axis, indices)


@define_op("relax.gather_nd")
class GatherND(Operator):
    batch_dims: int = 0

    def compute(self, data: te.Tensor, indices: te.Tensor) -> te.Tensor:
        return topi.gather_slices(data, indices, self.batch_dims)
