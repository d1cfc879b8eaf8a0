"""Moving a block under a loop of its consumers or of its producers."""

from __future__ import annotations

from collections import Counter

from tensormill.ir import walk
from tensormill.schedule.block_axes import spatial_vars
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.handles import Location
from tensormill.schedule.independence import moves_blocks
from tensormill.schedule.inline import compute_inline
from tensormill.schedule.placement import Region, nest_over
from tensormill.schedule.pure_blocks import (
    axis_of_each_index,
    require_movable,
    require_scratch,
    require_whole_domain,
)
from tensormill.schedule.readiness import following_nest, ready_part
from tensormill.schedule.tree import Tree, child_index, distinct_loads
from tensormill.tir import BlockRealize, Buffer, BufferStore, For, PrimFunc, Stmt, Var
from tensormill.tir.access import Access, common_loops, touched_range
from tensormill.tir.dependence import reduction_vars
from tensormill.tir.stmt import NO_OP, sequence, statements

# The threads that work on one copy of a buffer, by the start of its scope and of their tags.
_SHARERS = {"shared": ("threadIdx", "vthread"), "warp": ("threadIdx.x",)}


@moves_blocks
def compute_at(
    tree: Tree,
    block: BlockRealize,
    loop: For | Location,
    preserve_unit_loops: bool = False,
    index: int = -1,
) -> PrimFunc:
    """In each iteration of `loop`, compute the part of `block` that its consumers there read.

    It goes at position `index` of the loop's body: -1 is as late as possible, -2 as early.
    """
    if isinstance(loop, Location):
        return compute_inline(tree, block) if loop is Location.INLINE else tree.func
    store = _require_outside(tree, block, loop)
    require_scratch(tree, block, store.buffer)
    require_whole_domain(tree, block, only_reductions=True)
    reads = [read for read in tree.reads(store.buffer) if read.scope.realize is not block]
    if not reads or not all(read.is_under(loop) for read in reads):
        raise ScheduleError(
            "cannot compute {block} at {loop}: all its consumers must lie under that loop",
            hint="to follow a producer, use reverse_compute_at", block=block, loop=loop,
        )  # fmt: skip
    scope = tree.inside(loop)
    outer_vars = {outer.loop_var for outer in scope.loops}
    for read in reads:
        reader = read.scope.realize
        is_init = reader is not None and read.statement is reader.block.init
        if is_init and not outer_vars.isdisjoint(reduction_vars(read.scope)):
            raise ScheduleError(
                "cannot compute {block} at {loop}: {reader} needs it before its reduction starts",
                block=block, loop=loop, reader=reader,
            )  # fmt: skip
    axes = _axes_that_stand_alone(block, store)
    if all(axis is None for axis in axes) and axis_of_each_index(block.block, store) is None:
        raise ScheduleError("cannot move {block}: its indices are not just its axes", block=block)
    if any(write.is_under(loop) for write in _input_writes(tree, block)):
        raise ScheduleError(
            "cannot compute {block} at {loop}: its own inputs are computed there",
            block=block, loop=loop,
        )  # fmt: skip
    threads = _threads_that_share(store.buffer, scope.loops)
    needed = {
        v: touched_range(reads, at, scope, threads) for at, v in enumerate(axes) if v is not None
    }
    region = Region({var: found for var, found in needed.items() if found})
    nest = nest_over(block.block, region, scope, preserve_unit_loops)
    return _insert(tree, block, loop, nest, index, 0, child_index(loop, reads[0].statement))


@moves_blocks
def reverse_compute_at(
    tree: Tree, block: BlockRealize, loop: For, preserve_unit_loops: bool = False, index: int = -1
) -> PrimFunc:
    """In each iteration of `loop`, compute the part of `block` whose input was just completed.

    It goes at position `index` of the loop's body: -1 is as late as possible, -2 as early.
    """
    store = _require_outside(tree, block, loop)
    require_whole_domain(tree, block)

    def refuse(reason: str) -> ScheduleError:
        message = "cannot compute {block} at {loop}: " + reason
        return ScheduleError(message, block=block, loop=loop)

    scope = tree.inside(loop)
    loops = scope.loops
    writes = [w for w in _input_writes(tree, block) if not tree.precedes(w.statement, loops[0])]
    nearby = [write for write in writes if write.is_under(loop)]
    earlier = [write for write in writes if write not in nearby]
    if not nearby:
        raise refuse("none of its producers lies under that loop")
    if not all(tree.precedes(write.statement, loop) for write in earlier):
        raise refuse("one of its inputs is not ready there")
    if any(r.is_under(loops[0]) for r in tree.reads(store.buffer) if r.scope.realize is not block):
        raise refuse("one of its consumers runs there")
    regions = [ready_part(tree, block, write, len(loops)) for write in nearby]
    if regions[0] is None or None in regions:
        nest = None if earlier else following_nest(tree, block, nearby, loop)
        if nest is None:
            raise refuse("cannot tell which of its elements have their inputs ready")
    elif any(other != regions[0] for other in regions):
        raise refuse("its producers there finish different parts")
    else:
        nest = nest_over(block.block, regions[0], scope, preserve_unit_loops)
    for write in earlier:  # further out, it must be done with the same part in each iteration
        depth = len(common_loops([write, nearby[0]]))
        part = ready_part(tree, block, write, depth)
        if part is None or part != ready_part(tree, block, nearby[0], depth):
            raise refuse("one of its inputs is not ready there")
    first = max(child_index(loop, write.statement) for write in nearby) + 1
    return _insert(tree, block, loop, nest, index, first, len(statements(loop.body)))


def _axes_that_stand_alone(block: BlockRealize, store: BufferStore) -> list[Var | None]:
    """For each index, the axis that it is, if no other index has that. The others run in full."""
    uses = Counter(var for index in store.indices for var in set(walk(index, Var)))
    alone = {var for var in spatial_vars(block.block) if uses[var] == 1}
    return [index if isinstance(index, Var) and index in alone else None for index in store.indices]


def _require_outside(tree: Tree, block: BlockRealize, loop: For) -> BufferStore:
    store = require_movable(tree, block)
    if loop in tree.loops_of(block):
        raise ScheduleError(
            "cannot compute {block} at {loop}: it is there already", block=block, loop=loop
        )
    return store


def _input_writes(tree: Tree, block: BlockRealize) -> list[Access]:
    buffers = dict.fromkeys(load.buffer for load in distinct_loads(block.block))
    return [write for buffer in buffers for write in tree.writes(buffer)]


def _threads_that_share(buffer: Buffer, loops: list[For]) -> set[Var]:
    tags = _SHARERS.get(buffer.scope().partition(".")[0], ())
    bound = ((loop.loop_var, loop.thread_binding) for loop in loops)
    return {var for var, axis in bound if axis is not None and axis.thread_tag.startswith(tags)}


def _insert(
    tree: Tree, block: BlockRealize, loop: For, nest: Stmt, index: int, first: int, last: int
) -> PrimFunc:
    position = {-1: last, -2: first}.get(index, index)
    if position not in range(first, last + 1):
        raise ScheduleError(
            "cannot compute {block} at {loop}: index must be -1, -2, or from {first} to {last}",
            block=block, loop=loop, first=first, last=last,
        )  # fmt: skip
    body = list(statements(loop.body))
    body.insert(position, nest)
    return tree.edit({block: NO_OP, loop: loop.replace(body=sequence(body))})
