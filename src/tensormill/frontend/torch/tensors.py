"""PyTorch's tensors as NumPy arrays and back, and how they lie in memory."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensormill.base.dtype import DataType
from tensormill.base.errors import UnsupportedError

_NAMES = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64"
_DTYPES = {getattr(torch, name): DataType(name) for name in _NAMES.split()}

NO_COMPLEX_BORDER = "an input or an output cannot be a complex tensor"


def dtype_from(dtype: torch.dtype) -> DataType:
    if dtype not in _DTYPES:
        if dtype.is_complex:
            raise UnsupportedError(NO_COMPLEX_BORDER, hint="pass torch.view_as_real of it")
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return _DTYPES[dtype]


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """An array over the same memory, if that is the CPU's."""
    dtype = dtype_from(tensor.dtype)
    if tensor.is_meta or tensor.layout != torch.strided:
        raise UnsupportedError("a weight must be a dense tensor that has data")
    if dtype == "bfloat16":
        return tensor.detach().view(torch.int16).numpy(force=True).view(dtype.numpy)
    return tensor.numpy(force=True)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach()
    return torch.from_numpy(array)


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` at a multiple of its elements' size, where a mapped safetensors file may not put it.

    A parameter would be copied at each call, so its storage moves for good, with all its views.
    """
    if tensor.data_ptr() % tensor.element_size() == 0:
        return tensor
    if not isinstance(tensor, torch.nn.Parameter):
        return tensor.detach().clone()
    storage = tensor.untyped_storage()
    storage._swap_data_ptr_(former := storage.clone())
    weakref.finalize(storage, former.nbytes)  # which keeps the mapping for any arrays over it
    return tensor


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from the outermost in memory to the innermost; None if it has gaps or overlaps."""
    sizes, strides, axes = tensor.shape, tensor.stride(), range(tensor.ndim)
    if any(statically_known_true(size == 0) for size in sizes):
        return tuple(axes)
    # An axis of size 1 has no place of its own, so it keeps the one that it has.
    left = [axis for axis in axes if not statically_known_true(sizes[axis] == 1)]
    places, inner, step = list(left), [], 1
    while left:
        axis = next((a for a in reversed(left) if _is_same(strides[a], step)), None)
        if axis is None:
            return None
        left.remove(axis)
        inner.append(axis)
        step = step * sizes[axis]
    moved = dict(zip(places, reversed(inner)))
    return tuple(moved.get(axis, axis) for axis in axes)


def _is_same(stride: Any, step: Any) -> bool:
    return statically_known_true(stride == step)


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))
