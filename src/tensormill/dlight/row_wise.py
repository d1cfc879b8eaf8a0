"""The rule for all that is not a contraction: elementwise work, pooling, softmax, normalisation.

Stages that share their leading axes run row by row, so that a row stays in cache from one to the
next. Rows go to the cores, and within a row each stage runs as vectors along adjacent elements.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tensormill import tir
from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.inlining import (
    inlined_schedule,
    loops_below,
    matching_axes,
    readers,
    top_blocks,
)
from tensormill.dlight.knobs import knob, powers_of_two, switch
from tensormill.ir import walk
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Element, Stage
from tensormill.target import Target
from tensormill.tir import IterVar, PrimFunc, op
from tensormill.tir.arith import Analyzer

# Below this many elements, waking the other cores costs more than they save.
_PARALLEL_ELEMENTS = 1 << 14
_DOUBTFUL_ELEMENTS = range(_PARALLEL_ELEMENTS >> 4, _PARALLEL_ELEMENTS << 4)
# So many tasks are enough to keep any number of cores level.
_PLENTY = 64


class RowWise(ScheduleRule):
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        sch = inlined_schedule(func, tunable)
        if sch is not None:
            schedule_stages(sch, top_blocks(sch), target)
        return sch


def schedule_stages(sch: Schedule, blocks: Sequence[BlockRV], target: Target) -> None:
    """Schedule `blocks`, which are in program order and still have their plain loop nests."""
    for block in blocks:
        _merge_reduction_axes(sch, block)
    pending = list(blocks)
    while pending:
        last = pending.pop()
        depth = shared_depth(sch, [*pending, last]) if pending else 0
        if depth == 0:
            vectorize_stage(sch, last, sch.get_loops(last), target, _is_large(sch, [last]))
            continue
        is_large = _is_large(sch, [*pending, last])
        stage = Stage(sch.get(last))
        row = sch.fuse(*loops_through(sch, last, stage.spatial[depth - 1]))
        for block in reversed(pending):
            sch.compute_at(block, row)
        if is_large and not target.is_small:
            sch.parallel(row)
        for block in [*pending, last]:
            vectorize_stage(sch, block, loops_below(sch, block, row), target)
        return


def _merge_reduction_axes(sch: Schedule, block: BlockRV) -> None:
    """Make one axis of the last reduction axes that run on evenly, and drop those of extent 1."""
    stage = Stage(sch.get(block))
    axes = [axis for axis in stage.axes if axis.is_reduction]
    if not axes:
        return
    count = even_run(stage, axes, stage.loads)
    kept = [axis for axis in stage.block.iter_vars if not axis.is_reduction] + axes[:-count]
    if len(kept) + 1 < len(stage.block.iter_vars):
        run = axes[-count:]
        merged = op.flat_index([axis.var for axis in run], [axis.dom.extent for axis in run])
        sch.transform_block_layout(block, lambda *_: [*(axis.var for axis in kept), merged])


def shared_depth(sch: Schedule, blocks: Sequence[BlockRV]) -> int:
    """How many leading axes are the same in all of `blocks`, and in every read among them."""
    stages = [Stage(sch.get(block)) for block in blocks]
    # A stage that is vectorized along its last axis needs that axis inside the row.
    depth = min(
        len(stage.spatial) - (stage.is_reduction and _runs_across(stage)) for stage in stages
    )
    if not any(stage.is_reduction for stage in stages):
        depth -= 1
    uids = {stage.block.uid for stage in stages}
    for block, producer in zip(blocks[:-1], stages):
        reads = readers(sch, block)
        if (
            not reads
            or producer.store.buffer in sch.func.buffers
            or any(r.block.uid not in uids for r, _ in reads)
        ):
            return 0
        depth = min(depth, *(matching_axes(*read) for read in reads))
    return max(depth, 0)


def _runs_across(stage: Stage) -> bool:
    """Whether a reduction is better vectorized across its results than along what it reduces."""
    if not stage.spatial:
        return False
    along = stage.axes[-1]
    size = op.const_int(along.dom.extent)
    is_adjacent = any(stage.stride(load, along) == 1 for load in stage.loads)
    return not (along.is_reduction and is_adjacent and (size is None or size >= 8))


def _is_large(sch: Schedule, blocks: Sequence[BlockRV]) -> bool:
    shapes = [[op.const_int(a.dom.extent) for a in Stage(sch.get(x)).axes] for x in blocks]
    if any(None in shape for shape in shapes):
        return switch(sch, True)
    most = max(math.prod(filter(None, shape)) for shape in shapes)
    return switch(sch, most >= _PARALLEL_ELEMENTS, most in _DOUBTFUL_ELEMENTS)


def loops_through(sch: Schedule, block: BlockRV, axis: IterVar) -> list[LoopRV]:
    """The loops of a plain nest, as far as that of `axis`."""
    position = [each.var for each in sch.get(block).iter_vars].index(axis.var)
    return sch.get_loops(block)[: position + 1]


def _spread(sch: Schedule, rows: Sequence[LoopRV], vectors: LoopRV | None) -> None:
    """Give the cores whole rows, and also cut the rows up where they are few or long."""
    counts = [op.const_int(sch.get(loop).extent) for loop in rows]
    are_few = None not in counts and math.prod(filter(None, counts)) < _PLENTY
    if vectors is not None:
        length = op.const_int(sch.get(vectors).extent)
        if not rows or (are_few and length is not None and length < _PLENTY):
            rows = [*rows, vectors]
        elif are_few or (length or 0) >= 4 * _PLENTY:
            rows = [*rows, sch.split(vectors, [None, 16])[0]]
    if rows:
        sch.parallel(sch.fuse(*rows))


def vectorize_stage(
    sch: Schedule, block: BlockRV, loops: Sequence[LoopRV], target: Target, spread: bool = False
) -> None:
    """Schedule the innermost `loops` of `block`, which stand for its last axes."""
    stage = Stage(sch.get(block))
    units = [loop for loop in loops if op.is_const(sch.get(loop).extent, 1)]
    loops = [loop for loop in loops if loop not in units]
    axes = stage.axes[len(stage.axes) - len(loops) :]
    count = sum(not axis.is_reduction for axis in axes)
    spatial, reduction = loops[:count], loops[count:]
    if not loops or any(axis.is_reduction for axis in axes[:count]):
        return
    sch.reorder(*units, *loops)
    if target.is_small:
        if reduction:
            sch.decompose_reduction(block, reduction[0])
        return
    dtypes = [stage.store.buffer.dtype, *(load.dtype for load in stage.loads)]
    lanes = target.vector_lanes(max(dtypes, key=lambda dtype: (dtype.is_float, dtype.bits)))
    if reduction and not (spatial and _runs_across(stage)):
        if spread:
            _spread(sch, spatial, None)
        _reduce_along(sch, block, reduction, lanes)
        return
    if not reduction and (tiles := transpose_in_tiles(sch, stage, dict(zip(axes, spatial)), lanes)):
        if spread:
            _spread(sch, tiles[:-1], tiles[-1])
        return
    # An open extent among the others stays a loop of rows: no index is then divided by it.
    is_open = [op.const_int(axis.dom.extent) is None for axis in axes[:count]]
    start = max((at + 1 for at in range(1, count) if is_open[at]), default=0)
    run = even_run(stage, axes[start:count], [stage.store, *stage.loads])
    rows, columns = spatial[:-run], sch.fuse(*spatial[-run:]) if run > 1 else spatial[-1]
    # Several vectors in flight hide the latency of each step, of a sum or of a polynomial.
    has_math = any(call.op.get_attr("libm") for call in walk(stage.store.value, tir.Call))
    size = op.const_int(sch.get(columns).extent)
    widths = powers_of_two(lanes, min(size or 8 * lanes, 8 * lanes))
    widest = lanes * (4 if reduction else 2 if has_math else 1)
    length = knob(sch, min(size or widest, widest), widths)
    vectors, lane = sch.split(
        columns, [None, length if length < lanes else 1 << length.bit_length() - 1]
    )
    sch.reorder(*reduction, lane)
    sch.vectorize(lane)
    if spread:
        _spread(sch, rows, vectors)
    if reduction:
        sch.decompose_reduction(block, reduction[0])


def transpose_in_tiles(
    sch: Schedule, stage: Stage, loops: Mapping[IterVar, LoopRV], lanes: int
) -> list[LoopRV]:
    """If an operand lies along another axis than the result, go by square tiles of those two.

    Returns the loops round a tile, or none if that does not apply.
    """
    *others, columns = loops
    steps = {load: stage.stride(load, columns) for load in stage.loads}
    strided = [load for load, step in steps.items() if step is None or step not in (0, 1)]
    rows = next((a for a in others for load in strided if stage.stride(load, a) == 1), None)
    if rows is None or stage.stride(stage.store, columns) != 1:
        return []
    sizes = [op.const_int(sch.get(loops[axis]).extent) or lanes for axis in (rows, columns)]
    side = next((n for n in (16, 8, 4) if n <= min(lanes, *sizes) and _wastes_little(n, sizes)), 0)
    if not side or any(call.op.get_attr("libm") for call in walk(stage.store.value, tir.Call)):
        return []
    down, row = sch.split(loops[rows], [None, side], tail="peel")
    across, lane = sch.split(loops[columns], [None, side], tail="peel")
    around = [*(loops[axis] for axis in others if axis is not rows), across, down]
    sch.reorder(*around, row, lane)
    sch.unroll(row)
    sch.vectorize(lane)
    return around


def _wastes_little(side: int, sizes: Sequence[int]) -> bool:
    return all(4 * (size % side) <= size for size in sizes)


def _reduce_along(sch: Schedule, block: BlockRV, loops: Sequence[LoopRV], lanes: int) -> None:
    """Keep a partial result in each lane, and combine the lanes at the end."""
    size = op.const_int(sch.get(loops[-1]).extent)
    if lanes == 1 or Analyzer().can_prove(sch.get(loops[-1]).extent < 2 * lanes):
        sch.decompose_reduction(block, loops[0])
        return
    *outer, across = loops
    others = powers_of_two(lanes, min(size // 2, 8 * lanes) if size else 8 * lanes)
    widest = knob(sch, 4 * lanes if (size or 0) >= 32 * lanes else lanes, others)
    for width in dict.fromkeys((widest, lanes)):
        steps, lane = sch.split(across, [None, width])
        partial = sch.rfactor(lane, factor_axis=-1, in_place=True)
        sch.vectorize(lane)
        sch.decompose_reduction(partial, [*outer, steps][0])
        outer, across = [], sch.get_loops(block)[-1]
    sch.decompose_reduction(block, across)
    sch.unroll(across)


def even_run(stage: Stage, axes: Sequence[IterVar], elements: Sequence[Element]) -> int:
    """How many of the last `axes` are as good as one, for each of `elements`."""
    count = 1
    while count < len(axes) and stage.can_merge(axes[-count - 1], axes[-count], elements):
        count += 1
    return count
