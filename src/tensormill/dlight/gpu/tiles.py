"""Transposing through a tile of shared memory, so that both reads and writes are coalesced."""

from __future__ import annotations

from tensormill.dlight.gpu.sizes import WARP, block_size, limits
from tensormill.dlight.knobs import knob, powers_of_two
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.structure import Stage
from tensormill.target import Target
from tensormill.tir import BufferLoad, IterVar, op

_LEAST_SIDE = 8


def match_transpose(stage: Stage) -> tuple[IterVar, list[BufferLoad]] | None:
    """The operands that lie along another axis than the result does, and that axis."""
    if stage.is_reduction or len(stage.axes) < 2 or not _is_long(stage.axes[-1]):
        return None
    columns = stage.axes[-1]
    if stage.stride(stage.store, columns) != 1:
        return None
    crossing: dict[IterVar, list[BufferLoad]] = {}
    for load in stage.loads:
        axes = stage.plain_axes(load) or []
        is_only = sum(other.buffer is load.buffer for other in stage.loads) == 1
        if is_only and columns in axes[:-1] and _is_long(axes[-1]):
            crossing.setdefault(axes[-1], []).append(load)
    return max(crossing.items(), key=lambda pair: len(pair[1]), default=None)


def _is_long(axis: IterVar) -> bool:
    return (op.const_int(axis.dom.extent) or _LEAST_SIDE) >= _LEAST_SIDE


def transpose_in_tiles(sch: Schedule, block: BlockRV, target: Target) -> bool:
    """Schedule `block`, if it transposes and the target has room for a tile."""
    stage = Stage(sch.get(block))
    if (found := match_transpose(stage)) is None:
        return False
    along, loads = found
    side = block_size(target, WARP)
    each = sum(max(load.dtype.itemsize, 4) for load in loads)
    while side * (side + 1) * each > limits(target).max_shared_bytes and side >= _LEAST_SIDE:
        side //= 2
    if side < _LEAST_SIDE:
        return False
    others = powers_of_two(1, min(limits(target).max_threads // side, side))
    height = knob(sch, min(block_size(target) // side, side), others)
    loops = dict(zip(stage.block.iter_vars, sch.get_loops(block)))
    down, row = sch.split(loops.pop(along), [None, side])
    across, column = sch.split(loops.pop(stage.axes[-1]), [None, side])
    sch.reorder(*loops.values(), down, across, row, column)
    for load in loads:
        fetch = sch.cache_read(block, load.buffer, "shared", [block])
        sch.compute_at(fetch, across)
        _over_tile(sch, fetch, height)
        # With a spare element in each row, a column of the tile lies in different banks.
        sch.storage_align(fetch, 0, load.indices.index(stage.axes[-1].var), side, 1)
    _over_tile(sch, block, height)
    sch.bind(sch.fuse(*loops.values(), down, across), "blockIdx.x")
    return True


def _over_tile(sch: Schedule, block: BlockRV, height: int) -> None:
    *_, row, column = sch.get_loops(block)
    sch.bind(sch.split(row, [None, height])[1], "threadIdx.y")
    sch.bind(column, "threadIdx.x")
