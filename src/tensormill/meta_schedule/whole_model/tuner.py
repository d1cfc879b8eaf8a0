"""Tuning a model: its graph decisions, then its kernels, and then a check of the whole.

Trials go to the database as they are made. What a compile uses changes only at the end, when the
tuned model has given the untuned one's outputs, and has beaten it.
"""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tensormill.meta_schedule.budget import Budget
from tensormill.meta_schedule.measure_callback import MeasureCallback
from tensormill.meta_schedule.progress import Progress
from tensormill.meta_schedule.runner.race import judge
from tensormill.meta_schedule.task_scheduler import TaskScheduler
from tensormill.meta_schedule.tune import tune_tasks
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.meta_schedule.utils import fork_seed
from tensormill.meta_schedule.whole_model.bench import Bench, Variant
from tensormill.meta_schedule.whole_model.decisions import settle_questions
from tensormill.meta_schedule.whole_model.kernels import Subject, finalists_of, subjects_of
from tensormill.meta_schedule.whole_model.near_default import DefaultRuleSpace, StepwiseSearch
from tensormill.meta_schedule.whole_model.plan import Plan, choose
from tensormill.meta_schedule.whole_model.report import KernelReport, TuningReport
from tensormill.schedule.database import Database, MemoryDatabase, TuningRecord

_FOR_DECISIONS, _FOR_FINALS, _FOR_A_RACE = 0.3, 0.2, 0.01  # the most, as parts of the budget
_SHORTEST_RACE, _LONGEST_RACE = 0.1, 4.0  # seconds
_TRIALS_PER_VARIANT = 32  # what a build with other decisions is worth, in a budget of trials
_MOST_FINALISTS = 3  # of each kernel
_GRACE = 10.0  # seconds, to check what was found before Ctrl-C
_MARGIN = 0.005  # of a whole model, whose kernels' luck with their addresses evens out


@dataclass(frozen=True)
class Search:
    """How kernels are searched. `options` are for `tune_tasks`."""

    trials: int | None = None
    space: Any = None  # None: one for each kernel, by how well its default does
    strategy: Any = "evolutionary"
    seed: int | None = None
    names: Collection[str] | None = None  # of the only kernels to tune
    options: Mapping[str, Any] = field(default_factory=dict)


class ModelTuner:
    """`budget` has been running since before the bench was set up."""

    def __init__(
        self,
        bench: Bench,
        database: Database,
        budget: Budget,
        search: Search,
        on_progress: Callable[[TuningReport], object] | None = None,
    ) -> None:
        self.bench, self.database, self.budget, self.search = bench, database, budget, search
        self.target, self.on_progress, self.report = bench.target, on_progress, TuningReport()
        self.incumbent = self.current = bench.untuned  # as the database has it; the best so far
        self.subjects: dict[Subject, TuneContext] = {}
        self._deadline = time.perf_counter() + budget.seconds_left
        usual = budget.seconds if budget.is_timed else budget.trials / 4
        self._race = min(max(_FOR_A_RACE * usual, _SHORTEST_RACE), _LONGEST_RACE)

    def run(self) -> TuningReport:
        """After Ctrl-C it checks and keeps what it has found, and then passes that on."""
        if (cluster := self.search.options.get("cluster")) is not None:
            from tensormill.meta_schedule.cluster import Cluster

            Cluster(cluster).close()  # a wrong address is not to cost the time of the decisions
        self._resume()
        try:
            self._decide()
            self._search()
            self._hold_finals(_MOST_FINALISTS)
        except KeyboardInterrupt:
            self._deadline = min(self._deadline, time.perf_counter() + _GRACE)
            self._race = min(self._race, 0.5)
            self._hold_finals(1)
            self._conclude()
            raise
        self._conclude()
        return self.report

    @property
    def _left(self) -> float:
        return self._deadline - time.perf_counter()

    def _tell(self, speedup: float | None = None, **news: Any) -> None:
        elapsed, left = self.budget.elapsed, max(self._left, 0) if self._left < math.inf else None
        history = (*self.report.history, (elapsed, speedup or self.report.speedup))
        news |= {"elapsed": elapsed, "seconds_left": left, "history": history}
        self.report = replace(self.report, **news)
        if self.on_progress:
            self.on_progress(self.report)

    def _resume(self) -> None:
        untuned, plan = self.bench.untuned, Plan(self.database)
        if not any(self._changes(replace(untuned, plan=plan))):
            self.incumbent = self.current = replace(untuned, plan=plan)
        elif built := self.bench.build(plan):
            self.incumbent = self.current = built
            self._tell(_speedup(*self.bench.race_models([untuned, built], self._race)))

    def _changes(self, variant: Variant) -> tuple[int, int]:
        """How many kernels, and how many decisions, its plan takes from the defaults."""
        plan, questions = variant.plan, variant.questions.values()
        records = (plan.tuned_record(each, self.target) for each in variant.workloads.values())
        answers = (plan.query_choice(x.key, self.target) in (None, x.default) for x in questions)
        return sum(map(bool, records)), list(answers).count(False)

    def _decide(self) -> None:
        if not isinstance(self.database, MemoryDatabase) or self.search.names is not None:
            return  # a user's own database need not keep decisions
        end = time.perf_counter() + _FOR_DECISIONS * self._left
        variants = iter(range(self.budget.trials // _TRIALS_PER_VARIANT))

        def has_room(seconds: float) -> bool:
            self._tell(stage="trying graph decisions")
            return time.perf_counter() + seconds < end and next(variants, None) is not None

        for variant, speedup in settle_questions(self.bench, self.current, has_room, self._race):
            self.current = variant
            self._tell(self.report.speedup * speedup)

    def _search(self) -> None:
        search, bench = self.search, self.bench
        subjects = subjects_of(bench, self.current, self._race / 2)
        if search.names is not None:
            subjects = [each for each in subjects if each.task.task_name in search.names]
        between, stepwise = self.current.model.constants.nbytes or None, StepwiseSearch()
        for subject, seed in zip(subjects, fork_seed(search.seed, len(subjects))):
            space, strategy = search.space or "post-order-apply", search.strategy
            if search.space is None and subject.is_well_served:
                space = DefaultRuleSpace()
                strategy = stepwise if strategy == "evolutionary" else strategy
            self.subjects[subject] = TuneContext(
                subject.task.mod,
                target=self.target,
                space_generator=space,
                search_strategy=strategy,
                task_name=subject.task.task_name,
                rand_state=seed,
                call=subject.task.call(between, bench.threads),
            ).clone()
        rows = tuple(KernelReport(each.task.task_name, each.share) for each in subjects)
        self._tell(stage="searching", kernels=rows)
        if subjects and (seconds := self._spare_seconds()) > 0:
            self._run_trials(seconds if self.budget.is_timed else None)

    def _spare_seconds(self) -> float:
        """What is left beside the finals, which grow with the kernels that have a finalist."""
        ahead = [x for x in self.report.kernels if x.best_seconds < x.default_seconds]
        heats = _MOST_FINALISTS * self.bench.build_seconds(len(ahead), self.current)
        most = _FOR_FINALS * self.budget.seconds
        return self._left - min(heats, most) - self._seconds_to_end(_MOST_FINALISTS)

    def _run_trials(self, seconds: float | None) -> None:
        speedup, options = self.report.speedup, dict(self.search.options)
        callbacks = MeasureCallback.create(options.pop("measure_callbacks", "default"))
        stop = _StopWhen(lambda: self._spare_seconds() <= 0)
        tune_tasks(
            tasks=list(self.subjects.values()),
            task_weights=[each.weight for each in self.subjects],
            max_trials_global=self.search.trials,
            max_seconds=seconds,
            measure_callbacks=[_HoldDefault(), *callbacks, stop],
            database=self.database,
            confirm=False,  # the model itself is the better judge
            on_progress=lambda progress: self._follow(progress, speedup),
            **options,
        )

    def _follow(self, progress: Progress, speedup: float) -> None:
        rows, saved = [], 0.0
        for subject, x in zip(self.subjects, progress.tasks):
            times = x.default_seconds, x.best_seconds
            rows.append(KernelReport(x.name, subject.share, x.trials, *times))
            if x.best_seconds < (held := min(x.chosen_seconds, x.default_seconds)) < math.inf:
                saved += subject.share * (1 - x.best_seconds / held)
        self._tell(speedup / (1 - saved), kernels=tuple(rows))

    def _seconds_to_end(self, finalists: int) -> float:
        """The race of the kernels, the build of its winners, and the race of the models."""
        races = (self.bench.race_seconds(n, 3 * self._race) for n in (finalists + 1, 3))
        return sum(races) + self.bench.build_seconds(0, self.current)

    def _hold_finals(self, most: int) -> None:
        """One build has the best trial of every kernel, one the second best, and so on."""
        self._tell(stage="checking the winners in the model")
        bench, current = self.bench, self.current
        entries: list[list[tuple[float, str, TuningRecord]]] = [[] for _ in range(most)]
        for subject, context in self.subjects.items():
            held = current.plan.tuned_record(context.workload, self.target)
            for heat, (part, x) in zip(entries, finalists_of(context, self.database, held)):
                heat.append((subject.share * (1 - part), subject.key, x))
        variants = [current]
        for rank, heat in enumerate(filter(None, entries)):
            spare = self._left - self._seconds_to_end(rank + 1) - bench.build_seconds(0, current)
            # The search is not to have been in vain, even if it has overrun.
            room = int(min(max(spare / bench.kernel_seconds, 0 if rank else 4), len(heat)))
            if likeliest := sorted(heat, key=lambda entry: -entry[0])[:room]:
                plan = current.plan.with_schedules({key: record for _, key, record in likeliest})
                variants += filter(None, [bench.build(plan, current)])
                self._tell()
        if len(variants) > 1 and (winners := self._winners(variants)):
            del variants
            self.current = bench.build(current.plan.with_schedules(winners), current) or current

    def _winners(self, variants: list[Variant]) -> dict[str, TuningRecord]:
        tables = self.bench.race_kernels(variants, 3 * self._race)
        sites, winners = [each.sites_of_workloads() for each in variants], {}
        for key in (subject.key for subject in self.subjects):
            records = [each.plan.schedules.get(key) for each in variants]
            entered = [0, *(at for at, record in enumerate(records) if record is not records[0])]
            times = [tables[at][:, sites[at][key]].sum(axis=1).tolist() for at in entered]
            if winner := entered[judge(times, [None] * len(times)).winner]:
                winners[key] = variants[winner].plan.schedules[key]
        return winners

    def _conclude(self) -> None:
        """Something new must surely win. What an earlier run chose need only still be ahead."""
        self._tell(stage="timing the whole model")
        untuned, incumbent, current = self.bench.untuned, self.incumbent, self.current
        entrants = list({id(x.model): x for x in (untuned, incumbent, current)}.values())
        longest = self._race * (8 if self.budget.is_timed else 3)
        seconds = min(max(self._left - self.bench.race_seconds(1, 0.2), self._race), longest)
        laps = self.bench.race_models(entrants, seconds if len(entrants) > 1 else self._race)
        times = {id(each.model): own for each, own in zip(entrants, laps)}
        before, held, new = (times[id(each.model)] for each in (untuned, incumbent, current))
        winner, after = (incumbent, held) if _speedup(before, held) >= 1 else (untuned, before)
        if current.model is winner.model or judge([after, new], [None] * 2, _MARGIN).winner:
            winner, after = current, new
        winner.plan.commit_to(
            self.database, self.target, winner.workloads.values(), winner.questions
        )
        kernels, decisions = self._changes(winner)
        speedup, usual = _speedup(before, after), statistics.median(before)
        figures = {"tuned_kernels": kernels, "changed_decisions": decisions}
        self._tell(speedup, stage="done", before=usual, after=usual / speedup, **figures)


class _HoldDefault(MeasureCallback):
    """Chooses a default that could not be timed, or else a compile would use an unchecked trial."""

    def apply(self, task_scheduler: TaskScheduler, task_id: int, *_: Any, **__: Any) -> None:
        task = task_scheduler.tasks_[task_id]
        if all(each.error for each in task.database.records(task.workload, task.target)):
            choose(task.database, task.workload, task.target, None)


class _StopWhen(MeasureCallback):
    def __init__(self, is_time: Callable[[], bool]) -> None:
        self._is_time = is_time

    def apply(self, task_scheduler: TaskScheduler, *_: Any, **__: Any) -> None:
        for at in range(len(task_scheduler.tasks_)) if self._is_time() else ():
            task_scheduler.terminate_task(at)


def _speedup(old: list[float], new: list[float]) -> float:
    """Within each round, so that a slow spell of the machine counts for neither."""
    return statistics.median(a / b for a, b in zip(old, new))
