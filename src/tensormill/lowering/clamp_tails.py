"""Run the spare iterations of a loop that was split with `tail="clamp"`, instead of skipping them.

    if o * 6 + i < m:                       if o * 6 < m:
        acc[o * 6 + i] += A[o * 6 + i]  ->      acc[o * 6 + i] += A[min(o * 6 + i, m - 1)]

This is done only where the spare stores fall beyond the end of a scratch buffer. That buffer is
made longer, and no real iteration looks there, so the result is the same. Other guards stay.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile

from tensormill.base.dtype import INT64
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import movable_buffers, relayout
from tensormill.lowering.common import function_pass
from tensormill.schedule.loops import TAIL
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    Call,
    For,
    PrimExpr,
    PrimFunc,
    Var,
    builtin,
    op,
)
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.scope import Scope, rewrite_in_scope, scoped_nodes
from tensormill.tir.stmt import statements


@dataclass(frozen=True)
class _Tail:
    """A guard of the form `loop.loop_var <= last`."""

    loop: For
    last: Poly

    @property
    def clamped(self) -> dict[Var, PrimExpr]:
        var = self.loop.loop_var
        return {var: op.min(var, self.last.to_expr(var.dtype))}


def ClampTails() -> Pass:
    return function_pass("ClampTails", _clamp_tails)


def _clamp_tails(func: PrimFunc) -> PrimFunc:
    if not any(TAIL in loop.annotations for loop in walk(func.body, For)):
        return func
    padding = {buffer: [0] * len(buffer.shape) for buffer in movable_buffers(func)}
    tails: dict[int, dict[int, _Tail]] = {}  # by block, and by position in its predicate
    for stmt, scope in scoped_nodes(func.body, Scope(func)):
        if isinstance(stmt, BlockRealize):
            guards = enumerate(op.conjuncts(stmt.predicate))
            found = {at: _claim(stmt, guard, scope, padding) for at, guard in guards}
            tails[stmt.block.uid] = {at: tail for at, tail in found.items() if tail}
    padded = {
        buffer: (buffer.replace(shape=[n + more for n, more in zip(buffer.shape, extra)]), tuple)
        for buffer, extra in padding.items()
        if any(extra)
    }

    def unguard(_: Node, stmt: Node, scope: Scope) -> Node | None:
        if not isinstance(stmt, BlockRealize) or not (own := tails[stmt.block.uid]):
            return None
        guards = op.conjuncts(stmt.predicate)
        for tail in own.values():  # another guard may be what protects a load
            guards = [substitute(guard, tail.clamped) for guard in guards]
        for at, tail in own.items():
            guards[at] = tail.last.to_expr(INT64) >= 0
        predicate = op.all(*guards)
        analyzer, block = scope.analyzer.assuming(predicate), stmt.block
        for tail in own.values():
            block = _clamp_loads(block, tail, analyzer)
        return stmt.replace(predicate=predicate, block=block)

    return func.with_body(rewrite_in_scope(relayout(func.body, padded), Scope(func), unguard))


def _claim(
    realize: BlockRealize, guard: PrimExpr, scope: Scope, padding: dict[Buffer, list[int]]
) -> _Tail | None:
    """The tail that `guard` cuts off, if it can be clamped; `padding` then grows to hold it."""
    analyzer, stores = scope.analyzer, statements(realize.block.body)
    slacks = analyzer.slacks(guard) or []
    loops = [loop for loop in scope.loops if slacks and loop.loop_var in slacks[0].variables]
    if len(slacks) != 1 or not loops or loops[-1].annotations.get(TAIL) != "clamp":
        return None
    loop, slack = loops[-1], slacks[0]
    last, size = slack + Poly.of(loop.loop_var), op.const_int(loop.extent)
    if loop.loop_var in last.variables or size is None or not op.is_const(loop.min, 0):
        return None
    if _steers_within(loop, scope):
        return None
    claims = []
    for store in stores:
        if not isinstance(store, BufferStore) or store.buffer not in padding:
            return None
        ends = [
            analyzer.poly(extent - index)
            for index, extent in zip(store.indices, store.buffer.shape)
        ]
        if slack + 1 not in ends or sum(loop.loop_var in end.variables for end in ends) > 1:
            return None
        claims.append((padding[store.buffer], ends.index(slack + 1)))
    for extra, axis in claims:
        extra[axis] = max(extra[axis], size - 1)
    return _Tail(loop, last)


def _steers_within(loop: For, scope: Scope) -> bool:
    """Whether a bound, a branch or a binding between the two would see a spare iteration."""
    between = takewhile(lambda each: each.owner is not loop, scope.outward())
    heads = (part for each in between for part in each.owner.children())
    return any(
        loop.loop_var in set(walk(head, Var)) for head in heads if isinstance(head, PrimExpr)
    )


def _clamp_loads(block: Block, tail: _Tail, analyzer: Analyzer) -> Block:
    var, clamped = tail.loop.loop_var, tail.clamped
    done: dict[Node, Node] = {}

    def is_safe(load: BufferLoad) -> bool:
        pairs = (
            (analyzer.poly(i), analyzer.poly(n)) for i, n in zip(load.indices, load.buffer.shape)
        )
        return all(var not in index.variables or analyzer.is_below(index, n) for index, n in pairs)

    def visit(current: Node) -> Node:
        if current not in done:
            # A condition must see the same iteration as the loads that it protects.
            is_guard = isinstance(current, Call) and current.op in (
                builtin.IF_THEN_ELSE,
                builtin.CHECKED,
            )
            if is_guard or (isinstance(current, BufferLoad) and not is_safe(current)):
                done[current] = substitute(current, clamped)
            else:
                done[current] = current.map_children(visit)
        return done[current]

    return block.map_children(visit)
