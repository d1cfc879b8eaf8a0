"""Databases that can only be read: several as one, and a function in place of records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensormill.ir import IRModule
from tensormill.schedule.database.base import Database, require_structural
from tensormill.schedule.database.records import TuningRecord, Workload
from tensormill.schedule.schedule import Schedule
from tensormill.target import Target
from tensormill.tir import PrimFunc


class OrderedUnionDatabase(Database):
    """The first database that has an answer gives it."""

    def __init__(self, *databases: Database) -> None:
        self.databases = databases

    def get_all_tuning_records(self) -> list[TuningRecord]:
        return [record for each in self.databases for record in each.get_all_tuning_records()]

    def choices(self, target: Target) -> dict[str, Any]:
        return {k: v for each in reversed(self.databases) for k, v in each.choices(target).items()}

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        answers = (each.query_tuning_record(mod, target, workload_name) for each in self.databases)
        return self._pick(filter(None, answers))

    def _pick(self, answers: Iterator[TuningRecord]) -> TuningRecord | None:
        return next(answers, None)


class UnionDatabase(OrderedUnionDatabase):
    """The database with the fastest answer gives it."""

    def _pick(self, answers: Iterator[TuningRecord]) -> TuningRecord | None:
        return min(answers, key=lambda each: each.seconds, default=None)


class ScheduleFnDatabase(Database):
    """`schedule_fn(sch)` schedules a kernel, and says whether it has.

    The kernel's name is `sch.mod.attrs["task_name"]`.
    """

    def __init__(
        self, schedule_fn: Callable[[Schedule], bool], module_equality: str = "structural"
    ) -> None:
        require_structural(module_equality)
        self.schedule_fn = schedule_fn

    def get_all_tuning_records(self) -> list[TuningRecord]:
        return []

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        workload = Workload(mod)
        sch = Schedule(workload.mod.with_attr("task_name", workload_name))
        return TuningRecord(sch.trace, workload, None, target) if self.schedule_fn(sch) else None
