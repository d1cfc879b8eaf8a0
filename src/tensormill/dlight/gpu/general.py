"""The rules for all that is not a matrix product."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from tensormill.base.errors import InvalidValueError
from tensormill.base.surface import internal
from tensormill.dlight.base import ScheduleRule, first_schedule, schedule_by_rules, target_of
from tensormill.dlight.gpu.launches import with_launches
from tensormill.dlight.gpu.stages import schedule_stages
from tensormill.dlight.gpu.tiles import match_transpose
from tensormill.dlight.inlining import inlined_schedule, top_blocks
from tensormill.ir.transform import Pass, each_function
from tensormill.schedule import Schedule
from tensormill.schedule.structure import Stage
from tensormill.target import Target
from tensormill.tir import PrimFunc


class _Cooperative(ScheduleRule):
    @abstractmethod
    def takes(self, stages: Sequence[Stage]) -> bool: ...

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        sch = inlined_schedule(func, tunable) if target.gpu else None
        if sch is None or not self.takes([Stage(sch.get(block)) for block in top_blocks(sch)]):
            return None
        schedule_stages(sch, top_blocks(sch), target)
        return sch


@internal("takes")
class Reduction(_Cooperative):
    """One reduction, with the work before and after it: a sum, a mean, a pool or an RMS norm."""

    def takes(self, stages: Sequence[Stage]) -> bool:
        return sum(stage.is_reduction for stage in stages) == 1


@internal("takes")
class GeneralReduction(_Cooperative):
    """Any number of reductions. Those over the same rows, as in a softmax, share a launch."""

    def takes(self, stages: Sequence[Stage]) -> bool:
        return any(stage.is_reduction for stage in stages)


@internal("takes")
class Transpose(_Cooperative):
    """Elementwise work on an operand that lies along another axis than the result."""

    def takes(self, stages: Sequence[Stage]) -> bool:
        return any(map(match_transpose, stages))


RMSNorm = Reduction


class _ThreadForEachResult(ScheduleRule):
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        if (sch := inlined_schedule(func, tunable)) is not None:
            schedule_stages(sch, top_blocks(sch), target, cooperate=False)
        return sch


class Fallback(ScheduleRule):
    """Any kernel: a thread for each result that is independent, and one thread for the rest."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        if target.gpu is None:
            return None
        staged = first_schedule(func, [_ThreadForEachResult()], target, tunable)
        return staged or Schedule(with_launches(func, target))


def DefaultGPUSchedule() -> Pass:
    """Bind the loops that are not yet bound, for the target in force; see `Fallback`."""

    def schedule(func: PrimFunc) -> PrimFunc:
        if (target := target_of(func)) is None:
            raise InvalidValueError(
                "DefaultGPUSchedule needs a target", hint='apply it inside `with Target("cuda"):`'
            )
        return schedule_by_rules(func, [Fallback()], target)

    return each_function(PrimFunc, "DefaultGPUSchedule", schedule)
