"""Move bindings and checks into the loop after them, so that it can join the loops round them.

    for i in range(m):                      for i, j in grid(m, n):
        row = places[i]              ->         row = places[i]
        for j in range(n): ...                  ...

A scatter's slices may collide, but its columns never do: now each column can have a thread.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensormill.ir import Node, walk
from tensormill.lowering.common import has_effect
from tensormill.schedule.hazards import Hazards, opaque_call
from tensormill.tir import AssertStmt, BufferLoad, BufferStore, For, LetStmt, SeqStmt, Stmt, Var, op
from tensormill.tir.stmt import sequence, walk_statements


def sunk(stmt: Stmt, hazards: Hazards) -> Stmt:
    """`stmt`, inside out if it is a binding or some checks, and then a loop."""
    match stmt:
        case LetStmt(body=For() as loop):
            bounds = loop.replace(body=sequence([]))
            if all(var is not stmt.var for var in walk(bounds, Var)):
                return (
                    _into(loop, [stmt.value], lambda body: stmt.replace(body=body), hazards) or stmt
                )
        case SeqStmt(seq=(*checks, For() as loop)) if (op.const_int(loop.extent) or 0) > 0:
            if all(isinstance(each, AssertStmt) and each.body is None for each in checks):
                return _into(loop, checks, lambda body: sequence([*checks, body]), hazards) or stmt
    return stmt


def _into(
    loop: For, parts: Sequence[Node], around: Callable[[Stmt], Stmt], hazards: Hazards
) -> For | None:
    """Only if `parts` would be the same in each iteration."""
    read = {load.buffer for part in parts for load in walk(part, BufferLoad)}
    written = {store.buffer for store in walk_statements(loop, BufferStore)}
    changes = any(hazards.may_overlap(a, b) for a in read for b in written)
    if changes or any(map(has_effect, parts)) or opaque_call(loop) is not None:
        return None
    return loop.replace(body=sunk(around(loop.body), hazards))
