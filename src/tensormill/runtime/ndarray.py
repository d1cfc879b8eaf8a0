"""Tensors, under both of TVM's spellings: `runtime.tensor` and `nd.array`."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.base.dtype import HANDLE, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, TVMError, UnsupportedError
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.runtime import allocation, dlpack
from tensormill.runtime.abi import DLTensor, Kind
from tensormill.runtime.devices import Device, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan
from tensormill.runtime.gpu.arrays import Array, DeviceArray, is_writable

__all__ = [
    "Device", "NDArray", "Tensor", "array", "cpu", "cuda", "device", "empty", "from_dlpack", "gpu",
    "metal", "opencl", "rocm", "tensor", "vulkan",
]  # fmt: skip

_HOST = cpu()
_built_in_dtype = functools.cache(DataType)


def _dtype_of(element: np.dtype) -> DataType:
    """NumPy is slow to name a dtype. Those of registered types compare equal to their storage."""
    return _built_in_dtype(element) if element.isbuiltin == 1 else DataType(element)


@internal("__init__ expire memory packed")
class Tensor:
    """Memory with a shape and a dtype. Make one with `tensor`, `empty` or `from_dlpack`."""

    def __init__(self, memory: Array, device: Device = _HOST, byte_offset: int = 0) -> None:
        self._memory: Array | None = memory
        self._byte_offset = byte_offset
        self.shape: tuple[int, ...] = memory.shape
        self.dtype = _dtype_of(memory.dtype)
        self.device = device
        if isinstance(memory, DeviceArray):
            self.device = memory.device
        elif not (memory.flags.c_contiguous and memory.dtype.isnative):
            self.packed  # noqa: B018, refuses an array that cannot be described

    @cached_property
    def _description(self) -> DLTensor:
        return dlpack.describe(self.memory, self._byte_offset)

    @cached_property
    def packed(self) -> bytes:
        """The bytes of an `abi.Argument`, made once so that a call has only to join them."""
        kind = Kind.TENSOR if is_writable(self.memory) else Kind.READ_ONLY_TENSOR
        return struct.pack("qQ", kind, ctypes.addressof(self._description))

    @property
    def memory(self) -> Array:
        """The elements themselves, wherever they lie."""
        if self._memory is None:
            raise InvalidValueError(
                "this tensor was lent to a packed function, which has returned",
                hint="copy it inside the function, with .numpy()",
            )
        return self._memory

    def expire(self) -> None:
        """Refuse all further use, since the memory is about to go."""
        self._memory = None
        self.packed = struct.pack("qQ", Kind.NONE, 0)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(stride // self.memory.itemsize for stride in self.memory.strides)

    def is_contiguous(self) -> bool:
        return isinstance(memory := self.memory, DeviceArray) or memory.flags.c_contiguous

    def numpy(self) -> np.ndarray:
        """A copy. On the CPU, `np.from_dlpack` gives a view."""
        return np.array(self.memory, order="C")

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Tensor:
        """Fill this tensor from one of the same shape and dtype, or from anything NumPy reads."""
        if isinstance(source_array, Tensor) and source_array.dtype is not self.dtype:
            raise InvalidTypeError(f"cannot copy {source_array.dtype} to a tensor of {self.dtype}")
        source = _as_array(source_array, self.dtype)
        if source.shape != self.shape:
            raise InvalidValueError(
                f"cannot copy an array of shape {source.shape} to a tensor of shape {self.shape}"
            )
        if not is_writable(self.memory):
            raise InvalidValueError("cannot copy to a tensor that is read-only")
        self.memory[...] = source
        return self

    def copyto(self, target: Tensor | Device, mem_scope: str | None = None) -> Tensor:
        """Copy to another tensor, or to a new one on a device."""
        if isinstance(target, Device):
            target = empty(self.shape, self.dtype, target, mem_scope)
        if not isinstance(target, Tensor):
            raise InvalidTypeError(f"cannot copy a tensor to a {type(target).__name__}")
        return target.copyfrom(self)

    def __setitem__(self, index: object, value: Any) -> None:
        if not isinstance(index, slice) or index != slice(None):
            raise InvalidValueError("a tensor can only be set whole, as in `tensor[:] = values`")
        self.copyfrom(value)

    def _create_view(
        self, shape: Sequence[int], dtype: Any = None, relative_byte_offset: int = 0
    ) -> Tensor:
        """A tensor over part of the same memory. The name is TVM's."""
        dtype = self.dtype if dtype is None else dtype
        extents, element = _extents(shape, dtype), _element_type(dtype)
        end = relative_byte_offset + math.prod(extents) * element.itemsize
        if not self.is_contiguous():
            raise InvalidValueError("only a contiguous tensor can have a view")
        if relative_byte_offset < 0 or end > self.memory.nbytes:
            raise InvalidValueError(
                f"bytes {relative_byte_offset} to {end} are not within {self.memory.nbytes} bytes"
            )
        part = self.memory.reshape((-1,)).view(np.uint8)[relative_byte_offset:end]
        offset = self._byte_offset + relative_byte_offset
        return Tensor(part.view(element).reshape(extents), self.device, offset)

    def same_as(self, other: object) -> bool:
        return self is other

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.lend(self.memory, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if isinstance(memory := self.memory, DeviceArray):
            return memory.__array__(dtype, copy)
        return np.array(memory.view(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (np.asarray(self), self.device)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        content = "expired" if self._memory is None else repr(np.asarray(self))
        return f"<Tensor shape={self.shape}, {self.device}>\n{content}"


NDArray = Tensor


def empty(
    shape: Sequence[int], dtype: Any = "float32", device: Any = None, mem_scope: str | None = None
) -> Tensor:
    """A tensor whose contents are not set. The lanes of a vector dtype are one more dimension."""
    place = _HOST if device is None else Device(device)
    accelerator = place.accelerator()
    if mem_scope not in (None, "", "global"):
        raise UnsupportedError(f"a tensor cannot lie in memory of the scope {mem_scope!r}")
    extents, element = _extents(shape, dtype), _element_type(dtype)
    try:
        memory = allocation.empty_on(accelerator, extents, element)
    except TVMError:
        raise
    except (MemoryError, ValueError) as error:
        raise InvalidValueError(f"cannot allocate a tensor of shape {extents}: {error}") from error
    return Tensor(memory, place)


def tensor(arr: Any, device: Any = None, mem_scope: str | None = None) -> Tensor:
    """A copy of `arr`."""
    source = _as_array(arr)
    return empty(source.shape, source.dtype, device, mem_scope).copyfrom(source)


array = tensor


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's, or of a DLPack capsule."""
    return Tensor(memory_of(ext_tensor))


def memory_of(value: Any) -> Array:
    """The elements of a tensor of any library, which are not copied."""
    if isinstance(value, Tensor):
        return value.memory
    return value if isinstance(value, DeviceArray) else dlpack.borrow(value)


def _as_array(source: Any, dtype: DataType | None = None) -> Array:
    if isinstance(source, Tensor):
        return source.memory
    if hasattr(source, "__dlpack__"):
        source = dlpack.borrow(source)
    if isinstance(source, DeviceArray) and (dtype is None or dtype.numpy == source.dtype):
        return source
    is_bits = dtype and getattr(source, "dtype", None) in (dtype.numpy, dtype.storage.numpy)
    if dtype and dtype.is_custom and not is_bits:
        raise InvalidTypeError(
            f"a tensor of {dtype} is filled from its bits, an array of {dtype.storage}",
            hint="a kernel can cast numbers to it",
        )
    try:
        return np.asarray(source, dtype and dtype.numpy)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidValueError(f"cannot read the data as an array: {error}") from error


def _extents(shape: Any, dtype: Any) -> tuple[int, ...]:
    try:
        listed = shape if hasattr(shape, "__len__") else [shape]
        extents = tuple(operator.index(getattr(extent, "value", extent)) for extent in listed)
    except TypeError:
        raise InvalidTypeError(f"a tensor's shape must be whole numbers, not {shape}") from None
    if min(extents, default=0) < 0:
        raise InvalidValueError(f"a tensor's shape cannot be negative, as {extents} is")
    lanes = DataType(dtype).lanes
    return extents if lanes == 1 else (*extents, lanes)


def _element_type(dtype: Any) -> np.dtype:
    element = DataType(dtype)
    if element.scalar is HANDLE:
        raise UnsupportedError("a tensor cannot hold handles")
    return element.numpy
