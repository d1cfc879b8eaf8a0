"""Logs, and their lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.classic.autotvm.measure import MeasureInput, MeasureResult, pair_of
from tensormill.classic.autotvm.task.dispatcher import DOOR
from tensormill.classic.tuning import logs

__all__ = ["decode", "encode", "load_from_buffer", "load_from_file", "measure_str_key", "pick_best"]


def require_json(protocol: str) -> None:
    if protocol != "json":
        raise UnsupportedError("a log is JSON, since reading a pickle would run code from it")


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    """The line of a pair that a tuner gave, or that a log had."""
    require_json(protocol)
    own = pair_of(result.record)[0] if isinstance(result, MeasureResult) else None
    if own is None or measure_str_key(own) != measure_str_key(inp):
        raise InvalidValueError("encode takes an input and the result that was measured for it")
    return logs.line_of(result.record)


def decode(row: str, protocol: str = "json") -> tuple[MeasureInput, MeasureResult] | None:
    """None for a line that is skipped, such as one that TVM wrote."""
    require_json(protocol)
    record = logs.record_in_line(row, DOOR)
    return None if record is None else pair_of(record)


def measure_str_key(inp: MeasureInput, include_config: bool = True) -> str:
    return repr(
        (
            inp.target and inp.target.kind.name,
            inp.task.workload,
            inp.config.index if include_config else None,
        )
    )


def load_from_file(filepath: Any) -> Iterator[tuple[MeasureInput, MeasureResult]]:
    return map(pair_of, logs.trials_among(logs.records_in(filepath), DOOR))


load_from_buffer = load_from_file
pick_best = logs.keep_fastest
