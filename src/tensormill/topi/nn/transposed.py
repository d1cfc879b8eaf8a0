"""Transposed convolution: an ordinary one for each phase of the stride, interleaved.

Output `stride * q + phase` is the sum over `t` of `data[q - t] * weight[stride * t + phase]`. So
one convolution with the filters of every phase computes them all, and the input gets no zeros.
Where the phases have unequal numbers of taps, zeros fill out their filters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import as_extent, operator, require, require_equal, require_rank
from tensormill.topi.nn.convolution import convolve
from tensormill.topi.nn.precision import as_dtype
from tensormill.topi.nn.window import Window
from tensormill.topi.utils import accumulator_dtype, for_each_axis


@operator("conv_transpose")
def convolve_transposed(
    data: te.Tensor,
    weight: te.Tensor,
    window: Window,
    output_padding: Sequence[int],
    groups: int,
    weight_axes: Sequence[int],
    out_dtype: str | None = None,
    in_phases: bool = True,
) -> te.Tensor:
    """`weight_axes` says where `weight` has its channels, the filters in a group and the taps."""
    rank, strides = len(window.size), window.strides
    require_rank(data, rank + 2, rank + 2, "the input")
    limits = map(max, strides, window.dilation)
    if groups < 1 or any(not 0 <= more < limit for more, limit in zip(output_padding, limits)):
        raise InvalidValueError("groups must be positive, and output_padding less than the stride")
    _, given, extents = window.split(data.shape)
    channels = weight.shape[weight_axes[0]]
    require_equal(given, channels, "the channels of the input and of the weights")
    require(channels % groups == 0, "{0} channels do not divide into {1} groups", channels, groups)
    tails = _tails(window, output_padding)
    sizes = [(n - 1) * s + t - cut for n, s, t, cut in zip(extents, strides, tails, window.padding)]
    for extent, size in zip(extents, sizes):
        require(op.all(extent > 0, size >= 0), "an axis of {0} would become {1}", extent, size)
    if not in_phases:
        return _by_taps(data, weight, window, groups, weight_axes, sizes, out_dtype or data.dtype)
    phased = window_of_phases(window, output_padding)
    kernel = filters_of_phases(weight, weight_axes, window, phased, groups)
    phases = convolve(
        data, kernel, phased, groups, [rank + 1, rank, *range(rank)], out_dtype, "compute"
    )
    return interleave_phases(phases, window.axes, strides, groups, window.padding[:rank], sizes)


def _by_taps(
    data: te.Tensor,
    weight: te.Tensor,
    window: Window,
    groups: int,
    weight_axes: Sequence[int],
    sizes: Sequence[PrimExpr],
    dtype: str,
) -> te.Tensor:
    """Far slower, but it multiplies by no zero of its own, which would spread a NaN."""
    batch, channels, extents = window.split(data.shape)
    depth, filters = as_extent(channels // groups), weight.shape[weight_axes[1]]
    taps, k, wide = window.taps(), te.reduce_axis((0, depth), "rc"), accumulator_dtype(dtype)

    def element(*at: PrimExpr) -> PrimExpr:
        image, number, places = window.split(at)
        channel, sources, exists = number // filters * depth + k, [], []
        for a, (place, stride) in enumerate(zip(places, window.strides)):
            offset = place + window.padding[a] - taps[a] * window.dilation[a]
            sources.append(offset // stride)
            exists += [offset % stride == 0, offset >= 0, offset // stride < extents[a]]
        index = [channel, number % filters, *taps]
        factor = weight[[index[weight_axes.index(axis)] for axis in range(weight.ndim)]]
        product = data[window.join(image, channel, sources)].astype(wide) * factor.astype(wide)
        return te.sum(op.if_then_else(op.all(*exists), product, op.const(0, wide)), [k, *taps])

    shape = window.join(batch, filters * groups, list(map(as_extent, sizes)))
    return as_dtype(te.compute(shape, element, "compute"), dtype)


def interleave_phases(
    phases: te.Tensor,
    axes: Sequence[int],
    strides: Sequence[int],
    groups: int,
    cuts: Sequence[PrimExpr],
    sizes: Sequence[PrimExpr],
) -> te.Tensor:
    """Spread the phases in the channels over the image, and keep `sizes` pixels after `cuts`."""
    rank = len(strides)
    grid = Window(strides, strides, [0] * 2 * rank, [1] * rank, axes)
    batch, channels, _ = grid.split(phases.shape)
    filters = as_extent(channels // (groups * math.prod(strides)))

    def element(*at: PrimExpr) -> PrimExpr:
        image, number, places = grid.split(at)
        places = [place + cut for place, cut in zip(places, cuts)]
        phase = [place % stride for place, stride in zip(places, strides)]
        group, own = (op.int64(0), number) if groups == 1 else (number // filters, number % filters)
        source = op.flat_index([group, *phase, own], _channel_parts(groups, strides, filters))
        return phases[grid.join(image, source, [x // s for x, s in zip(places, strides)])]

    shape = grid.join(batch, filters * groups, list(map(as_extent, sizes)))
    return te.compute(shape, element, "interleaved")


def _channel_parts(groups: int, strides: Sequence[int], filters: PrimExpr) -> list[PrimExpr]:
    return [*map(op.int64, (groups, *strides)), filters]


def _tails(window: Window, output_padding: Sequence[int]) -> list[PrimExpr]:
    """How far the output goes on after the place of the last input."""
    rank = len(window.size)
    return [window.reach(a) - window.padding[rank + a] + output_padding[a] for a in range(rank)]


def window_of_phases(window: Window, output_padding: Sequence[int]) -> Window:
    tails = _tails(window, output_padding)
    gaps = [gap if stride == 1 else 1 for gap, stride in zip(window.dilation, window.strides)]
    size = [op.ceildiv(window.reach(a), window.strides[a] * gap) for a, gap in enumerate(gaps)]
    before = [(taps - 1) * gap for taps, gap in zip(size, gaps)]
    after = [op.max((tail - 1) // stride, 0) for tail, stride in zip(tails, window.strides)]
    return Window(size, [1] * len(size), before + after, gaps, window.axes)


def filters_of_phases(
    weight: te.Tensor, axes: Sequence[int], window: Window, phased: Window, groups: int
) -> te.Tensor:
    """Its axes are the mirrored taps, the channels in a group, and (group, phase, filter)."""
    depth, filters = weight.shape[axes[0]] // groups, weight.shape[axes[1]]
    parts = _channel_parts(groups, window.strides, filters)

    def element(*at: PrimExpr) -> PrimExpr:
        *taps, channel, number = at
        group, *phases, own = op.unflatten_index(number, parts)
        source, exists = [group * depth + channel, own], []
        for a, (tap, phase) in enumerate(zip(taps, phases)):
            offset = (phased.size[a] - 1 - tap) * phased.dilation[a] * window.strides[a] + phase
            source.append(offset // window.dilation[a])
            exists += [offset % window.dilation[a] == 0, offset < window.reach(a)]
        value = weight[[source[axes.index(axis)] for axis in range(weight.ndim)]]
        return op.if_then_else(op.all(*exists), value, op.const(0, weight.dtype))

    count = groups * math.prod(window.strides) * filters
    return te.compute([*phased.size, depth, count], element, "kernel_transform")


@operator()
def _transposed(
    rank: int,
    data: te.Tensor,
    weight: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: str | None,
    output_padding: Any,
    groups: int = 1,
) -> te.Tensor:
    require_rank(weight, rank + 2, rank + 2, "the weights")
    window = Window.of(weight.shape[2:], stride, padding, 1, "NC" + "DHW"[-rank:])
    extra, dtype = for_each_axis(output_padding, rank, "output_padding"), out_dtype or data.dtype
    return convolve_transposed(data, weight, window, extra, groups, range(rank + 2), dtype)


def conv1d_transpose_ncw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
) -> te.Tensor:
    return _transposed(1, data, kernel, stride, padding, out_dtype, output_padding)


def conv2d_transpose_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
) -> te.Tensor:
    return _transposed(2, Input, Filter, strides, padding, out_dtype, output_padding)


def conv3d_transpose_ncdhw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
) -> te.Tensor:
    return _transposed(3, Input, Filter, strides, padding, out_dtype, output_padding)


def group_conv2d_transpose_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
    groups: int,
) -> te.Tensor:
    return _transposed(2, data, kernel, stride, padding, out_dtype, output_padding, groups)
