"""A tuning log is a tuning database in one file. Each line is a record that stands alone: it has
its kernel, and says what task it is of."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

from tensormill.base.errors import FileError, InvalidTypeError
from tensormill.base.files import PathLike, writing
from tensormill.base.stored import require_type
from tensormill.schedule.database import MemoryDatabase, TuningRecord, TuningWarning, open_database
from tensormill.schedule.database.json_database import journal_at, records_in_text, whole_entry
from tensormill.target import Target

_Task = Annotated[list[Any], lambda task: task and isinstance(task[0], str), "a name and arguments"]


class _AutotvmLabel(TypedDict):
    template: NotRequired[_Task]
    kernel: NotRequired[_Task]
    config: dict[str, Any]


_LABELS = {
    "autotvm": Annotated[_AutotvmLabel, lambda x: "template" in x or "kernel" in x, "of a task"],
    "auto_scheduler": str,
}


class Log:
    """Appends to a path or an open file. Scripts may delete the path between two searches."""

    def __init__(self, place: Any) -> None:
        if not isinstance(place, str | os.PathLike) and not hasattr(place, "write"):
            raise InvalidTypeError(f"a log is a path or an open file, not {place!r}")
        self.place = place

    def open(self) -> None:
        """A search must learn that it cannot write, before it spends its time."""
        if not hasattr(self.place, "write"):
            if Path(self.place).is_dir():
                raise FileError(f"cannot write the log {self.place}: it is a folder")
            open_database(self.place, create=True)

    def append(self, records: Iterable[TuningRecord]) -> None:
        for record in records:
            if hasattr(self.place, "write"):
                print(line_of(record), file=self.place, flush=True)
            else:
                journal_at(self.place).append(whole_entry(record))


def line_of(record: TuningRecord) -> str:
    return journal_at("").line_of(whole_entry(record))


def record_in_line(line: str | bytes, door: str) -> TuningRecord | None:
    """None if that API did not write it."""
    if not isinstance(line, str | bytes):
        raise InvalidTypeError(f"expected a line of a tuning log, not {line!r}")
    return next(iter(trials_among(records_in_text(line, "the text"), door)), None)


def records_in(given: Any) -> list[TuningRecord]:
    """From a path, an open file, pairs of an input and a result, or a list of any of those."""
    if given is None:
        return []
    if isinstance(given, str | bytes | os.PathLike):
        return open_database(os.fsdecode(given)).get_all_tuning_records()
    if hasattr(given, "read"):
        return records_in_text(given.read(), str(getattr(given, "name", "the text")))
    if isinstance(given, tuple) and len(given) == 2 and hasattr(given[1], "record"):
        return [given[1].record]
    if not isinstance(given, Iterable):
        raise InvalidTypeError(f"expected the path of a tuning log, or its records: {given!r}")
    return [record for each in given for record in records_in(each)]


def label_of(record: TuningRecord, door: str) -> Any:
    """What that API noted of the record's task, if it made the record."""
    if (label := record.notes.get(door)) is not None:
        require_type(label, _LABELS[door], f"the log is damaged: {door}")
        require_type(record.notes.get("timestamp"), float, "the log is damaged: timestamp")
    return label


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
    lines = [f"{line_of(each)}\n" for each in fastest_of_each(records_in(sources))]
    with writing(out_file) as file:
        file.write("".join(lines).encode())


def database_of(records: Iterable[TuningRecord]) -> MemoryDatabase:
    database = MemoryDatabase()
    for record in records:
        database.commit_tuning_record(record)
    return database
