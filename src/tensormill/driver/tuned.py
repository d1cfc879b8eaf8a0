"""Giving kernels the schedules that the tuning database in force has for them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensormill import dlight
from tensormill.base.errors import TVMError
from tensormill.codegen import backend_for
from tensormill.dlight.base import IS_SCHEDULED
from tensormill.ir import IRModule
from tensormill.schedule.database import (
    Database,
    TuningRecord,
    TuningWarning,
    Workload,
    describe_machine,
)
from tensormill.target import Target
from tensormill.tir import PrimFunc

# Of a kernel that is scheduled before it has its final form: the key of its workload.
TUNED_AS = "tuned_as"
BY_DEFAULT_RULES, AS_WRITTEN = "default", "as written"  # the sketch of a search's baseline
# A trace is data from a file, so its steps may be given anything.
REPLAY_ERRORS = (TVMError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Consultation(Database):
    """Stands for `database` during one build, and notes what it is asked and what it knows."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.asked: dict[str, Workload] = {}
        self.is_open, self.has_answered = True, False
        self.is_cacheable = True  # the fingerprint says all, and there is no warning to repeat

    def query_tuning_record(
        self, mod: IRModule | PrimFunc, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        workload = Workload(mod)
        self.asked.setdefault(workload.key, workload)
        record = self.database.query_tuning_record(workload.mod, target, workload_name)
        self.has_answered |= record is not None
        self.is_cacheable &= record is None or is_portable(record)
        return record

    def query_choice(self, key: str, target: Target) -> Any:
        choice = self.database.query_choice(key, target)
        self.has_answered |= choice is not None
        return choice

    def fingerprint(self, target: Target) -> str | None:
        return self.database.fingerprint(target)


@contextmanager
def consulting(target: Target) -> Iterator[Consultation | None]:
    """The span of one build. At its end, a database that knew nothing of it gets a warning."""
    database = Database.current()
    if database is None or (isinstance(database, Consultation) and database.is_open):
        yield database
        return
    database = database.database if isinstance(database, Consultation) else database
    with Consultation(database) as consultation:
        try:
            yield consultation
        finally:
            consultation.is_open = False
        if consultation.asked and not consultation.has_answered:
            warn(f"nothing in the tuning database applies: {_why_nothing(database, target)}")


def _why_nothing(database: Database, target: Target) -> str:
    try:
        records = [each for each in database.get_all_tuning_records() if not each.error]
    except TVMError:
        return "it has no record of these kernels"
    if not records:
        return "it has no schedule"
    if own := {each.workload for each in records if each.is_for(target)}:
        return (
            f"its {len(own)} kernels are not this model's; tune with the same weights bound, "
            "the same options, and the same dimensions fixed or open"
        )
    other = records[-1].target
    assert other is not None
    return f"it is for {describe_machine(other)}, and this is {describe_machine(target)}"


def warn(text: str) -> None:
    if isinstance(consultation := Database.current(), Consultation):
        consultation.is_cacheable = False
    warnings.warn(text, TuningWarning, stacklevel=2)


def record_for(name: str, func: PrimFunc, target: Target) -> TuningRecord | None:
    """None where the kernel is to have its default."""
    database = Database.current()
    if database is None or func.attrs.get(IS_SCHEDULED):
        return None
    record = database.query_tuning_record(IRModule({"main": func}), target, name)
    return None if record is None or is_default(record) else record


def is_default(record: TuningRecord) -> bool:
    """Whether it is a search's baseline, which stands for what the default rules make today."""
    return record.notes.get("sketch") in (BY_DEFAULT_RULES, AS_WRITTEN)


def is_portable(record: TuningRecord) -> bool:
    """Whether its trace says all: a user's own may hold anything, and intrinsics go by name."""
    return record.role != "given" and "Tensorize" not in repr(record.trace_json)


def content_of(record: TuningRecord) -> object:
    """All of a portable record that can change the code of its kernel."""
    return record.workload.spelling, record.trace_json


def replay(func: PrimFunc, record: TuningRecord) -> PrimFunc:
    sch = record.schedule(func)
    return sch.func.with_attr(IS_SCHEDULED, True) if sch.trace.insts else func


def replay_or_warn(name: str, func: PrimFunc, record: TuningRecord | None) -> PrimFunc:
    """`func` itself, if there is no record or a step is refused."""
    try:
        return func if record is None else replay(func, record)
    except REPLAY_ERRORS as error:
        warn_of_refusal(name, error)
        return func


def warn_of_refusal(name: str, error: Exception) -> None:
    reason = str(error).partition("\n")[0]
    warn(f"the tuned schedule of {name!r} no longer applies, so it gets the default: {reason}")


def with_records(mod: IRModule, target: Target) -> IRModule:
    """`mod` with the schedule of each kernel that has a record."""
    result = mod.clone()
    for name, func in mod.functions_of(PrimFunc).items():
        result[name] = replay_or_warn(name, func, record_for(name, func, target))
    return result


def scheduled(name: str, func: PrimFunc, target: Target) -> PrimFunc:
    """By its record, or else by the default rules."""
    tuned = replay_or_warn(name, func, record_for(name, func, target))
    result = dlight.schedule_by_rules(tuned, backend_for(target).rules, target)
    is_asked = Database.current() is not None and result is not func
    return result.with_attr(TUNED_AS, Workload(func).key) if is_asked else result
