"""Dividing the stages of a kernel into launches. Between launches they pass global buffers."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.dlight.gpu.rows import Team, reduced, schedule_rows, size_of, team_for
from tensormill.dlight.gpu.sizes import WARP
from tensormill.dlight.gpu.tiles import transpose_in_tiles
from tensormill.dlight.inlining import matching_axes, readers
from tensormill.dlight.knobs import knob, powers_of_two
from tensormill.ir import walk
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.structure import Stage, match_contraction
from tensormill.target import Target
from tensormill.tir import PrimExpr

# One block for each row would leave most of a device idle on rows that are so few and so long.
_FEW_ROWS, _LONG_ROW = 32, 1 << 15
_PARTS_OF_A_ROW = 64
# Inlining may double a formula at each stage, so it stops at this many nodes.
_LARGEST_FORMULA = 200


def schedule_stages(
    sch: Schedule, blocks: Sequence[BlockRV], target: Target, cooperate: bool = True
) -> None:
    """Schedule `blocks`, which are in program order and still have their plain loop nests.

    Unless they may `cooperate`, no two threads share any work or memory.
    """
    pending = _after_inlining(sch, blocks)
    while pending:
        last = pending.pop()
        stage = Stage(sch.get(last))
        if stage.is_reduction:
            if cooperate and _has_few_long_rows(stage):
                _reduce_alone(sch, _partial_totals(sch, last), target, cooperate)
            _reduce_alone(sch, last, target, cooperate)
        elif not (cooperate and transpose_in_tiles(sch, last, target)):
            totals, team = _totals_for(sch, pending, last, target, cooperate)
            depth = len(Stage(sch.get(totals[0] if totals else last)).spatial)
            schedule_rows(sch, totals, last, depth, team, target)
            pending = [block for block in pending if block not in totals]


def _after_inlining(sch: Schedule, blocks: Sequence[BlockRV]) -> list[BlockRV]:
    """On a GPU, computing an element again costs less than a launch and a trip to memory."""
    kept: list[BlockRV] = []
    for block in reversed(blocks):
        stage, reads = Stage(sch.get(block)), readers(sch, block)
        ours = {sch.get(each).uid for each in kept}
        nodes = sum(1 for _ in walk(stage.store.value, PrimExpr))
        if (
            not stage.is_reduction
            and stage.store.buffer not in sch.func.buffers
            and nodes * len(reads) <= _LARGEST_FORMULA
            and all(r.block.uid in ours and not match_contraction(r) for r, _ in reads)
        ):
            sch.compute_inline(block)
        else:
            kept.insert(0, block)
    return kept


def _totals_for(
    sch: Schedule, earlier: Sequence[BlockRV], last: BlockRV, target: Target, cooperate: bool
) -> tuple[list[BlockRV], Team]:
    """The reductions that give one value for each row of `last`, and that nothing else needs."""
    final, totals, team = Stage(sch.get(last)), list[BlockRV](), Team()
    for block in reversed(earlier):
        stage = Stage(sch.get(block))
        if not stage.is_reduction or stage.store.buffer in sch.func.buffers:
            continue
        depth, reads = len(stage.spatial), readers(sch, block)
        ours = {sch.get(each).uid for each in [*totals, last]}
        own = team_for(stage, target) if cooperate else Team()
        if (
            reads
            and all(r.block.uid in ours and matching_axes(r, load) == depth for r, load in reads)
            and all(len(Stage(sch.get(other)).spatial) == depth for other in totals)
            and (not totals or own.is_adjacent == team.is_adjacent)
            and not (cooperate and _has_few_long_rows(stage))
            # The rest of a row of `last` goes to the same threads.
            and size_of(final.spatial[depth:]) <= (_LONG_ROW if own.is_adjacent else WARP)
        ):
            totals.insert(0, block)
            team = max(own, team, key=lambda each: each.size)
    return totals, team


def _reduce_alone(sch: Schedule, block: BlockRV, target: Target, cooperate: bool) -> None:
    stage = Stage(sch.get(block))
    team = team_for(stage, target) if cooperate else Team()
    store = sch.cache_write(block, 0, "local")
    schedule_rows(sch, [block], store, len(stage.spatial), team, target)


def _has_few_long_rows(stage: Stage) -> bool:
    return size_of(stage.spatial) <= _FEW_ROWS and size_of(reduced(stage)) >= _LONG_ROW


def _partial_totals(sch: Schedule, block: BlockRV) -> BlockRV:
    """A new stage that reduces each part of a row, and leaves `block` to combine the parts."""
    loops = dict(zip(sch.get(block).iter_vars, sch.get_loops(block)))
    rows = [loop for axis, loop in loops.items() if not axis.is_reduction]
    steps = [loop for axis, loop in loops.items() if axis.is_reduction]
    sch.reorder(*rows, *steps)
    parts = knob(sch, _PARTS_OF_A_ROW, powers_of_two(_PARTS_OF_A_ROW, 8 * _PARTS_OF_A_ROW))
    part, _ = sch.split(sch.fuse(*steps), [parts, None])
    sch.reorder(part, *rows)
    return sch.rfactor(part, factor_axis=0, in_place=True)
