"""Simplify indices and conditions, drop dead code, and test each condition as early as possible.

    for i in range(4):                  if o < n:
        if o < n and i < 4:       ->        for i in range(4):
            A[(o * 4 + i) // 4] = 0             A[o] = 0

A function that still has blocks keeps its loops and axes, so that it can still be scheduled.
"""

from __future__ import annotations

from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, has_effect
from tensormill.schedule.prefetch import PREFETCH
from tensormill.tir import PrimExpr, Var, op
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    NO_OP,
    AssertStmt,
    Block,
    BlockRealize,
    For,
    ForKind,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    is_no_op,
    sequence,
    walk_statements,
)


def Simplify() -> Pass:
    return function_pass("Simplify", lambda func: func.with_body(simplify(func.body, Scope(func))))


def simplify(stmt: Stmt, scope: Scope) -> Stmt:
    return _simplify(stmt, scope, any(walk_statements(stmt, Block)))


def _simplify(stmt: Stmt, scope: Scope, has_blocks: bool) -> Stmt:
    def visit(child: Node) -> Node:
        if not isinstance(child, Stmt):
            return scope.analyzer.simplify_child(child)
        if isinstance(stmt, BlockRealize):
            return _simplify(child, _inside_block(stmt, scope), has_blocks)
        if isinstance(stmt, Block) and child is stmt.init:
            return child  # it also runs for an empty reduction, where the loops' ranges are void
        return _simplify(child, scope.of_child(stmt, child), has_blocks)

    if isinstance(stmt, For) and is_removable(stmt) and scope.analyzer.can_prove(stmt.extent <= 0):
        return stmt if has_blocks else NO_OP
    if (
        isinstance(stmt, IfThenElse)
        and op.const_int(known := scope.analyzer.simplify(stmt.condition)) is not None
    ):
        return _simplify(stmt.then_case if known else stmt.else_case or NO_OP, scope, has_blocks)
    simpler = stmt.map_children(visit)
    match simpler:
        case For() if not has_blocks and is_removable(simpler):
            return _simplify_loop(simpler, scope)
        case SeqStmt():
            return sequence(simpler.seq)
        case AssertStmt() if op.is_const(simpler.condition, 1):
            return simpler.body or NO_OP
        case While() if op.is_const(simpler.condition, 0):
            return NO_OP
    return simpler


def _inside_block(realize: BlockRealize, scope: Scope) -> Scope:
    """A scope that knows of each axis only its domain, and that only if it is proved."""
    guarded = Scope(IfThenElse(realize.predicate, NO_OP), scope)
    if realize.block.init is not None:
        return Scope(NO_OP)
    inner = guarded
    for axis, value in zip(realize.block.iter_vars, realize.iter_values):
        first, extent = axis.dom.min, axis.dom.extent
        is_inside = guarded.analyzer.can_prove(op.all(first <= value, value < first + extent))
        if is_inside and not op.is_const(extent, 1):
            inner = Scope(For(axis.var, first, extent, ForKind.SERIAL, NO_OP), inner)
    return inner


def is_removable(loop: For) -> bool:
    """Whether the loop does nothing but count, so that it may go where it need not."""
    return (
        loop.kind is not ForKind.THREAD_BINDING
        and (loop.step is None or op.is_const(loop.step > 0, 1))
        and not any(key.startswith("pragma_") for key in loop.annotations)
        and not has_effect(loop.min)
        and not has_effect(loop.extent)
    )


def _simplify_loop(loop: For, scope: Scope) -> Stmt:
    body = loop.body
    if is_no_op(body):
        return body
    prefetches = any(key.startswith(PREFETCH) for key in loop.annotations)
    if op.is_const(loop.extent, 1) and scope.analyzer.is_pure(loop.min) and not prefetches:
        return substitute(body, {loop.loop_var: loop.min})
    if not isinstance(body, IfThenElse) or body.else_case is not None:
        return loop

    def is_invariant(condition: PrimExpr) -> bool:
        return scope.analyzer.is_pure(condition) and loop.loop_var not in set(walk(condition, Var))

    conditions = op.conjuncts(body.condition)
    inner = _under([c for c in conditions if not is_invariant(c)], body.then_case)
    return _under([c for c in conditions if is_invariant(c)], loop.replace(body=inner))


def _under(conditions: list[PrimExpr], stmt: Stmt) -> Stmt:
    return IfThenElse(op.all(*conditions), stmt) if conditions else stmt
