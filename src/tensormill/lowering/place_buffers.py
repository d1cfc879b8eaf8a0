"""Allocate each scratch buffer in the innermost loop that can have its own copy.

    tile = alloc(...)               for i:
    for i:                    ->        tile = alloc(...)
        write tile; read tile           write tile; read tile

A buffer that is used only inside a parallel or vectorized loop may be meant as one for each
iteration, or as one for all. Where neither can be shown to be right, the loop becomes serial.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import allocated_buffers, movable_buffers, scalar_accesses
from tensormill.lowering.common import function_pass
from tensormill.tir import Buffer, Var, op
from tensormill.tir.access import Access
from tensormill.tir.dependence import private_loop, reduction_vars, touches_distinct_elements
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import (
    Block,
    BlockRealize,
    For,
    ForKind,
    PrimFunc,
    Stmt,
    While,
    walk_statements,
)

_CONCURRENT = (ForKind.PARALLEL, ForKind.VECTORIZED)


def PlanAndUpdateBufferAllocationLocation() -> Pass:
    return function_pass("PlanAndUpdateBufferAllocationLocation", _place_buffers)


def _place_buffers(func: PrimFunc) -> PrimFunc:
    allocated = allocated_buffers(func)
    if not allocated:
        return func
    movable, accesses = movable_buffers(func), scalar_accesses(func)
    written_loops = set(walk_statements(func.body, For))  # not those over lanes or launched threads
    residents: dict[Var, list[Buffer]] = {}
    serial: set[Var] = set()
    for buffer in allocated:
        known = accesses.get(buffer, []) if buffer in movable else []
        uses = [access.scope for access in known] if buffer in movable else _uses(buffer, func)
        loops = [
            o for o in _loops_round(uses, buffer) if isinstance(o, While) or o in written_loops
        ]
        if known and loops and _is_private(known):
            inside = _outside_shared_lanes(known, [o for o in loops if isinstance(o, For)])
        else:
            inside = _concurrent_from_the_start(loops)
            serial.update(o.loop_var for o in loops[len(inside) :] if _may_collide(known, o))  # type: ignore[union-attr]
        if inside:
            residents.setdefault(inside[-1].loop_var, []).append(buffer)
    moved = {buffer for buffers in residents.values() for buffer in buffers}

    @rule
    def give_up(block: Block) -> Block:
        return block.replace(alloc_buffers=[b for b in block.alloc_buffers if b not in moved])

    @rule
    def take_in(loop: For) -> For | None:
        if loop.loop_var in serial:
            loop = loop.replace(kind=ForKind.SERIAL)
        if loop.loop_var not in residents:
            return loop
        holder = Block((), (), (), "", loop.body, alloc_buffers=tuple(residents[loop.loop_var]))
        return loop.replace(body=BlockRealize((), op.const(True), holder))

    return rewrite(func, [give_up, take_in]) if moved or serial else func


def _uses(buffer: Buffer, func: PrimFunc) -> list[Scope]:
    """The scope of each statement that mentions the buffer's storage in any way."""
    scopes = []
    for stmt, scope in scoped_nodes(func.body, Scope(func)):
        parts = stmt.match_buffers if isinstance(stmt, Block) else stmt.children()
        own = (part for part in parts if not isinstance(part, Stmt))
        if any(var is buffer.data for part in own for var in walk(part, Var)):
            scopes.append(scope)
    return scopes


def _loops_round(uses: Sequence[Scope], buffer: Buffer) -> list[For | While]:
    """The loops inside the block that allocates `buffer` which hold all uses, outermost first."""
    loops: list[For | While] = []
    for first, *others in zip(*(list(use.outward())[::-1] for use in uses)):
        owner = first.owner
        if any(other is not first for other in others):
            break
        if isinstance(owner, BlockRealize) and buffer in owner.block.alloc_buffers:
            loops.clear()
        elif isinstance(owner, For | While):
            loops.append(owner)
    return loops


def _is_private(accesses: Sequence[Access]) -> bool:
    """Whether each iteration of the loops round all the accesses writes what it reads."""
    loop = private_loop(accesses)
    if loop is None:
        return False
    # The init of a reduction may be skipped if its steps differ from one iteration to the next.
    scope = accesses[0].scope
    reducing, realize = reduction_vars(scope), scope.realize
    if not reducing or realize is None:
        return True
    outer = {each.loop_var for each in scope.loops[: scope.loops.index(loop) + 1]}
    limits = [n for o in scope.loops if o.loop_var in reducing for n in (o.min, o.extent)]
    limits += [c for c in op.conjuncts(realize.predicate) if not reducing.isdisjoint(walk(c, Var))]
    return all(scope.analyzer.is_pure(n) and outer.isdisjoint(walk(n, Var)) for n in limits)


def _outside_shared_lanes(accesses: Sequence[Access], loops: Sequence[For]) -> list[For]:
    """Lanes run in step, so one copy serves them only if each keeps to its own elements."""

    def needs_own_copy(loop: For) -> bool:
        return (
            loop.kind is not ForKind.VECTORIZED
            or any(inner.kind is ForKind.PARALLEL for inner in walk_statements(loop, For))
            or not touches_distinct_elements(accesses, loop, set())
        )

    return list(itertools.takewhile(needs_own_copy, loops))


def _concurrent_from_the_start(loops: Sequence[For | While]) -> list[For]:
    """No value flows between the iterations of a parallel loop, proved or not.

    But an iteration may find the values of any other when a serial loop comes round.
    """
    found = []
    for loop in loops:
        if isinstance(loop, While):
            break
        if loop.kind is not ForKind.PARALLEL and not op.is_const(loop.extent, 1):
            break
        found.append(loop)
    return found


def _may_collide(accesses: Sequence[Access], loop: For | While) -> bool:
    if isinstance(loop, While) or loop.kind not in _CONCURRENT:
        return False
    return not accesses or not touches_distinct_elements(accesses, loop, set())
