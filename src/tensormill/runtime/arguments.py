"""Python values as the bytes of an `abi.Argument`, and back."""

from __future__ import annotations

import ctypes
import numbers
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.runtime import dlpack
from tensormill.runtime.abi import Argument, DLTensor, Kind
from tensormill.runtime.allocation import DeviceResult, Result
from tensormill.runtime.gpu.arrays import DeviceArray
from tensormill.runtime.ndarray import Tensor

# A packer appends to its second argument whatever must stay alive while the bytes are in use.
Packer = Callable[[Any, list[Any]], bytes]

_signed, _unsigned, _real = (struct.Struct(f"q{payload}").pack for payload in "qQd")
# Looking up a member of an enum takes as long as the rest of a packer.
_INTEGER, _REAL, _TENSOR = int(Kind.INTEGER), int(Kind.REAL), int(Kind.TENSOR)


def pack(value: Any, keep: list[Any]) -> bytes:
    return PACKERS.get(type(value), pack_any)(value, keep)


def _pack_integer(value: int, keep: list[Any]) -> bytes:
    if -(2**63) <= value < 2**63:
        return _signed(_INTEGER, value)
    if 0 <= value < 2**64:
        return _unsigned(Kind.UNSIGNED, value)
    raise InvalidValueError("an integer must fit in 64 bits")


def _pack_array(array: np.ndarray, keep: list[Any]) -> bytes:
    """NumPy describes an array several times as quickly as Python can."""
    try:
        if not array.flags.writeable:
            return _pack_foreign(array, keep)
        capsule = array.__dlpack__()
    except (BufferError, InvalidValueError):  # NumPy does not export bfloat16, for one
        return _pack_tensor(Tensor(array), keep)
    keep.append(capsule)
    return _unsigned(_TENSOR, dlpack.capsule_pointer(capsule, b"dltensor"))


def _pack_foreign(tensor: Any, keep: list[Any]) -> bytes:
    capsule, address, is_read_only = dlpack.glance(tensor)
    keep.append(capsule)
    return _unsigned(Kind.READ_ONLY_TENSOR if is_read_only else _TENSOR, address)


def _pack_tensor(tensor: Tensor, keep: list[Any]) -> bytes:
    keep.append(tensor)
    return tensor.packed


def _pack_text(text: str | bytes, keep: list[Any]) -> bytes:
    content = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    if b"\0" in content:
        raise InvalidValueError("a string for generated code cannot hold a zero byte")
    return _pack_address(Kind.STRING, ctypes.create_string_buffer(content), keep)


def _pack_address(kind: Kind, memory: Any, keep: list[Any]) -> bytes:
    keep.append(memory)
    return _unsigned(kind, ctypes.addressof(memory))


PACKERS: dict[type, Packer] = {
    Tensor: _pack_tensor,
    **dict.fromkeys((Result, DeviceResult), lambda value, keep: value.packed),
    DeviceArray: lambda value, keep: _pack_tensor(Tensor(value), keep),
    np.ndarray: _pack_array,
    int: _pack_integer,
    float: lambda value, keep: _real(_REAL, value),
    bool: lambda value, keep: _signed(Kind.BOOL, value),
    type(None): lambda value, keep: _signed(Kind.NONE, 0),
    str: _pack_text,
    bytes: _pack_text,
    ctypes.c_void_p: lambda value, keep: _unsigned(Kind.HANDLE, value.value or 0),
    DLTensor: lambda value, keep: _pack_address(Kind.TENSOR, value, keep),
}


def pack_any(value: Any, keep: list[Any]) -> bytes:
    """For the types that are not in `PACKERS`."""
    plain = value
    if isinstance(value, Tensor):
        return _pack_tensor(value, keep)
    if isinstance(value, np.generic):
        plain = value.item()
    elif isinstance(value, np.ndarray):
        plain = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        return _pack_foreign(value, keep)
    elif isinstance(value, numbers.Real):
        plain = int(value) if isinstance(value, numbers.Integral) else float(value)
    elif isinstance(value, str):
        plain = str(value)
    elif hasattr(value, "dtype") and isinstance(getattr(value, "value", None), int | float):
        plain = value.value  # a constant of the IR, such as an extent of a buffer
    if isinstance(value, list | tuple):
        raise InvalidTypeError(
            f"a {type(value).__name__} has no dtype, and no memory that a kernel could write",
            hint="make it an array, with numpy.array(values, dtype)",
        )
    if type(plain) not in PACKERS:
        raise InvalidTypeError(
            f"a {type(value).__name__} cannot be passed to generated code",
            hint="it takes tensors, numbers, strings, None and ctypes.c_void_p",
        )
    return pack(plain, keep)


def unpack(argument: Argument) -> Any:
    """The value of `argument`. A tensor shares memory that it does not keep alive."""
    payload = argument.payload
    match argument.kind:
        case Kind.INTEGER:
            return payload.integer
        case Kind.REAL:
            return payload.real
        case Kind.BOOL:
            return bool(payload.integer)
        case Kind.UNSIGNED:
            return payload.integer % 2**64
        case Kind.STRING:
            return ctypes.string_at(payload.pointer).decode(errors="surrogateescape")
        case Kind.TENSOR:
            return Tensor(dlpack.view(DLTensor.from_address(payload.pointer)))
    return ctypes.c_void_p(payload.pointer) if payload.pointer else None
