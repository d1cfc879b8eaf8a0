"""The command `tune`."""

from __future__ import annotations

import math
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tensormill.base.files import writing
from tensormill.cli import options
from tensormill.cli.failures import UsageError
from tensormill.cli.output import is_terminal, remark, report, say
from tensormill.cli.plots import plot_as_svg, plot_as_text
from tensormill.cli.request import ModelRequest

if TYPE_CHECKING:
    from tensormill.cli.tuning_display import TuningDisplay
    from tensormill.meta_schedule.whole_model import TuningReport

_USUAL_SECONDS = 300.0
_START_AND_EXIT = 1.5  # seconds of Python's own


@click.command(short_help="Search for faster schedules.")
@options.request(
    options.model_name,
    options.target,
    options.shapes,
    options.constants,
    options.exact,
    options.quantize,
    options.tuning(required=True),
    options.threads,
    options.given_inputs,
    options.sizes,
)
@options.seconds("How long the whole command takes. Without --trials, the default is 300.")
@click.option("--trials", type=int, metavar="N", help="The most schedules to measure.")
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler, to share the work.")
@options.destination("--plot", metavar="FILE.svg", help="Where to draw the gain over time.")
@options.as_json
def tune(
    request: ModelRequest,
    seconds: float | None,
    trials: int | None,
    cluster: str | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Search for faster schedules, which the other commands use when given the same --tuning.

    MODEL is an .onnx or .pt2 file, or hf:OWNER/REPO/PATH. The search goes on from what the database
    holds. If a dimension is open, give --size or --input.
    """
    started = time.perf_counter()
    request.require_source("tune")
    if plot and plot.suffix.lower() != ".svg":
        raise UsageError(f"--plot takes an .svg file, not {plot}")
    from tensormill.api.tune import tune_model
    from tensormill.cli.tuning_display import TuningDisplay

    seconds = _USUAL_SECONDS if seconds is None and trials is None else seconds
    if seconds:  # loading the compiler counts too
        seconds = max(seconds - (time.perf_counter() - started) - _START_AND_EXIT, seconds / 2)
    display = TuningDisplay()
    try:
        with display:
            tune_model(
                request.name,
                **request.compile_arguments,
                seconds=seconds,
                trials=trials,
                sizes=request.sizes,
                feeds=request.given.feeds if request.given else None,
                cluster=cluster,
                progress=display.show,
            )
    except KeyboardInterrupt:
        _conclude(display, plot, as_json, is_interrupted=True)
        remark(f"interrupted: the same command goes on from what {request.tuning} holds")
        raise
    _conclude(display, plot, as_json, is_interrupted=False)
    if not as_json:
        say(f"compile it with the same options and --tuning {request.tuning}")


def _conclude(
    display: TuningDisplay, plot: Path | None, as_json: bool, is_interrupted: bool
) -> None:
    outcome, lines = display.report, []
    if outcome.before is not None:
        curve = [*plot_as_text(outcome.history), ""] if is_terminal(sys.stdout) else []
        lines = [*display.rows_as_text(), "", *curve, str(outcome)]
        if plot:
            with writing(plot) as file:
                file.write(plot_as_svg(outcome.history).encode())
    report(as_json, {**_record(outcome), "interrupted": is_interrupted}, lines)


def _record(outcome: TuningReport) -> dict[str, object]:
    kernels = [
        {key: None if value == math.inf else value for key, value in vars(kernel).items()}
        for kernel in outcome.kernels
    ]
    return {
        "before_seconds": outcome.before,
        "after_seconds": outcome.after,
        "speedup": None if outcome.before is None else outcome.speedup,
        "trials": outcome.trials,
        "tuned_kernels": outcome.tuned_kernels,
        "changed_decisions": outcome.changed_decisions,
        "kernels": kernels,
        "history": outcome.history,
    }
