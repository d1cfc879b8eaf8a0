"""The rule for a product between small transforms of tiles, as in Winograd's convolution."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill import tir
from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.contraction import products_of
from tensormill.dlight.inlining import inlined_schedule, readers, top_blocks
from tensormill.dlight.knobs import knob, powers_of_two, switch
from tensormill.dlight.product import Product
from tensormill.dlight.row_wise import schedule_stages
from tensormill.ir import walk
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Stage, match_stages
from tensormill.target import Target
from tensormill.target.tiling import runs_by_rows_of_tiles
from tensormill.tir import PrimFunc, op

_CHUNK = 64
_GRID = 3  # the axes that count tiles: the image, the row and the column


class TransformedProduct(ScheduleRule):
    """Both passes of a transform run tile by tile, with the axis that they switch on unrolled.

    Where a row has tiles enough, one task takes it from the input to the result.
    """

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        has_transforms = sum(bool(stage.switch) for stage in match_stages(func) or ()) >= 4
        sch = inlined_schedule(func, tunable) if has_transforms else None
        if sch is None or len(products := products_of(sch)) != 1:
            return None
        blocks = top_blocks(sch)
        at = blocks.index(products[0])
        transforms = [*blocks[max(at - 2, 0) : at], *blocks[at + 1 : at + 3]]
        if len(transforms) != 4 or not all(Stage(sch.get(b)).switch for b in transforms):
            return None
        if (split := _split_into_tiles(sch, *transforms[2:])) is None:
            return None
        self._schedule(sch, products[0], transforms, *split, target)
        for block in [*blocks[: at - 2], *blocks[at + 3 :]]:
            schedule_stages(sch, [block], target)
        return sch

    def _schedule(
        self,
        sch: Schedule,
        block: BlockRV,
        transforms: Sequence[BlockRV],
        grid: Sequence[LoopRV],
        within: Sequence[LoopRV],
        target: Target,
    ) -> None:
        columns, patches, rows, _ = transforms
        stage = Stage(sch.get(block))
        *points, filters = stage.store.buffer.shape
        dtype, channels = stage.store.buffer.dtype, stage.block.iter_vars[-1].dom.extent
        size = op.product(points) * (channels + filters) * dtype.itemsize
        by_rows = runs_by_rows_of_tiles(target, op.const_int(points[_GRID - 1]), op.const_int(size))
        by_rows, lanes = switch(sch, by_rows), target.vector_lanes(dtype)
        shared = [a for a in stage.block.iter_vars[: _GRID - 1] if by_rows and a in stage.spatial]
        product = Product(sch, block, target, len(shared))
        tasks = sch.fuse(*(grid[:-1] if by_rows else grid))
        chunk, *within = within
        sch.compute_at(rows, chunk, preserve_unit_loops=True)
        if by_rows:
            sch.compute_at(product.store, tasks, preserve_unit_loops=True)
            product.tile(tasks)
            sch.compute_at(patches, tasks, preserve_unit_loops=True)
        else:
            product.tile()
            patch = sch.fuse(*sch.get_loops(patches)[:_GRID])
        a, b, channel = sch.get_loops(patches)[-3:]
        chunk, channel = _chunks(sch, channel)
        sch.reorder(chunk, a, b, channel)
        sch.compute_at(columns, chunk, preserve_unit_loops=True)
        for loop in [tasks] if by_rows else [patch, tasks]:
            sch.parallel(loop)
        for each, first in ((columns, True), (patches, False), (rows, True)):
            a, b, channel = sch.get_loops(each)[-3:]
            _unroll_switch(sch, *((b, a) if first else (a, b)), channel, lanes)
        row, column, channel = within
        _unroll_switch(sch, row, column, channel, lanes)


def _split_into_tiles(
    sch: Schedule, rows: BlockRV, result: BlockRV
) -> tuple[list[LoopRV], list[LoopRV]] | None:
    """Reorder the loops of `result` into those that count tiles, and those within one."""
    stage, (_, load), loops = Stage(sch.get(result)), readers(sch, rows)[0], sch.get_loops(result)
    by_var: dict[object, LoopRV] = {
        axis.var: loop for axis, loop in zip(stage.block.iter_vars, loops)
    }
    _, down, across, _, _, channel = (next(walk(i, tir.Var), None) for i in load.indices)
    if stage.switch is None or None in (down, across, channel) or len(sch.get_consumers(rows)) > 1:
        return None
    others = [loop for var, loop in by_var.items() if var not in (down, across, channel)]
    (y, i), (x, j) = (sch.split(by_var[var], [None, stage.switch[1]]) for var in (down, across))
    chunk, filters = _chunks(sch, by_var[channel])
    sch.reorder(*others, y, x, chunk, i, j, filters)
    return [*others, y, x], [chunk, i, j, filters]


def _chunks(sch: Schedule, channels: LoopRV) -> list[LoopRV]:
    """So many at a time that what lies between the two passes stays in the first cache."""
    count = op.const_int(sch.get(channels).extent) or _CHUNK
    others = powers_of_two(_CHUNK // 4, min(count, 4 * _CHUNK))
    return sch.split(channels, [None, knob(sch, min(count, _CHUNK), others)])


def _unroll_switch(
    sch: Schedule, other: LoopRV, cases: LoopRV, channel: LoopRV, lanes: int
) -> None:
    vectors, lane = sch.split(channel, [None, lanes])
    sch.reorder(other, vectors, cases, lane)
    sch.unroll(cases)
    sch.vectorize(lane)
