"""Recognising a model of PyTorch's, without importing PyTorch for any other."""

from __future__ import annotations

import os
import sys
from typing import Any

from tensormill.api.locate import locate
from tensormill.api.options import CompileOptions
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.extras import import_extra
from tensormill.frontend.common import SourceNames
from tensormill.ir import IRModule


def pytorch_graph(
    model: Any, options: CompileOptions, source_names: SourceNames | None = None
) -> IRModule | None:
    """The graph of a module, an exported program or a `.pt2` file; None for any other model."""
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(model, torch.nn.Module)
    if not is_module and options.traces:
        raise InvalidTypeError("example_inputs and dynamic_shapes are only for a torch.nn.Module")
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".pt2"):
        import_extra("torch", "a .pt2 file")
        model, _ = locate(model)
    elif not is_module and not (torch and isinstance(model, torch.export.ExportedProgram)):
        return None
    if options.constants:
        raise UnsupportedError("constants can be given only for an ONNX model")
    from tensormill.frontend.torch.model import model_graph

    tracing = options.example_inputs, options.dynamic_shapes
    return model_graph(model, options.shapes, *tracing, source_names)
