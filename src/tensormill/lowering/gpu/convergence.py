"""Let every thread of a block reach each barrier and shuffle, by sinking the guards round them.

if t < n: f(); barrier; g()     ->     if t < n: f()
                                       barrier
                                       if t < n: g()
"""

from __future__ import annotations

from typing import Any

from tensormill.base.dtype import BOOL
from tensormill.base.errors import UnsupportedError
from tensormill.base.memo import cached_property
from tensormill.ir import Node, walk
from tensormill.lowering.gpu.threads import THREAD_AXES, axis_of, is_bound, own_parts
from tensormill.lowering.gpu.variance import Variance
from tensormill.tir import Call, PrimExpr, Var, builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    NO_OP,
    BufferStore,
    Evaluate,
    For,
    IfThenElse,
    LetStmt,
    Stmt,
    While,
    sequence,
    walk_statements,
)

_COLLECTIVE = (builtin.STORAGE_SYNC, builtin.SHUFFLE_XOR)


def is_barrier(stmt: Stmt) -> bool:
    call = stmt.value if isinstance(stmt, Evaluate) else None
    return isinstance(call, Call) and call.op is builtin.STORAGE_SYNC


def converged(kernel: Stmt, scope: Scope) -> Stmt:
    assert isinstance(kernel, For)
    if not _is_collective(kernel):
        return kernel
    return _Converger(kernel).visit(kernel, op.const(True), scope)


def _is_collective(root: Node) -> bool:
    return any(call.op in _COLLECTIVE for call in walk(root, Call))


class _Converger:
    def __init__(self, kernel: For) -> None:
        self.kernel, self.is_pure = kernel, Analyzer().is_pure
        loops = filter(is_bound, walk_statements(kernel, For))
        plural = (axis_of(loop) for loop in loops if not op.is_const(loop.extent, 1))
        self.axes = set(THREAD_AXES).intersection(plural)

    @cached_property
    def variance(self) -> Variance:
        return Variance(self.kernel)

    def _is_uniform(self, guard: PrimExpr, *values: PrimExpr) -> bool:
        """Whether all threads get the same, those too for which `guard` fails."""
        is_safe = op.is_const(guard, 1) or all(map(self.is_pure, values))
        return is_safe and self.axes.isdisjoint(self.variance.of(*values))

    def visit(self, stmt: Any, guard: PrimExpr, scope: Scope) -> Any:
        """`stmt`, with effects only where `guard` holds."""
        if not isinstance(stmt, Stmt) or is_barrier(stmt):
            return stmt
        is_guarded = not op.is_const(guard, 1)
        if not _is_collective(stmt):
            return IfThenElse(guard, stmt) if is_guarded else stmt
        match stmt:
            case IfThenElse() if not self._is_uniform(guard, stmt.condition):
                return self._both_sides(stmt, guard, scope)
            case For() if not self._is_uniform(guard, stmt.min, stmt.extent):
                return self._over_all_ranges(stmt, guard, scope)
            case While() if is_guarded or not self._is_uniform(guard, stmt.condition):
                raise _cannot_converge("a while loop", stmt)
            case BufferStore() | Evaluate() if is_guarded:
                raise _cannot_converge("a condition", stmt)
            case LetStmt(_, value) if is_guarded and not self._may_run_anywhere(stmt):
                unused = op.cast(0, value.dtype)
                safe = stmt.replace(value=op.if_then_else(guard, value, unused))
                return safe.replace(body=self.visit(stmt.body, guard, Scope(stmt, scope)))
        return stmt.map_children(lambda c: self.visit(c, guard, scope.of_child(stmt, c)))

    def _may_run_anywhere(self, let: LetStmt) -> bool:
        return self.is_pure(let.value) or any(map(_is_collective, own_parts(let)))

    def _both_sides(self, branch: IfThenElse, guard: PrimExpr, scope: Scope) -> Stmt:
        """Here the scope goes without the condition, since the other threads come along."""
        test = branch.condition if self.is_pure(branch.condition) else Var("is_taken", BOOL)
        taken = self.visit(branch.then_case, op.all(guard, test), scope)
        others = op.all(guard, op.logical_not(test))
        both = sequence([taken, self.visit(branch.else_case, others, scope) or NO_OP])
        if not isinstance(test, Var) or test is branch.condition:
            return both
        return LetStmt(test, op.if_then_else(guard, branch.condition, op.const(False)), both)

    def _over_all_ranges(self, loop: For, guard: PrimExpr, scope: Scope) -> Stmt:
        analyzer, var, end = scope.analyzer, loop.loop_var, loop.min + loop.extent
        varying = {o.loop_var for o in scope.loops if self.axes & self.variance.of(o.loop_var)}
        lows, highs = (analyzer.extremes(analyzer.poly(n), varying) for n in (loop.min, end))
        if lows is not None and highs is not None:
            first, extent = lows[0].to_expr(var.dtype), (highs[1] - lows[0]).to_expr(var.dtype)
            if self._is_uniform(guard, first, extent):
                wide = loop.replace(min=first, extent=extent)
                inside = op.all(guard, loop.min <= var, var < end)
                return wide.replace(body=self.visit(loop.body, inside, Scope(wide, scope)))
        raise _cannot_converge(f"the loop over {var.name!r}", loop)


def _cannot_converge(place: str, stmt: Stmt) -> UnsupportedError:
    return UnsupportedError(
        f"the threads of a block must wait for each other inside {place}, "
        "which may not run alike for all of them",
        hint="give all threads the same count of rounds, and guard the work inside",
        at=stmt.span,
    )
