"""DLPack: tensors described to generated code, and shared with other libraries without a copy."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.runtime.abi import CPU, DLTensor
from tensormill.runtime.devices import Device, describe_device
from tensormill.runtime.gpu.accelerator import open_accelerator
from tensormill.runtime.gpu.arrays import Array, DeviceArray

_PADDED = 4  # a flag: each element of under 8 bits has a byte of its own
_READ_ONLY = 1
# Only on these are the addresses real, so that another library can use them.
_SHARED_DEVICES = (CPU, Device.kDLCUDA, Device.kDLROCM)
# Generated code takes no lock, but a deleter may touch Python objects.
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("manager", c_void_p), ("deleter", c_void_p))
    flags = 0


class _ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


# A capsule's name: its layout, and its name once it is consumed. It does not copy that name.
_CAPSULES: dict[bytes, tuple[Any, bytes]] = {
    b"dltensor": (_Managed, b"used_dltensor"),
    b"dltensor_versioned": (_ManagedVersioned, b"used_dltensor_versioned"),
}


def _python_api(name: str, *signature: Any) -> Any:
    """A prototype of our own, since those of `ctypes.pythonapi` are shared by every library."""
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


capsule_pointer = _python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_capsule_name = _python_api("PyCapsule_GetName", c_char_p, py_object)
_rename_capsule = _python_api("PyCapsule_SetName", c_int, py_object, c_char_p)


def describe(array: Array, byte_offset: int = 0) -> DLTensor:
    """The description of an array, which must outlive it."""
    dtype, strides = DataType(array.dtype), None
    if isinstance(array, DeviceArray):
        tensor = describe_memory(array.address - byte_offset, dtype, array.shape, array.device)
        tensor.byte_offset = byte_offset
        return tensor
    if not array.dtype.isnative:
        raise InvalidValueError(
            "an array that is used where it lies must be in this machine's byte order",
            hint="runtime.tensor makes a copy that is",
        )
    if not array.flags.c_contiguous:
        if any(stride % array.itemsize for stride in array.strides):
            raise InvalidValueError("an array's strides must be whole numbers of elements")
        strides = [stride // array.itemsize for stride in array.strides]
    tensor = describe_memory(array.ctypes.data - byte_offset, dtype, array.shape)
    tensor.strides, tensor.byte_offset = strides and _integers(strides), byte_offset
    return tensor


def describe_memory(
    address: int | None, dtype: DataType, shape: Sequence[int], device: Device | None = None
) -> DLTensor:
    place = (CPU, 0) if device is None else (device.device_type, device.device_id)
    return DLTensor(address, *place, len(shape), dtype.dlpack, _integers(shape))


def _integers(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


class _Memory:
    """What NumPy needs to make an array over a tensor. The array keeps `owner` alive."""

    def __init__(self, tensor: DLTensor, dtype: np.dtype, read_only: bool, owner: object) -> None:
        shape, size = tuple(tensor.shape[: tensor.ndim]), dtype.itemsize
        strides = tensor.strides[: tensor.ndim] if tensor.strides else None
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "strides": tuple(stride * size for stride in strides) if strides else None,
            "typestr": f"|V{size}",  # bfloat16 has no string of its own
            "data": (tensor.data + tensor.byte_offset, read_only),
        }


def view(tensor: DLTensor, owner: object = None, read_only: bool = False) -> Array:
    """An array over the memory of `tensor`, which `owner` keeps valid."""
    name = DataType.describe_dlpack(tensor.dtype)
    if tensor.dtype >> 16 != 1 or name in ("handle", "an unknown type"):
        raise UnsupportedError("the tensor's dtype is not supported")
    dtype = DataType(name).numpy
    shape = tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and 0 not in shape:  # PyTorch gives an empty tensor no address
        raise InvalidValueError("the tensor has no memory")
    if not tensor.data:
        array = np.empty(shape, dtype)
    else:  # for a GPU, NumPy only keeps the layout, and touches no element
        array = np.asarray(_Memory(tensor, dtype, read_only, owner)).view(dtype)
    if tensor.device_type == CPU:
        return array
    device = Device(tensor.device_type, tensor.device_id)
    if not array.flags.c_contiguous:
        raise UnsupportedError(f"a tensor on {device} must be contiguous")
    address = (tensor.data or 0) + tensor.byte_offset
    accelerator = open_accelerator(device.type, device.index)
    return DeviceArray(accelerator, address, shape, dtype, owner, read_only)


class _Loan:
    """A consumed capsule's tensor, which goes back to its maker with the last array over it."""

    def __init__(self, managed: Any) -> None:
        self._address = ctypes.addressof(managed)
        self._deleter = managed.deleter and _Deleter(managed.deleter)

    def __del__(self) -> None:
        if self._deleter:
            self._deleter(self._address)


def _opened(capsule: Any) -> tuple[Any, bytes]:
    name = _capsule_name(capsule)
    if name not in _CAPSULES:
        raise InvalidValueError("the capsule holds no DLPack tensor, or has been used already")
    layout, used_name = _CAPSULES[name]
    return layout.from_address(capsule_pointer(capsule, name)), used_name


def _is_packed(managed: Any) -> bool:
    return managed.tensor.dtype >> 8 & 0xFF < 8 and not managed.flags & _PADDED


def _received(capsule: Any) -> tuple[Any, bytes]:
    managed, used_name = _opened(capsule)
    if _is_packed(managed):
        raise UnsupportedError("elements of under 8 bits must lie one to a byte, and not be packed")
    _require_shared(managed.tensor.device_type)
    return managed, used_name


def _require_shared(device_type: int) -> None:
    if device_type not in _SHARED_DEVICES:
        raise UnsupportedError(
            f"DLPack cannot share a tensor that is on {describe_device(device_type)}",
            hint="copy it to the CPU first",
        )


def borrow(source: Any) -> Array:
    """An array that shares the memory of a DLPack capsule, or of an object that gives one."""
    if isinstance(source, np.ndarray):
        return source.view(np.ndarray)
    managed, used_name = _received(capsule := _capsule_of(source))
    _rename_capsule(capsule, used_name)
    return view(managed.tensor, _Loan(managed), bool(managed.flags & _READ_ONLY))


def glance(source: Any) -> tuple[Any, int, bool]:
    """A capsule of `source`, the address of its DLTensor, and whether that is read-only."""
    managed, _ = _received(capsule := _capsule_of(source))
    address = ctypes.addressof(managed) + type(managed).tensor.offset
    return capsule, address, bool(managed.flags & _READ_ONLY)


def _capsule_of(source: Any) -> Any:
    if type(source).__name__ == "PyCapsule":
        return source
    if not hasattr(source, "__dlpack__"):
        raise InvalidTypeError(f"a {type(source).__name__} is not a tensor that supports DLPack")
    options = _stream_for(source)
    try:
        try:
            return source.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # a library from before DLPack had versions
            return source.__dlpack__(**options)
    except (BufferError, RuntimeError, ValueError, TypeError) as error:
        raise InvalidValueError(f"the {type(source).__name__} cannot be shared: {error}") from error


def _stream_for(source: Any) -> dict[str, Any]:
    """The maker of a GPU's tensor has our stream wait for the work on it."""
    kind, index = getattr(source, "__dlpack_device__", lambda: (CPU, 0))()
    if kind == CPU or kind not in _SHARED_DEVICES:
        return {}
    with open_accelerator(describe_device(kind), index) as driver:
        return {"stream": driver.stream}


def _capsule_on_gpu(array: DeviceArray, **options: Any) -> Any:
    """It waits for the device, and so serves any stream."""
    place = array.device.device_type, array.device.device_id
    _require_shared(place[0])
    if options.get("dl_device") not in (None, place):
        raise BufferError(f"the tensor is on {array.device}, and is not shared with another device")
    array = array.copy() if options.get("copy") else array
    array.accelerator.wait()
    layout = np.asarray(_Memory(describe(array), array.dtype, array.is_read_only, array))
    capsule = layout.view(f"u{array.itemsize}").__dlpack__(max_version=options.get("max_version"))
    tensor = _opened(capsule)[0].tensor
    tensor.device_type, tensor.device_id = place
    return capsule


def lend(array: Array, **options: Any) -> Any:
    """A capsule over `array`. NumPy makes it for plain bits, since it refuses bfloat16."""
    if isinstance(array, DeviceArray):
        capsule = _capsule_on_gpu(array, **options)
    else:
        capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    managed, _ = _opened(capsule)
    managed.tensor.dtype = DataType(array.dtype).dlpack
    if _is_packed(managed):
        if not isinstance(managed, _ManagedVersioned):
            raise UnsupportedError("only DLPack 1 can say that small elements lie one to a byte")
        managed.flags |= _PADDED
    return capsule
