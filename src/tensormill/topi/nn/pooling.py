"""Pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill import te
from tensormill.tir import PrimExpr, op
from tensormill.topi.nn.window import Window


def _pool(
    data: te.Tensor, window: Window, reducer: Callable[..., PrimExpr], filler: Any, name: str
) -> te.Tensor:
    extents = window.output_extents(data)
    padded, taps = window.padded(data, filler), window.taps()

    def element(*at: PrimExpr) -> PrimExpr:
        image, channel, places = window.split(at)
        return reducer(padded[window.join(image, channel, window.positions(places, taps))], taps)

    return te.compute(window.join(*window.split(data.shape)[:2], extents), element, name)


def max_pool(data: te.Tensor, window: Window) -> te.Tensor:
    return _pool(data, window, te.max, op.identity_of_max(data.dtype), "max_pool")


def avg_pool(data: te.Tensor, window: Window, count_include_pad: bool = False) -> te.Tensor:
    """What `ceil_mode` adds beyond the padding never counts."""
    totals = _pool(data, window, te.sum, 0, "pool_sum")
    rank = len(window.size)

    def taps_that_count(axis: int, place: PrimExpr) -> PrimExpr:
        low, high = window.padding[axis], window.padding[axis] + window.split(data.shape)[2][axis]
        if count_include_pad:
            low, high = 0, high + window.padding[rank + axis]
        start, dilation = place * window.strides[axis], window.dilation[axis]
        first = op.max(op.ceildiv(low - start, dilation), 0)
        return op.min(op.ceildiv(high - start, dilation), window.size[axis]) - first

    def element(*at: PrimExpr) -> PrimExpr:
        count = op.product(taps_that_count(*each) for each in enumerate(window.split(at)[2]))
        return totals[at] / count.astype(data.dtype)

    return te.compute(totals.shape, element, "avg_pool")
