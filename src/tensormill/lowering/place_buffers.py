"""Allocate each scratch buffer in the innermost loop that can have its own copy.

tile = alloc(...)               for i:
for i:                    ->        tile = alloc(...)
    write tile; read tile           write tile; read tile
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill.ir import rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, movable_buffers
from tensormill.tir import Block, BlockRealize, Buffer, For, ForKind, PrimFunc, Var, op
from tensormill.tir.access import Access, by_buffer, common_loops, find_accesses
from tensormill.tir.dependence import private_loop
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
        holder = Block((), "", loop.body, alloc_buffers=tuple(residents[loop.loop_var]))
        return loop.replace(body=BlockRealize((), op.const(True), holder))

    return rewrite(func, [give_up, take_in]) if moved else func


def _home_of(accesses: Sequence[Access]) -> For | None:
    loops = common_loops(accesses)
    if not private_loop(accesses):
        # No value flows between the iterations of a parallel loop, proved or not.
        while loops and loops[-1].kind is not ForKind.PARALLEL:
            loops.pop()
    outside = list(itertools.takewhile(lambda loop: loop.kind is not ForKind.VECTORIZED, loops))
    if not outside:
        return None
    buffer = accesses[0].buffer
    scope = next(inner for inner in accesses[0].scope.outward() if inner.owner is outside[-1])
    holders = (
        outer.owner.block for outer in scope.outward() if isinstance(outer.owner, BlockRealize)
    )
    return outside[-1] if any(buffer in block.alloc_buffers for block in holders) else None
