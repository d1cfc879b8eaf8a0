"""The command `inspect`."""

from __future__ import annotations

from pathlib import Path

import click

from tensormill.base.errors import TVMError
from tensormill.cli import options
from tensormill.cli.describing import signature_lines, signature_record
from tensormill.cli.failures import UsageError, fail
from tensormill.cli.output import counted, report, say
from tensormill.cli.request import ModelRequest


@click.command(short_help="Show what a model holds, and whether it compiles.")
@options.model
@options.destination("--graph", metavar="FILE", help="Draw the graph in an .svg or .dot file.")
@options.as_json
def inspect(request: ModelRequest, graph: Path | None, as_json: bool) -> None:
    """Show a model's inputs, outputs, parameters and operators, and whether it compiles.

    MODEL is an .onnx, .pt2 or .mill file, or hf:OWNER/REPO/PATH.
    """
    if graph:
        request.require_source("draw")
        if graph.suffix.lower() not in (".svg", ".dot"):
            raise UsageError(f"--graph writes an .svg or a .dot file, not {graph}")
    is_onnx = not (request.is_compiled or request.name.lower().endswith(".pt2"))
    found = _look_into_onnx(request, as_json) if is_onnx else {}
    try:
        if graph:
            _draw(request, graph, as_json)
            found["files"] = [graph]
        model = request.open(to_run=False)
    except TVMError as error:
        fail(error, as_json, found)
    lines = [] if is_onnx else [*signature_lines(model)]
    if dependence := getattr(model, "dependence", None):
        lines.append(f"it is compiled as it runs, since its code depends on {dependence}")
        lines.append("give those with --constant and --shape to see whether all of it compiles")
    else:
        state = "it is compiled" if request.is_compiled else "it compiles"
        lines.append(f"{state}: {counted(len(model.kernels), 'kernel call')}")
    verdict = {"kernel_calls": None if dependence else len(model.kernels), "depends_on": dependence}
    report(as_json, {**found, **signature_record(model), **verdict}, lines)


def _draw(request: ModelRequest, path: Path, as_json: bool) -> None:
    from tensormill.explain import draw_graph

    draw_graph(request.name, shapes=request.shapes, constants=request.constants).save(path)
    if not as_json:
        say(f"wrote {path}")


def _look_into_onnx(request: ModelRequest, as_json: bool) -> dict[str, object]:
    """People see this at once, while the model compiles."""
    from tensormill.api.onnx_models import open_onnx
    from tensormill.api.summary import Summary

    summary = Summary.of(open_onnx(request.name))
    if not as_json:
        say(*summary.lines())
    return summary.record()
