"""The command `profile`."""

from __future__ import annotations

import json
import shutil
import sys

import click

from tensormill.cli import options
from tensormill.cli.bench import seconds_to_measure
from tensormill.cli.describing import array_lines, array_records
from tensormill.cli.output import is_terminal, report
from tensormill.cli.request import ModelRequest


@click.command(short_help="Show each kernel's time and speed.")
@options.model_and_inputs
@seconds_to_measure
@options.as_json
def profile(request: ModelRequest, seconds: float, as_json: bool) -> None:
    """Show each kernel's time and speed, and the model's nodes that it came from.

    MODEL is an .onnx, .pt2 or .mill file, or hf:OWNER/REPO/PATH. Without --input, inputs are made
    up, and open dimensions are 1 or --size.
    """
    model = request.open()
    feeds = request.feeds(model.inputs)
    measured = model.profile(feeds, seconds)
    width = shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None
    record = {"inputs": array_records(feeds), **json.loads(measured.json())}
    report(as_json, record, [*array_lines(feeds), *measured.table(width=width).split("\n")])
