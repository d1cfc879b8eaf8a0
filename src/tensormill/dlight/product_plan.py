"""The sizes and the order of a contraction's tiles; see `product`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensormill import tir
from tensormill.base.dtype import INT32
from tensormill.dlight.knobs import even_shares, knob, powers_of_two, switch
from tensormill.schedule import Schedule
from tensormill.schedule.structure import Contraction, Stage
from tensormill.target import Target
from tensormill.target.tiling import (
    cache_budget,
    grouped_tile_rows,
    panel_width,
    panel_widths,
    stream_count,
    streaming_width,
    tile_heights,
    tile_rows,
)
from tensormill.tir import IterVar, op

# Below this many multiply-adds, waking the other cores costs more than they save.
_PARALLEL_WORK = 1 << 16
_DOUBTFUL_WORK = range(_PARALLEL_WORK >> 3, _PARALLEL_WORK << 5)
_MOST_TILES_FOR_A_COPY = 64


@dataclass(frozen=True)
class Plan:
    rows: int
    width: int
    copies_panel: bool = False
    tiles_per_block: int = 0  # that use the same panels in turn; 0 puts all the panels innermost
    panels_per_block: int = 1
    streams: int = 1  # panels that one tile spans
    may_have_one_row: bool = False  # as a decoder has, and then it must keep up with memory
    is_parallel: bool = False
    prefetches: bool = False  # the next panel, while it works on this one
    fetches_results: bool = False  # those of the next tile, with what its epilogue adds


def plan_for(
    sch: Schedule, stage: Stage, product: Contraction, target: Target, is_resident: bool
) -> Plan:
    """With `is_resident`, the caller sees to it that the operands stay in cache."""
    dtype, m, n = stage.store.buffer.dtype, size_of(product.m), size_of([product.n])
    usual, is_packed = usual_width(stage, product, target), _packed_width(product) is not None
    if target.is_small:
        shares_loads = not stage.uses(product.a, product.n)  # which more rows would save
        return Plan(tile_rows(target, dtype, usual, m) if shares_loads else 1, usual)
    is_adjacent = stage.stride(product.b, product.n) == 1
    others = panel_widths(target, dtype, n, exact=stage.uses(product.a, product.n))
    if m == 1 and is_adjacent:
        others += powers_of_two(usual // 4, min(usual * 2, n or usual))
    width = usual if is_packed else knob(sch, usual, others)
    rows = knob(sch, tile_rows(target, dtype, width, m), tile_heights(target, dtype, width, m))
    tiles, work = None if m is None else -(-m // rows), size_of(stage.axes)
    is_parallel = switch(sch, work is None or work >= _PARALLEL_WORK, (work or 0) in _DOUBTFUL_WORK)
    is_ready = is_adjacent and (tiles == 1 or op.is_const(product.b.buffer.shape[-1], width))
    copies = not is_packed and switch(sch, not is_ready, is_adjacent and m != 1)
    plan = Plan(rows, width, copies, is_parallel=is_parallel)
    if is_resident:
        return replace(plan, tiles_per_block=_even_share(tiles, _MOST_TILES_FOR_A_COPY) * copies)
    if is_packed:
        is_plain = sum(axis.is_reduction for axis in stage.axes) == 1
        alone = m is None and is_plain and _outgrows_cache(product, target)
        plan = replace(plan, streams=_streams(stage, product, target), may_have_one_row=alone)
    return _with_blocks(sch, plan, stage, product, target)


def _streams(stage: Stage, product: Contraction, target: Target) -> int:
    n, width = size_of([product.n]), _packed_width(product)
    if size_of(product.m) != 1 or not n or not width or stage.uses(product.a, product.n):
        return 1
    return stream_count(target, width, -(-n // width))


def plan_for_groups(
    sch: Schedule, dots: Stage, total: Stage, product: Contraction, target: Target
) -> Plan:
    """`dots` is the stage that sums the integers of each group."""
    m, width = size_of(product.m), _packed_width(product) or target.vector_lanes(INT32)
    usual = grouped_tile_rows(target, width, m)
    rows = knob(sch, usual, tile_heights(target, INT32, width, m))
    data = next(load.buffer for load in dots.loads if load.buffer is not product.b.buffer)
    row_bytes = (op.const_int(op.product(data.shape[1:])) or 1024) * data.dtype.itemsize
    tiles = None if m is None else -(-m // rows)
    per_block = _even_share(tiles, max(4, cache_budget(target) // (row_bytes * rows)))
    work = None if m is None else m * row_bytes * (size_of([product.n]) or 0)
    is_parallel = work is None or work >= _PARALLEL_WORK
    streams = 1 if target.is_small else _streams(total, product, target)
    follows = _packed_width(product) is not None and (size_of([product.n]) or 0) > streams * width
    plan = Plan(rows, width, tiles_per_block=per_block, streams=streams, is_parallel=is_parallel)
    return replace(plan, prefetches=follows, may_have_one_row=m is None)


def _with_blocks(
    sch: Schedule, plan: Plan, stage: Stage, product: Contraction, target: Target
) -> Plan:
    """How the tiles go through the caches."""
    m, n = size_of(product.m), size_of([product.n]) or 0
    tiles, panels = None if m is None else -(-m // plan.rows), -(-n // (plan.streams * plan.width))
    orders = even_shares(tiles) if plan.copies_panel else [0, *even_shares(tiles)]
    per_block = knob(sch, _tiles_per_block(plan, stage, product, target), orders)
    groups = () if plan.copies_panel or not per_block or tiles == 1 else powers_of_two(2, 8)
    panels_per_block = knob(sch, 1, (count for count in groups if 2 * count <= panels))
    follows = panels > 1 or any(stage.uses(product.b, axis) for axis in product.batch[-1:])
    depth = size_of([axis for axis in stage.axes if axis.is_reduction])
    streams = bool(per_block and follows and _packed_width(product) and depth is not None)
    result_bytes = (size_of(stage.spatial) or 0) * stage.store.buffer.dtype.itemsize
    is_large = bool(product.m) and result_bytes > cache_budget(target)
    return replace(
        plan,
        tiles_per_block=per_block,
        panels_per_block=panels_per_block,
        prefetches=switch(sch, streams and plan.streams == 1, streams),
        fetches_results=switch(sch, is_large, bool(product.m)),
    )


def _tiles_per_block(plan: Plan, stage: Stage, product: Contraction, target: Target) -> int:
    itemsize, budget, m = product.a.dtype.itemsize, cache_budget(target), size_of(product.m)
    tiles = None if m is None else -(-m // plan.rows)
    if plan.copies_panel:
        return _even_share(tiles, _MOST_TILES_FOR_A_COPY)
    if not _outgrows_cache(product, target) and (tiles or 16) >= 16:
        return 0
    # As many rows of A as stay in cache. Overlapping windows share theirs.
    depth = size_of([axis for axis in stage.axes if axis.is_reduction])
    everything = op.const_int(op.product(product.a.buffer.shape))
    per_row = min(depth or 1024, everything // m if everything and m else 1 << 30)
    return _even_share(tiles, max(4, budget // (max(per_row, 1) * itemsize * plan.rows)))


def _outgrows_cache(product: Contraction, target: Target) -> bool:
    weights = op.const_int(op.product(product.b.buffer.shape))
    return weights is None or weights * product.b.dtype.itemsize > cache_budget(target)


def usual_width(stage: Stage, product: Contraction, target: Target) -> int:
    if (packed := _packed_width(product)) is not None:
        return packed
    dtype, m, n = stage.store.buffer.dtype, size_of(product.m), size_of([product.n])
    width = panel_width(target, dtype, n, m, exact=stage.uses(product.a, product.n))
    if m == 1 and stage.stride(product.b, product.n) == 1 and not target.is_small:
        return max(width, streaming_width(target, dtype, n))
    return width


def _packed_width(product: Contraction) -> int | None:
    match product.b.indices[-1]:
        case tir.FloorMod(a=lane, b=tir.IntImm(value=width)) if lane is product.n.var:
            return width
    return None


def size_of(axes: Sequence[IterVar]) -> int | None:
    return op.const_int(op.product(axis.dom.extent for axis in axes))


def _even_share(count: int | None, most: int) -> int:
    return most if count is None else math.ceil(count / math.ceil(count / most))
