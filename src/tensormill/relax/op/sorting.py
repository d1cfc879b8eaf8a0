"""Sorts along an axis. They are stable, and NaN is greater than any number."""

from __future__ import annotations

from typing import Any

from tensormill import te, topi
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.expr import Constant
from tensormill.relax.op.manipulate import KeepingShape
from tensormill.relax.operator import Operator, define_op
from tensormill.relax.struct_info import TensorStructInfo, TupleStructInfo


@define_op("relax.sort")
class Sort(KeepingShape):
    axis: int = -1
    descending: bool = False

    def compute(self, x: te.Tensor) -> te.Tensor:
        return topi.sort(x, self.axis, not self.descending)


@define_op("relax.argsort")
class Argsort(KeepingShape):
    axis: int = -1
    descending: bool = False
    dtype: str = "int32"

    def result_dtype(self, dtype: str) -> str:
        return self.dtype

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.argsort(data, None, self.axis, not self.descending, self.dtype)


@define_op("relax.topk")
class TopK(Operator):
    """The `k` largest or smallest, in order; all of them if `k` is less than 1."""

    k: int = 1
    axis: int = -1
    ret_type: str = "both"
    largest: bool = True
    dtype: str = "int32"

    def __post_init__(self) -> None:
        k: Any = self.k
        if isinstance(k, Constant) and k.array.size == 1:
            set_slot(self, "k", k.array.item())

    def compute(self, data: te.Tensor) -> Any:
        return topi.topk(data, self.k, self.axis, self.ret_type, not self.largest, self.dtype)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        (data,) = operands
        values, indices = (
            TensorStructInfo(None, x, ndim=data.ndim) for x in (data.dtype, self.dtype)
        )
        alone = {"values": values, "indices": indices}
        return alone.get(self.ret_type) or TupleStructInfo((values, indices))
