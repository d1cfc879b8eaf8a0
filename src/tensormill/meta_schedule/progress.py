"""How a tuning run stands, as `on_progress` is told after each batch and each race."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

# A task ends when its space is exhausted, it stalls, its trials or the time are spent, or it fails.
State = Literal["waiting", "tuning", "exhausted", "stalled", "spent", "failed"]


@dataclass(frozen=True)
class TaskProgress:
    """Times are for one call. One that is not known is infinite."""

    name: str
    weight: float
    trials: int
    failures: int
    default_seconds: float
    best_seconds: float  # of any trial, which may have been lucky
    chosen_seconds: float  # of what a compile would use now
    state: State


@dataclass(frozen=True)
class Progress:
    elapsed: float
    seconds_left: float | None  # None if the budget is only in trials
    tasks: tuple[TaskProgress, ...]

    @property
    def trials(self) -> int:
        return sum(task.trials for task in self.tasks)

    @property
    def default_seconds(self) -> float:
        """The weighted sum over the tasks whose default has been timed."""
        return sum(task.weight * task.default_seconds for task in self._timed)

    @property
    def chosen_seconds(self) -> float:
        """The same, with what has been chosen."""
        return sum(task.weight * task.chosen_seconds for task in self._timed)

    @property
    def _timed(self) -> list[TaskProgress]:
        return [task for task in self.tasks if task.default_seconds < math.inf]

    def __str__(self) -> str:
        width = max((len(task.name) for task in self.tasks), default=0) + 6
        lines = [f"{'kernel':<{width}}calls  trials  failed  default µs   chosen µs  state"]
        lines += [
            f"{task.name:<{width}}{task.weight:5g}{task.trials:8}{task.failures:8}"
            f"{task.default_seconds * 1e6:12.1f}{task.chosen_seconds * 1e6:12.1f}  {task.state}"
            for task in self.tasks
        ]
        return "\n".join(lines)
