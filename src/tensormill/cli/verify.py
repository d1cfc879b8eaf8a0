"""The command `verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensormill.cli import options
from tensormill.cli.describing import (
    array_line,
    array_lines,
    array_record,
    array_records,
    tensors_in,
)
from tensormill.cli.failures import FailedCheckError, UsageError, fail
from tensormill.cli.output import progress_bar, report, say
from tensormill.cli.request import ModelRequest


@click.command(short_help="Check a model against the reference, kernel by kernel.")
@options.model_and_inputs
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.0,
    metavar="SHARE",
    help="Allow each kernel's floats this relative error, if that is more than their dtype's.",
)
@click.option(
    "--tensor",
    "tensors",
    multiple=True,
    metavar="NAME",
    help="Show an intermediate tensor, by its name in the model. May be repeated.",
)
@options.output("An .npz file for the tensors of --tensor, or .npy for just one.")
@options.as_json
def verify(
    request: ModelRequest,
    tolerance: float,
    tensors: tuple[str, ...],
    output: Path | None,
    as_json: bool,
) -> None:
    """Run a model beside the reference evaluation. Name the first kernel that departs from it, and
    the node where a NaN or an infinity begins.

    MODEL is an .onnx or .pt2 file, or hf:OWNER/REPO/PATH. Without --input, inputs are made up, and
    open dimensions are 1 or --size.
    """
    request.require_source("verify")
    if output and not tensors:
        raise UsageError("--output has nothing to write", hint="name a tensor with --tensor")
    with progress_bar("optimising the graph") as progress:
        from tensormill.cli.array_files import write_arrays
        from tensormill.debug import debug_model

        settings = {**request.compile_arguments, "progress": progress, "tolerance": tolerance}
        run = debug_model(request.name, request.feeds, **settings)
    found, wanted = run.verify(), {name: run[name] for name in tensors}
    if output:
        write_arrays(output, wanted)
    shown = [(name, array, _figures(array)) for name, array in tensors_in(wanted)]
    record = {
        "inputs": array_records(run.feeds),
        "passed": bool(found),
        **vars(found),
        "tensors": [array_record(name, array) | figures for name, array, figures in shown],
        "files": [output] if output else [],
    }
    lines = [*array_lines(run.feeds), *found.lines(), *(_tensor_line(*each) for each in shown)]
    lines += [f"wrote {output}"] if output else []
    if found:
        report(as_json, record, lines)
        return
    if not as_json:
        say(*lines)
    fault = "departs from the reference" if found.departure else "gives a NaN or an infinity"
    fail(FailedCheckError(f"the compiled model {fault}"), as_json, record)


def _figures(array: Any) -> dict[str, Any]:
    """Those of the finite elements, and the number of the others."""
    import numpy as np

    numbers = np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    figures = {x: getattr(finite, x)() if finite.size else None for x in ("min", "mean", "max")}
    return {**figures, "nonfinite": array.size - finite.size}


def _tensor_line(name: str, array: Any, figures: dict[str, Any]) -> str:
    parts = (f"{label} {number:.7g}" for label, number in figures.items() if number is not None)
    return f"{array_line(name, array)}, {', '.join(parts)}"
