"""How tuning is going, on stderr: a live table on a terminal, and nothing anywhere else."""

from __future__ import annotations

import math
import time
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tensormill.base.text import printable
from tensormill.cli.output import is_terminal
from tensormill.meta_schedule.whole_model import KernelReport, TuningReport

_HEADINGS = "kernel", "share", "default µs", "best µs", "trials"
_NAME_WIDTH, _FINAL_ROWS = 40, 15


class TuningDisplay:
    def __init__(self) -> None:
        self.report = TuningReport()
        self._console = Console(stderr=True)
        self._received = time.perf_counter()
        # Drawing takes a core from the kernel that is being timed, so it is done seldom.
        self._live = Live(
            console=self._console,
            get_renderable=self._picture,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        if is_terminal(self._console.file):
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, report: TuningReport) -> None:
        self.report, self._received = report, time.perf_counter()

    def rows_as_text(self) -> list[str]:
        rows = [_HEADINGS, *map(_cells, self.report.kernels[:_FINAL_ROWS])]
        width = max(len(row[0]) for row in rows)
        lines = [name.ljust(width) + "".join(x.rjust(12) for x in rest) for name, *rest in rows]
        return [*lines, *self._others(_FINAL_ROWS)] if self.report.kernels else []

    def _others(self, shown: int) -> list[str]:
        rest = self.report.kernels[shown:]
        return [f"and {len(rest)} more, with {sum(x.share for x in rest):.1%}"] if rest else []

    def _status(self) -> str:
        if (left := self.report.seconds_left) is None:
            return str(self.report)
        return f"{self.report}, {max(left - (time.perf_counter() - self._received), 0):.0f} s left"

    def _picture(self) -> RenderableType:
        table, room = Table(box=None, pad_edge=False), max(self._console.height - 5, 1)
        for at, heading in enumerate(_HEADINGS):
            table.add_column(heading, justify="right" if at else "left", no_wrap=True)
        for kernel in self.report.kernels[:room]:
            is_ahead = kernel.best_seconds < kernel.default_seconds
            table.add_row(*map(Text, _cells(kernel)), style="green" if is_ahead else None)
        lines = map(Text, [*self._others(room), self._status()])
        return Group(table, *lines) if self.report.kernels else Group(*lines)


def _cells(kernel: KernelReport) -> tuple[str, ...]:
    name = printable(kernel.name)
    name = name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 13]}…{name[-12:]}"
    times = kernel.default_seconds, kernel.best_seconds
    shown = ("-" if each == math.inf else f"{each * 1e6:.1f}" for each in times)
    return name, f"{kernel.share:.1%}", *shown, str(kernel.trials)
