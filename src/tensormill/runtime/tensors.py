"""NumPy arrays as generated code sees them, and the arrays that it returns."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.runtime.abi import DLTensor

_CPU = 1

free = ctypes.CDLL(None).free
free.argtypes, free.restype = [ctypes.c_void_p], None


def is_dense(array: np.ndarray) -> bool:
    """Whether generated code can use the array's memory as it is."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def densified(array: np.ndarray) -> np.ndarray:
    """`array`, or a copy of it if it is not dense."""
    return array if is_dense(array) else np.array(array, array.dtype.newbyteorder("="), order="C")


def describe(array: np.ndarray) -> DLTensor:
    """The description of a dense array, which must outlive it."""
    return _describe(array.ctypes.data, DataType(array.dtype), array.shape)


def _describe(address: int | None, dtype: DataType, shape: Sequence[int]) -> DLTensor:
    extents = (ctypes.c_int64 * len(shape))(*shape)
    return DLTensor(address, _CPU, 0, len(shape), dtype.dlpack, extents)


class Result:
    """A tensor that generated code allocates. Its memory is freed with the last array over it."""

    def __init__(self, dtype: DataType, rank: int) -> None:
        self.tensor = _describe(None, dtype, [0] * rank)
        self._dtype = dtype

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {
            "version": 3,
            "shape": tuple(self.tensor.shape[: self.tensor.ndim]),
            "typestr": self._dtype.numpy.str,
            "data": (self.tensor.data, False),
        }

    def __del__(self, free: Callable[[int | None], None] = free) -> None:
        free(self.tensor.data)
