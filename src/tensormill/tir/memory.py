"""The interpreter's memory: checked addresses into NumPy arrays, and C functions that take them."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill.base.dtype import HANDLE, DataType
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.tir.expr import Buffer


@dataclass(frozen=True)
class Pointer:
    memory: np.ndarray  # all the bytes that may be reached from it
    offset: int = 0

    @staticmethod
    def to_array(array: np.ndarray) -> Pointer:
        """The first element of `array`, none of whose strides is negative."""
        reach = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides))
        count = reach // array.itemsize + 1 if array.size else 0
        elements = array.view(f"u{array.itemsize}")
        span = np.lib.stride_tricks.as_strided(elements, (count,), (array.itemsize,))
        return Pointer(span.view(np.uint8))

    @staticmethod
    def to_junk(count: int, dtype: DataType) -> Pointer:
        """New memory, filled so that a missed write shows."""
        junk = np.full(count * dtype.lanes, np.nan if dtype.is_float else 77)
        return Pointer(junk.astype(dtype.numpy).view(np.uint8))

    @property
    def address(self) -> int:
        return int(self.memory.ctypes.data) + self.offset

    def __add__(self, byte_count: int) -> Pointer:
        return Pointer(self.memory, self.offset + byte_count)

    def toward(self, array: np.ndarray) -> Pointer:
        """The start of `array`, which is a view of the same memory."""
        return self + (int(array.ctypes.data) - self.address)

    def view(self, buffer: Buffer, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
        dtype = buffer.dtype.numpy
        if 0 in shape:
            return np.empty(shape, dtype)
        steps = [stride * dtype.itemsize for stride in strides] or None
        try:
            if self.offset >= 0 and self.memory.size:
                return np.ndarray(shape, dtype, self.memory, self.offset, steps)
        except (TypeError, ValueError):
            pass  # NumPy has checked the bounds
        raise InvalidValueError(f"{buffer.name!r} is larger than the storage that it views")


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(ctypes.util.find_library(name)) for name in ("m", "c")]


def call_c_function(name: str, dtype: DataType, args: Sequence[Any]) -> Any:
    """Call a function of C's own libraries. What it does with an address is not checked."""
    library = next((each for each in _libraries() if hasattr(each, name)), None)
    if library is None:
        raise UnsupportedError(f"the C library has no function {name!r}")
    function = library[name]
    has_number = dtype is not HANDLE and dtype.bits > 0
    function.restype = np.ctypeslib.as_ctypes_type(dtype.numpy) if has_number else None
    result = function(*map(_to_c, args))
    return dtype.numpy.type(result) if has_number else Pointer(np.empty(0, np.uint8))


def _to_c(value: Any) -> Any:
    if isinstance(value, Pointer):
        return ctypes.c_void_p(value.address)
    if isinstance(value, str):
        return value.encode()
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
