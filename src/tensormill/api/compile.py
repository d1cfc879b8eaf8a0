"""`compile_model`, and the choice of an importer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from tensormill.api.onnx_models import FedGraph, MakeFeeds, compile_onnx, onnx_graph
from tensormill.api.options import CompileOptions
from tensormill.api.pytorch import pytorch_graph
from tensormill.base.files import PathLike
from tensormill.base.memory import needing_memory
from tensormill.driver import build_model
from tensormill.driver.kernels import Progress
from tensormill.driver.models import input_specs
from tensormill.frontend.common import SourceNames
from tensormill.frontend.onnx.signature import Shapes
from tensormill.runtime.model import Model
from tensormill.schedule.database import Database
from tensormill.target import Target


def compile_model(
    model: PathLike | onnx.ModelProto | Any,
    target: str | Target = "llvm",
    shapes: Shapes | None = None,
    threads: int | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    constants: Mapping[str, Any] | None = None,
    exact: bool = False,
    quantize: str | None = None,
    tuning: PathLike | Database | None = None,
    progress: Progress | None = None,
) -> Model:
    """Compile an ONNX model: a path, `hf:OWNER/REPO/PATH`, or a loaded model.

    A `.pt2` file or an `ExportedProgram` of PyTorch will do too, and so will a module, which
    `torch.export` traces with `example_inputs` and `dynamic_shapes`.
    Dimensions that the model leaves open stay open, unless `shapes` gives an input's shape.
    The inputs in `constants` get those values, and need no feeding. If some other input decides
    axes or ranks, the model is compiled for each value of that input as it comes.
    With `exact`, no convolution uses Winograd's method, no scale is folded into weights, no
    transposed convolution spreads a NaN, and `quantize` leaves the data in floats.
    `quantize` is "q8" or "q4": the bits for each weight of a matmul or of a table.
    `tuning` is a database that `tune_model` has written; the kernels that it knows are tuned.
    `progress` is told how many kernels are ready, and how many there are.
    """
    options = CompileOptions(
        target, shapes, threads, example_inputs=example_inputs, dynamic_shapes=dynamic_shapes,
        constants=constants, exact=exact, quantize=quantize, tuning=tuning,
    )  # fmt: skip
    return compile_with(model, options, progress)


@needing_memory("compile the model")
def compile_with(model: Any, options: CompileOptions, progress: Progress | None) -> Model:
    with options.in_force():
        graph = pytorch_graph(model, options)
        if graph is None:
            return compile_onnx(model, options, progress)
        return build_model(options.quantized(graph), options.target, options.threads, progress)


def imported_graph(
    model: Any, options: CompileOptions, make_feeds: MakeFeeds, names: SourceNames | None = None
) -> FedGraph:
    """For a tool that runs the passes itself. `names` is filled with the model's tensors."""
    graph = pytorch_graph(model, options, names)
    if graph is None:
        return onnx_graph(model, options, make_feeds, names)
    return FedGraph(graph, {}, make_feeds(input_specs(graph["main"])))
