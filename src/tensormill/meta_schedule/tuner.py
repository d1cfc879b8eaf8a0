"""The loop of tuning: pick a task, propose, build, measure, and now and then confirm.

One thing happens at a time, so nothing disturbs a candidate while it is timed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tensormill.base.errors import InvalidValueError, TVMError
from tensormill.meta_schedule.budget import Budget, now
from tensormill.meta_schedule.builder import Builder, BuilderResult
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.confirming import Referee
from tensormill.meta_schedule.profiler import Profiler
from tensormill.meta_schedule.progress import Progress, State
from tensormill.meta_schedule.runner import CannotMeasure, Runner, RunnerInput, RunnerResult
from tensormill.meta_schedule.search_strategy.base import SketchSearch
from tensormill.meta_schedule.task import TaskRecord, digest_of
from tensormill.schedule.database import TuningWarning

if TYPE_CHECKING:
    from tensormill.meta_schedule.task_scheduler import TaskScheduler

_BATCH = 8  # a search learns only between batches, so they start small
_FIRST_GUESS = 0.3  # seconds for a trial; if it is more, a batch is cut short
_HOPELESS = 48  # failures, with no success
_TELLING = 4  # fewer failures may be bad luck


class TuningError(TVMError):
    """No candidate could be measured."""


class Tuner:
    def __init__(
        self,
        scheduler: TaskScheduler,
        builder: Builder,
        runner: Runner,
        budget: Budget,
        confirm: bool,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self.scheduler, self.tasks = scheduler, scheduler.tasks_
        self.builder, self.runner, self.budget = builder, runner, budget
        self.referee = Referee(self.tasks if confirm else (), builder, runner, budget)
        self.on_progress = on_progress
        self._seconds_per_trial: dict[TaskRecord, float] = {}

    def run(self) -> None:
        self._report()
        self._measure_defaults()
        while self._trials_left and self.scheduler.remaining_tasks_:
            if (at := self.scheduler.next_task_id()) == -1:
                break
            if at not in range(len(self.tasks)) or self.tasks[at].is_terminated:
                raise InvalidValueError(f"next_task_id gave {at!r}, which is not an open task")
            self._round(self.tasks[at])
            if task := self.referee.due():
                self._race(task)
        for task in self.tasks:
            self.end(task, "spent")
        for task in self.referee.last():
            while task in self.referee.last() and self.referee.has_time_for(task):
                if self._race(task):
                    break
        self._report()
        _report_failures(self.tasks)

    @property
    def _trials_left(self) -> int:
        return max(self.budget.trials - sum(task.trials for task in self.tasks), 0)

    def _measure_defaults(self) -> None:
        """Several tasks at a time, since their code can be built side by side."""
        wanted = [task for task in self.tasks if task.needs_default and self.budget.trials_per_task]
        del wanted[self._trials_left :]
        for start in range(0, len(wanted), step := self._fewest):
            if start and not self.budget.seconds_left:
                break
            tasks = wanted[start : start + step]
            with Profiler.timeit("Build"):
                built = self.builder.build_candidates([x.input_of(x.baseline) for x in tasks])
            for task, result in zip(tasks, built):
                self._measure(task, [task.baseline], [result], reserve=0)
                task.history.append((0, task.best_seconds))
                self._report()
        for task in self.tasks:
            task.start_from_default()

    @property
    def _fewest(self) -> int:
        """The candidates that keep every builder busy."""
        return max(_BATCH, 2 * getattr(self.builder, "max_workers", 1))

    def _round(self, task: TaskRecord) -> None:
        allowed = min(self.budget.trials_per_task - task.trials, self._trials_left)
        if task.state == "waiting" and allowed > 0 and self._affordable(task) > 0:
            self._begin(task, allowed)
        wanted = min(self.budget.batch_size, max(self._fewest, task.trials // 12))
        count = int(min(wanted, allowed, self._affordable(task)))
        if task.is_terminated or count < 1:
            return self.end(task, "spent")
        started, before = now(), task.trials
        if isinstance(strategy := task.ctx.search_strategy, SketchSearch):
            strategy.batch_size = count
        with Profiler.timeit("Search"):
            candidates = list(task.ctx.generate_measure_candidates() or ())[:allowed]
        if not candidates:
            return self.end(task, "exhausted")
        with Profiler.timeit("Build"):
            built = self.builder.build_candidates([task.input_of(each) for each in candidates])
        results = self._measure(task, candidates, built, self.referee.reserve(task))
        task.ctx.notify_runner_results(candidates[: len(results)], results)
        self._account(task, now() - started, task.trials - before)
        return self._report()

    def _begin(self, task: TaskRecord, trials: int) -> None:
        batch_size, model = min(self.budget.batch_size, trials), self.scheduler.cost_model_
        try:
            with Profiler.timeit("Sketch"):
                task.ctx.pre_tuning(trials, batch_size, None, task.database, model)
            task.state = "tuning"
        except TVMError as error:  # one odd kernel must not cost a model all its tuning
            self._give_up(task, error)

    def _affordable(self, task: TaskRecord) -> float:
        """How many trials fit before the last races."""
        each = self._seconds_per_trial.get(task, _FIRST_GUESS)
        return (self.budget.seconds_left - self.referee.reserve(task)) / each

    def _account(self, task: TaskRecord, seconds: float, trials: int) -> None:
        self._seconds_per_trial[task] = max(seconds / max(trials, 1), 1e-6)
        task.seconds_spent += seconds
        effort = task.seconds_spent if self.budget.is_timed else task.trials / _BATCH
        task.history.append((effort, task.best_seconds))
        if not task.successes and task.failures >= _HOPELESS:
            self.end(task, "failed")
        elif task.trials >= self.budget.trials_per_task:
            self.end(task, "spent")
        elif task.trials_without_gain >= self.budget.patience:
            self.end(task, "stalled")

    def _measure(
        self,
        task: TaskRecord,
        candidates: Sequence[MeasureCandidate],
        built: Sequence[BuilderResult],
        reserve: float,
    ) -> list[RunnerResult]:
        """The results of as many as there is time for. They are kept even after Ctrl-C."""
        names = [digest_of(each) or at for at, each in enumerate(built)]
        fresh = {
            name: each
            for name, each in zip(names, built)
            if not each.error_msg and name not in task.results_by_digest
        }
        results: list[RunnerResult] = []
        try:
            with Profiler.timeit("Measure"):
                inputs = [RunnerInput.of(each, task.call) for each in fresh.values()]
                futures = dict(zip(fresh, self.runner.run(inputs) if inputs else (), strict=True))
                for name, each in zip(names, built):
                    if results and self.budget.seconds_left <= reserve:
                        break
                    if each.error_msg:
                        results.append(RunnerResult(None, each.error_msg))
                    elif name in futures:
                        results.append(futures[name].result())
                    else:
                        results.append(task.results_by_digest[str(name)])
        except CannotMeasure as error:
            self._give_up(task, error)
        finally:
            if results:
                self._keep(task, candidates[: len(results)], built[: len(results)], results)
        return results

    def _keep(
        self,
        task: TaskRecord,
        candidates: Sequence[MeasureCandidate],
        built: Sequence[BuilderResult],
        results: list[RunnerResult],
    ) -> None:
        with Profiler.timeit("Record"):
            task.runner_results = results
            for trial in zip(candidates, built, results):
                task.add(*trial)
            task.start_from_default()
            for callback in self.scheduler.measure_callbacks_:
                callback.apply(self.scheduler, self.tasks.index(task), candidates, built, results)
        text = "%s: %d trials, of which the best takes %.3g s"
        task.ctx.logger.debug(text, task.ctx.task_name, task.trials, task.best_seconds)

    def _race(self, task: TaskRecord) -> bool:
        try:
            with Profiler.timeit("Confirm"):
                is_settled = self.referee.race(task)
        except CannotMeasure as error:
            self._give_up(task, error)
            return True
        self._report()
        return is_settled

    def _give_up(self, task: TaskRecord, error: TVMError) -> None:
        if len(self.tasks) == 1:
            raise error
        task.first_error, task.successes, task.unraced = str(error), 0, []
        self.end(task, "failed")

    def end(self, task: TaskRecord, state: State) -> None:
        if task.state == "tuning":
            task.ctx.post_tuning()
        if not task.is_terminated:
            task.state = state

    def progress(self) -> Progress:
        left = self.budget.seconds_left if self.budget.is_timed else None
        return Progress(self.budget.elapsed, left, tuple(task.progress() for task in self.tasks))

    def _report(self) -> None:
        if self.on_progress is not None:
            self.on_progress(self.progress())


def _report_failures(tasks: Sequence[TaskRecord]) -> None:
    """Raise if nothing came of any task's space, and warn if nothing came of some task's."""
    failed = [task for task in tasks if task.first_error and task.successes <= 0]
    is_barren = all(task.successes <= 0 for task in tasks)
    for task in failed:
        text = f"every candidate for {task.ctx.task_name!r} failed; the first: {task.first_error}"
        is_telling = task.failures >= _TELLING or task.state in ("exhausted", "failed")
        if is_barren and (is_telling or task.chosen is None):
            raise TuningError(text)
        warnings.warn(text, TuningWarning, stacklevel=2)
