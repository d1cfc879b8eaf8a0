"""Where the time of a model goes: what `Model.profile` returns."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from numbers import Real

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.base.surface import internal
from tensormill.runtime.chrome_trace import chrome_trace
from tensormill.runtime.graph_abi import Tally
from tensormill.runtime.peaks import Peaks
from tensormill.runtime.watching import Clock

_LEAST_RUNS = 3
_NAME_WIDTH = 36


@internal("__init__")
@dataclass(frozen=True)
class KernelProfile:
    """A call of a kernel in the graph. If a loop repeats it, the figures are those of all calls."""

    name: str
    nodes: tuple[str, ...]  # those of the model that it computes
    calls: int
    milliseconds: float
    share: float  # of all kernels' time, from 0 to 1
    operations: int  # a multiply-add is two
    bytes: int  # of its inputs, weights and outputs; an element counts once

    @property
    def gflops(self) -> float:
        return _rate(self.operations, self.milliseconds)

    @property
    def gbytes_per_second(self) -> float:
        return _rate(self.bytes, self.milliseconds)


def _rate(count: int, milliseconds: float) -> float:
    return count / milliseconds / 1e6 if milliseconds else 0.0


@internal("__init__ measure")
@dataclass(frozen=True)
class Profile:
    """`kernels` are in the order of `Model.kernels`. Each time is the median over the runs."""

    kernels: list[KernelProfile]
    milliseconds: float  # of a whole run
    runs: int
    threads: int
    peaks: Peaks | None  # they are measured only for a CPU

    @staticmethod
    def measure(
        run: Callable[[Clock], object],
        sites: Sequence[str],
        origins: Sequence[Sequence[str]],
        seconds: float,
        threads: int,
        peaks: Peaks | None,
    ) -> Profile:
        run(Clock(sites))  # the first run loads the code and takes its memory
        tables, totals = [], list[float]()
        while len(totals) < _LEAST_RUNS or sum(totals) < seconds * 1e3:
            clock = Clock.of_run(run, sites)
            totals.append(clock.nanoseconds / 1e6)
            tables.append(clock.table)
        medians, kernels = np.median(tables, axis=0), []
        in_kernels = float(medians[:, Tally.NANOSECONDS].sum()) / 1e6
        for name, nodes, row in zip(sites, map(tuple, origins), medians.tolist()):
            own, calls = row[Tally.NANOSECONDS] / 1e6, int(row[Tally.CALLS])
            work = int(row[Tally.OPERATIONS]), int(row[Tally.BYTES])
            kernels.append(KernelProfile(name, nodes, calls, own, own and own / in_kernels, *work))
        return Profile(kernels, float(np.median(totals)), len(totals), threads, peaks)

    def table(self, aggregate: bool = True, width: int | None = 140) -> str:
        """The dearest first, cut at `width`. With `aggregate`, a kernel's calls share a row."""
        groups: dict[object, list[KernelProfile]] = {}
        for site, kernel in enumerate(self.kernels):
            groups.setdefault(kernel.name if aggregate else site, []).append(kernel)
        rows = sorted(map(_summed, groups.values()), key=lambda row: -row.milliseconds)
        rows.append(_summed(self.kernels, "all kernels"))
        names = [_cut(row.name, _NAME_WIDTH, kept_at_end=12) for row in rows]
        room = max(map(len, names))
        lines = [f"{'kernel':{room}}  calls        ms   share  GFLOP/s  of peak    GB/s  nodes"]
        for name, row in zip(names, rows):
            of_peak = f"{row.gflops / self.peaks.gflops:.0%}" if self.peaks else "-"
            line = (
                f"{name:{room}}  {row.calls:5}  {row.milliseconds:8.3f}  {row.share:6.1%}  "
                f"{row.gflops:7.1f}  {of_peak:>7}  "
                f"{row.gbytes_per_second:6.1f}  "
            )
            nodes = ", ".join(row.nodes)
            nodes = nodes if width is None else _cut(nodes, max(width - len(line), 20))
            lines.append((line + nodes).rstrip())
        threads = f"threads: {self.threads}" if self.peaks else "waiting for each kernel"
        lines.append(f"a run: {self.milliseconds:.3f} ms ({self.runs} runs, {threads})")
        if self.peaks:
            lines.append(
                f"this machine's peaks: {self.peaks.gflops:.0f} GFLOP/s, "
                f"and {self.peaks.gbytes_per_second:.0f} GB/s from main memory"
            )
        return "\n".join(lines)

    def json(self) -> str:
        kernels = list(map(_figures, self.kernels))
        return json.dumps({**asdict(self), "kernels": kernels}, indent=1)

    def chrome_trace(self) -> str:
        """JSON that Perfetto and chrome://tracing show as a timeline."""
        called = (each for each in self.kernels if each.calls)
        calls = ((each.name, each.milliseconds * 1e3, _figures(each)) for each in called)
        return chrome_trace(calls, self.milliseconds * 1e3)

    def __str__(self) -> str:
        return self.table()


def require_seconds(seconds: object) -> None:
    if not (isinstance(seconds, Real) and 0 <= float(seconds) < 1e9):
        raise InvalidValueError(f"seconds must be a number from 0 up, not {seconds!r}")


def _figures(kernel: KernelProfile) -> dict[str, object]:
    rates = {"gflops": kernel.gflops, "gbytes_per_second": kernel.gbytes_per_second}
    return asdict(kernel) | rates


def _summed(group: Sequence[KernelProfile], name: str | None = None) -> KernelProfile:
    """One row for `group`. Unless it has a `name` of its own, it is that of one kernel."""
    figures = ("calls", "milliseconds", "share", "operations", "bytes")
    sums = (sum(getattr(each, figure) for each in group) for figure in figures)
    nodes = () if name else tuple(dict.fromkeys(node for each in group for node in each.nodes))
    return KernelProfile(name or group[0].name, nodes, *sums)


def _cut(text: str, width: int, kept_at_end: int = 0) -> str:
    if len(text) <= width:
        return text
    return f"{text[: width - kept_at_end - 1]}…{text[len(text) - kept_at_end :]}"
