"""What a tuner calls after each batch: `callback(tuner, inputs, results)`."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.classic.autotvm.measure import MeasureInput, MeasureResult
from tensormill.classic.autotvm.record import require_json
from tensormill.classic.tuning.search import Logger

__all__ = ["Monitor", "log_to_file", "progress_bar"]

Callback = Callable[[Any, Sequence[MeasureInput], Sequence[MeasureResult]], object]

_PREFIXES = ["", *"kMGTP"]


def flops_of(given: MeasureInput, result: MeasureResult) -> float:
    """In a second; 0 for a failure."""
    return 0 if result.error_no else given.task.flop / statistics.fmean(result.costs)


def unit_of(si_prefix: str) -> float:
    if si_prefix not in _PREFIXES:
        raise InvalidValueError(f"si_prefix is one of {_PREFIXES}, not {si_prefix!r}")
    return 1000.0 ** _PREFIXES.index(si_prefix)


class _LogToFile(Logger):
    def __call__(self, tuner: Any, inputs: Any, results: Sequence[MeasureResult]) -> None:
        self.log.append(each.record for each in results)


def log_to_file(file_out: Any, protocol: str = "json") -> Callback:
    """`file_out` is a path or an open file."""
    require_json(protocol)
    return _LogToFile(file_out)


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    unit, started, count = unit_of(si_prefix), time.monotonic(), 0

    def show(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        nonlocal count
        count += len(inputs)
        speeds = f"{flops_of(inputs[-1], results[-1]) / unit:7.2f}/{tuner.best_flops / unit:7.2f}"
        line = (
            f"{prefix} Current/Best: {speeds} {si_prefix}FLOPS | Progress: ({count}/{total}) | "
            f"{time.monotonic() - started:.2f} s"
        )
        print(line, end="\r" if sys.stdout.isatty() and count < total else "\n", flush=True)

    return show


class Monitor:
    """Notes the speed and the time of each trial."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.scores: list[float] = []
        self.timestamps: list[float] = []

    def __call__(self, tuner: Any, inputs: Any, results: Sequence[MeasureResult]) -> None:
        self.scores += map(flops_of, inputs, results)
        self.timestamps += (each.timestamp for each in results)

    def trial_scores(self) -> np.ndarray:
        return np.array(self.scores)

    def trial_timestamps(self) -> np.ndarray:
        return np.array(self.timestamps)
