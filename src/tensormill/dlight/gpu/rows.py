"""One launch for some reductions over the same rows, and for the stage that uses their results.

Each row has a team of threads, which may be one thread. A stage with no reduction before it is the
simplest case: each element is a row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensormill.dlight.gpu.sizes import WARP, block_size, estimate, limits
from tensormill.dlight.inlining import loops_below
from tensormill.dlight.knobs import knob, powers_of_two
from tensormill.dlight.row_wise import loops_through
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Stage
from tensormill.target import Target
from tensormill.tir import IterVar, op

_STEPS_FOR_EACH_THREAD = 4  # with fewer, a team spends most of its time on combining
_ROWS_THAT_FILL_A_DEVICE = 1 << 14


@dataclass(frozen=True)
class Team:
    """The threads of one row."""

    size: int = 1
    is_adjacent: bool = False  # or else neighbouring threads have neighbouring rows


def reduced(stage: Stage) -> list[IterVar]:
    return [axis for axis in stage.axes if axis.is_reduction]


def size_of(axes: Sequence[IterVar]) -> int:
    return estimate(axis.dom.extent for axis in axes)


def team_for(stage: Stage, target: Target) -> Team:
    """What suits a reduction: threads that are neighbours should read elements that are."""
    length, rows = size_of(reduced(stage)), size_of(stage.spatial)
    if length < WARP:
        return Team()
    steps = _STEPS_FOR_EACH_THREAD if rows > WARP else 1  # or most of the device would be idle
    threads = block_size(target, max(length // steps, WARP))
    step = reduced(stage)[-1]
    loads = [load for load in stage.loads if any(stage.uses(load, a) for a in reduced(stage))]
    columns = [axis for axis in stage.spatial if stage.stride(stage.store, axis) == 1]
    is_across = any(stage.stride(load, axis) == 1 for axis in columns for load in loads)
    if not is_across and any(stage.stride(load, step) == 1 for load in loads):
        return Team(threads, is_adjacent=threads > 1)
    if rows >= _ROWS_THAT_FILL_A_DEVICE:
        return Team()
    if not is_across:
        return Team(threads, is_adjacent=threads > 1)
    return Team(min(threads, block_size(target) // block_size(target, min(rows, WARP))))


def schedule_rows(
    sch: Schedule, totals: Sequence[BlockRV], last: BlockRV, depth: int, team: Team, target: Target
) -> None:
    """The first `depth` axes of `last` are the rows. Each of `totals` has a value for each row."""
    loops, most = _loops_of_rows(sch, last, depth), limits(target).max_threads
    if team.size > 1:
        length = max(size_of(reduced(Stage(sch.get(block)))) for block in totals)
        team = replace(team, size=knob(sch, team.size, powers_of_two(4, min(length, most))))
    # Rows that share a tile of totals must differ along one axis only, or it would be no box.
    around = loops[:-1] if team.size > 1 and not team.is_adjacent else []
    row = sch.fuse(*loops[len(around) :])
    count = op.const_int(sch.get(row).extent)
    height = 1 if team.is_adjacent else block_size(target, count)
    others = (
        ()
        if team.is_adjacent
        else powers_of_two(WARP // team.size, min(count or most, most // team.size))
    )
    height = knob(sch, max(min(height, block_size(target) // team.size), 1), others)
    row_bytes = sum(Stage(sch.get(block)).store.buffer.dtype.itemsize for block in totals)
    room = limits(target).max_shared_bytes // 2  # the rest is for combining
    while team.size > 1 and height > 1 and height * row_bytes > room:
        height //= 2
    blocks, row = (row, row) if team.is_adjacent else sch.split(row, [None, height])
    blocks = sch.fuse(*around, blocks) if around else blocks
    for block in reversed(totals):
        sch.compute_at(block, row)
    for block in totals:
        sch.set_scope(block, 0, "local" if team.size == 1 else "shared")
    if team.size > 1:
        for block in [*totals, last]:
            steps = sch.fuse(*loops_below(sch, block, row) or [sch.add_unit_loop(block)])
            _, members = sch.split(steps, [None, team.size])
            sch.bind(members, "threadIdx.x" if team.is_adjacent else "threadIdx.y")
    else:
        for block in totals:
            if steps := loops_below(sch, block, row):
                sch.decompose_reduction(block, steps[0])
    sch.bind(blocks, "blockIdx.x")
    if not team.is_adjacent:
        sch.bind(row, "threadIdx.x")


def _loops_of_rows(sch: Schedule, block: BlockRV, depth: int) -> list[LoopRV]:
    if depth == 0:
        return [sch.add_unit_loop([*sch.get_loops(block), block][0])]
    return loops_through(sch, block, Stage(sch.get(block)).spatial[depth - 1])
