"""The structures that Python and generated code share. The code generators read them from here.

Every generated function takes the context first and returns 0, or 1 once it has recorded a
failure there. An entry point has the signature `Entry`, and checks its own arguments.

Lowering (`lowering.packed_api` and `lowering.calls`) spells out every use of these structures, so
a back end never meets a packed call, a call of a module's function, or a returned value. It meets:

- `STRUCT_GET` and `STRUCT_SET` of each `tir.builtin.Field`;
- `STACK_ALLOCA(bytes)`: 8-byte aligned memory in the frame of the function or parallel task;
- `Let(unused, effect, rest)`, which puts effects in order inside an expression;
- a `StringImm` as a value, which is the address of a constant C string;
- `CALL_KERNEL("tensormill_call_packed", "", name, arguments, count, result)`: a packed call;
- `CALL_NESTED`, which is `CALL_KERNEL` for a callee that needs a context of its own:

      Context nested;
      if (tensormill_enter(context, &nested)) return 1;
      status = callee(&nested, ...);
      tensormill_leave(context, &nested);  // frees its memory, and passes its failure on
      if (status) return 1;

- `RET(0)`: return success at once. A function's value has gone to an `Argument` by then, whose
  address is one more parameter.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from enum import IntEnum

# Raised when a structure here, in `graph_abi` or in `queue_abi`, or the support library, changes.
ABI_VERSION = 6
ALIGNMENT = 64
DEVICE_ALIGNMENT = 16  # of any tensor that a GPU is given: its widest load
SHOWN_VALUES = 4
MAX_DEPTH = 200  # of nested contexts
POOL_POINTER = "tensormill_pool"  # in a library, the address of `tensormill_parallel_for`
CPU = 1  # DLPack's number for the device
SUPPORT_SYMBOLS = (
    "tensormill_parallel_for",
    "tensormill_fail",
    "tensormill_reserve",
    "tensormill_allocate",
    "tensormill_call_packed",
    "tensormill_enter",
    "tensormill_leave",
)


class Context(ctypes.Structure):
    """What one call in progress owns. It may serve another call afterwards."""

    _fields_ = (
        ("threads", c_int64),
        ("constants", c_void_p),
        ("callback", c_void_p),  # a `Callback`, or null where there are no packed functions
        ("caller", c_void_p),  # for `callback`, to tell one call in progress from another
        ("queue", c_void_p),  # of code for a GPU; see `gpu.queue_abi`
        ("depth", c_int64),  # how many contexts this one is nested in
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
    """DLPack's description of a tensor. `strides` count elements, and null means dense."""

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
    """What an `Argument` holds. Entry points test for ranges of these, so the order matters."""

    NONE = 0  # with a null payload
    HANDLE = 1  # any address
    STRING = 2  # the address of UTF-8 text that ends in a zero
    TENSOR = 3  # the address of a `DLTensor`
    READ_ONLY_TENSOR = 4
    BOOL = 5
    INTEGER = 6
    UNSIGNED = 7
    REAL = 8


class Payload(ctypes.Union):
    _fields_ = (("integer", c_int64), ("real", c_double), ("pointer", c_void_p))


class Argument(ctypes.Structure):
    _fields_ = (("kind", c_int64), ("payload", Payload))


# (context, arguments, their count, the `Argument` that receives the result) -> status
Entry = ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p, c_int64, c_void_p)
# (the context's `caller`, a packed function's name, arguments, their count, result) -> status
# A result whose kind is NONE beforehand is not wanted.
Callback = ctypes.CFUNCTYPE(c_int32, c_void_p, c_char_p, c_void_p, c_int64, c_void_p)
