"""The command `profile`."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

import click

from tensormill.base.files import writing
from tensormill.cli import options
from tensormill.cli.bench import seconds_to_measure
from tensormill.cli.describing import array_lines, array_records
from tensormill.cli.output import is_terminal, report
from tensormill.cli.request import ModelRequest


@click.command(short_help="Show each kernel's time and speed.")
@options.model_and_inputs
@seconds_to_measure
@options.destination(
    "--trace", metavar="PATH", help="Also write a Chrome trace, which ui.perfetto.dev opens."
)
@options.as_json
def profile(request: ModelRequest, seconds: float, trace: Path | None, as_json: bool) -> None:
    """Show each kernel's time and speed, and the model's nodes that it came from.

    MODEL is an .onnx, .pt2 or .mill file, or hf:OWNER/REPO/PATH. Without --input, inputs are made
    up, and open dimensions are 1 or --size.
    """
    model = request.open()
    feeds = request.feeds(model.inputs)
    measured = model.profile(feeds, seconds)
    if trace:
        with writing(trace) as file:
            file.write(measured.chrome_trace().encode())
    width = shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None
    files = [trace] if trace else []
    record = {"inputs": array_records(feeds), **json.loads(measured.json()), "files": files}
    table = measured.table(width=width).split("\n")
    report(as_json, record, [*array_lines(feeds), *table, *(f"wrote {path}" for path in files)])
