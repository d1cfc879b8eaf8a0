"""The options of a search, and what comes of one candidate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.surface import internal
from tensormill.classic.tuning import measuring
from tensormill.classic.tuning.measuring import MeasureErrorNo, RPCRunner
from tensormill.meta_schedule.utils import require_count
from tensormill.schedule.database import Seconds, TuningRecord

__all__ = [
    "LocalBuilder",
    "LocalRPCMeasureContext",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "PythonBasedMeasureCallback",
    "RPCRunner",
    "TuningOptions",
]


class MeasureInput(NamedTuple):
    task: Any
    state: TuningRecord


@internal("__init__ record")
class MeasureResult:
    """A failure costs 1e10 seconds, as in TVM."""

    def __init__(self, record: TuningRecord) -> None:
        self.record, self.error_msg = record, record.error or ""
        self.costs = list(record.run_secs or [Seconds(1e10)])
        self.error_no = int(measuring.error_no_of(record))
        self.all_cost, self.timestamp = sum(record.run_secs or ()), record.origin["timestamp"]

    def __repr__(self) -> str:
        outcome = f"error_msg:{self.error_msg}" if self.error_no else f"cost:{self.costs}"
        return f"MeasureResult({outcome}, error_no:{self.error_no})"


class PythonBasedMeasureCallback:
    def callback(
        self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]
    ) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define callback")


def LocalBuilder(
    timeout: float = 15, n_parallel: int | None = None, build_func: Any = "default"
) -> Any:
    return measuring.local_builder(timeout, n_parallel, build_func)


def LocalRunner(
    timeout: float = 10,
    number: int = 3,
    repeat: int = 1,
    min_repeat_ms: float = 100,
    cooldown_interval: float = 0.0,
    enable_cpu_cache_flush: bool = False,
    device: int = 0,
) -> Any:
    """Every output is checked too. `cooldown_interval` is only a hint."""
    if device != 0:
        raise UnsupportedError(f"candidates run on device 0 of their kind, not on {device}")
    return measuring.local_runner(timeout, number, repeat, min_repeat_ms, enable_cpu_cache_flush)


class LocalRPCMeasureContext:
    """A `LocalRunner` measures in a process of its own already, so this starts no server."""

    def __init__(self, priority: int = 1, n_parallel: int = 1, *args: Any, **options: Any) -> None:
        self.runner = LocalRunner(*args, **options)


@dataclass
class TuningOptions:
    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64
    verbose: int = 1
    builder: Any = "local"
    runner: Any = "local"
    measure_callbacks: Sequence[PythonBasedMeasureCallback] | None = None

    def __post_init__(self) -> None:
        measuring.require_parts(self.builder, self.runner)
        require_count("num_measure_trials", self.num_measure_trials, least=0)
        require_count("num_measures_per_round", self.num_measures_per_round)
        self.builder = LocalBuilder() if self.builder == "local" else self.builder
        for each in self.measure_callbacks or ():
            if not isinstance(each, PythonBasedMeasureCallback):
                raise InvalidTypeError(f"expected a callback such as RecordToFile, not {each!r}")
