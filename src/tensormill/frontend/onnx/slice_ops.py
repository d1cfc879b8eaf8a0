"""ONNX's operators that cut, pad and mask tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.steps import (
    choice,
    dtype_of,
    listed_axes,
    part,
)
from tensormill.relax import Constant, Expr
from tensormill.relax.op import elementwise as ew
from tensormill.relax.op import logic
from tensormill.relax.op.create import Arange
from tensormill.relax.op.index import SliceAxis
from tensormill.relax.op.manipulate import BroadcastTo
from tensormill.relax.op.nn.padding import Pad
from tensormill.tir import IntImm, PrimExpr, op
from tensormill.topi.reduction import normalize_axes

# Exporters write "to the end" as a limit of int64, which no axis reaches, or as one of int32.
_ENDLESS = 2**48
_INT32_ENDS = (2**31 - 1, -(2**31) + 1, -(2**31))


def _slice_bound(bound: PrimExpr, extent: PrimExpr, least: int, most: PrimExpr) -> PrimExpr:
    number = op.const_int(bound) or 0
    if (abs(number) >= _ENDLESS or number in _INT32_ENDS) and op.const_int(extent) is None:
        return simplify(most if number > 0 else least)
    return simplify(op.min(op.max(op.select(bound < 0, bound + extent, bound), least), most))


@converts("Slice")
def slice_(node: Node) -> Expr:
    result = node[0]
    if node.opset < 10:
        starts, ends = ([op.int64(n) for n in node.attr(name)] for name in ("starts", "ends"))
    else:
        starts, ends = node.extents(1), node.extents(2)
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4) or [1] * len(starts)
    if (
        not len(starts) == len(ends) == len(normalize_axes(axes, rank_of(result))) == len(steps)
        or 0 in steps
    ):
        raise InvalidValueError("each axis needs one start, one end, and a step other than 0")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        extent, step = shape_of(result)[axis], max(-_ENDLESS, min(step, _ENDLESS))
        if any(op.const_int(bound) in _INT32_ENDS for bound in (start, end)):
            message = "an open axis of size {0} is too long for a bound that stands for its end"
            node.require(op.any(isinstance(extent, IntImm), extent < 2**31), message, extent)
        if step > 0:
            first = _slice_bound(start, extent, 0, extent)
            distance = _slice_bound(end, extent, 0, extent) - first
        else:
            first = _slice_bound(start, extent, 0, extent - 1)
            distance = op.min(first - _slice_bound(end, extent, -1, extent - 1), extent)
        count = op.ceildiv(op.max(distance, 0), abs(step))
        first, count = map(node.builder.simplest, (first, count))
        result = node.emit(SliceAxis(axis % rank_of(result), first, count, step), result)
    return result


@converts("Split")
def split(node: Node) -> Sequence[Expr]:
    axis = node.axis(0, rank_of(node[0]))
    extent, count = shape_of(node[0])[axis], node.attr("num_outputs", node.output_count)
    sizes = node.extents(1) if node.optional(1) else [op.int64(n) for n in node.attr("split", ())]
    if count != node.output_count:
        raise InvalidValueError(f"num_outputs is {count}, but there are {node.output_count}")
    if not sizes:
        share = op.ceildiv(extent, count)
        sizes = [share] * (count - 1) + [
            extent - share * (count - 1) if node.opset >= 18 else share
        ]
    if len(sizes) != node.output_count:
        raise InvalidValueError(f"{len(sizes)} sizes are given for {node.output_count} outputs")
    parts, first = [], op.int64(0)
    total = sum(sizes, first)
    node.require(
        total == extent, "the sizes add up to {0}, but the axis has size {1}", total, extent
    )
    for size in sizes:
        node.require(size >= 0, "a part would have size {0}", size)
        parts.append(node.emit(SliceAxis(axis, simplify(first), simplify(size)), node[0]))
        first += size
    return parts


@converts("Pad")
def pad(node: Node) -> Expr:
    data, modes = node[0], {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    mode = choice(node, "mode", {"constant": "constant"} | modes)
    counts = [op.int64(n) for n in node.attr("pads")] if node.opset < 11 else node.extents(1)
    axes = listed_axes(node.integers(3), rank_of(data))
    if len(counts) != 2 * len(axes):
        raise InvalidValueError(f"{len(counts)} counts are given for {len(axes)} axes")
    sides = dict(zip(axes, zip(counts, counts[len(axes) :])))
    value = node.reshape(node.optional(2) or _zero(data), ())
    if "value" in node.unread:
        value = node.scalar(node.attr("value"), data)
    if mode != "constant":
        # What is cut off must not be mirrored, repeated or wrapped round.
        for axis, pair in sides.items():
            first, last = (op.max(-count, 0) for count in pair)
            left = shape_of(data)[axis] - first - last
            node.require(left >= 0, f"padding cuts more than there is of axis {axis}")
            data = part(node, data, axis, first, left)
            sides[axis] = simplify(op.max(pair[0], 0)), simplify(op.max(pair[1], 0))
        return node.emit(Pad(_widths(sides, data), mode), data)
    widths = _widths(sides, data)
    if isinstance(value, Constant):
        return node.emit(Pad(widths, pad_value=value), data)
    everywhere = node.emit(BroadcastTo(), Constant(np.array(True)), shape_of(data))
    is_kept = node.emit(Pad(widths), everywhere)
    return node.emit(logic.Where(), is_kept, node.emit(Pad(widths), data), value)


def _zero(like: Expr) -> Constant:
    return Constant(np.zeros((), dtype_of(like).numpy))


def _widths(sides: dict[int, tuple[PrimExpr, PrimExpr]], data: Expr) -> tuple[PrimExpr, ...]:
    pairs = (sides.get(axis, (0, 0)) for axis in range(rank_of(data)))
    return tuple(simplify(count) for pair in pairs for count in pair)


@converts("CenterCropPad")
def center_crop_pad(node: Node) -> Expr:
    data, sizes = node[0], node.extents(1)
    axes = listed_axes(node.attr("axes"), rank_of(data))
    if len(sizes) != len(axes):
        raise InvalidValueError(f"{len(sizes)} sizes are given for {len(axes)} axes")
    sides = {}
    for axis, size in zip(axes, sizes):
        growth = size - shape_of(data)[axis]
        before = op.max(growth, 0) // 2 - op.max(-growth, 0) // 2
        sides[axis] = before, growth - before
    return node.emit(Pad(_widths(sides, data)), data)


@converts("Trilu")
def trilu(node: Node) -> Expr:
    if rank_of(node[0]) < 2:
        raise InvalidValueError("Trilu needs at least a matrix")
    rows, columns = (node.emit(Arange(INT64), extent) for extent in shape_of(node[0])[-2:])
    diagonal = node.emit(ew.Subtract(), columns, node.reshape(rows, [shape_of(rows)[0], 1]))
    limit = node.reshape(node.optional(1) or node.scalar(0, rows), ())
    kept = node.emit(
        logic.GreaterEqual() if node.attr("upper", 1) else logic.LessEqual(), diagonal, limit
    )
    return node.emit(logic.Where(), kept, node[0], node.scalar(0, node[0]))
