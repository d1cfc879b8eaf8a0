"""Simplify indices and conditions, drop dead code, and test each condition as early as possible.

for i in range(4):                  if o < n:
    if o < n and i < 4:       ->        for i in range(4):
        A[(o * 4 + i) // 4] = 0             A[o] = 0
"""

from __future__ import annotations

from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import AssertStmt, For, IfThenElse, PrimExpr, SeqStmt, Stmt, Var, op
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import NO_OP, is_no_op, sequence


def Simplify() -> Pass:
    return function_pass("Simplify", lambda func: func.with_body(simplify(func.body, Scope(func))))


def simplify(stmt: Stmt, scope: Scope) -> Stmt:
    def visit(child: Node) -> Node:
        if isinstance(child, Stmt):
            return simplify(child, scope.of_child(stmt, child))
        return scope.analyzer.simplify_child(child)

    if isinstance(stmt, For) and scope.analyzer.can_prove(stmt.extent <= 0):
        return NO_OP
    if (
        isinstance(stmt, IfThenElse)
        and op.const_int(known := scope.analyzer.simplify(stmt.condition)) is not None
    ):
        return simplify(stmt.then_case if known else stmt.else_case or NO_OP, scope)
    simpler = stmt.map_children(visit)
    match simpler:
        case For():
            return _simplify_loop(simpler, scope)
        case SeqStmt():
            return sequence(simpler.seq)
        case AssertStmt() if op.is_const(simpler.condition, 1):
            return NO_OP
    return simpler


def _simplify_loop(loop: For, scope: Scope) -> Stmt:
    body = loop.body
    if is_no_op(body):
        return body
    if op.is_const(loop.extent, 1) and scope.analyzer.is_pure(loop.min):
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
