"""The database on disk. docs/formats.md describes its lines."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from tensormill.base.errors import FileError, InvalidValueError
from tensormill.base.files import PathLike
from tensormill.ir import IRModule
from tensormill.schedule.database.journal import Journal
from tensormill.schedule.database.memory import MemoryDatabase
from tensormill.schedule.database.records import TuningRecord, Workload, target_as_json
from tensormill.target import Target
from tensormill.tir import PrimFunc

FORMAT, FORMAT_VERSION = "tensormill-tuning", 1
_WORKLOADS, _RECORDS = "database_workload.json", "database_tuning_record.json"


class _Reader(MemoryDatabase):
    def __init__(self, module_equality: str = "structural") -> None:
        super().__init__(module_equality)
        self._stored: dict[str, Workload] = {}  # by the name that the files give it

    def _take(self, entry: dict[str, Any]) -> None:
        match entry["kind"]:
            case "workload":
                workload = Workload.from_json(entry["ir"])
                self._stored[entry["workload"]] = super().commit_workload(workload.func)
            case "record" if "packed_ir" not in entry and entry["workload"] not in self._stored:
                raise InvalidValueError("its kernel is missing from the database")
            case "record":
                if _imports_code(entry["trace"]):
                    raise InvalidValueError("its trace would link code from the database")
                target = entry["target"] and _target(json.dumps(entry["target"]))
                packed = entry.get("packed_ir")
                kernel = Workload.from_packed(packed) if packed else self._stored[entry["workload"]]
                record = TuningRecord.from_json({**entry, "target": target}, kernel)
                super().commit_tuning_record(record)
            case "choice":
                target = _target(json.dumps(entry["target"]))
                super().commit_choice(entry["key"], target, entry["value"])
            case kind:
                raise InvalidValueError(f"{kind!r} is not a kind of line")


class JSONDatabase(_Reader):
    """Kernels in one file and records in another, or both in one. Each commit adds a line.

    It knows what the files held when it was opened, and what it has committed since.
    """

    def __init__(
        self,
        path_workload: PathLike | None = None,
        path_tuning_record: PathLike | None = None,
        *,
        work_dir: PathLike | None = None,
        allow_missing: bool = True,
        module_equality: str = "structural",
    ) -> None:
        super().__init__(module_equality)
        if work_dir is not None:
            path_workload = path_workload or Path(work_dir, _WORKLOADS)
            path_tuning_record = path_tuning_record or Path(work_dir, _RECORDS)
        if path_workload is None or path_tuning_record is None:
            raise InvalidValueError("a JSONDatabase needs `work_dir`, or the paths of both files")
        self.path_workload, self.path_tuning_record = str(path_workload), str(path_tuning_record)
        self._workload_file, self._record_file = (
            journal_at(Path(path).absolute()) for path in (path_workload, path_tuning_record)
        )
        for journal in dict.fromkeys((self._workload_file, self._record_file)):
            if allow_missing and not journal.path.exists():
                _create(journal.path)
            journal.read(self._take)

    def commit_workload(self, mod: IRModule | PrimFunc) -> Workload:
        workload = super().commit_workload(mod)
        if workload.spelling not in self._stored:
            entry = {"kind": "workload", "workload": workload.spelling, "ir": workload.as_json()}
            self._workload_file.append(entry)
            self._stored[workload.spelling] = workload
        return workload

    def commit_tuning_record(self, record: TuningRecord) -> None:
        super().commit_tuning_record(record)
        if (name := record.workload.spelling) not in self._stored:
            self.commit_workload(record.workload.func)
        self._record_file.append({"kind": "record", "workload": name, **record.as_json()})

    def commit_choice(self, key: str, target: Target, value: Any) -> None:
        entry = {"kind": "choice", "key": key, "value": value, "target": target_as_json(target)}
        self._record_file.append(entry)
        super().commit_choice(key, target, value)


def open_database(path: PathLike, create: bool = False) -> JSONDatabase:
    """The database in the file `path`, or in a folder that was the `work_dir` of a search.

    `create` is for a search, which must learn that it cannot write before it spends its time.
    """
    files = (Path(path, _WORKLOADS), Path(path, _RECORDS)) if Path(path).is_dir() else (path, path)
    database = JSONDatabase(*files, allow_missing=create)
    if create:
        database._workload_file.require_writable()
        database._record_file.require_writable()
    return database


def whole_entry(record: TuningRecord) -> dict[str, Any]:
    """For a line that needs no other, since it carries its kernel."""
    return {"kind": "record", **record.as_json(), "packed_ir": record.workload.packed}


def journal_at(path: PathLike) -> Journal:
    return Journal(Path(path), FORMAT, FORMAT_VERSION)


def records_in_text(text: str | bytes, source: str) -> list[TuningRecord]:
    """Those in the lines of a database. A warning calls them `source`."""
    reader = _Reader()
    journal_at(source).parse(text.encode() if isinstance(text, str) else text, reader._take)
    return reader.get_all_tuning_records()


def _create(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error


@functools.lru_cache(maxsize=64)
def _target(text: str) -> Target:
    return Target(json.loads(text))


def _imports_code(trace: Any) -> bool:
    steps = trace[0] if trace else ()
    return any("import" in json.dumps(step[1:3]) for step in steps if "annotate" in step[0].lower())
