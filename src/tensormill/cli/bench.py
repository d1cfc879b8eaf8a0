"""The command `bench`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tensormill.cli import options
from tensormill.cli.describing import array_lines, array_records
from tensormill.cli.output import report
from tensormill.cli.request import ModelRequest

if TYPE_CHECKING:
    from tensormill.runtime.model import Model

_LEAST_RUNS = 3

seconds_to_measure = options.seconds("How long to measure for.", default=2.0)


@click.command(short_help="Time a model.")
@options.model_and_inputs
@seconds_to_measure
@options.as_json
def bench(request: ModelRequest, seconds: float, as_json: bool) -> None:
    """Time a model. Without --input, inputs are made up, and open dimensions are 1 or --size.

    MODEL is an .onnx, .pt2 or .mill file, or hf:OWNER/REPO/PATH.
    """
    model = request.open()
    feeds = request.feeds(model.inputs)
    timing = Timing.measure(model, feeds, seconds)
    record = {"inputs": array_records(feeds), **vars(timing)}
    report(as_json, record, [*array_lines(feeds), str(timing)])


@dataclass(frozen=True)
class Timing:
    milliseconds: float  # the median
    best_milliseconds: float
    runs: int
    device: str
    threads: int | None  # on a CPU

    @staticmethod
    def measure(model: Model, feeds: Mapping[str, Any], seconds: float) -> Timing:
        from statistics import median

        model.run(feeds)  # the first run loads the code and takes its memory
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < _LEAST_RUNS or time.perf_counter() < deadline:
            started = time.perf_counter()
            model.run(feeds)
            times.append((time.perf_counter() - started) * 1e3)
        threads = model.threads if model.device.type == "cpu" else None
        return Timing(median(times), min(times), len(times), str(model.device), threads)

    def __str__(self) -> str:
        place = f"threads: {self.threads}" if self.threads else f"on {self.device}"
        return (
            f"median {self.milliseconds:.3f} ms, best {self.best_milliseconds:.3f} ms "
            f"({self.runs} runs, {place})"
        )
