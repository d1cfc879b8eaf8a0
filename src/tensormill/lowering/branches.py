"""Passes that take conditions out of loops, at the price of copies of those loops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensormill.base.dtype import INT64
from tensormill.ir import Node, rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, pass_options
from tensormill.lowering.simplify import is_removable, simplify
from tensormill.tir import Call, PrimExpr, Var, builtin, op
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.definitions import defined_in, fresh_copy
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import (
    NO_OP,
    Block,
    For,
    ForKind,
    IfThenElse,
    PrimFunc,
    Stmt,
    is_no_op,
    sequence,
    walk_statements,
)

_PARTITION_DEFAULTS = {
    "partition_const_loop": False,
    # These are hints, of which no use is made.
    "no_unroll_loop_with_extent_one": False,
    "unroll_loop_with_partition_hint_no_interval": False,
}
_PARTITION_HINT = "pragma_loop_partition_hint"


def HoistIfThenElse(variant: str | None = None) -> Pass:
    """Test a condition that a loop cannot change before that loop. `variant` is only a hint.

    for i: (if c: A else: B)     ->     if c: (for i: A) else: (for i: B)
    """
    return function_pass("HoistIfThenElse", lambda func: rewrite(func, [unswitch_loop]))


@rule
def unswitch_loop(loop: For) -> Stmt | None:
    inner = defined_in(loop)
    for branch in walk_statements(loop.body, IfThenElse):
        condition = branch.condition
        if Analyzer().is_pure(condition) and inner.isdisjoint(walk(condition, Var)):
            taken = substitute(loop, {branch: branch.then_case})
            other = substitute(loop, {branch: branch.else_case or NO_OP})
            is_idle = is_no_op(other.body) and is_removable(loop)
            return IfThenElse(condition, taken, None if is_idle else fresh_copy(other))
    return None


def LoopPartition() -> Pass:
    """Give the iterations in which a loop's conditions all hold a loop of their own.

        for o in range(ceildiv(n, 4)):          for o in range(n // 4): ...
            for i in range(4):            ->    for o in range(n // 4, ceildiv(n, 4)):
                if o * 4 + i < n: ...               (as before)

    As in TVM, a loop of constant length is split only if "partition_const_loop" is set.
    """
    return function_pass("LoopPartition", _partition_loops)


def _partition_loops(func: PrimFunc) -> PrimFunc:
    options = pass_options("tir.LoopPartition", _PARTITION_DEFAULTS)

    def is_wanted(loop: For) -> bool:
        is_open = op.const_int(loop.min) is None or op.const_int(loop.extent) is None
        return is_open or options["partition_const_loop"] or _PARTITION_HINT in loop.annotations

    def visit(stmt: Any, scope: Scope) -> Node:
        if not isinstance(stmt, Stmt):
            return stmt
        parts = _partition(stmt, scope) if isinstance(stmt, For) and is_wanted(stmt) else None
        before, main, after = parts or (NO_OP, stmt, NO_OP)
        inner = main.map_children(lambda child: visit(child, scope.of_child(main, child)))
        return sequence([before, inner, after]) if parts else inner

    return func.replace(body=visit(func.body, Scope(func)))


def _partition(loop: For, scope: Scope) -> tuple[Stmt, Stmt, Stmt] | None:
    analyzer, var = scope.analyzer, loop.loop_var
    if loop.kind not in (ForKind.SERIAL, ForKind.PARALLEL) or loop.step is not None:
        return None
    if not is_index(var) or not analyzer.is_pure(loop.min) or not analyzer.is_pure(loop.extent):
        return None
    if any(walk_statements(loop, Block)):
        return None
    first = low = analyzer.poly(loop.min)
    end = high = first + analyzer.maximum(analyzer.poly(loop.extent), Poly.of(0))
    facts = []
    for slack in _worst_slacks(loop, scope):
        scale, rest = slack.split(Leaf.of_var(var))
        if not (step := scale.constant) or var in rest.variables:
            continue
        facts.append(slack.to_expr(INT64) >= 0)
        if step > 0:
            low = analyzer.maximum(low, -analyzer.floordiv(rest, step))
        else:
            high = analyzer.minimum(high, analyzer.floordiv(rest, -step) + 1)
    low = analyzer.minimum(low, end)
    high = analyzer.maximum(high, low)
    if not facts or analyzer.is_nonnegative(low - high):
        return None

    def piece(start: Poly, stop: Poly) -> For:
        return loop.replace(min=start.to_expr(var.dtype), extent=(stop - start).to_expr(var.dtype))

    main = piece(low, high)
    inside = Scope(IfThenElse(op.all(*facts), NO_OP), Scope(main, scope))
    before, after = (
        simplify(fresh_copy(piece(*ends)), scope) for ends in ((first, low), (high, end))
    )
    return before, main.replace(body=simplify(loop.body, inside)), after


def _worst_slacks(loop: For, scope: Scope) -> Iterator[Poly]:
    """For each condition in the loop, what must not be negative for it to hold throughout."""
    inner = defined_in(loop.body)
    body_scope = Scope(loop, scope)
    for current, place in scoped_nodes(loop.body, body_scope, (Stmt, PrimExpr)):  # type: ignore[arg-type]
        match current:
            case (
                IfThenElse(condition=condition)
                | Call(op=builtin.IF_THEN_ELSE, args=(condition, _, _))
            ):
                for part in op.conjuncts(condition):
                    for slack in place.analyzer.slacks(part) or ():
                        extremes = place.analyzer.extremes(slack, inner)
                        if extremes is not None and inner.isdisjoint(extremes[0].variables):
                            yield extremes[0]
