"""What a run knows of one task: what has been tried, and what has been chosen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import TVMError
from tensormill.base.memo import cached_property
from tensormill.driver.tuned import AS_WRITTEN, BY_DEFAULT_RULES
from tensormill.ir import substitute
from tensormill.meta_schedule.builder import (
    Artifact,
    BuilderInput,
    BuilderResult,
    DefaultSchedule,
)
from tensormill.meta_schedule.candidate import MeasureCandidate, SketchCandidate
from tensormill.meta_schedule.cost_model import seconds_of
from tensormill.meta_schedule.progress import State, TaskProgress
from tensormill.meta_schedule.runner import RunnerResult
from tensormill.meta_schedule.sketch import Decisions, Sketch
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.schedule import Schedule, Trace
from tensormill.schedule.database import Database, Role, TuningRecord
from tensormill.target import Target
from tensormill.tir import PrimFunc, op
from tensormill.tir.analysis import estimate_tir_flops

_KEPT = 8  # the fastest trials keep their code, for a race
_GAIN = 0.99


@dataclass(eq=False)
class Entrant:
    """A schedule that has run. If it was not `built` in this run, its trace makes it again."""

    record: TuningRecord
    built: BuilderResult | None = None

    @property
    def digest(self) -> str | None:
        return self.record.notes.get("digest")

    def is_like(self, other: Entrant | None) -> bool:
        return other is not None and (self is other or (self.digest or 0) == other.digest)


class TaskRecord:
    def __init__(self, ctx: TuneContext, task_weight: float, database: Database) -> None:
        self.ctx, self.task_weight, self.database = ctx, task_weight, database
        self.target: Target = ctx.require("target")
        self.call = ctx.call
        self.workload = database.commit_workload(ctx.require("mod"))
        self.state: State = "waiting"
        self.trials = self.build_error_count = self.run_error_count = 0
        self.seconds_spent = 0.0
        self.history: list[tuple[float, float]] = []  # the effort and the best time, by round
        self.trials_without_gain = 0
        self.successes = 0  # of the space's candidates, in earlier runs too
        self.first_error: str | None = None
        self.runner_results: list[RunnerResult] = []  # of the last batch
        self.results_by_digest: dict[str, RunnerResult] = {}
        self.best_seconds = self.default_seconds = self.chosen_seconds = math.inf
        self.default: Entrant | None = None
        self.chosen: Entrant | None = None
        self.unraced: list[Entrant] = []  # fastest first
        self.needs_default = ctx.try_default
        self._resume()

    def _resume(self) -> None:
        if self.database.records(self.workload, self.target):
            best = self.database.query_tuning_record(self.ctx.func, self.target)
            if best is not None and best.role != "trial":
                self.chosen = Entrant(best)
                self.chosen_seconds = best.seconds if self.ctx.has_sizes_of(best) else math.inf
        for record in self.ctx.trials_in(self.database):
            is_default = record.notes.get("sketch") == self.baseline.sketch.name
            if not (is_default and record.error):  # whatever stopped the default may have passed
                self._note(Entrant(record), is_default and self.ctx.try_default)

    @cached_property
    def baseline(self) -> SketchCandidate:
        has_rules = self.ctx.require("space_generator").default_rules
        return SketchCandidate(self.ctx.func, _Baseline(self.target if has_rules else None), ())

    @cached_property
    def flop(self) -> float:
        """The arithmetic of one call; 0 if it cannot be told."""
        func, sizes = self.ctx.func, self.ctx.sizes
        values = {
            var: op.const(sizes[var.name], var.dtype)
            for var in func.shape_vars
            if var.name in sizes
        }
        try:
            return estimate_tir_flops(substitute(func.body, values))
        except TVMError:
            return 0.0

    @property
    def is_terminated(self) -> bool:
        return self.state not in ("waiting", "tuning")

    @property
    def failures(self) -> int:
        return self.build_error_count + self.run_error_count

    def input_of(self, candidate: MeasureCandidate | Entrant) -> BuilderInput:
        func = self.ctx.func
        match candidate:
            case SketchCandidate(sketch=sketch, decisions=decisions):
                return BuilderInput(func, self.target, sketch=sketch, decisions=decisions)
            case Entrant(record=record) if record.notes.get("sketch") == BY_DEFAULT_RULES:
                return BuilderInput(func, self.target, sketch=DefaultSchedule(self.target))
            case Entrant(record=record):
                return BuilderInput(record.workload.func, self.target, sketch=_Replay(record))
        return BuilderInput(candidate.sch.mod, self.target)

    def record_of(
        self, candidate: MeasureCandidate, built: BuilderResult, result: RunnerResult
    ) -> TuningRecord:
        is_sketched = isinstance(candidate, SketchCandidate)
        origin = candidate.origin if isinstance(candidate, SketchCandidate) else {}
        extras = {"digest": digest_of(built), "sizes": self.ctx.sizes}
        origin |= {name: value for name, value in extras.items() if value}
        trace = built.trace if is_sketched else candidate.sch.trace
        return self._record(trace, result, "trial", origin)

    def _record(self, trace: Any, result: RunnerResult, role: Role, origin: Any) -> TuningRecord:
        has_run = seconds_of(result) < math.inf
        error = None if has_run else result.error_msg or "the runner gave no time"
        times, args_info = result.run_secs if has_run else None, self.call.args_info
        return TuningRecord(
            trace,
            self.workload,
            times,
            self.target,
            args_info,
            role=role,
            error=error,
            origin=origin,
        )

    def add(self, candidate: MeasureCandidate, built: BuilderResult, result: RunnerResult) -> None:
        record, is_default = self.record_of(candidate, built, result), candidate is self.baseline
        self.trials += 1
        has_gained = record.seconds < _GAIN * self.best_seconds
        self.trials_without_gain = 0 if has_gained else self.trials_without_gain + 1
        if result.at_least is not None:  # it was only slow
            self.successes += not is_default
        elif record.error:
            self.build_error_count += bool(built.error_msg)
            self.run_error_count += not built.error_msg
            self.first_error = self.first_error or record.error
        self._note(Entrant(record, built), is_default)

    def _note(self, entrant: Entrant, is_default: bool) -> None:
        record = entrant.record
        self.needs_default &= not is_default
        is_repeat = entrant.digest in self.results_by_digest
        if entrant.digest is not None:
            self.results_by_digest[entrant.digest] = RunnerResult(record.run_secs, record.error)
        if record.seconds == math.inf:
            return
        self.best_seconds = min(self.best_seconds, record.seconds)
        self.successes += not is_default
        if is_default:
            self.default, self.default_seconds = entrant, record.seconds
        elif not is_repeat and not entrant.is_like(self.chosen):
            self.unraced = sorted([*self.unraced, entrant], key=lambda each: each.record.seconds)
            del self.unraced[_KEPT:]

    def start_from_default(self) -> None:
        """The default needs no race, unless something else has been chosen."""
        if self.default is not None and self.chosen is None:
            self.choose(self.default, self.default.record.run_secs or ())

    def choose(self, entrant: Entrant, run_secs: Sequence[float]) -> None:
        self.chosen = entrant
        record = self._commit(entrant, RunnerResult(list(run_secs), None), "chosen")
        self.chosen_seconds = record.seconds

    def disqualify(self, entrant: Entrant, error: str) -> None:
        """It ran as a trial, but failed or was wrong in a race."""
        self._commit(entrant, RunnerResult(None, error), "trial")
        self.run_error_count += 1
        self.successes -= entrant is not self.default
        if entrant is self.chosen:
            self.chosen, self.chosen_seconds = None, math.inf
        if entrant is self.default:
            self.default, self.default_seconds = None, math.inf
        self.first_error = self.first_error or error
        self.best_seconds = min([self.chosen_seconds, *(x.record.seconds for x in self.unraced)])

    def _commit(self, entrant: Entrant, result: RunnerResult, role: Role) -> TuningRecord:
        # The trace names blocks as its own workload does, which an earlier run may have stored.
        old = entrant.record
        record = self._record(old.trace_json, result, role, old.origin)
        record.workload = old.workload
        self.database.commit_tuning_record(record)
        return record

    def progress(self) -> TaskProgress:
        counts = self.trials, self.failures
        times = self.default_seconds, self.best_seconds, self.chosen_seconds
        return TaskProgress(self.ctx.task_name, self.task_weight, *counts, *times, self.state)


def digest_of(built: BuilderResult) -> str | None:
    return built.artifact.digest[:24] if isinstance(built.artifact, Artifact) else None


class _Baseline(Sketch):
    """What a winner must beat: the default schedule for a target, or else the loops as written."""

    choices = ()

    def __init__(self, target: Target | None) -> None:
        self.name, self.target = AS_WRITTEN if target is None else BY_DEFAULT_RULES, target

    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        return Schedule(func) if self.target is None else DefaultSchedule(self.target).apply(func)


class _Replay:
    def __init__(self, record: TuningRecord) -> None:
        self.trace_json = record.trace.as_json()

    def apply(self, func: PrimFunc, decisions: Any) -> Schedule:
        sch = Schedule(func)
        Trace.apply_json_to_schedule(self.trace_json, sch)
        return sch
