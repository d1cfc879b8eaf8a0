"""Arrays in the memory of a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.accelerator import Accelerator


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Dense elements at `address`, which `owner` keeps valid.

    It does what the runtime needs of a NumPy array, so that most code need not tell them apart.
    """

    accelerator: Accelerator
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: object = None
    is_read_only: bool = False

    @staticmethod
    def empty(accelerator: Accelerator, shape: Sequence[int], dtype: np.dtype) -> DeviceArray:
        memory = accelerator.allocate(math.prod(shape) * dtype.itemsize)
        return DeviceArray(accelerator, memory.address, tuple(shape), dtype, memory)

    @staticmethod
    def copy_of(source: Array, accelerator: Accelerator) -> DeviceArray:
        array = DeviceArray.empty(accelerator, source.shape, source.dtype.newbyteorder("="))
        array[...] = source
        return array

    @property
    def device(self) -> Device:
        return Device(self.accelerator.kind, self.accelerator.index)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[at + 1 :]) * self.itemsize for at in range(self.ndim))

    def __len__(self) -> int:
        return self.shape[0]

    def copy(self) -> DeviceArray:
        return DeviceArray.copy_of(self, self.accelerator)

    def reshape(self, shape: Sequence[int]) -> DeviceArray:
        """One extent may be -1."""
        return replace(self, shape=np.broadcast_to(False, self.shape).reshape(shape).shape)

    def view(self, dtype: Any) -> DeviceArray:
        """Of a vector."""
        element = np.dtype(dtype)
        return replace(self, shape=(self.nbytes // element.itemsize,), dtype=element)

    def __getitem__(self, rows: Any) -> DeviceArray:
        """All of it, or a run of rows."""
        if rows is ...:
            return self
        start, stop, _ = rows.indices(len(self))
        shape = (max(stop - start, 0), *self.shape[1:])
        return replace(self, address=self.address + start * self.strides[0], shape=shape)

    def __setitem__(self, rows: Any, source: Array) -> None:
        """`source` has the same shape."""
        part = self[rows]
        if isinstance(source, DeviceArray) and source.accelerator is self.accelerator:
            self.accelerator.copy(part.address, source.address, part.nbytes)
        else:
            self.accelerator.write(part.address, np.asarray(source, self.dtype, order="C"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A copy. If none was asked for it is read-only, so that no write to it is lost."""
        if copy is False:
            raise InvalidValueError(f"NumPy can only copy a tensor that is on {self.accelerator}")
        array = np.empty(self.shape, self.dtype)
        self.accelerator.read(self.address, array)
        array = array if dtype is None else array.astype(dtype, copy=False)
        array.flags.writeable = bool(copy)
        return array


Array: TypeAlias = np.ndarray | DeviceArray


def is_writable(array: Array) -> bool:
    return not array.is_read_only if isinstance(array, DeviceArray) else array.flags.writeable


def read_only(array: Array) -> Array:
    if isinstance(array, DeviceArray):
        return replace(array, is_read_only=True)
    view = array.view()
    view.flags.writeable = False
    return view


def address_of(array: Array) -> int:
    return array.address if isinstance(array, DeviceArray) else array.__array_interface__["data"][0]
