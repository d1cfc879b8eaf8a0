"""Spell out `T.tvm_thread_allreduce`, whose combiner is the node of a "reduce_scope" round it."""

from __future__ import annotations

from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.ir import walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.all_reduce import all_reduce, assign, by_all_threads
from tensormill.lowering.gpu.threads import (
    THREAD_AXES,
    axis_of,
    is_bound,
    kernel_pass,
    launch_extents,
)
from tensormill.lowering.gpu.virtual_threads import REDUCE_SCOPE
from tensormill.tir import BufferLoad, Call, builtin, op
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import AttrStmt, Evaluate, For, IfThenElse, Stmt, allocate, sequence


def LowerThreadAllreduce() -> Pass:
    return kernel_pass("LowerThreadAllreduce", _lower_calls)


def _lower_calls(kernel: For, scope: Scope) -> Stmt:
    if not any(call.op is builtin.THREAD_ALLREDUCE for call in walk(kernel, Call)):
        return kernel
    threads = {axis: n.constant or 1 for axis, n in launch_extents(kernel, scope).items()}
    axes = {loop.loop_var: axis_of(loop) for loop in walk(kernel, For) if is_bound(loop)}

    def visit(stmt: Any, combiner: Any) -> Any:
        match stmt:
            case AttrStmt(attr_key=key) if key == REDUCE_SCOPE:
                return visit(stmt.body, stmt.node)
            case Evaluate(Call(op=builtin.THREAD_ALLREDUCE) as call):
                return _spelled_out(call, combiner, axes, threads)
        return stmt.map_children(lambda c: visit(c, combiner)) if isinstance(stmt, Stmt) else stmt

    return visit(kernel, None)


def _spelled_out(call: Call, combiner: Any, axis_of_var: dict, threads: dict[str, int]) -> Stmt:
    identities = getattr(combiner, "identity_element", ())
    count, args = len(identities), call.args[1:]
    values, results = (
        args[:count],
        [a for a in args[count + 1 :][:count] if isinstance(a, BufferLoad)],
    )
    axes = {axis_of_var.get(var, "") for var in args[2 * count + 1 :] if not op.is_const(var, 0)}
    dtypes = ([each.dtype for each in part] for part in (values, results))
    is_typed = all(each == [identity.dtype for identity in identities] for each in dtypes)
    if not (count and is_typed and axes.issubset(THREAD_AXES)):
        raise InvalidValueError(
            "tvm_thread_allreduce takes a count, that many values, a condition, an element for "
            "each result, and indices of threadIdx; the values have the dtypes of its combiner",
            hint='put it in `with T.attr(T.comm_reducer(f, identities), "reduce_scope", 0):`',
            at=call.span,
        )
    buffers = [op.decl_buffer(1, value.dtype, "partial", scope="local") for value in values]
    totals = [buffer[0] for buffer in buffers]
    stmt = sequence(
        [
            by_all_threads(assign(totals, identities), axes, threads),
            IfThenElse(op.truth(args[count]), assign(totals, values)),
            all_reduce(totals, combiner, axes, threads),
            assign(results, totals),
        ]
    )
    for buffer in buffers:
        stmt = allocate(buffer, stmt)
    return stmt
