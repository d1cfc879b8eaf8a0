"""References for products, and for operators that move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

Array = np.ndarray


def dense(
    x: Array,
    y: Array,
    bias: Array | None,
    use_bias: bool = False,
    use_relu: bool = False,
    out_dtype: Any = None,
) -> Array:
    dtype = out_dtype or x.dtype
    result = x.astype(dtype) @ y.astype(dtype).T
    result = (result + bias).astype(dtype) if use_bias else result
    return np.maximum(result, 0) if use_relu else result


def batch_matmul(
    x: Array, y: Array, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> Array:
    x, y = (np.swapaxes(x, 1, 2) if trans_x else x), (np.swapaxes(y, 1, 2) if trans_y else y)
    return x.astype(out_dtype or x.dtype) @ y.astype(out_dtype or x.dtype)


def strided_slice_python(
    data: Array,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> Array:
    bounds = itertools.zip_longest(begin, end, strides or ())
    for axis, (start, stop, step) in zip(range(data.ndim) if axes is None else axes, bounds):
        places = np.arange(data.shape[axis])
        if slice_mode == "size":
            data = data.take(places[start:][: None if stop is None or stop < 0 else stop], axis)
        else:
            data = data.take(places[start:stop:step], axis)
    return data


def one_hot(
    indices: Array, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str
) -> Array:
    is_on = np.moveaxis(np.asarray(indices)[..., None] == np.arange(depth), -1, axis)
    return np.where(is_on, on_value, off_value).astype(dtype, order="C")


def gather_python(data: Array, axis: int, indices: Array) -> Array:
    position: list[Any] = list(np.indices(indices.shape))
    position[axis] = indices
    return data[tuple(position)]


def gather_nd_python(a_np: Array, indices_np: Array) -> Array:
    return a_np[tuple(indices_np.astype(np.int64))]


def sequence_mask(data: Array, valid_length: Array, mask_value: Any, axis: int) -> Array:
    result = data.copy()
    for sequence, length in zip(np.swapaxes(result, 0, 1 - axis), valid_length):
        sequence[int(length) :] = mask_value
    return result


def space_to_depth_python(data: Array, block_size: int) -> Array:
    n, _, h, w = data.shape
    blocks = data.reshape(n, -1, h // block_size, block_size, w // block_size, block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, h // block_size, w // block_size)


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    (n, _, h, w), b = data.shape, block_size
    if mode == "DCR":
        blocks = data.reshape(n, b, b, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = data.reshape(n, -1, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, -1, h * b, w * b)


def upsampling_python(data: Array, scale: Sequence[float], layout: str = "NCHW") -> Array:
    """By the nearest neighbour."""
    for axis, factor in zip(map(layout.index, "HW"), scale):
        old = data.shape[axis]
        new = int(old * factor + 0.5)
        data = data.take(np.arange(new) * old // new, axis)
    return data
