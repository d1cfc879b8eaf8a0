"""What a rule is, and the pass that applies rules."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable

from tensormill.ir.transform import Pass, PassContext, each_function
from tensormill.schedule import Schedule, ScheduleError
from tensormill.target import Target
from tensormill.tir import PrimFunc

IS_SCHEDULED = "tir.is_scheduled"


class SlowKernelWarning(UserWarning):
    """A primitive refused a step of a rule. That is a bug in the rule."""


class ScheduleRule(ABC):
    """Recognises a kernel's structure, and schedules it with public primitives."""

    @abstractmethod
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        """A schedule for `func`, or None if it is not this rule's kind.

        With `tunable` it may sample its parameters; the likeliest give the same as without.
        """


def ApplyDefaultSchedule(*rules: ScheduleRule, target: Target | None = None) -> Pass:
    """Schedule each kernel by the first rule that takes it, unless it is `tir.is_scheduled`.

    Without `target`, the function's own serves, or the one in force, or else this machine.
    """

    def schedule(func: PrimFunc) -> PrimFunc:
        return schedule_by_rules(func, rules, target or target_of(func) or Target("llvm"))

    return each_function(PrimFunc, "ApplyDefaultSchedule", schedule)


def target_of(func: PrimFunc) -> Target | None:
    return Target(func.attrs["target"]) if "target" in func.attrs else Target.current()


def schedule_by_rules(func: PrimFunc, rules: Iterable[ScheduleRule], target: Target) -> PrimFunc:
    sch = first_schedule(func, rules, target)
    return func if sch is None else sch.func.with_attr(IS_SCHEDULED, True)


def first_schedule(
    func: PrimFunc, rules: Iterable[ScheduleRule], target: Target, tunable: bool = False
) -> Schedule | None:
    for rule in () if func.attrs.get(IS_SCHEDULED) else rules:
        try:
            sch = rule.apply(func, target, tunable=tunable)
        except ScheduleError as error:  # a refusal changes nothing, so the kernel is still right
            reason = str(error).partition("\n")[0]
            text = f"the rule {type(rule).__name__} gave up on a kernel, which may run slowly"
            warnings.warn(f"{text}: {reason}", SlowKernelWarning, stacklevel=1)
            continue
        if sch is not None:
            PassContext.current().notify("run_after_schedule", func, sch, rule)
            return sch
    return None
