"""A team of threads for each result: they share the steps of its reduction, and then combine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.dlight.gpu.product import inline_all_but
from tensormill.dlight.gpu.rows import Team, schedule_rows
from tensormill.dlight.gpu.sizes import limits
from tensormill.dlight.knobs import powers_of_two
from tensormill.meta_schedule.gpu_space.reduction import BUSY_THREADS, Reduction, ReductionSketch
from tensormill.meta_schedule.sketch import Categorical, Decisions
from tensormill.schedule import BlockRV, Schedule
from tensormill.target import Target

_COMBINING_STEPS = 8  # what it costs a thread to meet its team


class TeamSketch(ReductionSketch):
    name = "teams"

    def __init__(self, reduction: Reduction, target: Target) -> None:
        super().__init__(reduction, target)
        gpu = limits(target)
        room = gpu.max_shared_bytes // (2 * max(reduction.itemsize, 4))
        most = min(reduction.size(reduction.reduced), gpu.max_threads, room)
        self.choices = [
            Categorical("team", powers_of_two(1, max(most, 1))),
            Categorical("is_adjacent", (False, True)),
        ]

    def canonical(self, decisions: Decisions) -> Decisions:
        size, is_adjacent = decisions
        return size, is_adjacent and size > 1

    def prior(self, decisions: Decisions) -> float:
        (size, _), work = decisions, self.reduction
        steps = work.size(work.reduced) / size
        busy = min(work.size(work.spatial) * size / BUSY_THREADS, 1) ** 0.5
        useful = steps / (steps + _COMBINING_STEPS * (size > 1))
        return busy * useful / (4 if work.operands else 1)  # it reads again what a tile would share

    def _schedule(
        self, sch: Schedule, block: BlockRV, store: BlockRV, chosen: Mapping[str, Any]
    ) -> None:
        inline_all_but(sch, [block, store])
        team = Team(*self.canonical(self.decide(chosen)))
        schedule_rows(sch, [block], store, len(self.reduction.spatial), team, self.target)
