"""Which task gets the next batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.meta_schedule.budget import PATIENCE, Budget
from tensormill.meta_schedule.builder import Builder
from tensormill.meta_schedule.cost_model import CostModel
from tensormill.meta_schedule.measure_callback import MeasureCallback
from tensormill.meta_schedule.progress import Progress
from tensormill.meta_schedule.runner import Runner, RunnerResult
from tensormill.meta_schedule.task import TaskRecord
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.meta_schedule.tuner import Tuner
from tensormill.meta_schedule.utils import create_kind, require_count, require_share
from tensormill.schedule.database import Database, MemoryDatabase

__all__ = ["GradientBased", "PyTaskScheduler", "RoundRobin", "TaskScheduler", "create"]

_HOPE = 0.05  # the gain to expect of a kernel from as much effort again as it has had


@dataclass(frozen=True)
class Terms:
    """What `tune_tasks` takes beyond TVM's `tune`, which a user may override."""

    max_seconds: float | None = None
    early_stopping: int | None = PATIENCE
    confirm: bool = True
    on_progress: Callable[[Progress], object] | None = None
    started: float | None = None


@internal("terms")
class TaskScheduler:
    """A subclass defines `next_task_id`."""

    tasks_: Sequence[TaskRecord] = ()
    measure_callbacks_: Sequence[MeasureCallback] = ()
    database_: Database | None = None
    cost_model_: CostModel | None = None
    terms: Terms | None = None

    def next_task_id(self) -> int:
        """The position of a task that has not ended, or -1 to stop."""
        raise NotImplementedError(f"{type(self).__name__} must define next_task_id")

    def tune(
        self,
        tasks: Sequence[TuneContext],
        task_weights: Sequence[float],
        max_trials_global: int | None,
        max_trials_per_task: int | None,
        num_trials_per_iter: int,
        builder: Builder,
        runner: Runner,
        measure_callbacks: Sequence[MeasureCallback],
        database: Database | None,
        cost_model: CostModel | None,
    ) -> None:
        """As `tune_tasks`, with every part ready made."""
        trials = max_trials_global, max_trials_per_task, num_trials_per_iter
        terms = self.terms or Terms()
        budget = Budget(*trials, terms.max_seconds, terms.early_stopping, terms.started)
        if not all(isinstance(task, TuneContext) for task in tasks):
            raise InvalidTypeError("each task must be a TuneContext")
        if len(tasks) != len(task_weights) or not all(0 <= w < math.inf for w in task_weights):
            raise InvalidValueError(
                f"each of the {len(tasks)} tasks needs a weight of 0 or more, not {task_weights}"
            )
        self.database_ = MemoryDatabase() if database is None else database
        self.cost_model_, self.measure_callbacks_ = cost_model, measure_callbacks
        pairs = zip(tasks, task_weights)
        self.tasks_ = [TaskRecord(ctx, float(weight), self.database_) for ctx, weight in pairs]
        self._tuner = Tuner(self, builder, runner, budget, terms.confirm, terms.on_progress)
        with builder, runner:
            self._tuner.run()

    @property
    def remaining_tasks_(self) -> int:
        return len(self._open())

    def _open(self) -> list[int]:
        return [at for at, task in enumerate(self.tasks_) if not task.is_terminated]

    def terminate_task(self, task_id: int) -> None:
        self._tuner.end(self.tasks_[task_id], "spent")

    def touch_task(self, task_id: int) -> None:
        """Nothing is to be done: no batch is still running when the next task is picked."""

    def join_running_task(self, task_id: int) -> list[RunnerResult]:
        """The results of the task's last batch."""
        return self.tasks_[task_id].runner_results

    def print_tuning_statistics(self) -> None:
        print(self._tuner.progress())

    @staticmethod
    def create(kind: Any = "gradient", *args: Any, **options: Any) -> TaskScheduler:
        kinds: dict[str, Any] = {"gradient": GradientBased, "round-robin": RoundRobin}
        return create_kind(TaskScheduler, kinds, kind, *args, **options)


class PyTaskScheduler(TaskScheduler):
    """The base of a user's own scheduler."""


class RoundRobin(TaskScheduler):
    _last = -1

    def next_task_id(self) -> int:
        self._last = min(self._open(), key=lambda at: (at <= self._last, at), default=-1)
        return self._last


class GradientBased(TaskScheduler):
    """Picks the task that promises to save most time for its effort, in trials or in seconds.

    A share `alpha` of the promise is what the task gained in its last `window_size` rounds. The
    rest is a hope that fades with effort, and so makes effort follow a task's share of the time.
    Nothing is left to chance, so `seed` changes nothing.
    """

    def __init__(self, *, alpha: float = 0.2, window_size: int = 3, seed: int = -1) -> None:
        require_share("alpha", alpha)
        require_count("window_size", window_size)
        self.alpha, self.window_size = alpha, window_size

    def next_task_id(self) -> int:
        return max(self._open(), key=lambda at: self._promise(self.tasks_[at]), default=-1)

    def _promise(self, task: TaskRecord) -> float:
        if task.best_seconds == math.inf:
            return math.inf
        effort, best = task.history[-1][0] if task.history else 0, task.best_seconds
        then, best_then = task.history[-self.window_size - 1 :][0] if task.history else (0, best)
        has_gained = effort > then and best < best_then < math.inf
        # Relative to the old time, so that one leap from naive loops promises no other.
        slope = best * (1 - best / best_then) / (effort - then) if has_gained else 0
        hope = _HOPE * best / (effort + 1)
        return task.task_weight * (self.alpha * slope + (1 - self.alpha) * hope)


create = TaskScheduler.create
