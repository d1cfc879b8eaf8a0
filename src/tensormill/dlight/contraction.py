"""The rule for matrix products and convolutions, seen alike as C[batch..., m, n].

Each task keeps a tile of `rows` by `width` sums in registers for the whole reduction, and applies
the epilogue as it stores them. Its columns come from a panel of B that is contiguous: either the
weights were packed so at compile time, or the task copies the panel first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensormill import tir
from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.inlining import inlined_schedule, readers, top_blocks
from tensormill.dlight.row_wise import schedule_stages
from tensormill.ir import walk
from tensormill.schedule import BlockRV, Schedule, structure
from tensormill.schedule.structure import Stage, match_contraction
from tensormill.schedule.tree import access_key
from tensormill.target import Target
from tensormill.target.tiling import CACHE_BUDGET, panel_width, tile_rows
from tensormill.tir import IterVar, PrimExpr, PrimFunc, op

# Below this many multiply-adds, waking the other cores costs more than they save.
_PARALLEL_WORK = 1 << 16
_SHORT_EPILOGUE = 6


@dataclass(frozen=True)
class _Plan:
    rows: int
    width: int
    copies_panel: bool
    tiles_per_block: int | None  # that use one panel in turn; None puts the panels innermost
    is_parallel: bool
    prefetches: bool = False  # the next panel, while it works on this one


class Contraction(ScheduleRule):
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        sch = inlined_schedule(func)
        if sch is None:
            return None
        products = [b for b in top_blocks(sch) if match_contraction(Stage(sch.get(b)))]
        if not products:
            return None
        others = [block for block in top_blocks(sch) if block not in products]
        for block in products:
            epilogue = _epilogue(sch, block)
            others = [other for other in others if other != epilogue]
            _schedule_product(sch, block, epilogue, target)
        for block in others:
            schedule_stages(sch, [block], target)
        return sch


def _size(axes: Sequence[IterVar]) -> int | None:
    return op.const_int(op.product(axis.dom.extent for axis in axes))


def _plan(stage: Stage, product: structure.Contraction, target: Target) -> _Plan:
    dtype = product.b.dtype
    m, n = _size(product.m), _size([product.n])
    depth = _size([axis for axis in stage.axes if axis.is_reduction])
    match product.b.indices[-1]:
        case tir.FloorMod(a=lane, b=tir.IntImm(value=width)) if lane is product.n.var:
            is_packed = is_ready = True
        case _:
            width = panel_width(target, dtype, n, exact=stage.uses(product.a, product.n))
            is_packed, is_ready = False, _is_one_panel(stage, product, width)
    rows = tile_rows(target, dtype, width, m)
    work = _size(stage.axes)
    is_parallel = work is None or work >= _PARALLEL_WORK
    tiles = None if m is None else -(-m // rows)
    if not is_ready:
        return _Plan(rows, width, True, _even_share(tiles, 64), is_parallel)
    weights = op.const_int(op.product(product.b.buffer.shape))
    if weights is not None and weights * dtype.itemsize <= CACHE_BUDGET and (tiles or 16) >= 16:
        return _Plan(rows, width, False, None, is_parallel)
    # As many rows of A as stay in cache. Overlapping windows share theirs.
    everything = op.const_int(op.product(product.a.buffer.shape))
    per_row = min(depth or 1024, everything // m if everything and m else 1 << 30)
    most = max(4, CACHE_BUDGET // (max(per_row, 1) * dtype.itemsize * rows))
    streams = is_packed and depth is not None and (n or 0) > width
    return _Plan(rows, width, False, _even_share(tiles, most), is_parallel, streams)


def _is_one_panel(stage: Stage, product: structure.Contraction, width: int) -> bool:
    """Whether the rows of B are already just as wide as a tile."""
    is_adjacent = stage.stride(product.b, product.n) == 1
    return is_adjacent and op.is_const(product.b.buffer.shape[-1], width)


def _even_share(count: int | None, most: int) -> int:
    return most if count is None else math.ceil(count / math.ceil(count / most))


def _reduction_runs(stage: Stage, product: structure.Contraction) -> list[list[IterVar]]:
    """The reduction axes in the order in which B lies in memory, grouped where they can merge."""
    axes = [axis for axis in stage.axes if axis.is_reduction]
    if not axes:
        return [[next(axis for axis in stage.block.iter_vars if axis.is_reduction)]]
    strides = [stage.stride(product.b, axis) for axis in axes]
    steps = [None if stride is None else stride.constant for stride in strides]
    if None not in steps:
        axes = [axes[at] for at in sorted(range(len(axes)), key=lambda at: -(steps[at] or 0))]
    runs = [[axes[0]]]
    for axis in axes[1:]:
        if stage.can_merge(runs[-1][-1], axis, [product.a, product.b]):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _schedule_product(
    sch: Schedule, block: BlockRV, epilogue: BlockRV | None, target: Target
) -> None:
    stage = Stage(sch.get(block))
    product = match_contraction(stage)
    assert product is not None
    plan, runs = _plan(stage, product, target), _reduction_runs(stage, product)
    position = [access_key(load) for load in stage.loads].index(access_key(product.b))

    def collapsed(*old: tir.Var) -> list[PrimExpr]:
        groups = [*([axis] for axis in product.batch), product.m, *runs, [product.n]]
        return [
            op.flat_index([a.var for a in group], [a.dom.extent for a in group]) for group in groups
        ]

    sch.transform_block_layout(block, collapsed)
    store = sch.reindex(block, ("write", 0))
    if epilogue is not None:
        sch.reverse_compute_inline(epilogue)
    panel = sch.reindex(block, ("read", position)) if plan.copies_panel else None

    loops = sch.get_loops(block)
    batch, m, k, n = (
        loops[: len(product.batch)],
        loops[len(product.batch)],
        loops[-1 - len(runs) : -1],
        loops[-1],
    )
    panels, lanes = sch.split(n, [None, plan.width], tail="clamp")
    if plan.tiles_per_block is None:
        tiles, rows = sch.split(m, [None, plan.rows], tail="clamp")
        tasks, inner = [*batch, tiles], panels
    else:
        blocks, tiles, rows = sch.split(m, [None, plan.tiles_per_block, plan.rows], tail="clamp")
        tasks, inner = [*batch, blocks, panels], tiles
    sch.reorder(*tasks, inner, *k, rows, lanes)
    sch.reverse_compute_at(store, inner, preserve_unit_loops=True)
    if panel is not None:
        sch.compute_at(panel, panels, preserve_unit_loops=True)
        panel_lanes = sch.get_loops(panel)[-1]
        sch.annotate(panel_lanes, "tail", "clamp")
        sch.vectorize(panel_lanes)
    _store_tile(sch, store)
    sch.unroll(rows)
    sch.vectorize(lanes)
    sch.decompose_reduction(block, k[0])
    if plan.prefetches:
        sch.prefetch(block, position, panels, rows)
    if plan.is_parallel:
        sch.parallel(sch.fuse(*tasks))


def _epilogue(sch: Schedule, block: BlockRV) -> BlockRV | None:
    """The stage that follows `block` element for element, and needs nothing that comes later."""
    reads = readers(sch, block)
    if len(reads) != 1 or Stage(sch.get(block)).store.buffer in sch.func.buffers:
        return None
    ((stage, load),), (consumer,) = reads, sch.get_consumers(block)
    order = top_blocks(sch)
    is_ready = all(order.index(p) <= order.index(block) for p in sch.get_producers(consumer))
    return consumer if is_ready and not stage.is_reduction and stage.reads_once(load) else None


def _store_tile(sch: Schedule, store: BlockRV) -> None:
    *_, rows, lanes = sch.get_loops(store)
    sch.vectorize(lanes)
    # A long epilogue would gain little from being written out, and would slow the compile.
    operations = [
        n for n in walk(sch.get(store).body.value, (tir.BinaryOp, tir.Call)) if n.dtype.is_float
    ]
    if len(operations) <= _SHORT_EPILOGUE and not any(isinstance(n, tir.Call) for n in operations):
        sch.unroll(rows)
