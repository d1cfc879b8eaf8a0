"""A database that lives in this process."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.ir import IRModule
from tensormill.schedule.database.base import Database, best_of, require_structural
from tensormill.schedule.database.records import TuningRecord, Workload, machine_of
from tensormill.target import Target
from tensormill.tir import PrimFunc


class MemoryDatabase(Database):
    def __init__(self, module_equality: str = "structural") -> None:
        require_structural(module_equality)
        self._records: list[TuningRecord] = []
        self._by_workload: dict[Workload, list[TuningRecord]] = {}
        self._choices: dict[Hashable, dict[str, Any]] = {}

    def commit_workload(self, mod: IRModule | PrimFunc) -> Workload:
        self._by_workload.setdefault(workload := Workload(mod), [])
        return workload

    def has_workload(self, mod: IRModule | PrimFunc) -> bool:
        return Workload(mod) in self._by_workload

    def commit_tuning_record(self, record: TuningRecord) -> None:
        if not isinstance(record, TuningRecord):
            raise InvalidTypeError(f"expected a TuningRecord, not a {type(record).__name__}")
        self._records.append(record)
        self._by_workload.setdefault(record.workload, []).append(record)

    def get_all_tuning_records(self) -> list[TuningRecord]:
        return list(self._records)

    def records(self, workload: Workload, target: Target | None = None) -> list[TuningRecord]:
        return [each for each in self._by_workload.get(workload, ()) if each.is_for(target)]

    def commit_choice(self, key: str, target: Target, value: Any) -> None:
        self._choices.setdefault(machine_of(target), {})[key] = value

    def choices(self, target: Target) -> dict[str, Any]:
        made = self._choices.get(machine_of(target), {})
        return {key: value for key, value in made.items() if value is not None}

    def fingerprint(self, target: Target) -> str | None:
        if type(self).query_tuning_record is not Database.query_tuning_record:
            return None
        best = (best_of(self.records(each, target)) for each in self._by_workload)
        traces = sorted((each.workload.spelling, repr(each.trace_json)) for each in best if each)
        answers = traces, sorted(self.choices(target).items())
        return hashlib.sha256(repr(answers).encode()).hexdigest()
