"""The bytes of a tensor, read in another way. A tensor is a value, so a view does not alias."""

from __future__ import annotations

from typing import Any

from tensormill import te, topi
from tensormill.relax.base import StructInfo
from tensormill.relax.expr import Expr, as_expr
from tensormill.relax.op.builtin import shape_of
from tensormill.relax.op.create import require_integers
from tensormill.relax.operator import Operator, Shape, define_op, operator_functions
from tensormill.relax.struct_info import TensorStructInfo
from tensormill.tir import PrimExpr, op
from tensormill.topi.layout import viewed

__getattr__ = operator_functions("relax.memory.")[0]
__all__ = ["ensure_zero_offset", "view"]  # noqa: F822, `__getattr__` makes them


@define_op("relax.memory.view")
class View(Operator):
    """By default the result has the shape and the dtype of `data`."""

    dtype: str | None = None

    @classmethod
    def function(
        cls, data: Expr, shape: Any = None, dtype: Any = None, relative_byte_offset: Any = None
    ) -> Expr:
        if shape is None:
            known = getattr(as_expr(data).struct_info, "shape", None)
            shape = shape_of(data) if known is None else known
        offset = 0 if relative_byte_offset is None else relative_byte_offset
        return Operator.function.__func__(cls, data, shape, offset, dtype)  # type: ignore[attr-defined]

    def compute(self, data: te.Tensor, shape: Shape, relative_byte_offset: PrimExpr) -> te.Tensor:
        require_integers(relative_byte_offset=relative_byte_offset)
        return viewed(data, shape, self.dtype or data.dtype, op.int64(relative_byte_offset))

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        data, shape, _ = operands
        return TensorStructInfo(shape.values, self.dtype or data.dtype, ndim=shape.ndim)


@define_op("relax.memory.ensure_zero_offset")
class EnsureZeroOffset(Operator):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.identity(data)
