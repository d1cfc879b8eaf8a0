"""Watching a run of a graph: the clock of its kernels, instruments, and the report of a profile."""

from __future__ import annotations

import csv
import ctypes
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from time import perf_counter_ns
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import UnsupportedError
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


class Clock:
    """A `Tally` for each site of a kernel, and the time and calls of each packed function."""

    def __init__(self, sites: Sequence[str]) -> None:
        self.sites = sites
        self.table = np.zeros((len(sites), len(Tally)), np.int64)  # generated code adds to it
        self.packed_times: Counter[str] = Counter()
        self.packed_calls: Counter[str] = Counter()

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

    def tell_of_kernel(self, name: str, is_before: bool, args: Sequence[Any]) -> bool:
        def kernel(*args: Any) -> None:
            raise UnsupportedError(f"only the graph can call its kernel {name!r}")

        if is_before:
            return self.skips(PackedFunc(kernel), name, args)
        assert self.instrument is not None
        self.instrument(PackedFunc(kernel), name, False, None, *args)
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


def profiled(run: Callable[[Clock | None], object], sites: Sequence[str], device: Device) -> Report:
    """The report of one `run`, after another to warm up."""
    run(None)
    device.sync()
    clock, start = Clock(sites), perf_counter_ns()
    run(clock)
    return Report(clock, perf_counter_ns() - start, device)


class Report:
    """What `VirtualMachine.profile` returns. `calls` has a row for each site that has run."""

    def __init__(self, clock: Clock, total_ns: int, device: Device) -> None:
        self._total = max(total_ns, 1)
        self._rows = clock.rows()
        self.calls = [self._row(*each) for each in self._rows]
        self.device_metrics = {f"{device.type}{device.index}": self._row("Total", self._total, 1)}

    def _row(self, name: str, time: int, count: int) -> dict[str, Any]:
        share = 100 * time / self._total
        return {"Name": name, "Duration (us)": time / 1e3, "Percent": share, "Count": count}

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True) -> str:
        """With `aggregate`, the calls of one function share a row."""
        rows = list(self._rows)
        if aggregate:
            totals: dict[str, tuple[int, int]] = {}
            for name, time, count in rows:
                so_far = totals.get(name, (0, 0))
                totals[name] = so_far[0] + time, so_far[1] + count
            rows = [(name, *total) for name, total in totals.items()]
        if sort:
            rows.sort(key=lambda row: -row[1])
        if col_sums:
            rows.append(("Sum", sum(row[1] for row in rows), sum(row[2] for row in rows)))
        rows.append(("Total", self._total, 1))
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{'Name':{width}}  Duration (us)  Percent  Count"]
        for name, time, count in rows:
            share = 100 * time / self._total
            lines.append(f"{name:{width}}  {time / 1e3:13.2f}  {share:7.2f}  {count:5}")
        return "\n".join(lines)

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self._row("", 0, 0)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.calls)
        return text.getvalue()

    def json(self) -> str:
        return json.dumps({"calls": self.calls, "device_metrics": self.device_metrics})

    def __str__(self) -> str:
        return self.table()
