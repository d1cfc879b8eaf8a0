"""Watching a run of a graph: the clock of its kernels, and instruments."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from time import perf_counter_ns
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.registry import PackedFunc
from tensormill.runtime import dlpack
from tensormill.runtime.devices import Device
from tensormill.runtime.graph_abi import WORD, Run, Tally
from tensormill.runtime.ndarray import Tensor

Instrument = Callable[..., Any]  # (function, name, is before the call, result, *arguments)


class VMInstrumentReturnKind(IntEnum):
    """What an instrument answers before a call."""

    NO_OP = 0
    SKIP_RUN = 1


def checked_instrument(instrument: Instrument | None) -> Instrument | None:
    if instrument is not None and not callable(instrument):
        raise InvalidTypeError(f"expected a function, not a {type(instrument).__name__}")
    return instrument


class WatchedKernel(PackedFunc):
    """The function that an instrument is shown for a kernel. `site` numbers the graph's calls."""

    def __init__(self, name: str, site: int) -> None:
        self.name, self.site = name, site

    def __call__(self, *args: Any) -> Any:
        raise UnsupportedError(f"only the graph can call its kernel {self.name!r}")

    def __repr__(self) -> str:
        return f"<PackedFunc {self.name}>"


class Clock:
    """A `Tally` for each site of a kernel, and the time and calls of each packed function."""

    def __init__(self, sites: Sequence[str]) -> None:
        self.sites = sites
        self.table = np.zeros((len(sites), len(Tally)), np.int64)  # generated code adds to it
        self.packed_times: Counter[str] = Counter()
        self.packed_calls: Counter[str] = Counter()
        self.nanoseconds = 0  # of the whole run

    @classmethod
    def of_run(cls, run: Callable[[Clock], object], sites: Sequence[str]) -> Clock:
        """The one measurement, of which `Profile` and TVM's `Report` are two views."""
        clock, start = cls(sites), perf_counter_ns()
        run(clock)
        clock.nanoseconds = max(perf_counter_ns() - start, 1)
        return clock

    def rows(self) -> list[tuple[str, int, int]]:
        """The name, the nanoseconds and the calls of all that has run."""
        counted = zip(self.sites, self.table.tolist())
        kernels = [(name, time, calls) for name, (time, calls, *_) in counted if calls]
        packed = [(name, self.packed_times[name], n) for name, n in self.packed_calls.items()]
        return kernels + packed


@dataclass(frozen=True)
class Watchers:
    clock: Clock | None
    instrument: Instrument | None

    def attach(self, run: Run) -> None:
        run.clock = 0 if self.clock is None else self.clock.table.ctypes.data
        run.has_instrument = self.instrument is not None
        run.is_watched = self.clock is not None or self.instrument is not None

    def skips(self, function: Any, name: str, args: Sequence[Any]) -> bool:
        """Tell of a call that is about to be made, and learn whether to leave it out."""
        if self.instrument is None:
            return False
        answer = self.instrument(function, name, True, None, *args)
        return isinstance(answer, int) and answer == VMInstrumentReturnKind.SKIP_RUN

    def note(self, function: Any, name: str, args: Sequence[Any], result: Any, time: int) -> None:
        """Tell of a call of a packed function, which has taken `time` nanoseconds."""
        if self.clock is not None:
            self.clock.packed_times[name] += time
            self.clock.packed_calls[name] += 1
        if self.instrument is not None:
            self.instrument(function, name, False, result, *args)

    def tell_of_kernel(self, kernel: WatchedKernel, is_before: bool, args: Sequence[Any]) -> bool:
        if is_before:
            return self.skips(kernel, kernel.name, args)
        assert self.instrument is not None
        self.instrument(kernel, kernel.name, False, None, *args)
        return False


@contextmanager
def lent_arguments(
    params: Sequence[dict[str, Any]], address: int, device: Device
) -> Iterator[list[Any]]:
    """The arguments of a kernel, from the words at `address`; see `relax.host.kernels`."""

    def take(kind: Any = ctypes.c_int64) -> Any:
        nonlocal address
        address += WORD
        return kind.from_address(address - WORD).value

    args: list[Any] = []
    for param in params:
        dtype = DataType(param["dtype"])
        if "shape" in param:
            data, shape = take(), [take() if n is None else n for n in param["shape"]]
            args.append(Tensor(dlpack.view(dlpack.describe_memory(data, dtype, shape, device))))
        else:
            args.append(take(ctypes.c_double if dtype.is_float else ctypes.c_int64))
    try:
        yield args
    finally:
        for arg in args:
            if isinstance(arg, Tensor):
                arg.expire()
