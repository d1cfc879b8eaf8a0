"""Timing a kernel with as few calls as will do, and with its caches as they are in its model."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from tensormill.meta_schedule.runner.runner import EvaluatorConfig
from tensormill.runtime.abi import ALIGNMENT
from tensormill.runtime.allocation import empty_aligned
from tensormill.runtime.gpu.accelerator import Accelerator
from tensormill.runtime.ndarray import Tensor

Kernel = Callable[..., Any]

_SAMPLE = 0.004  # seconds
_IDLE, _RAMP = 0.05, 0.015  # after so long a rest, a clock needs so long to speed up
_LONG = 0.02  # such a call is hardly slowed by being the first
_ENOUGH = 0.08  # for the samples of one candidate
_SLOW = 0.5  # one such call is sample enough
# A candidate gets one more sample while it is within so many times the best.
_STILL_PROMISING = (1.6, 1.25, 1.15, 1.15)
_LEAST_POOL, _MOST_POOL = 64 << 20, 512 << 20  # a virtual machine may understate its caches


def beyond_caches() -> int:
    """How many bytes leave nothing else in the caches."""
    sizes = [0]
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with suppress(OSError, ValueError):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return min(max(2 * max(sizes), _LEAST_POOL), _MOST_POOL)


def in_rotation(args: Sequence[Any], cold: Collection[int], between: int | None) -> Iterator[list]:
    """Arguments for each call, with copies of the cold ones that come round after `between` bytes.

    That is quicker than a flush, and reaches the caches of every core.
    """
    between = beyond_caches() if between is None else min(between, beyond_caches())
    arrays = {at: args[at].memory for at in cold}
    sizes = [-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays.values()]
    if not sum(sizes) or between <= 0:
        return itertools.repeat(list(args))
    count = 1 + math.ceil(between / sum(sizes))
    pool, copies = empty_aligned((count * sum(sizes),), np.dtype(np.uint8)), {}
    for (at, array), start in zip(arrays.items(), itertools.accumulate(sizes, initial=0)):
        shape, strides = (count, *array.shape), (sum(sizes), *array.strides)
        copies[at] = np.ndarray(shape, array.dtype, pool, start, strides)
        copies[at][...] = array

    def arguments(turn: int) -> list[Any]:
        turned = {at: Tensor(each[turn % count, ...]) for at, each in copies.items()}
        for tensor in turned.values():
            tensor.packed  # noqa: B018, made now and not while the clock runs
        return [turned.get(at, arg) for at, arg in enumerate(args)]

    return map(arguments, itertools.count())


class Stopwatch:
    """`restored` has what the arguments that are changed in place must hold before a call."""

    def __init__(
        self,
        arguments: Iterator[list[Any]],
        restored: Mapping[int, np.ndarray],
        accelerator: Accelerator | None,
    ) -> None:
        self._arguments, self._restored, self._accelerator = arguments, restored, accelerator
        self._last_busy = -math.inf

    def _once(self, kernel: Kernel, calls: int = 1) -> float:
        """The seconds of one call. Only a GPU, whose clock is dear to read, makes several."""
        args = next(self._arguments)
        for at, values in self._restored.items():
            args[at].copyfrom(values)
        if self._accelerator is not None:
            return self._accelerator.time(lambda: [kernel(*args) for _ in range(calls)]) / calls
        start = perf_counter()
        kernel(*args)
        return perf_counter() - start

    def _calls(self, kernel: Kernel, seconds: float, fewest: int) -> list[float]:
        end, times = perf_counter() + seconds, [self._once(kernel)]
        is_batched = self._accelerator is not None and not self._restored
        calls = min(math.ceil(_SAMPLE / 4 / max(times[0], 1e-6)), 100) if is_batched else 1
        while len(times) < fewest or perf_counter() < end:
            times.append(self._once(kernel, calls))
        self._last_busy = perf_counter()
        return times

    def sample(self, kernel: Kernel) -> float:
        """The median leaves out the call that wakes the pool's threads, and any interruption."""
        if perf_counter() - self._last_busy > _IDLE:
            times = self._calls(kernel, _RAMP, 1)
            if times[-1] > _LONG:
                return times[-1]
        return statistics.median_low(self._calls(kernel, _SAMPLE, 1))

    def adaptively(self, kernel: Kernel, first: float, best: float) -> list[float]:
        """`first` is the time of the call that was checked, and `best` that of any candidate."""
        if first > _SLOW or first > max(_LONG, 3 * best):
            return [first]
        end, samples = perf_counter() + _ENOUGH, [self.sample(kernel)]
        for ratio in _STILL_PROMISING:
            if min(samples) > ratio * best or perf_counter() > end:
                break
            samples.append(self.sample(kernel))
        return sorted(samples)[: (len(samples) + 1) // 2]  # noise only ever adds time

    def as_configured(self, kernel: Kernel, config: EvaluatorConfig) -> list[float]:
        seconds = config.min_repeat_ms / 1e3
        repeats = (self._calls(kernel, seconds, config.number) for _ in range(config.repeat))
        return list(map(statistics.fmean, repeats))
