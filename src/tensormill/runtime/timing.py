"""Timing a function, as `Module.time_evaluator` does."""

from __future__ import annotations

import numbers
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter, sleep
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.registry import get_global_func
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.accelerator import Accelerator


class BenchmarkResult:
    """`results` holds one time for each repeat: the mean of its calls, in seconds."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean = statistics.fmean(results)
        self.median = statistics.median(results)
        self.std = statistics.pstdev(results)
        self.min = min(results)
        self.max = max(results)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"BenchmarkResult({fields})"

    def __str__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in names)


@dataclass(frozen=True)
class Timer:
    """Call it with the arguments of `function`. One call, to warm up, is not timed."""

    function: Callable[..., Any]
    accelerator: Accelerator | None  # whose clock serves
    number: int
    repeat: int
    min_repeat_ms: float
    cooldown_interval_ms: float
    repeats_to_cooldown: int
    cache_flush_bytes: int
    prepare: Callable[..., Any] | None

    def __post_init__(self) -> None:
        for name in ("number", "repeat", "repeats_to_cooldown"):
            if not isinstance(count := getattr(self, name), numbers.Integral) or int(count) < 1:
                raise InvalidValueError(f"{name} must be a whole number above 0, not {count!r}")

    def __call__(self, *args: Any) -> BenchmarkResult:
        self.function(*args)
        number, results = self.number, []
        for done in range(1, self.repeat + 1):
            if self.prepare is not None:
                self.prepare(*args)
            while (seconds := self._time(number, args)) * 1e3 < self.min_repeat_ms:
                enough = number * self.min_repeat_ms / max(seconds * 1e3, 1e-3)
                number = int(enough * 1.1) + 1
            results.append(seconds / number)
            if self.cooldown_interval_ms > 0 and done % self.repeats_to_cooldown == 0:
                sleep(self.cooldown_interval_ms / 1e3)
        return BenchmarkResult(results)

    def _time(self, number: int, args: Sequence[Any]) -> float:
        if self.cache_flush_bytes > 0:
            b"\1" * self.cache_flush_bytes  # writing this evicts the function's data
        function = self.function

        def work() -> None:
            for _ in range(number):
                function(*args)

        if self.accelerator is not None:
            return self.accelerator.time(work)
        start = perf_counter()
        work()
        return perf_counter() - start


def clock_for(runner: Device, given: Device) -> Device:
    """Any other clock than a GPU's own would time only how long it takes to queue its work."""
    return given if runner.type in ("cpu", Device(given).type) else runner


def make_timer(
    function: Callable[..., Any],
    dev: Device,
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float = 0,
    limit_zero_time_iterations: int = 100,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    cache_flush_bytes: int = 0,
    f_preproc: str = "",
) -> Timer:
    """Each of `repeat` results is the mean of `number` calls, or of as many more as it takes to
    fill `min_repeat_ms`. `f_preproc` names a global function to call before each repeat.
    """
    return Timer(
        function, Device(dev).accelerator(), number, repeat, min_repeat_ms, cooldown_interval_ms,
        repeats_to_cooldown, cache_flush_bytes, get_global_func(f_preproc) if f_preproc else None,
    )  # fmt: skip
