"""ATen's convolutions, pools and resampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tensormill import te, topi
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.torch.elementwise import add
from tensormill.frontend.torch.node import (
    Node,
    constant,
    converts,
    is_same_shape,
    rank_of,
    shape_of,
)
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.op.image import ResizeAxes
from tensormill.relax.op.nn import windows
from tensormill.tir import PrimExpr, op

_SAMPLING = ("bilinear", "nearest", "bicubic")
_BEYOND_THE_EDGE = ("zeros", "border", "reflection")


def _for_each_axis(values: Sequence[Any], rank: int) -> tuple[int, ...]:
    numbers = tuple(constant(value, "each setting of a window") for value in values)
    return numbers * rank if len(numbers) == 1 else numbers


@converts("convolution", "_convolution")
def convolution(node: Node, x: Expr, weight: Expr, bias: Expr | None, *settings: Any) -> Expr:
    rank = rank_of(weight) - 2
    *window, is_transposed, extra, groups = settings[:6]  # TorchScript adds hints for cuDNN
    strides, padding, dilation = (_for_each_axis(each, rank) for each in window)
    groups = constant(groups, "the number of groups")
    if is_transposed:
        extra = _for_each_axis(extra, rank)
        conv = windows.TRANSPOSED_CONVS[rank](strides, padding * 2, extra, dilation, groups)
    else:
        conv = windows.CONVS[rank](strides, padding * 2, dilation, groups)
    result = conv(node.tensor(x), node.tensor(weight))
    return result if bias is None else add(node, result, node.along(bias, 1, rank + 2))


def _batched(node: Node, x: Expr, rank: int) -> Expr:
    return x if rank_of(x) == rank + 2 else node.reshape(x, [1, *shape_of(x)])


def _like_input(node: Node, result: Expr) -> Expr:
    result = node.emit(result)
    return node.reshape(result, shape_of(result)[-node.result().ndim :])


def _window(rank: int, size: Any, strides: Any, padding: Any) -> list[tuple[int, ...]]:
    size, strides, padding = (_for_each_axis(x, rank) for x in (size, strides or size, padding))
    return [size, strides, padding * 2]


def _max_pool(rank: int, node: Node, x: Expr, *settings: Any) -> list[Expr]:
    *window, dilation, ceil_mode = settings
    window = _window(rank, *window)
    pool = windows.MAX_POOLS[rank](*window, _for_each_axis(dilation, rank), ceil_mode)
    x = _batched(node, x, rank)
    greatest = node.emit(pool(x))
    results = [greatest, _places(node, x, greatest, pool)] if node.uses(1) else [greatest]
    return [_like_input(node, result) for result in results]


def _places(node: Node, x: Expr, greatest: Expr, pool: Any) -> Expr:
    """For each window, the flat place in the image of its first maximum, or of its last NaN."""

    def max_pool_places(data: Any, best: Any) -> Any:
        extents, area = data.shape[2:], op.product(data.shape[2:])

        def preference(*index: Any) -> Any:
            taps = [te.reduce_axis((0, size), "tap") for size in pool.pool_size]
            steps = zip(index[2:], pool.strides, taps, pool.dilation, pool.padding)
            at = [out * stride + tap * gap - before for out, stride, tap, gap, before in steps]
            is_inside = op.all(*(op.all(i >= 0, i < n) for i, n in zip(at, extents)))
            value, place = data(*index[:2], *at), op.flat_index(at, extents)
            rank = op.select(value == best(*index), area - place, 0)
            rank = op.select(value != value, area + 1 + place, rank)
            return te.max(op.if_then_else(is_inside, rank, 0), taps)

        ranks = te.compute(best.shape, preference, "preference")
        return topi.elementwise(lambda r: op.select(r > area, r - area - 1, area - r), ranks)

    return node.builder.emit_te(max_pool_places, x, greatest)


def _avg_pool(rank: int, node: Node, x: Expr, *settings: Any) -> Expr:
    size, strides, padding, ceil_mode, counts_padding, *divisor = settings
    window, x = _window(rank, size, strides, padding), _batched(node, node.tensor(x), rank)
    if not any(divisor):
        return _like_input(node, windows.AVG_POOLS[rank](*window, 1, ceil_mode, counts_padding)(x))
    # Windows that hang over the end are filled up, so that each is a mean of as many elements.
    size, strides, padding = window
    ends = [
        op.max((count - 1) * stride + taps - extent - before, 0)
        for count, stride, taps, extent, before in zip(
            node.shape[-rank:], strides, size, shape_of(x)[2:], padding
        )
    ]
    means = windows.AVG_POOLS[rank](size, strides, (*padding[:rank], *ends), 1, False, True)(x)
    return _like_input(node, means * node.tensor(math.prod(size) / divisor[0]))


def _adaptive_avg_pool(rank: int, node: Node, x: Expr, size: Sequence[Any]) -> Expr:
    pool = getattr(ops.nn, f"adaptive_avg_pool{rank}d")
    return _like_input(node, pool(_batched(node, node.tensor(x), rank), _for_each_axis(size, rank)))


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    converts(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_avg_pool, _rank))


def _fractions(scales: Sequence[float] | None) -> dict[str, Any]:
    """A stated scale places the pixels, even where the new size was rounded."""
    if scales is None:
        return {}
    if not all(isinstance(scale, int | float) for scale in scales):
        raise UnsupportedError("the scales must be constants")
    exact = [Fraction(scale).limit_denominator(1 << 20) for scale in scales]
    return {
        "numerators": tuple(each.numerator for each in exact),
        "denominators": tuple(each.denominator for each in exact),
    }


def _interpolate(method: str, node: Node, x: Expr, size: Any, aligns: bool, scales: Any) -> Expr:
    if not node.dtype.is_float:
        raise UnsupportedError("only an image of floats can be interpolated")
    axes, mode = tuple(range(2, rank_of(x))), "align_corners" if aligns else "half_pixel"
    if scales and not aligns and method == "linear":  # an axis that keeps its size is copied
        kept = (is_same_shape([old], [new]) for old, new in zip(shape_of(x)[2:], node.shape[2:]))
        scales = [1 if is_kept else scale for is_kept, scale in zip(kept, scales)]
    placing = _fractions(None if aligns else scales)
    resize = ResizeAxes(
        axes, (0.0,) * 2 * len(axes), method=method, coordinate_transformation_mode=mode, **placing
    )
    return resize(node.tensor(x), node.shape[2:])


for _name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d"):
    _method = "cubic" if "cubic" in _name else "linear"
    converts(f"upsample_{_name}.vec")(functools.partial(_interpolate, _method))


@converts("upsample_nearest1d.vec", "upsample_nearest2d.vec", "upsample_nearest3d.vec")
def nearest(node: Node, x: Expr, size: Any, scales: Sequence[float] | None) -> Expr:
    """PyTorch finds each pixel in float32, and so must we, to round in the same places."""
    olds, news = shape_of(x)[2:], node.shape[2:]

    def source(index: PrimExpr, axis: int) -> PrimExpr:
        old, new = olds[axis], news[axis]
        scale = scales[axis] if scales else None
        if isinstance(scale, float) and scale in (1, 2, 4, 8):
            return index // int(scale)
        ratio = (
            op.cast(old, "float32") / op.cast(new, "float32")
            if scale is None
            else op.cast(1 / op.const(scale, "float64"), "float32")
        )
        found = op.min(op.cast(op.cast(index, "float32") * ratio, "int64"), old - 1)
        return op.select(new == old, index, op.select(new == 2 * old, index // 2, found))

    if scales and not all(isinstance(scale, int | float) for scale in scales):
        raise UnsupportedError("the scales must be constants")
    node.require(op.all(*(old > 0 for old in olds)), "cannot resize an empty image")
    return node.computed(
        "nearest", lambda at, data: data(*at[:2], *map(source, at[2:], range(len(olds)))), x
    )


@converts("grid_sampler_2d")
def grid_sample(node: Node, x: Expr, grid: Expr, method: int, edge: int, aligns: bool) -> Expr:
    settings = _SAMPLING[method], "NCHW", _BEYOND_THE_EDGE[edge], aligns
    return ops.image.grid_sample(node.tensor(x), node.tensor(grid), *settings)
