"""ONNX's operators that reduce, scan or rank along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tensormill.base.dtype import INT64
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of
from tensormill.frontend.onnx.steps import along, as_type, dtype_of, only, widened
from tensormill.relax import Expr
from tensormill.relax.instance import fields_of
from tensormill.relax.op import elementwise as ew
from tensormill.relax.op import logic, statistical
from tensormill.relax.op.combine import Flip
from tensormill.relax.op.create import Arange
from tensormill.relax.op.nn.padding import Pad
from tensormill.relax.op.ranking import CumulativeLogSumExp, FirstInOrder
from tensormill.relax.op.search import Argmax, Argmin
from tensormill.relax.op.statistical import Max, Sum
from tensormill.tir import op
from tensormill.topi.reduction import normalize_axes

Axes = tuple[int, ...]

_PLAIN = {
    "ReduceMax": Max, "ReduceMean": statistical.Mean, "ReduceMin": statistical.Min,
    "ReduceProd": statistical.Prod, "ReduceSum": Sum,
}  # fmt: skip


def _floats(node: Node, x: Expr) -> Expr:
    return x if dtype_of(x).is_float else as_type(node, x, "float64")


def _sum_of_magnitudes(node: Node, x: Expr, axes: Axes) -> Expr:
    return node.emit(Sum(axes, True), node.emit(ew.Abs(), x))


def _sum_of_squares(node: Node, x: Expr, axes: Axes) -> Expr:
    return node.emit(Sum(axes, True), node.emit(ew.Multiply(), x, x))


def _length(node: Node, x: Expr, axes: Axes) -> Expr:
    """In units of the largest element, so that no square leaves the range of the dtype."""
    if not dtype_of(x).is_float:
        return node.emit(ew.Sqrt(), _sum_of_squares(node, _floats(node, x), axes))
    peak = node.emit(Max(axes, True), node.emit(ew.Abs(), x))
    is_zero = node.emit(logic.Equal(), peak, node.scalar(0, x))
    unit = node.emit(logic.Where(), is_zero, node.scalar(1, x), _finite_or(node, peak, 1))
    squares = _sum_of_squares(node, node.emit(ew.Divide(), x, unit), axes)
    return node.emit(ew.Multiply(), node.emit(ew.Sqrt(), squares), unit)


def _log_sum(node: Node, x: Expr, axes: Axes) -> Expr:
    return node.emit(ew.Log(), node.emit(Sum(axes, True), _floats(node, x)))


def _log_sum_exp(node: Node, x: Expr, axes: Axes) -> Expr:
    x = _floats(node, x)
    peak = _finite_or(node, node.emit(Max(axes, True), x), 0)
    powers = node.emit(ew.Exp(), node.emit(ew.Subtract(), x, peak))
    return node.emit(ew.Add(), _log_sum(node, powers, axes), peak)


def _finite_or(node: Node, x: Expr, other: float) -> Expr:
    return node.emit(logic.Where(), node.emit(logic.IsFinite(), x), x, node.scalar(other, x))


# Each keeps the reduced axes.
_COMPOUND: dict[str, Callable[[Node, Expr, Axes], Expr]] = {
    "ReduceL1": _sum_of_magnitudes,
    "ReduceL2": _length,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": _sum_of_squares,
}


@converts(*_PLAIN, *_COMPOUND)
def reduce(node: Node) -> Expr:
    x, given = node[0], node.integers(1, "axes")
    keepdims, keeps_all = bool(node.attr("keepdims", 1)), node.attr("noop_with_empty_axes", 0)
    axes = tuple(normalize_axes(given or (() if keeps_all else None), rank_of(x)))
    if node.op_type in _PLAIN:
        return node.emit(_PLAIN[node.op_type](axes, keepdims), x)
    result = as_type(node, _COMPOUND[node.op_type](node, widened(node, x), axes), dtype_of(x))
    kept = [extent for axis, extent in enumerate(shape_of(x)) if axis not in axes]
    return result if keepdims else node.reshape(result, kept)


@converts("ArgMax", "ArgMin")
def index_of_extreme(node: Node) -> Expr:
    x, axis = node[0], node.axis(0, rank_of(node[0]))
    kind = Argmax if node.op_type == "ArgMax" else Argmin
    find = functools.partial(node.emit, kind(axis, bool(node.attr("keepdims", 1))))
    if not node.attr("select_last_index", 0):
        return find(x)
    last = node.tensor_of([shape_of(x)[axis] - 1], ())
    return node.emit(ew.Subtract(), last, find(node.emit(Flip(axis), x)))


@converts("Hardmax")
def hardmax(node: Node) -> Expr:
    x, extents = node[0], shape_of(node[0])
    axis = node.axis(1 if node.opset < 13 else -1, len(extents))
    if any(op.is_const(extent, 0) for extent in extents):
        return x
    if node.opset < 13:  # it then runs over all the axes from `axis` on
        x = node.reshape(x, [*extents[:axis], op.product(extents[axis:])])
    places = along(node, node.emit(Arange(INT64), shape_of(x)[axis]), axis, rank_of(x))
    if op.const_int(shape_of(x)[axis]) is None:  # an empty axis gets an element, which never wins
        widths = tuple(op.int64(int(at == 2 * axis + 1)) for at in range(2 * rank_of(x)))
        x = node.emit(Pad(widths, pad_value=-math.inf), x)
    is_first = node.emit(logic.Equal(), places, node.emit(Argmax(axis, True), x))
    return node.reshape(as_type(node, is_first, dtype_of(x)), extents)


@converts("CumSum", "CumProd")
def scan(node: Node) -> Expr:
    kind = statistical.Cumsum if node.op_type == "CumSum" else statistical.Cumprod
    exclusive, reverse = (bool(node.attr(name, 0)) for name in ("exclusive", "reverse"))
    return node.emit(kind(only(node.integers(1), "the axis"), None, exclusive, reverse), node[0])


@converts("LogCumSumExp")
def log_cum_sum_exp(node: Node) -> Expr:
    return node.emit(CumulativeLogSumExp(node.axis(0, rank_of(node[0]))), node[0])


@converts("TopK")
def top_k(node: Node) -> Sequence[Expr]:
    node.ignore("sorted")  # without it any order will do
    count = op.int64(node.attr("k")) if node.opset < 10 else only(node.extents(1), "K")
    axis, largest = node.axis(-1, rank_of(node[0])), bool(node.attr("largest", 1))
    return fields_of(node.emit(FirstInOrder(count, axis, largest), node[0]))
