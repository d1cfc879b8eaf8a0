"""Give a tile of which only the first row is real a loop of its own, without the spare rows.

for k:                                  if o * 6 + 1 >= m: for k: for i in range(1): ...
    for i in range(6):         ->       else:              for k: for i in range(6): ...
        if o * 6 + i < m: ...

It is done where the loop `i` has the annotation `MAY_BE_ALONE`. Only skipped iterations go.
"""

from __future__ import annotations

from tensormill.base.dtype import INT64
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import BlockRealize, For, ForKind, IfThenElse, PrimFunc, Stmt, op
from tensormill.tir.arith import Poly
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.scope import Scope, rewrite_in_scope

MAY_BE_ALONE = "may_be_alone"


def SplitOffLoneRows() -> Pass:
    return function_pass("SplitOffLoneRows", _split_off)


def _split_off(func: PrimFunc) -> PrimFunc:
    if not any(MAY_BE_ALONE in loop.annotations for loop in walk(func.body, For)):
        return func
    return func.with_body(rewrite_in_scope(func.body, Scope(func), _two_versions))


def _two_versions(_: Node, steps: Node, scope: Scope) -> Stmt | None:
    match steps:
        case For(kind=ForKind.SERIAL, body=For() as rows) if MAY_BE_ALONE in rows.annotations:
            inner: Stmt = steps
        case _:
            return None
    own = set()
    while isinstance(inner, For):
        own.add(inner.loop_var)
        inner = inner.body
    if not isinstance(inner, BlockRealize) or not op.is_const(rows.min, 0):
        return None
    for guard in op.conjuncts(inner.predicate):
        for slack in scope.analyzer.slacks(guard) or ():
            last = slack + Poly.of(rows.loop_var)
            if last.is_pure and own.isdisjoint(last.variables):
                alone = steps.replace(body=rows.replace(extent=op.const(1, rows.extent.dtype)))
                return IfThenElse(last.to_expr(INT64) <= 0, fresh_copy(alone), steps)
    return None
