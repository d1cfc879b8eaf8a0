"""The command `run`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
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
from tensormill.cli.output import report, say, say_json
from tensormill.cli.request import ModelRequest

_MOST_SHOWN = 100  # a larger array is shown by its corners


@click.command(short_help="Run a model once, on inputs from files.")
@options.request(*options.COMPILING, options.given_inputs)
@options.output("An .npz file for the outputs, or .npy for just one. Without it they are printed.")
@options.as_json
def run(request: ModelRequest, output: Path | None, as_json: bool) -> None:
    """Run a model once, on inputs from files.

    MODEL is an .onnx, .pt2 or .mill file, or hf:OWNER/REPO/PATH.
    """
    from tensormill.cli.array_files import write_arrays

    model = request.open()
    outputs = model.run(request.feeds(model.inputs))
    if output is not None:
        write_arrays(output, outputs)
        record = {"files": [output], "outputs": array_records(outputs)}
        report(as_json, record, [f"wrote {output}", *(f"  {x}" for x in array_lines(outputs))])
    elif as_json:
        records = [{**array_record(name, x), "values": x} for name, x in tensors_in(outputs)]
        say_json({"files": [], "outputs": records})
    else:
        say(*_lines_with_values(outputs))


def _lines_with_values(outputs: Mapping[str, Any]) -> Iterator[str]:
    import numpy as np

    for name, array in tensors_in(outputs):
        yield array_line(name, array)
        values = np.array2string(array, max_line_width=98, threshold=_MOST_SHOWN)
        yield from textwrap.indent(values, "  ").splitlines()
