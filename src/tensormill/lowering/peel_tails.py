"""Write the full tiles of a loop that was split with `tail="peel"` apart from the last one.

for o:                              for o:
    for i in range(4):       ->         if o * 4 + 3 < n: for i in range(4): ...
        if o * 4 + i < n: ...           else: for i in range(4): if o * 4 + i < n: ...

`Simplify` then drops the guards of the first copy. Both copies are the same code, so this is safe
whatever the condition.
"""

from __future__ import annotations

from tensormill.base.dtype import INT64
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.schedule.loops import TAIL
from tensormill.tir import For, ForKind, IfThenElse, LetStmt, PrimFunc, op
from tensormill.tir.arith import Poly
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.scope import Scope, rewrite_in_scope, scoped_nodes


def PeelTails() -> Pass:
    return function_pass("PeelTails", _peel_tails)


def _is_peeled(loop: For) -> bool:
    return loop.annotations.get(TAIL) == "peel"


def _peel_tails(func: PrimFunc) -> PrimFunc:
    if not any(map(_is_peeled, walk(func.body, For))):
        return func
    slacks: dict[For, dict[Poly, None]] = {}
    for stmt, scope in scoped_nodes(func.body, Scope(func)):
        for guard in op.conjuncts(stmt.condition) if isinstance(stmt, IfThenElse) else ():
            for slack in scope.analyzer.slacks(guard) or ():
                if (found := _whole_tile(slack, scope)) and scope.analyzer.fits_in_int64(found[1]):
                    slacks.setdefault(found[0], {})[found[1]] = None

    def peel(old: Node, loop: Node, _: Scope) -> For | None:
        if not isinstance(loop, For) or not isinstance(old, For) or old not in slacks:
            return None
        is_whole = op.all(*(slack.to_expr(INT64) >= 0 for slack in slacks[old]))
        return loop.replace(body=IfThenElse(is_whole, loop.body, fresh_copy(loop.body)))

    return func.with_body(rewrite_in_scope(func.body, Scope(func), peel))


def _whole_tile(slack: Poly, scope: Scope) -> tuple[For, Poly] | None:
    """The loop that counts the tiles of a guard, and the least that its slack is in one tile."""
    loops = [loop for loop in scope.loops if loop.loop_var in slack.variables]
    marked = [at for at, loop in enumerate(loops) if _is_peeled(loop)]
    if not marked or marked[0] == 0 or loops[marked[0] - 1].kind is ForKind.VECTORIZED:
        return None
    counter = loops[marked[0] - 1]
    inner = {loop.loop_var for loop in walk(counter.body, For)}
    bounds = scope.analyzer.extremes(slack, inner | {s.var for s in walk(counter.body, LetStmt)})
    return (counter, bounds[0]) if bounds else None
