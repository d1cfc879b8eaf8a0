"""Running the one tuner, while a classic API watches its records."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill.classic.tuning.logs import Log
from tensormill.driver.processes.nursery import Nursery
from tensormill.meta_schedule.builder import LocalBuilder
from tensormill.meta_schedule.measure_callback import MeasureCallback
from tensormill.meta_schedule.surroundings import PRELOADED
from tensormill.meta_schedule.tune import tune_tasks
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.schedule.database import MemoryDatabase, TuningRecord


class Search(MemoryDatabase):
    """The records of a classic tuner. A later `run` goes on from them, and repeats no trial.

    `label` gives the keys that the API adds to a new record's origin.
    """

    def __init__(self, label: Callable[[TuningRecord], dict[str, Any]]) -> None:
        super().__init__()
        self._label = label
        self._logs: Sequence[Log] = ()
        self._unreported: list[TuningRecord] = []

    def remember(self, records: Iterable[TuningRecord]) -> None:
        for record in records:
            super().commit_tuning_record(record)

    def commit_tuning_record(self, record: TuningRecord) -> None:
        record.origin = {**record.origin, **self._label(record), "timestamp": time.time()}
        super().commit_tuning_record(record)
        if record.role == "trial":
            self._unreported.append(record)
        else:  # the classic callbacks hear only of trials, but a log must have the winners
            for log in self._logs:
                log.append([record])

    def run(
        self,
        tasks: Sequence[TuneContext],
        weights: Sequence[float],
        report: Callable[[list[TuningRecord]], object],
        callbacks: Sequence[object],
        **options: Any,
    ) -> None:
        """`report` gets each batch of trials, and winners go to the logs of `callbacks`."""

        def flush() -> None:
            batch, self._unreported = self._unreported, []
            if batch:
                report(batch)

        self._logs = [each.log for each in callbacks if isinstance(each, Logger)]
        for log in self._logs:
            log.open()
        _keep_workers_ready(options["builder"])
        try:
            tune_tasks(
                tasks=tasks,
                task_weights=weights,
                database=self,
                measure_callbacks=[*MeasureCallback.create(), _After(flush)],
                **options,
            )
        finally:
            flush()


def _keep_workers_ready(builder: Any) -> None:
    """Scripts tune task after task with one builder. While it lives, a search starts at once."""
    if isinstance(builder, LocalBuilder):
        weakref.finalize(builder, Nursery.hold(PRELOADED).release)


class Logger:
    """The base of the callbacks that write a log."""

    def __init__(self, place: Any) -> None:
        self.log = Log(place)


class _After(MeasureCallback):
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def apply(self, *_: Any, **__: Any) -> None:
        self._function()
