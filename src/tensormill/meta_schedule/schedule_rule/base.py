"""What a rule of the search space is, and the rule that hands a block to the user's function."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from tensormill.base.errors import InvalidValueError
from tensormill.base.registry import get_global_func
from tensormill.schedule import BlockRV, Schedule
from tensormill.target import Target

# A block with this note is left to the function that it names; with "None", to no rule at all.
CUSTOM_RULE = "schedule_rule"


class ForTarget:
    """A rule or a postprocessor. It learns its target first, and then goes to the builders."""

    _target: Target | None = None

    def _initialize_with_tune_context(self, context: Any) -> None:
        self._target = context.target

    @property
    def _aim(self) -> Target:
        return self._target or Target.current() or Target("llvm")

    def clone(self) -> Self:
        return copy.copy(self)


class ScheduleRule(ForTarget, ABC):
    """Opens the ways to schedule one block, by branches and by `sch.sample_*`."""

    @abstractmethod
    def apply(self, sch: Schedule, block: BlockRV) -> Sequence[Schedule]:
        """The schedules that go on from `sch`, which may be changed; `[sch]` to pass."""

    @staticmethod
    def create(kind: str) -> list[ScheduleRule]:
        """The usual rules for "llvm" or "cuda"."""
        from tensormill.meta_schedule.schedule_rule import usual_rules  # they derive from this

        return usual_rules(kind)


class PyScheduleRule(ScheduleRule):
    """The base of a user's rule."""


class ApplyCustomRule(ScheduleRule):
    """A block with the note `schedule_rule: NAME` goes to the global function
    "meta_schedule.KEY.NAME", where KEY is a key of the target, such as "cpu"."""

    def apply(self, sch: Schedule, block: BlockRV) -> Sequence[Schedule]:
        note = sch.get(block).annotations.get(CUSTOM_RULE, "None")
        name = str(getattr(note, "value", note))
        if name == "None":
            return [sch]
        names = [f"meta_schedule.{key}.{name}" for key in self._aim.keys]
        for each in names:
            if function := get_global_func(each, allow_missing=True):
                return list(function(sch, block))
        raise InvalidValueError(
            f"block {sch.get(block).name_hint!r} asks for the rule {name!r}, which is not known",
            hint=f"register a function (sch, block) -> [sch] as {' or '.join(map(repr, names))}",
        )
