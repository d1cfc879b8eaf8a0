"""How configurations are built and timed, and what comes of one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensormill.base.errors import UnsupportedError
from tensormill.base.surface import internal
from tensormill.classic.autotvm.task import ConfigEntity, Task
from tensormill.classic.autotvm.task.dispatcher import config_of, workload_of
from tensormill.classic.tuning import measuring
from tensormill.classic.tuning.measuring import MeasureErrorNo, RPCRunner
from tensormill.schedule.database import TuningRecord
from tensormill.target import Target

__all__ = [
    "LocalBuilder",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "RPCRunner",
    "measure_option",
]


class MeasureInput(NamedTuple):
    target: Target | None
    task: Task
    config: ConfigEntity


@internal("record")
@dataclass(frozen=True)
class MeasureResult:
    """`costs` has the seconds of each repeat, or after a failure, its cause."""

    costs: tuple[Any, ...]
    error_no: int
    all_cost: float
    timestamp: float
    record: TuningRecord = field(repr=False, compare=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.costs, self.error_no, self.all_cost, self.timestamp))


def pair_of(record: TuningRecord, task: Task | None = None) -> tuple[MeasureInput, MeasureResult]:
    name, *args = workload_of(record)
    given = MeasureInput(record.target, task or Task(name, args, record.target), config_of(record))
    costs = tuple(record.run_secs or [record.error])
    error_no, spent = int(measuring.error_no_of(record)), sum(record.run_secs or ())
    return given, MeasureResult(costs, error_no, spent, record.origin["timestamp"], record)


def LocalBuilder(
    timeout: float = 10,
    n_parallel: int | None = None,
    build_kwargs: Any = None,
    build_func: Any = "default",
    do_fork: bool = False,
    runtime: Any = None,
) -> Any:
    """`do_fork` is only a hint."""
    if build_kwargs or runtime is not None:
        raise UnsupportedError("LocalBuilder takes no build_kwargs and no runtime here")
    return measuring.local_builder(timeout, n_parallel, build_func)


def LocalRunner(
    timeout: float = 10,
    number: int = 4,
    repeat: int = 3,
    min_repeat_ms: float = 0,
    cooldown_interval: float = 0.1,
    enable_cpu_cache_flush: bool = False,
    module_loader: Any = None,
) -> Any:
    """Every output is checked too. `cooldown_interval` is only a hint."""
    if module_loader is not None:
        raise UnsupportedError("candidates are loaded from memory, with no module_loader")
    return measuring.local_runner(timeout, number, repeat, min_repeat_ms, enable_cpu_cache_flush)


def measure_option(builder: Any, runner: Any) -> dict[str, Any]:
    measuring.require_parts(builder, runner)
    builder = LocalBuilder() if builder == "local" else builder
    runner = LocalRunner() if runner == "local" else runner
    return {"builder": builder, "runner": runner}
