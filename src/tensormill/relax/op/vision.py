"""Operators on the boxes that a detector finds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensormill import te, topi
from tensormill.base.errors import UnsupportedError
from tensormill.relax.base import StructInfo
from tensormill.relax.expr import Expr, Tuple, TupleGetItem
from tensormill.relax.op.sets import as_dimension
from tensormill.relax.operator import Operator, define_op, operator_functions
from tensormill.relax.struct_info import TensorStructInfo, TupleStructInfo
from tensormill.topi.vision import list_boxes, select_boxes

if TYPE_CHECKING:
    from tensormill.relax.block_builder import BlockBuilder

__getattr__ = operator_functions("relax.vision.")[0]
__all__ = ["all_class_non_max_suppression"]  # noqa: F822, `__getattr__` makes them


@define_op("relax.vision.all_class_non_max_suppression")
class AllClassNonMaxSuppression(Operator):
    """A row of image, class and box for each box that is kept; and the count of the rows."""

    output_format: str = "onnx"

    def struct_info(
        self,
        boxes: TensorStructInfo,
        scores: TensorStructInfo,
        max_output_boxes_per_class: TensorStructInfo,
        iou_threshold: TensorStructInfo,
        score_threshold: TensorStructInfo,
    ) -> StructInfo:
        if self.output_format != "onnx":
            raise UnsupportedError(f'the only output format is "onnx", not {self.output_format!r}')
        rows = TensorStructInfo(dtype="int64", ndim=2)
        return TupleStructInfo((rows, TensorStructInfo((1,), "int64")))

    def expand(self, builder: BlockBuilder, *operands: Expr) -> Expr:
        def count_boxes(counts: te.Tensor) -> te.Tensor:
            return topi.reshape(topi.sum(counts), [1])

        found = builder.emit_te(select_boxes, *operands)
        chosen, counts = (builder.emit(TupleGetItem(found, at)) for at in range(2))
        total = builder.emit_te(count_boxes, counts)
        rows = builder.emit_te(list_boxes, chosen, as_dimension(builder, total, "boxes"))
        return Tuple((rows, total))
