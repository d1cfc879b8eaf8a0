"""Elementwise operations, with NumPy's broadcasting."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensormill import te, tir
from tensormill.base.dtype import INT64
from tensormill.tir import PrimExpr, builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import as_extent, require, shape_text

Shape = Sequence[PrimExpr]


def elementwise(
    element: Callable[..., PrimExpr], *inputs: te.Tensor, name: str = "elementwise"
) -> te.Tensor:
    """`element` applied to the corresponding elements of `inputs`."""
    shape = broadcast_shape(*(tensor.shape for tensor in inputs))
    return te.compute(
        shape, lambda *at: element(*(x[broadcast_index(at, x.shape, shape)] for x in inputs)), name
    )


def broadcast_to(data: te.Tensor, shape: Shape) -> te.Tensor:
    """`data` repeated to fill `shape`. A 1 in `shape` keeps the size that `data` has there."""
    for extent in shape:
        require(extent >= 0, "cannot broadcast to a dimension of size {0}", extent)
    full = broadcast_shape(data.shape, [as_extent(extent) for extent in shape])
    return te.compute(full, lambda *at: data[broadcast_index(at, data.shape, full)], "broadcast_to")


def broadcast_shape(*shapes: Shape) -> list[PrimExpr]:
    rank = max(map(len, shapes))
    columns = zip(*([op.int64(1)] * (rank - len(shape)) + list(shape) for shape in shapes))
    return [
        functools.reduce(functools.partial(_broadcast_extent, shapes), column) for column in columns
    ]


def broadcast_index(index: Shape, shape: Shape, full: Shape) -> list[PrimExpr]:
    """Where an operand of `shape` holds the element `index` of a result of shape `full`."""
    analyzer, skipped = Analyzer(), len(full) - len(shape)

    def along(at: PrimExpr, extent: PrimExpr, whole: PrimExpr) -> PrimExpr:
        if op.is_const(extent, 1):
            return op.const(0, at.dtype)
        is_whole = op.const_int(extent) is not None or analyzer.can_prove_equal(extent, whole)
        return at if is_whole or _is_capped(extent, whole) else op.min(at, extent - 1)

    return [along(*each) for each in zip(index[skipped:], shape, full[skipped:])]


def _broadcast_extent(shapes: Sequence[Shape], a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if op.is_const(a, 1) or op.is_const(b, 1):
        return b if op.is_const(a, 1) else a
    left, right = _candidates(a), _candidates(b)
    if left.keys() >= right.keys() or right.keys() >= left.keys():
        return a if len(left) >= len(right) else b
    listed = op.literal(" and ".join(map(shape_text, shapes)))
    message = f"shapes {listed} do not broadcast: {{0}} is not {{1}}, and neither is 1"
    require(op.any(a == b, a == 1, b == 1), message, a, b)
    for extent, other in ((a, b), (b, a)):
        if op.const_int(extent) is not None or _is_capped(other, extent):
            return extent
    both = left | right
    return op.call(INT64, builtin.BROADCAST_EXTENT, *(op.int64(both[key]) for key in sorted(both)))


def _candidates(extent: PrimExpr) -> dict[str, PrimExpr]:
    """The open dimensions that were broadcast into `extent`, which need no second check."""
    match extent:
        case tir.Call(op=builtin.BROADCAST_EXTENT, args=merged):
            return {Analyzer().poly(each).key: each for each in merged}
    return {Analyzer().poly(extent).key: extent}


def _is_capped(extent: PrimExpr, whole: PrimExpr) -> bool:
    """Whether `extent` is min(whole, c) with c > 1. Then both are 1 or neither is."""
    if not isinstance(extent, tir.Min) or (op.const_int(extent.b) or 0) < 2:
        return False
    return Analyzer().can_prove_equal(extent.a, whole)
