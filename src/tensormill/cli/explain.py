"""The command `explain`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from tensormill.cli import options
from tensormill.cli.output import counted, progress_bar, report
from tensormill.cli.request import ModelRequest


@click.command(short_help="Write a page that shows what the compiler did to a model.")
@options.model_and_inputs
@options.output("The HTML file to write.", default="report.html", show_default=True)
@options.seconds("How long to measure for.", default=0.3)
@click.option("--no-run", is_flag=True, help="Do not run the model, and leave the times out.")
@options.as_json
def explain(
    request: ModelRequest, output: Path, seconds: float, no_run: bool, as_json: bool
) -> None:
    """Write one page, which works offline, with a model's graph, its kernels and their schedules
    and code, its times, its memory plan, and the IR after each pass.

    MODEL is an .onnx or .pt2 file, or hf:OWNER/REPO/PATH. A .mill file has only its times.
    """
    request.require_flags_apply()
    with progress_bar("optimising the graph") as progress:
        from tensormill.explain import explain_model

        found = explain_model(
            request.name,
            **{**request.compile_arguments, "target": request.target},
            feeds=request.given.feeds if request.given else None,
            sizes=request.sizes,
            seconds=None if no_run else seconds,
            progress=progress,
        )
        found.save(output)
    record = {
        "files": [output],
        "bytes": os.path.getsize(output),
        "calls": len(found.calls),
        "kernels": len(found.kernels),
        "milliseconds": found.profile and found.profile.milliseconds,
        "notes": found.notes,
    }
    counts = f"{counted(len(found.calls), 'call')} of {counted(len(found.kernels), 'kernel')}"
    report(as_json, record, [f"wrote {output}: {counts}", *found.notes])
