"""References for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError

Array = np.ndarray


def _each(value: Any, rank: int) -> list[int]:
    return np.broadcast_to(value, rank).tolist()


def _sides(padding: Any, reach: Sequence[int]) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    if isinstance(padding, str):
        if padding not in ("SAME", "VALID"):
            raise InvalidValueError(f'padding is "VALID", "SAME" or integers, not {padding!r}')
        return [(n // 2, (n - 1) // 2) if padding == "SAME" else (0, 0) for n in reach]
    counts = _each(padding, np.size(padding) if np.size(padding) == 2 * len(reach) else len(reach))
    return list(zip(counts[: len(reach)], counts[-len(reach) :]))


def _precise(array: Array) -> Array:
    return array.astype(np.int64 if array.dtype.kind in "biu" else np.float64)


def _windows(padded: Array, size: Sequence[int], strides: Any, dilation: Any) -> Array:
    """A view with the axes (batch, channel, *places, *taps)."""
    gaps = _each(dilation, len(size))
    reach = [(n - 1) * gap + 1 for n, gap in zip(size, gaps)]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, padded.ndim)))
    return every[:, :, *(slice(None, None, step) for step in _each(strides, len(size)) + gaps)]


def _convolve(
    data: Array, weight: Array, stride: Any, padding: Any, dilation: Any = 1, groups: int = 1
) -> Array:
    size, rank = weight.shape[2:], weight.ndim - 2
    reach = [(n - 1) * gap + 1 for n, gap in zip(size, _each(dilation, rank))]
    padded = np.pad(_precise(data), [(0, 0), (0, 0), *_sides(padding, reach)])
    windows = np.split(_windows(padded, size, stride, dilation), groups, axis=1)
    summed = [1, *range(-rank, 0)]
    parts = [
        np.tensordot(pixels, filters, (summed, summed))
        for pixels, filters in zip(windows, np.split(_precise(weight), groups))
    ]
    result = np.moveaxis(np.concatenate(parts, -1), -1, 1)
    return result if data.dtype.kind in "biu" else result.astype(data.dtype, order="C")


def _channels_last(data: Array, weight: Array, *options: Any) -> Array:
    result = _convolve(np.moveaxis(data, -1, 1), np.moveaxis(weight, (-1, -2), (0, 1)), *options)
    return np.ascontiguousarray(np.moveaxis(result, 1, -1))


def conv1d_ncw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any) -> Array:
    return _convolve(a_np, w_np, stride, padding, dilation)


def group_conv1d_ncw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    return _convolve(a_np, w_np, stride, padding, dilation, groups)


def conv2d_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    return _convolve(a_np, w_np, stride, padding, 1, groups)


def conv2d_nhwc_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    return _channels_last(a_np, w_np, stride, padding, 1, groups)


conv3d_ncdhw_python, conv3d_ndhwc_python = conv2d_nchw_python, conv2d_nhwc_python


def conv2d_hwcn_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    result = _channels_last(np.moveaxis(a_np, -1, 0), w_np, stride, padding)
    return np.ascontiguousarray(np.moveaxis(result, 0, -1))


def depthwise_conv2d_python_nchw(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    filters = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return _convolve(input_np, filters, stride, padding, 1, len(filter_np))


def depthwise_conv2d_python_nhwc(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    filters = filter_np.reshape(*filter_np.shape[:2], 1, -1)
    return _channels_last(input_np, filters, stride, padding, 1, filter_np.shape[2])


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, output_padding: Any, groups: int = 1
) -> Array:
    """Each pixel adds its multiple of the filters to the output, which is then cropped."""
    places, size = a_np.shape[2:], w_np.shape[2:]
    steps, extra = _each(stride, len(size)), _each(output_padding, len(size))
    full = [(n - 1) * step + k + more for n, step, k, more in zip(places, steps, size, extra)]
    data, weight = _precise(a_np), _precise(w_np)
    result = np.zeros((len(a_np), groups * w_np.shape[1], *full), np.result_type(data, weight))
    for out, x, w in zip(
        np.split(result, groups, 1), np.split(data, groups, 1), np.split(weight, groups)
    ):
        for tap in np.ndindex(*size):
            reached = (
                slice(t, t + (n - 1) * step + 1, step) for t, n, step in zip(tap, places, steps)
            )
            out[:, :, *reached] += np.einsum("nc...,co->no...", x, w[:, :, *tap])
    kept = result[
        :, :, *(slice(low, n - high) for n, (low, high) in zip(full, _sides(padding, size)))
    ]
    return kept.astype(kept.dtype if a_np.dtype.kind in "biu" else a_np.dtype)


conv1d_transpose_ncw_python = conv3d_transpose_ncdhw_python = conv2d_transpose_nchw_python


def dilate_python(
    input_np: Array, strides: Sequence[int], dilation_value: float = 0.0, out_dtype: Any = None
) -> Array:
    shape = [(n - 1) * step + 1 for n, step in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, out_dtype or input_np.dtype)
    result[tuple(slice(None, None, step) for step in strides)] = input_np
    return result


def _pool(
    data: Array, places: Sequence[Sequence[Any]], pool_type: str, layout: str | None
) -> Array:
    """`places` has, for each place along each axis, the indices to pool and what they count as."""
    if pool_type not in ("max", "avg"):
        raise InvalidValueError(f'pool_type is "max" or "avg", not {pool_type!r}')
    result = data if pool_type == "max" else data.astype(np.float64)
    for axis, windows in zip(_spatial_axes(data, layout), places):
        pooled = [
            result.take(taps, axis).max(axis)
            if pool_type == "max"
            else result.take(taps, axis).sum(axis) / count
            for taps, count in windows
        ]
        result = np.stack(pooled, axis)
    return result.astype(data.dtype)


def _spatial_axes(data: Array, layout: str | None) -> list[int]:
    return [layout.index(a) for a in "DHW" if a in layout] if layout else list(range(2, data.ndim))


def poolnd_python(
    np_data: Array,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: str = "float32",
    layout: str | None = None,
) -> Array:
    def windows(axis: int, size: int, step: int, gap: int, low: int, high: int) -> list[Any]:
        extent = np_data.shape[axis]
        last = extent + high - (size - 1) * gap - 1
        starts = range(-low, min(last + step, extent) if ceil_mode else last + 1, step)
        taps = [start + gap * np.arange(size) for start in starts]
        inside = [each[(each >= 0) & (each < extent)] for each in taps]
        counted = [each[each < extent + high] for each in taps] if count_include_pad else inside
        return list(zip(inside, map(len, counted)))

    options = (kernel, strides, dilation, padding_before, padding_after)
    places = list(map(windows, _spatial_axes(np_data, layout), *options))
    return _pool(np_data, places, pool_type, layout).astype(dtype)


def adaptive_pool(np_data: Array, out_size: Any, pool_type: str, layout: str) -> Array:
    axes, places = _spatial_axes(np_data, layout), []
    for axis, m in zip(axes, _each(out_size, len(axes))):
        n = np_data.shape[axis]
        spans = [range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        places.append([(span, len(span)) for span in spans])
    return _pool(np_data, places, pool_type, layout)
