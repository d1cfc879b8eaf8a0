"""The memory of the arrays that generated code is given, and of those that it returns."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.runtime.abi import ALIGNMENT, DEVICE_ALIGNMENT, DLTensor, Kind
from tensormill.runtime.dlpack import describe_memory
from tensormill.runtime.gpu.accelerator import Accelerator
from tensormill.runtime.gpu.arrays import Array, DeviceArray

_SHAPE, _EXTENTS = DLTensor.shape.offset // 8, ctypes.sizeof(DLTensor) // 8
_TENSOR, _pack_argument = int(Kind.TENSOR), struct.Struct("qQ").pack

free = ctypes.CDLL(None).free
free.argtypes, free.restype = [ctypes.c_void_p], None


def is_dense(array: Array) -> bool:
    """Whether generated code can use the array's memory as it is."""
    if isinstance(array, DeviceArray):
        return array.address % DEVICE_ALIGNMENT == 0
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def densified(array: Array) -> Array:
    """`array`, or a copy of it if it is not dense."""
    if is_dense(array):
        return array
    if isinstance(array, DeviceArray):
        return array.copy()
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def placed(array: Array, accelerator: Accelerator | None) -> Array:
    """`array`, dense. One in the CPU's memory is copied to `accelerator`, if that is given."""
    if accelerator is None or isinstance(array, DeviceArray):
        return densified(array)
    return DeviceArray.copy_of(array, accelerator)


def empty_aligned(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def empty_on(accelerator: Accelerator | None, shape: Sequence[int], dtype: np.dtype) -> Array:
    if accelerator is None:
        return empty_aligned(shape, dtype)
    return DeviceArray.empty(accelerator, shape, dtype)


class _Taken:
    def __init__(self, address: int) -> None:
        self._address = address

    def __del__(self, free: Callable[[int], None] = free) -> None:
        free(self._address)


def take_over(address: int, accelerator: Accelerator | None) -> object:
    """An owner for memory that generated code has allocated, which frees it as it goes."""
    return _Taken(address) if accelerator is None else accelerator.lent.pop(address)


class Result:
    """A tensor that generated code allocates. Its memory is freed with the last array over it.

    Making one is much of the cost of a small call, so `result_maker` prepares all that it can.
    """

    __slots__ = ("_typestr", "_words", "dtype", "packed")

    def __init__(self, layout: Any, blank: bytes, dtype: DataType, typestr: str) -> None:
        self._words = words = layout.from_buffer_copy(blank)  # a DLTensor, and then its extents
        address = ctypes.addressof(words)
        words[_SHAPE] = address + _EXTENTS * 8
        self.packed = _pack_argument(_TENSOR, address)
        self.dtype, self._typestr = dtype, typestr

    @property
    def __array_interface__(self) -> dict[str, object]:
        shape, data = tuple(self._words[_EXTENTS:]), (self._words[0], False)
        return {"version": 3, "shape": shape, "typestr": self._typestr, "data": data}

    def array(self) -> Array:
        array = np.asarray(self)
        return array if self._typestr[1] != "V" else array.view(self.dtype.numpy)

    def __del__(self, free: Callable[[int | None], None] = free) -> None:
        free(self._words[0])


class DeviceResult(Result):
    def __init__(self, accelerator: Accelerator, *description: Any) -> None:
        super().__init__(*description)
        self._accelerator = accelerator

    def array(self) -> Array:
        address, shape = self._words[0], tuple(self._words[_EXTENTS:])
        return DeviceArray(self._accelerator, address, shape, self.dtype.numpy, self)

    def __del__(self, *_: Any) -> None:
        self._accelerator.lent.pop(self._words[0], None)


def result_maker(
    dtype: DataType, rank: int, accelerator: Accelerator | None
) -> Callable[[], Result]:
    blank = bytes(describe_memory(None, dtype, [0] * rank)) + bytes(8 * rank)
    element = dtype.numpy  # bfloat16, for one, has no string of its own
    typestr = element.str if element.isbuiltin == 1 else f"|V{element.itemsize}"
    kind = Result if accelerator is None else functools.partial(DeviceResult, accelerator)
    return functools.partial(kind, ctypes.c_uint64 * (_EXTENTS + rank), blank, dtype, typestr)
