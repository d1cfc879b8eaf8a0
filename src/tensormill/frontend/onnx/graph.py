"""From an ONNX model to a Relax function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.base.memory import needing_memory
from tensormill.frontend.common import PARAMS, SourceNames
from tensormill.frontend.onnx import signature
from tensormill.frontend.onnx.builder import GraphBuilder
from tensormill.frontend.onnx.coverage import opsets_of, require_supported, used_nodes
from tensormill.frontend.onnx.functions import local_functions
from tensormill.frontend.onnx.measuring import require_within_limits
from tensormill.frontend.onnx.scope import Context, Scope
from tensormill.frontend.onnx.signature import Shapes
from tensormill.frontend.onnx.source import OnnxSource
from tensormill.frontend.onnx.values import Listed, Value
from tensormill.ir import IRModule
from tensormill.relax import Constant, Expr, Var
from tensormill.relax.analysis.calls import NUM_INPUT
from tensormill.relax.host import OUTPUT_NAMES
from tensormill.relax.transform.dataflow import in_dataflow_blocks
from tensormill.runtime.tensor_spec import TensorSpec

_INDEX_TYPES = ("int32", "int64")
_RESIZES = ("Resize", "Upsample")


class Imported(NamedTuple):
    """A module, and those of the model's inputs and outputs that are several tensors in it."""

    mod: IRModule
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


@needing_memory("import the model")
def from_onnx(
    model: onnx.ModelProto | OnnxSource,
    shape_dict: Shapes | None = None,
    dtype_dict: str | Mapping[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
    *,
    constants: Mapping[str, Any] | None = None,
) -> IRModule:
    """A module whose `main` takes the model's inputs, and returns its output or a tuple of them.

    `dtype_dict` and `opset` override what the model says; a lone dtype has no effect, as in TVM.
    With `keep_params_in_input` the weights follow the inputs, and `detach_params` gives their data.
    The inputs in `constants` get those values, and are no parameters. An output that is a sequence
    of known length is a tuple; for other sequences and for optionals see `runtime.tensor_spec`.
    """
    if not isinstance(model, onnx.ModelProto | OnnxSource):
        hint = "read a file with onnx.load"
        raise InvalidTypeError(f"expected an ONNX model, not a {type(model).__name__}", hint=hint)
    return import_model(
        model if isinstance(model, OnnxSource) else OnnxSource(model),
        shape_dict or {},
        constants or {},
        dtypes=dtype_dict if isinstance(dtype_dict, Mapping) else None,
        opset=opset,
        keeps_weights=keep_params_in_input,
        sanitizes=sanitize_input_names,
        gives_tuples=True,
    ).mod


def import_model(
    source: OnnxSource,
    shapes: Shapes,
    constants: Mapping[str, Any],
    *,
    dtypes: Mapping[str, str] | None = None,
    opset: int | None = None,
    keeps_weights: bool = False,
    sanitizes: bool = False,
    gives_tuples: bool = False,
    source_names: SourceNames | None = None,
) -> Imported:
    """Raises `NeedsInputs` if the model can be imported once more is known of its inputs.

    `source_names` is filled with what each tensor of the model has become.
    """
    graph, builder = source.model.graph, GraphBuilder()
    if source_names is not None:
        source_names.clear()
        builder.source_names = source_names
    if not graph.output:
        raise InvalidValueError("the model has no outputs")
    opsets = _opsets(source.model, opset)
    require_within_limits(source.model)
    require_supported(source.model, opsets)
    scope = Scope(Context(source, builder, local_functions(source.model), opsets), graph)
    inputs = signature.Inputs(graph, shapes, constants, dtypes or {}, sanitizes)
    weights = _weights(scope, source.model, constants) if keeps_weights else {}
    scope.values.update({**inputs.values, **{var.name_hint: var for var in weights}})
    builder.input_names = {x: name for name, x in inputs.values.items() if isinstance(x, Var)}
    attrs: dict[str, object] = {NUM_INPUT: len(inputs.params)}
    with builder.function("main", [*inputs.params, *weights]):
        scope.convert_all(graph.node)
        # A name that is listed twice has two places in a tuple, but one entry in a dict.
        names = [info.name for info in graph.output]
        outputs = [(x, scope.value(x)) for x in (names if gives_tuples else dict.fromkeys(names))]
        results, attrs[OUTPUT_NAMES], specs = _results(builder, outputs, gives_tuples)
        with builder.dataflow():
            result = builder.emit_output(results if results[1:] else results[0])
        builder.emit_func_output(result)
    if keeps_weights:
        attrs[PARAMS] = tuple(weights.values())
    mod = builder.get()
    mod["main"] = in_dataflow_blocks(mod["main"].with_attrs(attrs))
    return Imported(mod, inputs.containers, specs)


def _opsets(model: onnx.ModelProto, override: int | None) -> dict[str, int]:
    opsets = opsets_of(model) | ({} if override is None else {"": override})
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and the newest that is known is {newest}",
            hint="upgrade the onnx package",
        )
    return opsets


def _weights(scope: Scope, model: onnx.ModelProto, given: Mapping[str, Any]) -> dict[Var, Constant]:
    """The initializers but for those that may decide shapes: scalars, indices and scales."""
    resizes = (node for node in used_nodes(model) if node.op_type in _RESIZES)
    fixed = {*given, *(name for node in resizes for name in node.input[1:])}
    every = {name: scope.value(name) for name in scope.initializers if name not in fixed}
    return {
        Var(name, constant.struct_info): constant
        for name, constant in every.items()
        if constant.array.ndim and constant.array.dtype not in _INDEX_TYPES
    }


def _results(
    builder: GraphBuilder, outputs: Sequence[tuple[str, Value]], gives_tuples: bool
) -> tuple[list[Any], tuple[str, ...], dict[str, TensorSpec]]:
    """What `main` returns, a name for each tensor in that, and the outputs that are no tensors."""
    results: list[Any] = []
    names: list[str] = []
    specs = {}
    for name, value in outputs:
        tensors: Sequence[Expr]
        if isinstance(value, Expr):
            tensors = [value]
        elif isinstance(value, Listed) and gives_tuples:
            tensors = value.items
        else:
            specs[name], tensors = signature.container_output(builder, name, value)
        results.append(value if isinstance(value, Expr) else tuple(tensors))
        names += signature.part_names(name, len(tensors))
    return results, tuple(names), specs
