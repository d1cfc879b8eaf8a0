"""Schedules and graph decisions that are being tried, and that no file has seen yet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tensormill.driver.tuned import BY_DEFAULT_RULES, content_of, is_default
from tensormill.ir import IRModule
from tensormill.meta_schedule.builder import DefaultSchedule
from tensormill.schedule.database import Database, TuningRecord, Workload
from tensormill.target import Target
from tensormill.tir import PrimFunc


@dataclass(frozen=True, eq=False)
class Plan(Database):
    """What it does not settle itself is as in `base`, or else as in an untuned build."""

    base: Database | None = None
    schedules: Mapping[str, TuningRecord] = field(default_factory=dict)  # by workload
    answers: Mapping[str, int] = field(default_factory=dict)

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        own = self.schedules.get(Workload(mod).key) if self.schedules else None
        if own or self.base is None:
            return own
        return self.base.query_tuning_record(mod, target, workload_name)

    def choices(self, target: Target) -> dict[str, Any]:
        return {**(self.base.choices(target) if self.base else {}), **self.answers}

    def with_schedules(self, schedules: Mapping[str, TuningRecord]) -> Plan:
        return replace(self, schedules={**self.schedules, **schedules})

    def with_answers(self, answers: Mapping[str, int]) -> Plan:
        return replace(self, answers={**self.answers, **answers})

    def tuned_record(self, workload: Workload, target: Target) -> TuningRecord | None:
        record = self.query_tuning_record(workload.mod, target)
        return None if record is None or is_default(record) else record

    def commit_to(
        self,
        database: Database,
        target: Target,
        workloads: Iterable[Workload],
        questions: Iterable[str],
    ) -> None:
        """Make `database` answer as this plan does."""
        for workload in workloads:
            wanted, held = (x.tuned_record(workload, target) for x in (self, Plan(database)))
            if (wanted and content_of(wanted)) != (held and content_of(held)):
                choose(database, workload, target, wanted)
        for key in questions:
            if (answer := self.query_choice(key, target)) != database.query_choice(key, target):
                database.commit_choice(key, target, answer)


def choose(
    database: Database, workload: Workload, target: Target, record: TuningRecord | None
) -> None:
    """Make `record` the one that a compile uses. None stands for the default."""
    record = record or _default(workload, target)
    found = record.trace_json, record.workload, record.run_secs, target, record.args_info
    database.commit_tuning_record(TuningRecord(*found, role="chosen", origin=record.origin))


def _default(workload: Workload, target: Target) -> TuningRecord:
    trace = DefaultSchedule(target).apply(workload.func).trace
    return TuningRecord(trace, workload, origin={"sketch": BY_DEFAULT_RULES})
