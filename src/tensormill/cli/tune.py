"""The command `tune`."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from tensormill.base.errors import InvalidValueError
from tensormill.base.files import writing
from tensormill.cli.arrays import parse_constants, parse_shapes, parse_sizes, read_npz
from tensormill.cli.common import (
    ConstantOptions,
    OptionalInputs,
    ShapeOptions,
    TargetName,
    Threads,
    is_compiled,
    say,
)
from tensormill.cli.interrupts import INTERRUPTED

_USUAL_SECONDS = 300.0
_START_AND_EXIT = 1.5  # seconds of Python's own


def tune(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An .onnx or .pt2 file, or hf:OWNER/REPO/PATH.")
    ],
    tuning: Annotated[
        Path, typer.Option("--tuning", help="The database to make, or to go on with.")
    ],
    seconds: Annotated[
        float | None, typer.Option(help="For everything. Without --trials, the default is 300.")
    ] = None,
    trials: Annotated[int | None, typer.Option(help="The most schedules to measure.")] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="batch=1", help="Where to time a dimension that stays open."),
    ] = None,
    inputs: OptionalInputs = None,
    target: TargetName = None,
    shape: ShapeOptions = None,
    constant: ConstantOptions = None,
    threads: Threads = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, to share the work.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Where to draw the gain over time.")
    ] = None,
) -> None:
    """Search for faster schedules, which the other commands use when given --tuning."""
    started = time.perf_counter()
    from tensormill.api.tune import tune_model
    from tensormill.cli.plots import plot_as_svg, plot_as_text
    from tensormill.cli.tuning_display import TuningDisplay

    if is_compiled(model):
        raise InvalidValueError(f"{model} is compiled already", hint="tune the model's own file")
    if plot and (plot.suffix.lower() != ".svg" or not plot.parent.is_dir()):
        raise InvalidValueError(f"--plot takes an .svg file in a folder that exists, not {plot}")
    seconds = _USUAL_SECONDS if seconds is None and trials is None else seconds
    if seconds is not None and seconds > 0:  # loading the compiler counts too
        seconds = max(seconds - (time.perf_counter() - started) - _START_AND_EXIT, seconds / 2)
    is_interrupted = False
    with TuningDisplay() as display:
        try:
            tune_model(
                model,
                target or "llvm",
                parse_shapes(shape or ()),
                threads,
                tuning=tuning,
                seconds=seconds,
                trials=trials,
                sizes=parse_sizes(size or ()),
                inputs=read_npz(inputs) if inputs else None,
                cluster=cluster,
                constants=parse_constants(constant or ()),
                progress=display.show,
            )
        except KeyboardInterrupt:
            is_interrupted = True
    if (report := display.report).before is not None:
        say(
            "\n".join([*display.rows_as_text(), "", *plot_as_text(report.history), "", str(report)])
        )
        if plot:
            with writing(plot) as file:
                file.write(plot_as_svg(report.history).encode())
    if is_interrupted:
        say(f"interrupted: the same command goes on from what {tuning} holds", to=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    say(f"compile it with the same options and --tuning {tuning}")
