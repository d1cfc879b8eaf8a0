"""The intrinsics that a `Call` can name.

A pure, lane-wise intrinsic carries its NumPy meaning, which is its definition. One that is
marked `effect` must be neither dropped, repeated for unused lanes, nor moved.
"""

from __future__ import annotations

import math
from enum import StrEnum

import numpy as np

from tensormill.ir import Op


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


EXP = Op("tir.exp", numpy=np.exp)
LOG = Op("tir.log", numpy=np.log)
SQRT = Op("tir.sqrt", numpy=np.sqrt)
ERF = Op("tir.erf", numpy=_erf)
TANH = Op("tir.tanh", numpy=np.tanh)
SIN = Op("tir.sin", numpy=np.sin)
COS = Op("tir.cos", numpy=np.cos)
POW = Op("tir.pow", numpy=np.power)
FABS = Op("tir.fabs", numpy=np.abs)
FLOOR = Op("tir.floor", numpy=np.floor)
CEIL = Op("tir.ceil", numpy=np.ceil)
NEARBYINT = Op("tir.nearbyint", numpy=np.rint)
COPYSIGN = Op("tir.copysign", numpy=np.copysign)
SHIFT_LEFT = Op("tir.shift_left", numpy=np.left_shift)
SHIFT_RIGHT = Op("tir.shift_right", numpy=np.right_shift)
# a * b + c, rounded once where the target can do that quickly.
FMA = Op("tir.fma", numpy=lambda a, b, c: np.float64(a) * b + c)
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
# (destination, source, bytes)
COPY_BYTES = Op("tir.copy_bytes", effect=True)
# (bytes): memory for the caller to free.
ALLOCATE_OUTPUT = Op("tir.allocate_output", effect=True)
# (bytes): the context's memory for a graph's tensors, and for one kernel's own buffers.
RESERVE_ARENA = Op("tir.reserve_arena", effect=True)
RESERVE_SCRATCH = Op("tir.reserve_scratch", effect=True)
# (): the address of the model's constants.
CONSTANTS = Op("tir.constants")
# (): how many workers a parallel loop may use, and which of them is running.
WORKER_COUNT = Op("tir.worker_count")
WORKER_ID = Op("tir.worker_id", effect=True)


class Field(StrEnum):
    """What `STRUCT_GET` and `STRUCT_SET` can reach, in the structures of `runtime.abi`."""

    KIND = "kind"  # of argument `index`
    INTEGER = "integer"
    REAL = "real"
    POINTER = "pointer"
    DATA = "data"  # of a tensor
    NDIM = "ndim"
    DTYPE = "dtype"
    EXTENT = "extent"  # of a tensor's dimension `index`
