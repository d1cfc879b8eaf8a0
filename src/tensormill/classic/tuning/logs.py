"""A tuning log is a tuning database in one file, whose records also say what task they are of."""

from __future__ import annotations

import json
import os
import tempfile
import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.base.files import PathLike, writing
from tensormill.schedule.database import (
    JSONDatabase,
    MemoryDatabase,
    TuningRecord,
    TuningWarning,
    open_database,
)
from tensormill.target import Target


class Log:
    """Appends to a file, which scripts may delete or replace between two searches."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._database: JSONDatabase | None = None
        self._left_as: object = None

    def append(self, records: Iterable[TuningRecord]) -> None:
        if self._database is None or self._state() != self._left_as:
            self._database = open_database(self.path, create=True)
        for record in records:
            self._database.commit_tuning_record(record)
        self._left_as = self._state()

    def _state(self) -> object:
        return self.path.exists() and (self.path.stat().st_mtime_ns, self.path.stat().st_size)


def records_in(given: Any) -> list[TuningRecord]:
    """From a path, an open file, pairs of an input and a result, or a list of any of those."""
    if given is None:
        return []
    if isinstance(given, str | bytes | os.PathLike):
        return open_database(os.fsdecode(given)).get_all_tuning_records()
    if hasattr(given, "read") and hasattr(given, "name"):
        return records_in(given.name)
    if isinstance(given, tuple) and len(given) == 2 and hasattr(given[1], "record"):
        return [given[1].record]
    if not isinstance(given, Iterable):
        raise InvalidTypeError(f"expected the path of a tuning log, or its records: {given!r}")
    return [record for each in given for record in records_in(each)]


def label_of(record: TuningRecord, door: str) -> Any:
    """What that API noted of the record's task, if it made the record."""
    return record.notes.get(door)


def trials_among(records: Sequence[TuningRecord], door: str) -> list[TuningRecord]:
    """One for each measurement. A winner counts only where its trials have been left out."""
    own = [each for each in records if label_of(each, door) is not None]
    tried = {each.workload for each in own if each.role == "trial"}
    return [each for each in own if each.role == "trial" or each.workload not in tried]


def fastest(records: Iterable[TuningRecord]) -> TuningRecord | None:
    """Among those that won a race, if any did. A log may hold many searches, in any order."""
    sound = [each for each in records if each.run_secs and not each.error]
    chosen = [each for each in sound if each.role != "trial"]
    return min(chosen or sound, key=lambda each: each.seconds, default=None)


def fastest_for(records: Sequence[TuningRecord], target: Target | None) -> TuningRecord | None:
    """For kernels with no good default, a record from another machine beats having none."""
    own = fastest(each for each in records if each.is_for(target))
    if own is not None or target is None:
        return own
    near = fastest(each for each in records if each.target and each.target.kind == target.kind)
    if near is not None:
        text = f"the log has no record for `{target}`, so one for `{near.target}` serves"
        warnings.warn(text, TuningWarning, stacklevel=3)
    return near


def fastest_of_each(records: Iterable[TuningRecord]) -> list[TuningRecord]:
    """For each kernel, task and target."""
    groups: dict[Hashable, list[TuningRecord]] = {}
    for record in records:
        template = json.dumps((label_of(record, "autotvm") or {}).get("template"))
        groups.setdefault((record.workload, template, record.target), []).append(record)
    return list(filter(None, map(fastest, groups.values())))


def keep_fastest(in_file: PathLike, out_file: PathLike) -> None:
    """Leave in `out_file` the best record of each task that either file has."""
    sources = [in_file, out_file] if Path(out_file).exists() else [in_file]
    with tempfile.TemporaryDirectory() as folder:
        Log(pruned := Path(folder, "log")).append(fastest_of_each(records_in(sources)))
        with writing(out_file) as file:
            file.write(pruned.read_bytes())


def database_of(records: Iterable[TuningRecord]) -> MemoryDatabase:
    database = MemoryDatabase()
    for record in records:
        database.commit_tuning_record(record)
    return database
