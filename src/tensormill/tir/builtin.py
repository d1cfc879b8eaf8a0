"""The intrinsics that a `Call` can name.

A pure, lane-wise intrinsic carries its NumPy meaning, which is its definition. One that is
marked `effect` must be neither dropped, repeated for unused lanes, nor moved.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from tensormill.ir import Op


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


# Integers that have a byte each, but not all of its values: 0 to 15, and -127 to 127.
BYTES_WITHIN = {"nibble": "uint8", "symmetric": "int8"}


def _dot(holds: tuple[str, ...], *args: Any) -> np.ndarray:
    *words, total = args
    kinds = [BYTES_WITHIN.get(kind, kind) for kind in holds]
    for pair in zip(words[::2], words[1::2]):
        x, y = (np.array(word, np.int32)[..., None].view(kind) for word, kind in zip(pair, kinds))
        total = total + (x.astype(np.int64) * y).sum(-1)
    return total


def _count_ones(x: np.ndarray) -> np.ndarray:
    return np.bitwise_count(x.astype(f"u{x.itemsize}"))


def _count_leading_zeros(x: np.ndarray) -> np.ndarray:
    bits = x.astype(f"u{x.itemsize}")
    for places in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> places
    return 8 * x.itemsize - _count_ones(bits)


def _libm(name: str, meaning: Callable[..., Any]) -> Op:
    """A function that C's math library has under the same name."""
    return Op(f"tir.{name}", numpy=meaning, libm=name)


EXP = _libm("exp", np.exp)
EXP2 = _libm("exp2", np.exp2)
LOG = _libm("log", np.log)
LOG2 = _libm("log2", np.log2)
LOG10 = _libm("log10", np.log10)
LOG1P = _libm("log1p", np.log1p)
SQRT = _libm("sqrt", np.sqrt)
ERF = _libm("erf", _erf)
SIN = _libm("sin", np.sin)
COS = _libm("cos", np.cos)
TAN = _libm("tan", np.tan)
ASIN = _libm("asin", np.arcsin)
ACOS = _libm("acos", np.arccos)
ATAN = _libm("atan", np.arctan)
ATAN2 = _libm("atan2", np.arctan2)
SINH = _libm("sinh", np.sinh)
COSH = _libm("cosh", np.cosh)
TANH = _libm("tanh", np.tanh)
ASINH = _libm("asinh", np.arcsinh)
ACOSH = _libm("acosh", np.arccosh)
ATANH = _libm("atanh", np.arctanh)
POW = _libm("pow", np.power)
HYPOT = _libm("hypot", np.hypot)
FABS = _libm("fabs", np.abs)
FLOOR = _libm("floor", np.floor)
CEIL = _libm("ceil", np.ceil)
TRUNC = _libm("trunc", np.trunc)
ROUND = _libm("round", _round_away)  # a tie goes away from zero
NEARBYINT = _libm("nearbyint", np.rint)  # a tie goes to the even side
COPYSIGN = _libm("copysign", np.copysign)
NEXTAFTER = _libm("nextafter", np.nextafter)
LDEXP = _libm("ldexp", np.ldexp)  # the exponent is an int32

# Lowering writes these in terms of the others, so no back end meets them.
EXP10 = Op("tir.exp10", numpy=lambda x: np.power(10, x))
RSQRT = Op("tir.rsqrt", numpy=lambda x: 1 / np.sqrt(x))
SIGMOID = Op("tir.sigmoid", numpy=lambda x: 1 / (1 + np.exp(-x)))
FMOD = Op("tir.fmod", numpy=np.fmod)
ISNAN = Op("tir.isnan", numpy=np.isnan)
LIKELY = Op("tir.likely", numpy=lambda condition: condition)
ASSUME = Op("tir.assume", numpy=lambda condition: True)  # a promise, of which no use is made
UNDEF = Op("tir.undef", numpy=lambda: 0)  # any value will do

BITWISE_AND = Op("tir.bitwise_and", numpy=np.bitwise_and)
BITWISE_OR = Op("tir.bitwise_or", numpy=np.bitwise_or)
BITWISE_XOR = Op("tir.bitwise_xor", numpy=np.bitwise_xor)
BITWISE_NOT = Op("tir.bitwise_not", numpy=np.invert)
# A count that is negative, or not below the width, shifts every bit out.
SHIFT_LEFT = Op("tir.shift_left", numpy=np.left_shift)
SHIFT_RIGHT = Op("tir.shift_right", numpy=np.right_shift)
POPCOUNT = Op("tir.popcount", numpy=_count_ones)
CLZ = Op("tir.clz", numpy=_count_leading_zeros)  # an int32; of 0 it is the width

# a * b + c, rounded once where the target can do that quickly.
FMA = Op("tir.fma", numpy=lambda a, b, c: np.float64(a) * b + c)
# (a, b, ..., total): `total` plus the products of the integers that each pair of int32 words holds.
DOTS = {
    holds: Op(f"tir.dot_{holds[0]}_{holds[1]}", numpy=partial(_dot, holds), holds=holds)
    for holds in (*((kind, "int8") for kind in ("uint8", "int8", *BYTES_WITHIN)), ("int16",) * 2)
}
# (*extents): the size that these broadcast to, which is the first that is not 1.
BROADCAST_EXTENT = Op("tir.broadcast_extent", numpy=lambda *n: next((x for x in n if x != 1), 1))

# (value): the same bits under another dtype.
REINTERPRET = Op("tir.reinterpret")
# (condition, a, b): only the chosen side is evaluated.
IF_THEN_ELSE = Op("tir.if_then_else")
# (value, condition, message, *integers): `value`, but the kernel fails unless `condition` holds.
CHECKED = Op("tir.checked", effect=True)
# (load): ask for the element's cache line. The address need not be valid.
PREFETCH = Op("tir.prefetch", effect=True)

# (symbol, *arguments): call a C function.
CALL_EXTERN = Op("tir.call_extern", effect=True)
CALL_PURE_EXTERN = Op("tir.call_pure_extern", effect=True)  # only a schedule trusts the promise
# (name, *arguments): call an intrinsic of LLVM.
CALL_LLVM_INTRIN = Op("tir.call_llvm_intrin", effect=True)
CALL_LLVM_PURE_INTRIN = Op("tir.call_llvm_pure_intrin", effect=True)
# (name, *arguments): call a function of the global registry.
CALL_PACKED = Op("tir.tvm_call_packed", effect=True)
# (data, shape, strides, ndim, zero of the dtype, elem_offset): a tensor to pass to `CALL_PACKED`.
# The shape is a `MAKE_SHAPE` of its extents; so are the strides, or 0 if it is dense.
MAKE_ARRAY = Op("tir.tvm_stack_make_array", effect=True)
MAKE_SHAPE = Op("tir.tvm_stack_make_shape", effect=True)
# (name, *arguments): call another function of the module.
CALL_FUNCTION = Op("tir.call_function", effect=True)
# (value): leave the function, with this result.
RET = Op("tir.ret", effect=True)
# (load): the element's address, through which all of the buffer may be read and written.
ADDRESS_OF = Op("tir.address_of", effect=True)
# (type annotation, data, offset, extent, mask): the address `offset` elements after `data`.
ACCESS_PTR = Op("tir.tvm_access_ptr", effect=True)
# (): stands for its dtype.
TYPE_ANNOTATION = Op("tir.type_annotation")
# (scope): wait for the threads of the block, and see what they wrote to memory of that scope.
STORAGE_SYNC = Op("tir.tvm_storage_sync", effect=True)
# Those of tensor cores; see `op.fragments`.
FILL_FRAGMENT, LOAD_MATRIX, STORE_MATRIX, MMA_SYNC = ON_FRAGMENTS = tuple(
    Op(f"tir.tvm_{name}", effect=True)
    for name in ("fill_fragment", "load_matrix_sync", "store_matrix_sync", "mma_sync")
)
# A note on the block round an `MMA_SYNC`: the layouts in which its factors must have been loaded.
FACTOR_LAYOUTS = "wmma_layouts"
# (count, *values, condition, *results, *thread indices): combine values across those threads.
THREAD_ALLREDUCE = Op("tir.tvm_thread_allreduce", effect=True)

# The rest appear only in lowered code.

# (handle, bytes): the address that lies `bytes` further on.
BYTE_OFFSET = Op("tir.handle_add_byte_offset")
# (handle): whether it is null.
IS_NULL = Op("tir.isnullptr")
# (handle, index, field) and (handle, index, field, value); see `Field`.
STRUCT_GET = Op("tir.tvm_struct_get", effect=True)
STRUCT_SET = Op("tir.tvm_struct_set", effect=True)
# (symbol, place, *arguments): call a generated function. A failure is reported at `place`.
CALL_KERNEL = Op("tir.call_kernel", effect=True)
# The same, but the callee gets a context of its own, and so its own scratch; see `runtime.abi`.
CALL_NESTED = Op("tir.call_nested", effect=True)
# (bytes): memory in the frame of the function, or of the parallel task.
STACK_ALLOCA = Op("tir.stack_alloca", effect=True)
# (destination, source, bytes)
COPY_BYTES = Op("tir.copy_bytes", effect=True)
# (bytes): memory for the caller, or for `free`, to free.
ALLOCATE_OUTPUT = Op("tir.allocate_output", effect=True)
# (bytes): the context's memory for a graph's tensors, and for one kernel's own buffers.
RESERVE_ARENA = Op("tir.reserve_arena", effect=True)
RESERVE_SCRATCH = Op("tir.reserve_scratch", effect=True)
# (): the address of the model's constants.
CONSTANTS = Op("tir.constants")
# (): how many workers a parallel loop may use, and which of them is running.
WORKER_COUNT = Op("tir.worker_count")
WORKER_ID = Op("tir.worker_id", effect=True)

# These are for GPUs; see `lowering.gpu.device_function`.

# (tag): an int32, the place of the thread or its block along an axis such as "threadIdx.x".
THREAD_INDEX = Op("tir.thread_index")
# (value, mask): `value` in the thread of the warp whose number differs by the bits of `mask`.
SHUFFLE_XOR = Op("tir.shuffle_xor", effect=True)
# (name, blocks along x, y and z, *arguments): queue a function of the device.
LAUNCH = Op("tir.launch", effect=True)
# (): the address of the context's queue; see `runtime.gpu.queue_abi`.
QUEUE = Op("tir.queue")


class Field(StrEnum):
    """What `STRUCT_GET` and `STRUCT_SET` can reach, in the structures of `runtime.abi`."""

    KIND = "kind"  # of argument `index`
    INTEGER = "integer"
    REAL = "real"
    POINTER = "pointer"
    DATA = "data"  # of a tensor
    NDIM = "ndim"
    DTYPE = "dtype"
    DEVICE_TYPE = "device_type"
    DEVICE_ID = "device_id"
    SHAPE = "shape"
    STRIDES = "strides"
    BYTE_OFFSET = "byte_offset"
    ADDRESS = "address"  # `data`, as an int64
    EXTENT = "extent"  # of a tensor's dimension `index`
    STRIDE = "stride"
    WORD = "word"  # the int64 number `index` from the address on, for `runtime.graph_abi`
