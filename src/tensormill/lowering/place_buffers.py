"""Allocate each scratch buffer in the innermost loop that can have its own copy.

tile = alloc(...)               for i:
for i:                    ->        tile = alloc(...)
    write tile; read tile           write tile; read tile
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, movable_buffers
from tensormill.tir import Block, BlockRealize, Buffer, For, ForKind, PrimFunc, Var, op
from tensormill.tir.access import Access, by_buffer, common_loops, find_accesses
from tensormill.tir.dependence import private_loop, touches_distinct_elements
from tensormill.tir.scope import Scope


def PlanAndUpdateBufferAllocationLocation() -> Pass:
    return function_pass("PlanAndUpdateBufferAllocationLocation", _place_buffers)


def _place_buffers(func: PrimFunc) -> PrimFunc:
    accesses = by_buffer(find_accesses(func.body, Scope(func)))
    residents: dict[Var, list[Buffer]] = {}
    for buffer in movable_buffers(func):
        if buffer in accesses and (home := _home_of(accesses[buffer])):
            residents.setdefault(home.loop_var, []).append(buffer)
    moved = {buffer for buffers in residents.values() for buffer in buffers}

    @rule
    def give_up(block: Block) -> Block:
        return block.replace(alloc_buffers=[b for b in block.alloc_buffers if b not in moved])

    @rule
    def take_in(loop: For) -> For | None:
        if loop.loop_var not in residents:
            return None
        holder = Block((), (), (), "", loop.body, alloc_buffers=tuple(residents[loop.loop_var]))
        return loop.replace(body=BlockRealize((), op.const(True), holder))

    return rewrite(func, [give_up, take_in]) if moved else func


def _home_of(accesses: Sequence[Access]) -> For | None:
    loops = common_loops(accesses)
    if not private_loop(accesses):
        while loops and not _is_copied_per_iteration(accesses, loops):
            loops.pop()
    outside = list(itertools.takewhile(lambda loop: not _lanes_can_share(accesses, loop), loops))
    if not outside:
        return None
    buffer = accesses[0].buffer
    scope = next(inner for inner in accesses[0].scope.outward() if inner.owner is outside[-1])
    holders = (
        outer.owner.block for outer in scope.outward() if isinstance(outer.owner, BlockRealize)
    )
    return outside[-1] if any(buffer in block.alloc_buffers for block in holders) else None


def _is_copied_per_iteration(accesses: Sequence[Access], loops: Sequence[For]) -> bool:
    """No value flows between the iterations of a parallel loop, proved or not.

    But an iteration with elements of its own may find them again when a serial loop comes round.
    """
    if loops[-1].kind is not ForKind.PARALLEL:
        return False
    runs_once = all(loop.kind is ForKind.PARALLEL for loop in loops)
    return runs_once or not touches_distinct_elements(accesses, loops[-1], set())


def _lanes_can_share(accesses: Sequence[Access], loop: For) -> bool:
    """Lanes run in step, so one copy serves them only if each keeps to its own elements."""
    return (
        loop.kind is ForKind.VECTORIZED
        and all(inner.kind is not ForKind.PARALLEL for inner in walk(loop, For))
        and touches_distinct_elements(accesses, loop, set())
    )
