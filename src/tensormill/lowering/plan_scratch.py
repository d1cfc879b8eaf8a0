"""Place the buffers that are too big for the stack, or of open size, in the context's scratch.

A buffer inside a parallel loop gets one slice for each worker:

    for i in T.parallel(n):             scratch = T.reserve_scratch(size * T.worker_count())
        panel = alloc(k, 16)      ->    for i in T.parallel(n):
                                            panel = scratch + size * T.worker_id()

A buffer whose size is not yet known when its function starts is marked for the heap.
"""

from __future__ import annotations

import math

from tensormill.base.dtype import HANDLE, INT64
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.device_function import is_device_function
from tensormill.runtime.abi import ALIGNMENT
from tensormill.target import Target
from tensormill.tir import (
    Allocate,
    ForKind,
    LetStmt,
    PrimExpr,
    PrimFunc,
    Stmt,
    Var,
    builtin,
    op,
)
from tensormill.tir.arith import Analyzer
from tensormill.tir.scope import Scope, rewrite_in_scope
from tensormill.tir.stmt import walk_statements

# Small against the least stack that a thread may have: 128 KiB with musl.
_STACK_BUDGET = 16 * 1024
# Buffers this small have a budget of their own, since only on the stack can they become registers.
_REGISTER_FILE = 2048
_SMALL_TILE = 128  # the most that one buffer takes of a microcontroller's stack

# The annotation of an `Allocate` that the back end must take from the heap, and free.
ON_HEAP = "on_heap"


def allocated_bytes(stmt: Allocate) -> PrimExpr:
    return Analyzer().simplify(op.max(op.product(stmt.extents), 0) * stmt.dtype.itemsize)


def aligned(size: PrimExpr) -> PrimExpr:
    return op.truncdiv(size + ALIGNMENT - 1, ALIGNMENT) * ALIGNMENT


def is_known_at_entry(size: PrimExpr, func: PrimFunc) -> bool:
    return {*func.params, *func.shape_vars}.issuperset(walk(size, Var)) and Analyzer().is_pure(size)


def PlanScratch() -> Pass:
    return function_pass("PlanScratch", _plan_scratch)


def _plan_scratch(func: PrimFunc) -> PrimFunc:
    if is_device_function(func) or not any(walk_statements(func.body, Allocate)):
        return func
    scratch = Var("scratch", HANDLE)
    total = op.int64(0)
    is_small = (target := Target.current()) is not None and target.is_small
    stack_left = {False: _STACK_BUDGET, True: _STACK_BUDGET}

    def place(_: Node, stmt: Node, scope: Scope) -> Stmt | None:
        nonlocal total
        if not isinstance(stmt, Allocate):
            return None
        size = allocated_bytes(stmt)
        unrolled = (loop.extent for loop in scope.loops if loop.kind is ForKind.UNROLLED)
        copies = math.prod(max(op.const_int(extent) or 1, 1) for extent in unrolled)
        constant = op.const_int(size * copies)
        if is_small and (constant or 0) > _SMALL_TILE:
            constant = None
        if constant is not None and constant <= stack_left[constant <= _REGISTER_FILE]:
            stack_left[constant <= _REGISTER_FILE] -= constant
            return stmt.replace(extents=[op.int64(constant // copies // stmt.dtype.itemsize)])
        if not is_known_at_entry(size, func):
            return stmt.replace(annotations={**stmt.annotations, ON_HEAP: 1})
        size = aligned(size)
        offset: PrimExpr = total
        if any(loop.kind is ForKind.PARALLEL for loop in scope.loops):
            offset = offset + size * op.call(INT64, builtin.WORKER_ID)
            size = size * op.call(INT64, builtin.WORKER_COUNT)
        total = total + size
        return LetStmt(stmt.buffer_var, op.byte_offset(scratch, offset), stmt.body)

    body = rewrite_in_scope(func.body, Scope(func), place)
    if op.is_const(total, 0):
        return func.with_body(body)
    return func.with_body(LetStmt(scratch, op.call(HANDLE, builtin.RESERVE_SCRATCH, total), body))
