"""The rule that asks for parallel, vector and unrolled loops, once the tiles are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensormill.meta_schedule.schedule_rule.base import ScheduleRule
from tensormill.schedule import BlockRV, Schedule

PARALLEL = "meta_schedule.parallel"
VECTORIZE = "meta_schedule.vectorize"
UNROLL_EXPLICIT = "meta_schedule.unroll_explicit"
UNROLL_IMPLICIT = "meta_schedule.unroll_implicit"


@dataclass
class ParallelizeVectorizeUnroll(ScheduleRule):
    """Note limits on the root block, for `RewriteParallelVectorizeUnroll`. -1 turns one off."""

    max_jobs_per_core: int = 16
    max_vectorize_extent: int = 16
    unroll_max_steps: Sequence[int] | None = None
    unroll_explicit: bool = True

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        if sch.get_sref(block).parent is not None:
            return [sch]
        if self.max_jobs_per_core != -1:
            sch.annotate(block, PARALLEL, self.max_jobs_per_core * self._aim.cores)
        if self.max_vectorize_extent != -1:
            sch.annotate(block, VECTORIZE, self.max_vectorize_extent)
        if steps := self.unroll_max_steps:
            most = sch.sample_categorical(steps, [1 / len(steps)] * len(steps))
            sch.annotate(block, UNROLL_EXPLICIT if self.unroll_explicit else UNROLL_IMPLICIT, most)
        return [sch]
