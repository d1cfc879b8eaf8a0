"""The classic builders, runners and results, as `meta_schedule`'s."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.classic.absent import absent
from tensormill.meta_schedule import builder, runner
from tensormill.schedule.database import TuningRecord

RPCRunner = absent(
    "RPCRunner, or the RPC tracker",
    "use LocalRunner; or measure on other machines with tensormill.tune_model(..., cluster=...)",
)


class MeasureErrorNo(IntEnum):
    NO_ERROR = 0
    INSTANTIATION_ERROR = 1
    COMPILE_HOST = 2
    COMPILE_DEVICE = 3
    RUNTIME_DEVICE = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN_ERROR = 8


def error_no_of(record: TuningRecord) -> MeasureErrorNo:
    if record.error is None:
        return MeasureErrorNo.NO_ERROR
    is_late = "timed out" in record.error
    if "digest" not in record.origin:  # it has no code
        if "InstantiationError" in record.error:
            return MeasureErrorNo.INSTANTIATION_ERROR
        return MeasureErrorNo.BUILD_TIMEOUT if is_late else MeasureErrorNo.COMPILE_HOST
    if record.error.startswith("wrong result"):
        return MeasureErrorNo.WRONG_ANSWER
    return MeasureErrorNo.RUN_TIMEOUT if is_late else MeasureErrorNo.RUNTIME_DEVICE


def local_builder(timeout: float, n_parallel: int | None, build_func: Any) -> builder.Builder:
    if build_func != "default":
        raise UnsupportedError(
            f"candidates are built in memory, so build_func cannot be {build_func!r}"
        )
    return builder.LocalBuilder(max_workers=n_parallel, timeout_sec=timeout)


def local_runner(
    timeout: float, number: int, repeat: int, min_repeat_ms: float, flushes: bool
) -> runner.Runner:
    config = runner.EvaluatorConfig(number, repeat, min_repeat_ms, flushes)
    return runner.LocalRunner(timeout, config)


def require_parts(given_builder: Any, given_runner: Any) -> None:
    for given, kind in ((given_builder, builder.Builder), (given_runner, runner.Runner)):
        if given != "local" and not isinstance(given, kind):
            name = kind.__name__
            raise InvalidValueError(f'the {name.lower()} is "local" or a Local{name}: {given!r}')
