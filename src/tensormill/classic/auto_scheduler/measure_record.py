"""Writing, reading and applying logs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike
from tensormill.base.surface import internal
from tensormill.classic.auto_scheduler.measure import (
    MeasureInput,
    MeasureResult,
    PythonBasedMeasureCallback,
)
from tensormill.classic.auto_scheduler.search_policy import DOOR
from tensormill.classic.auto_scheduler.search_task import SearchTask
from tensormill.classic.auto_scheduler.workload_registry import ComputeDAG
from tensormill.classic.tuning import logs
from tensormill.classic.tuning.search import Logger
from tensormill.schedule.database import MemoryDatabase, TuningRecord
from tensormill.target import Target

__all__ = [
    "ApplyHistoryBest", "RecordReader", "RecordToFile", "distill_record_file",
    "dump_record_to_string", "load_best_record", "load_record_from_string", "load_records",
    "save_records",
]  # fmt: skip

Pair = tuple[MeasureInput, MeasureResult]


@internal("log")
class RecordToFile(Logger, PythonBasedMeasureCallback):
    def __init__(self, filename: PathLike) -> None:
        super().__init__(filename)
        self.filename = filename

    def callback(self, policy: Any, inputs: Any, results: Sequence[MeasureResult]) -> None:
        self.log.append(each.record for each in results)


def save_records(filename: PathLike, inputs: Any, results: Sequence[MeasureResult]) -> None:
    RecordToFile(filename).callback(None, inputs, results)


def _pair_of(record: TuningRecord) -> Pair:
    dag, key = ComputeDAG(record.workload.func), logs.label_of(record, DOOR)
    task = SearchTask(compute_dag=dag, workload_key=key, target=record.target)
    return MeasureInput(task, record), MeasureResult(record)


def load_records(filename: PathLike) -> Iterator[Pair]:
    return map(_pair_of, logs.trials_among(logs.records_in(filename), DOOR))


def dump_record_to_string(inp: MeasureInput, res: MeasureResult) -> str:
    return f"{logs.line_of(res.record)}\n"


def load_record_from_string(record: str) -> Pair:
    if (found := logs.record_in_line(record, DOOR)) is None:
        raise InvalidValueError("this is no line of a log that RecordToFile wrote here")
    return _pair_of(found)


class RecordReader:
    def __init__(self, filename: PathLike) -> None:
        self.filename = filename

    def __iter__(self) -> Iterator[Pair]:
        return load_records(self.filename)

    def read_lines(
        self, max_lines: int | None = None, skip_lines: int = 0
    ) -> tuple[list[MeasureInput], list[MeasureResult]]:
        pairs = list(self)[skip_lines:][:max_lines]
        return [given for given, _ in pairs], [result for _, result in pairs]


def load_best_record(
    filename: PathLike,
    workload_key: str | None = None,
    target: Any = None,
    include_compatible: bool = False,
) -> Pair | tuple[None, None]:
    labelled = ((logs.label_of(each, DOOR), each) for each in logs.records_in(filename))
    own = [each for key, each in labelled if key and workload_key in (None, key)]
    best = logs.fastest_for(own, Target.canon_target(target))
    return (None, None) if best is None else _pair_of(best)


distill_record_file = logs.keep_fastest


class ApplyHistoryBest(MemoryDatabase):
    """Inside it, `relay.build` gives each kernel the best schedule that the logs have for it."""

    def __init__(
        self, records: Any, n_lines: int | None = None, include_compatible: bool = False
    ) -> None:
        super().__init__()
        for record in logs.fastest_of_each(logs.records_in(records)[:n_lines]):
            self.commit_tuning_record(record)
