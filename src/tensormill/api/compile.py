"""`compile_model`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import onnx

from tensormill.api.onnx_models import compile_onnx
from tensormill.api.pytorch import pytorch_graph
from tensormill.base.errors import FileError, InvalidTypeError
from tensormill.base.files import PathLike
from tensormill.base.host import thread_count
from tensormill.driver import build_model
from tensormill.driver.kernels import Progress
from tensormill.driver.pipeline import INEXACT_PASSES
from tensormill.frontend.onnx.signature import Shapes
from tensormill.ir.transform import PassContext
from tensormill.relax.transform import QuantizeWeights
from tensormill.runtime.model import Model
from tensormill.schedule.database import Database, open_database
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
    With `exact`, no convolution uses Winograd's method, no scale is folded into weights, and
    `quantize` leaves the data in floats.
    `quantize` is "q8" or "q4": the bits for each weight of a matmul or of a table.
    `tuning` is a database that `tune_model` has written; the kernels that it knows are tuned.
    `progress` is told how many kernels are ready, and how many there are.
    """
    target, threads = Target(target), thread_count(threads)
    require_dicts(shapes, constants)
    first = None if quantize is None else QuantizeWeights(quantize)
    with passes_for(exact), nullcontext() if tuning is None else database_at(tuning):
        graph = pytorch_graph(model, shapes or {}, example_inputs, dynamic_shapes, constants)
        if graph is not None:
            return build_model(first(graph) if first else graph, target, threads, progress)
        return compile_onnx(model, target, shapes, constants, threads, progress, quantize)


def require_dicts(shapes: object, constants: object) -> None:
    for name, option, entry in (("shapes", shapes, "shape"), ("constants", constants, "array")):
        if not isinstance(option, Mapping | None):
            raise InvalidTypeError(f"{name} must be a dict from input name to {entry}")


def passes_for(exact: bool) -> AbstractContextManager[object]:
    return PassContext.current().without(INEXACT_PASSES) if exact else nullcontext()


def database_at(tuning: PathLike | Database, create: bool = False) -> Database:
    if isinstance(tuning, Database):
        return tuning
    if not isinstance(tuning, str | os.PathLike):
        raise InvalidTypeError(f"tuning is a path or a Database, not a {type(tuning).__name__}")
    if not create and not os.path.exists(tuning):
        raise FileError(
            f"there is no tuning database at {os.fspath(tuning)}",
            hint="`tensormill tune` and tune_model make one",
        )
    return open_database(tuning, create)
