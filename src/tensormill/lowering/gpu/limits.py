"""What each kernel uses of a GPU, and whether the target has that much."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensormill.base.errors import InvalidValueError, UnsupportedError, did_you_mean
from tensormill.ir import IRModule, rewrite, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.canonical_threads import bind_from_zero
from tensormill.lowering.gpu.device_function import CHECKS, THREADS, shared_bytes
from tensormill.lowering.gpu.threads import (
    THREAD_AXES,
    VIRTUAL_AXES,
    current_gpu,
    is_shared,
    kernels_in,
    launch_extents,
)
from tensormill.tir import Allocate, BufferStore, For, PrimExpr, PrimFunc, op
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import walk_statements

_MOST_THREADS_ALONG_Z = 64
_MOST_LOCAL_BYTES = 64 * 1024  # a driver sets that aside for every thread that may run at once
_CONSTRAINTS = (
    "max_local_memory_per_block", "max_shared_memory_per_block", "max_threads_per_block",
    "max_thread_x", "max_thread_y", "max_thread_z", "max_vthread", "max_vector_bytes",
    "max_kernels",
)  # fmt: skip


def require_within_limits(name: str, kernel: PrimFunc) -> None:
    """`kernel` is a device function that came of the function `name`."""
    gpu, threads = current_gpu(), kernel.attrs[THREADS]

    def require(needed: float, most: int, what: str, hint: str) -> None:
        if needed > most:
            raise UnsupportedError(
                f"a kernel of {name!r} needs {needed} {what}, but the target allows {most}",
                hint=hint, at=kernel.span,
            )  # fmt: skip

    sizes = " × ".join(map(str, threads))
    hint = f"bind shorter loops to threadIdx than {sizes}, or raise the target's max_num_threads"
    require(math.prod(threads), gpu.max_threads, "threads in a block", hint)
    require(threads[2], _MOST_THREADS_ALONG_Z, "threads along threadIdx.z", "use threadIdx.x or y")
    allocations = list(walk_statements(kernel.body, Allocate))
    for own in (a for a in allocations if not is_shared(a.storage_scope)):
        what = f"bytes of each thread's own for {own.buffer_var.name!r}"
        require(_bytes_of(own), _MOST_LOCAL_BYTES, what, "compute it under the threads' loops")
    shared = (a for a in allocations if is_shared(a.storage_scope))
    sizes = ", ".join(f"{a.buffer_var.name} has {_bytes_of(a)}" for a in shared)
    hint = f"{sizes}; use smaller tiles, or raise the target's max_shared_memory_per_block"
    require(shared_bytes(kernel), gpu.max_shared_bytes, "bytes of shared memory", hint)
    what = "tensors, with that of its checks" if CHECKS in kernel.attrs else "tensors"
    hint = "split the kernel, or raise the target's max_function_args"
    require(len(kernel.buffers), gpu.max_tensors, what, hint)
    for value in () if gpu.has_float64 else walk(kernel.body, PrimExpr):
        if value.dtype.scalar == "float64":
            raise UnsupportedError(
                f"a kernel of {name!r} computes in float64, which the target does not have",
                hint="use float32, or a cuda or opencl target", at=value.span or kernel.span,
            )  # fmt: skip


def _bytes_of(stmt: Allocate) -> float:
    count = op.const_int(op.product(stmt.extents))
    return math.inf if count is None else count * stmt.dtype.itemsize


def _usage(kernel: For, scope: Scope) -> dict[str, float]:
    extents = {axis: n.constant or 1 for axis, n in launch_extents(kernel, scope).items()}
    threads = [extents.get(axis, 1) for axis in THREAD_AXES]
    memory = {False: 0.0, True: 0.0}
    for stmt in walk_statements(kernel, Allocate):
        memory[is_shared(stmt.storage_scope)] += _bytes_of(stmt)
    stored = (store.value.dtype for store in walk_statements(kernel, BufferStore))
    vectors = (dtype.itemsize for dtype in stored if dtype.lanes > 1)
    virtual = math.prod(extents.get(axis, 1) for axis in VIRTUAL_AXES)
    used = (
        memory[False],
        memory[True],
        math.prod(threads),
        *threads,
        virtual,
        max(vectors, default=0),
    )
    return dict(zip(_CONSTRAINTS, used))


def _excesses(func: PrimFunc, constraints: Mapping[str, int]) -> list[str]:
    for key in constraints:
        if key not in _CONSTRAINTS:
            hint = did_you_mean(key, _CONSTRAINTS)
            raise InvalidValueError(f"{key!r} is not a constraint on GPU code", hint=hint)
    kernels = kernels_in(rewrite(func.body, [bind_from_zero]), Scope(func))
    usages = [_usage(kernel, scope) for kernel, scope in kernels]
    usages.append({"max_kernels": len(usages)})
    return [
        f"{key} is {int(constraints[key])}, but it uses {used:.0f}"
        for usage in usages
        for key, used in usage.items()
        if key in constraints and used > int(constraints[key])
    ]


def verify_gpu_code(func: PrimFunc, constraints: Mapping[str, int]) -> bool:
    """Whether each kernel of a lowered function keeps to limits such as "max_threads_per_block"."""
    return not _excesses(func, constraints)


def VerifyGPUCode(constraints: Mapping[str, int]) -> Pass:
    """Raise an error unless `verify_gpu_code` holds for each function."""

    def verify(mod: IRModule) -> IRModule:
        for name, func in mod.functions_of(PrimFunc).items():
            if excesses := _excesses(func, constraints):
                raise InvalidValueError(f"{name!r} is too large: {excesses[0]}", at=func.span)
        return mod

    return Pass("tir.VerifyGPUCode", verify)
