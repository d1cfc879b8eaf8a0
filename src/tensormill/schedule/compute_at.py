"""Moving a block under a loop of its consumers or of its producers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensormill.base.dtype import INT64
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.loop_kinds import keeping_independence
from tensormill.schedule.loops import simplify_bindings
from tensormill.schedule.stage import (
    axis_of_each_index,
    require_movable,
    require_scratch,
    require_whole_domain,
)
from tensormill.schedule.tree import Tree, child_index, distinct_loads
from tensormill.tir import BlockRealize, BufferStore, For, PrimExpr, PrimFunc, Stmt, Var, op
from tensormill.tir.access import Access, Box, filled_box, touched_range
from tensormill.tir.arith import Poly
from tensormill.tir.dependence import reduction_vars
from tensormill.tir.stmt import NO_OP, sequence, serial_loop, statements

Region = Mapping[Var, tuple[Poly, Poly]]  # (first, extent) for some of a block's axes


def compute_at(
    tree: Tree, block: BlockRealize, loop: For, preserve_unit_loops: bool = False
) -> PrimFunc:
    """In each iteration of `loop`, compute the part of `block` that its consumers there read."""
    store = _require_outside(tree, block, loop)
    require_scratch(tree, block, store.buffer)
    require_whole_domain(tree, block, only_reductions=True)
    reads = [read for read in tree.reads(store.buffer) if read.scope.realize is not block]
    if not reads or not all(read.is_under(loop) for read in reads):
        raise ScheduleError(
            "cannot compute {block} at {loop}: all its consumers must lie under that loop",
            hint="to follow a producer, use reverse_compute_at",
            at=block.block.span, block=block, loop=loop,
        )  # fmt: skip
    outer_vars = {outer.loop_var for outer in tree.inside(loop).loops}
    for read in reads:
        reader = read.scope.realize
        is_init = reader is not None and read.statement is reader.block.init
        if is_init and not outer_vars.isdisjoint(reduction_vars(read.scope)):
            raise ScheduleError(
                "cannot compute {block} at {loop}: {reader} needs it before its reduction starts",
                block=block, loop=loop, reader=reader,
            )  # fmt: skip
    axes = axis_of_each_index(block.block, store)
    if axes is None:
        raise ScheduleError("cannot move {block}: its indices are not just its axes", block=block)
    if any(write.is_under(loop) for write in _input_writes(tree, block)):
        raise ScheduleError(
            "cannot compute {block} at {loop}: its own inputs are computed there",
            block=block, loop=loop,
        )  # fmt: skip
    needed = {
        var: touched_range(reads, at, tree.inside(loop))
        for at, var in enumerate(axes)
        if var is not None
    }
    region = {var: found for var, found in needed.items() if found}
    nest = _nest_over(tree, block, loop, region, [], preserve_unit_loops)
    return _insert(tree, block, loop, child_index(loop, reads[0].statement), nest)


def reverse_compute_at(
    tree: Tree, block: BlockRealize, loop: For, preserve_unit_loops: bool = False
) -> PrimFunc:
    """In each iteration of `loop`, compute the part of `block` whose input was just produced."""
    store = _require_outside(tree, block, loop)
    require_whole_domain(tree, block)

    def refuse(reason: str) -> ScheduleError:
        message = "cannot compute {block} at {loop}: " + reason
        return ScheduleError(message, at=block.block.span, block=block, loop=loop)

    writes = _input_writes(tree, block)
    nearby = [write for write in writes if write.is_under(loop)]
    outermost = [*tree.loops_of(loop), loop][0]
    if not nearby:
        raise refuse("none of its producers lies under that loop")
    if any(w not in nearby and not tree.precedes(w.statement, outermost) for w in writes):
        raise refuse("one of its inputs is not ready there")
    if any(
        read.is_under(outermost)
        for read in tree.reads(store.buffer)
        if read.scope.realize is not block
    ):
        raise refuse("one of its consumers runs there")
    depth = len(tree.loops_of(loop)) + 1
    regions = []
    for read in (
        a for load in distinct_loads(block.block) for a in tree.reads(load.buffer) if a.node is load
    ):
        own_writes = [write for write in nearby if write.buffer is read.buffer]
        if own_writes:
            axes = axis_of_each_index(block.block, read.node)
            box = _finished_box(own_writes, read, depth)
            if axes is None or box is None:
                raise refuse("cannot tell which of its elements have their inputs ready")
            regions.append(_region_of(box, axes))
    if any(other != regions[0] for other in regions):
        raise refuse("its producers there finish different parts")
    region, limits, conditions = regions[0]
    nest = _nest_over(tree, block, loop, region, limits, preserve_unit_loops, conditions)
    return _insert(tree, block, loop, max(child_index(loop, w.statement) for w in nearby) + 1, nest)


def _require_outside(tree: Tree, block: BlockRealize, loop: For) -> BufferStore:
    store = require_movable(tree, block)
    if loop in tree.loops_of(block) or tree.around(loop).realize is not tree.around(block).realize:
        raise ScheduleError(
            "cannot compute {block} at {loop}: it is there already, or in another block",
            block=block, loop=loop,
        )  # fmt: skip
    return store


def _input_writes(tree: Tree, block: BlockRealize) -> list[Access]:
    buffers = dict.fromkeys(load.buffer for load in distinct_loads(block.block))
    return [write for buffer in buffers for write in tree.writes(buffer)]


def _finished_box(writes: Sequence[Access], read: Access, depth: int) -> Box | None:
    """The elements that get their final value in one iteration of the loop at `depth`."""
    boxes = []
    for write in writes:
        reductions = reduction_vars(write.scope)
        if not reductions.isdisjoint(loop.loop_var for loop in write.loops[:depth]):
            return None
        overall = filled_box(write.indices, write.scope, 0, reductions)
        if overall is None or not overall.holds(read):
            return None
        boxes.append(filled_box(write.indices, write.scope, depth, reductions))
    return boxes[0] if all(box == boxes[0] for box in boxes) else None


Limit = tuple[Var, int, Poly]  # sign * (axis - bound) must not be negative


def _region_of(box: Box, axes: Sequence[Var | None]) -> tuple[Region, list[Limit], list[Poly]]:
    region, limits = {}, []
    for at, var in enumerate(axes):
        if var is not None:
            region[var] = (box.first[at], box.extent[at])
            limits += [(var, 1, low) for low in box.lows[at]]
            limits += [(var, -1, high) for high in box.highs[at]]
    return region, limits, box.conditions


def _nest_over(
    tree: Tree,
    block: BlockRealize,
    loop: For,
    region: Region,
    limits: Sequence[Limit],
    keep_unit_loops: bool,
    conditions: Sequence[Poly] = (),
) -> Stmt:
    """Loops that run `block` over `region`, as far as that lies in its domain and `limits`."""
    scope = tree.inside(loop)
    analyzer = scope.analyzer
    outer_vars = {outer.loop_var for outer in scope.loops}
    loops: list[tuple[Var, PrimExpr]] = []
    values: dict[Var, Poly] = {}
    limits = list(limits)
    for axis in block.block.iter_vars:
        start, size = analyzer.poly(axis.dom.min), analyzer.poly(axis.dom.extent)
        first, extent = region.get(axis.var, (start, size))
        limits += [(axis.var, 1, start), (axis.var, -1, start + size - 1)]
        if not outer_vars.isdisjoint(extent.variables):  # keep the nest rectangular
            limits += [(axis.var, 1, first), (axis.var, -1, first + extent - 1)]
            first, extent = start, size
        values[axis.var] = first
        if extent != 1 or keep_unit_loops:
            loops.append((Var(f"ax{len(loops)}", axis.var.dtype), extent.to_expr(axis.var.dtype)))
            values[axis.var] += Poly.of(loops[-1][0])
    guards = [op.int64(0) <= slack.to_expr(INT64) for slack in conditions]
    for var, sign, bound in dict.fromkeys(limits):
        value = values[var].to_expr(var.dtype)
        is_upper = sign < 0
        guards.append(
            value < (bound + 1).to_expr(var.dtype)
            if is_upper
            else bound.to_expr(var.dtype) <= value
        )
    iter_values = tuple(value.to_expr(var.dtype) for var, value in values.items())
    nest: Stmt = BlockRealize(iter_values, op.all(*guards), block.block)
    for var, count in reversed(loops):
        nest = serial_loop(var, count, nest)
    return simplify_bindings(nest, scope)


def _insert(tree: Tree, block: BlockRealize, loop: For, position: int, nest: Stmt) -> PrimFunc:
    body = list(statements(loop.body))
    body.insert(position, nest)
    changed = tree.edit({block: NO_OP, loop: loop.replace(body=sequence(body))})
    return keeping_independence(tree, changed)
