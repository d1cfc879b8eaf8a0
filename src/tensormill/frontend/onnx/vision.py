"""ONNX's operators on grids of samples, and on the boxes of a detector."""

from __future__ import annotations

import math

from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of
from tensormill.frontend.onnx.steps import (
    as_type,
    bound,
    choice,
    dtype_of,
    extent,
    fields,
    part,
    places,
    require_rank,
    require_shape,
    widened,
)
from tensormill.relax import Expr, TensorStructInfo
from tensormill.relax import op as ops
from tensormill.relax.op.image import GridSample
from tensormill.relax.op.nn.patches import RoiAlign, RoiPool
from tensormill.relax.op.vision import AllClassNonMaxSuppression
from tensormill.tir import SizeVar, op

_METHODS = {
    "linear": "bilinear", "bilinear": "bilinear", "nearest": "nearest", "cubic": "bicubic",
    "bicubic": "bicubic",
}  # fmt: skip


@converts("GridSample")
def grid_sample(node: Node) -> Expr:
    if (rank := rank_of(node[0]) - 2) not in (1, 2, 3):
        raise UnsupportedError(f"a grid has 1 to 3 spatial axes, not {rank}")
    method, layout = _METHODS[choice(node, "mode", list(_METHODS))], "NC" + "DHW"[-rank:]
    options = node.attr("padding_mode", "zeros"), bool(node.attr("align_corners", 0))
    return node.emit(GridSample(method, layout, *options), node[0], node[1])


@converts("AffineGrid")
def affine_grid(node: Node) -> Expr:
    theta, size, aligns = widened(node, node[0]), node.extents(1), node.attr("align_corners", 0)
    if (rank := len(size) - 2) not in (2, 3):
        raise InvalidValueError(f"the size has 4 or 5 axes, not {len(size)}")
    require_shape(node, theta, "theta", [size[0], rank, rank + 1])

    def column(at: int) -> Expr:
        return node.reshape(part(node, theta, 2, at, 1), [shape_of(theta)[0], *[1] * rank, rank])

    grid, one = column(rank), node.scalar(1, theta)
    for at, count in enumerate(reversed(size[2:])):
        node.require(count >= 0, "a grid cannot have {0} places", count)
        index = as_type(node, places(node, op.max(count, 0), at + 1), dtype_of(theta))
        span = as_type(
            node, extent(node, op.max(count - 1, 1) if aligns else count), dtype_of(theta)
        )
        grid += ((index + index if aligns else index + index + one) / span - one) * column(at)
    return as_type(node, grid, dtype_of(node[0]))


@converts("RoiAlign")
def roi_align(node: Node) -> Expr:
    modes = ("half_pixel", "output_half_pixel")
    mode = choice(node, "coordinate_transformation_mode", modes if node.opset >= 16 else modes[1:])
    operator = RoiAlign(
        (node.attr("output_height", 1), node.attr("output_width", 1)),
        node.attr("spatial_scale", 1.0),
        node.attr("sampling_ratio", 0),
        is_aligned=mode == "half_pixel",
        takes_max=choice(node, "mode", ("avg", "max")) == "max",
    )
    result = node.emit(operator, widened(node, node[0]), widened(node, node[1]), node[2])
    return as_type(node, result, dtype_of(node[0]))


@converts("MaxRoiPool")
def max_roi_pool(node: Node) -> Expr:
    require_rank(node[1], "the regions", 2)
    regions, count = widened(node, node[1]), shape_of(node[1])[0]
    require_shape(node, regions, "the regions", [count, 5])
    images = as_type(node, node.reshape(part(node, regions, 1, 0, 1), [count]), "int64")
    operator = RoiPool(tuple(node.attr("pooled_shape")), node.attr("spatial_scale", 1.0))
    result = node.emit(operator, widened(node, node[0]), part(node, regions, 1, 1, 4), images)
    return as_type(node, result, dtype_of(node[0]))


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> Expr:
    boxes, scores = node[0], node[1]
    if choice(node, "center_point_box", (0, 1)):
        require_rank(boxes, "the boxes", 3)
        require_shape(node, boxes, "the boxes", [*shape_of(boxes)[:2], 4])
        centres, halves = part(node, boxes, 2, 0, 2), part(node, boxes, 2, 2, 2)
        halves = bound(node, halves * node.scalar(0.5, boxes))
        boxes = bound(node, ops.concat([centres - halves, centres + halves], 2))
    defaults = extent(node, 0), node.scalar(0, boxes), node.scalar(-math.inf, scores)
    options = [node.optional(at) or default for at, default in enumerate(defaults, 2)]
    found = node.builder.leaf(AllClassNonMaxSuppression()(boxes, scores, *options))
    rows = TensorStructInfo([SizeVar("boxes", INT64), 3], "int64")
    return node.builder.match_cast(fields(node, found)[0], rows)
