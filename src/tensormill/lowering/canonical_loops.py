"""Make every loop count in ones, and every virtual thread an iteration of a serial loop.

for i in range(a, b, 3): A[i] = 0     ->     for k in range((b - a - 1) // 3 + 1): A[a + 3 * k] = 0
"""

from __future__ import annotations

from tensormill.ir import rewrite, rule, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.common import bind_all, function_pass, read_once
from tensormill.tir import PrimExpr, Var, op
from tensormill.tir.definitions import match_thread_launch
from tensormill.tir.stmt import (
    BAD_STEP,
    AssertStmt,
    AttrStmt,
    For,
    ForKind,
    PrimFunc,
    Stmt,
    sequence,
    walk_statements,
)


def CanonicalizeLoop() -> Pass:
    return function_pass("CanonicalizeLoop", _canonicalize_loops)


def _canonicalize_loops(func: PrimFunc) -> PrimFunc:
    def is_plain(stmt: Stmt) -> bool:
        return isinstance(stmt, For) and stmt.step is None and stmt.thread_binding is None

    kinds: tuple[type[Stmt], ...] = (For, AttrStmt)
    if all(map(is_plain, walk_statements(func.body, kinds))):
        return func
    return rewrite(rewrite(func, [serialize_virtual_thread]), [count_in_ones])


@rule
def serialize_virtual_thread(stmt: For | AttrStmt) -> Stmt | None:
    loop = match_thread_launch(stmt) or stmt
    if not isinstance(loop, For) or loop.thread_binding is None:
        return None
    if not loop.thread_binding.thread_tag.startswith("vthread"):
        return None
    return loop.replace(kind=ForKind.SERIAL, thread_binding=None)


@rule
def count_in_ones(loop: For) -> Stmt | None:
    if loop.step is None:
        return None
    var, loaded = loop.loop_var, dict[Var, PrimExpr]()
    first = read_once(loop.min, "first", loaded)
    extent = read_once(loop.extent, "extent", loaded)
    step = read_once(loop.step, "step", loaded)
    count = op.cast((op.int64(extent) - 1) // op.int64(step) + 1, extent.dtype)
    counter = var.replace()
    body = substitute(loop.body, {var: first + counter * op.cast(step, var.dtype)})
    steps: list[Stmt] = [
        loop.replace(
            loop_var=counter, min=op.const(0, var.dtype), extent=count, step=None, body=body
        )
    ]
    if not op.is_const(step > 0, 1):
        steps.insert(0, AssertStmt(step > 0, BAD_STEP, shown=(step,), span=loop.span))
    return bind_all(loaded, sequence(steps))
