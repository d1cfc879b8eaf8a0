"""What every tuning database answers, and the one that is in force."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Self

from tensormill.base.errors import InvalidValueError, UnsupportedError, did_you_mean
from tensormill.base.surface import internal
from tensormill.ir import IRModule
from tensormill.schedule.database.journal import TuningWarning
from tensormill.schedule.database.records import TuningRecord, Workload, describe_machine
from tensormill.schedule.schedule import Schedule
from tensormill.target import Target
from tensormill.tir import PrimFunc

_entered: ContextVar[tuple[Database, ...]] = ContextVar("databases", default=())


@internal("choices commit_choice fingerprint query_choice")
class Database:
    """A subclass keeps records: it defines `commit_tuning_record` and `get_all_tuning_records`."""

    def commit_tuning_record(self, record: TuningRecord) -> None:
        raise UnsupportedError(f"a {type(self).__name__} can only be read")

    def get_all_tuning_records(self) -> list[TuningRecord]:
        """In the order in which they were committed, failures included."""
        raise UnsupportedError(f"a {type(self).__name__} cannot list its records")

    def commit_workload(self, mod: IRModule | PrimFunc) -> Workload:
        return Workload(mod)

    def has_workload(self, mod: IRModule | PrimFunc) -> bool:
        return bool(self.records(Workload(mod)))

    def commit_choice(self, key: str, target: Target, value: Any) -> None:
        """Keep a graph pass's decision, any JSON, in place of an earlier one. None undoes it."""
        raise UnsupportedError(f"a {type(self).__name__} cannot keep the decisions of passes")

    def choices(self, target: Target) -> dict[str, Any]:
        return {}

    def query_choice(self, key: str, target: Target) -> Any:
        return self.choices(target).get(key)

    def fingerprint(self, target: Target) -> str | None:
        """A digest of all that it would answer for `target`, or None if that cannot be known."""
        return None

    def records(self, workload: Workload, target: Target | None = None) -> list[TuningRecord]:
        """Those of one kernel, in the order in which they were committed."""
        everything = self.get_all_tuning_records()
        return [each for each in everything if each.workload == workload and each.is_for(target)]

    def get_top_k(self, workload: Workload, top_k: int) -> list[TuningRecord]:
        """The fastest records, as they were first measured."""
        if top_k < 0:
            raise InvalidValueError(f"top_k must not be negative, and it is {top_k}")
        timed = (each for each in self.records(workload) if each.run_secs and not each.error)
        return sorted(timed, key=lambda each: each.seconds)[:top_k]

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        """The record that a compile uses."""
        target = Target.canon_target(target)
        records = self.records(Workload(mod))
        own = [each for each in records if each.is_for(target)]
        if records and not own:
            self._warn_of_target(records[-1].target, target)
        return best_of(own)

    def _warn_of_target(self, found: Any, wanted: Any) -> None:
        warned = vars(self).setdefault("_warned", set())  # a subclass may skip our __init__
        if wanted not in warned:
            warned.add(wanted)
            warnings.warn(
                "skipping tuning records for another target: they are for "
                f"{describe_machine(found)}, and this is {describe_machine(wanted)}",
                TuningWarning,
                stacklevel=3,
            )

    def query_schedule(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> Schedule | None:
        record = self.query_tuning_record(mod, target, workload_name)
        return None if record is None else record.schedule(mod)

    def query_ir_module(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> IRModule | None:
        sch = self.query_schedule(mod, target, workload_name)
        return None if sch is None else sch.mod

    def query(
        self,
        mod: IRModule | PrimFunc,
        target: Any,
        *,
        workload_name: str = "main",
        kind: str = "schedule",
    ) -> Any:
        queries = {
            "schedule": self.query_schedule,
            "record": self.query_tuning_record,
            "ir_module": self.query_ir_module,
        }
        if kind not in queries:
            raise InvalidValueError(f"kind is one of {', '.join(queries)}, not {kind!r}")
        return queries[kind](mod, target, workload_name)

    def dump_pruned(self, destination: Database) -> None:
        """Copy only what a compile would use."""
        records = self.get_all_tuning_records()
        for workload, target in dict.fromkeys((each.workload, each.target) for each in records):
            if best := self.query_tuning_record(workload.func, target):
                destination.commit_tuning_record(best)
        for target in {each.target for each in records if each.target}:
            for key, value in self.choices(target).items():
                destination.commit_choice(key, target, value)

    def __len__(self) -> int:
        return len(self.get_all_tuning_records())

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def current() -> Database | None:
        """The database of the innermost `with database:`."""
        return _entered.get()[-1] if _entered.get() else None

    @staticmethod
    def create(kind: Any = "json", *args: Any, **options: Any) -> Database:
        """A database by the name of its kind, or the `ScheduleFnDatabase` of a function."""
        from tensormill.schedule import database  # it holds the subclasses

        if callable(kind):
            return database.ScheduleFnDatabase(kind, *args, **options)
        kinds: dict[str, Any] = {
            "json": database.JSONDatabase,
            "memory": database.MemoryDatabase,
            "union": database.UnionDatabase,
            "ordered_union": database.OrderedUnionDatabase,
        }
        if kind not in kinds:
            hint = did_you_mean(str(kind), kinds)
            raise InvalidValueError(f"there is no kind of database {kind!r}", hint=hint)
        return kinds[kind](*args, **options)


class PyDatabase(Database):
    """The base of a user's own database. It need not keep the decisions of passes."""


def best_of(records: Iterable[TuningRecord]) -> TuningRecord | None:
    """The last that a search chose, unless a faster one was given since.

    A trial may owe its time to luck, so it serves only if nothing has been chosen or given.
    """
    sound = [each for each in records if not each.error]
    since = max((at for at, each in enumerate(sound) if each.role == "chosen"), default=0)
    trusted = [each for each in sound[since:] if each.role != "trial"]
    return min(trusted or sound, key=lambda each: each.seconds, default=None)


def require_structural(module_equality: str) -> None:
    if module_equality not in ("structural", "ignore-ndarray", "ignore-tensor"):
        raise UnsupportedError(
            f"module_equality={module_equality!r} is not offered",
            hint='use "structural": a kernel holds no constant arrays here',
        )
