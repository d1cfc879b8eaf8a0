"""The structures that Python and generated code share. The code generator reads them from here.

Every generated function takes the context first and returns 0, or 1 once it has recorded a
failure there.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from enum import IntEnum

# Raised when a structure below, or a function of the support library, changes.
ABI_VERSION = 1
ALIGNMENT = 64
SHOWN_VALUES = 4
SUPPORT_SYMBOLS = (
    "tensormill_parallel_for",
    "tensormill_fail",
    "tensormill_reserve",
    "tensormill_allocate",
)


class Context(ctypes.Structure):
    """What one call in progress owns. It may serve another call afterwards."""

    _fields_ = (
        ("threads", c_int64),
        ("constants", c_void_p),
        ("arena", c_void_p),
        ("arena_size", c_int64),
        ("scratch", c_void_p),
        ("scratch_size", c_int64),
        ("failed", c_int64),
        ("message", c_char_p),  # a format string over `shown`
        ("place", c_char_p),
        ("shown", c_int64 * SHOWN_VALUES),
    )


class DLTensor(ctypes.Structure):
    """DLPack's description of a tensor. Ours are dense, with no strides and no offset."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", c_uint32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Kind(IntEnum):
    INTEGER = 0
    REAL = 1
    TENSOR = 2

    @property
    def description(self) -> str:
        return ("an integer", "a float", "a tensor")[self]


class Payload(ctypes.Union):
    _fields_ = (("integer", c_int64), ("real", c_double), ("pointer", POINTER(DLTensor)))


class Argument(ctypes.Structure):
    _fields_ = (("kind", c_int64), ("payload", Payload))


# An entry point: (context, arguments, their count) -> status
Entry = ctypes.CFUNCTYPE(c_int32, POINTER(Context), POINTER(Argument), c_int64)
