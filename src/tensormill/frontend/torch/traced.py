"""From a module that `torch.fx` has traced to a Relax function, by way of `torch.export`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.frontend.torch.claims import Claims
from tensormill.frontend.torch.exported import ProgramImporter
from tensormill.frontend.torch.importer import CustomConverters
from tensormill.frontend.torch.model import export
from tensormill.frontend.torch.symbols import formula_of
from tensormill.ir import IRModule
from tensormill.relax import BlockBuilder
from tensormill.tir import SizeVar, op

_EXAMPLE_SIZE = 32  # of the first open dimension; room for the usual windows and strides


def from_fx(
    model: fx.GraphModule,
    input_info: Sequence[tuple[Sequence[Any], Any]],
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: CustomConverters | None = None,
) -> IRModule:
    """A module whose `main` returns what `model` does. `input_info` has each shape and dtype.

    A size may be a `tir.Var` or a name. With `keep_params_as_input` the parameters follow the
    inputs, sorted by name. `custom_convert_map` has a `function(node, importer)` for the names of
    functions and methods, and for the classes of modules. As in TVM, layers such as dropout are
    converted for inference, whichever mode they are in.
    """
    if not isinstance(model, fx.GraphModule):
        hint = "torch.fx.symbolic_trace makes one of a module"
        raise InvalidTypeError(f"expected a GraphModule, not a {type(model).__name__}", hint=hint)
    importer = _importer(model, input_info, custom_convert_map or {})
    return importer.module(
        importer.outputs(may_change_inputs=True),
        keeps_weights=keep_params_as_input,
        unwraps=unwrap_unit_return_tuple or importer.program.call_spec.out_spec.is_leaf(),
        binds_tuple=not no_bind_return_tuple,
    )


def dynamo_capture_subgraphs(
    model: Any, *args: Any, keep_params_as_input: bool = False, **kwargs: Any
) -> IRModule:
    """Runs `model`. Each graph that `torch.compile` finds becomes `subgraph_0`, and so on.

    The parameters of each are in PyTorch's order, and among them are the weights that it lifts.
    """
    graphs = []

    def record(graph: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> Any:
        graphs.append((graph, [(x.shape, x.dtype) for x in inputs]))
        return graph.forward

    torch.compiler.reset()
    with torch.no_grad():
        torch.compile(model, backend=record, dynamic=False)(*args, **kwargs)
    builder = BlockBuilder()
    builder.notes_source_lines = False
    for number, (graph, input_info) in enumerate(graphs):
        importer = _importer(graph, input_info, {})
        importer.block_builder = builder
        outputs = importer.outputs(may_change_inputs=True)
        importer.module(outputs, keep_params_as_input, unwraps=True, name=f"subgraph_{number}")
    return builder.get()


def _importer(
    model: fx.GraphModule, input_info: Sequence[tuple[Sequence[Any], Any]], custom: CustomConverters
) -> ProgramImporter:
    variables: dict[Any, Any] = {}
    shapes = [[_size(size, variables) for size in shape] for shape, _ in input_info]
    sizes = {variable: _EXAMPLE_SIZE + at for at, variable in enumerate(variables.values())}
    examples = [
        torch.zeros([sizes.get(size, size) for size in shape], dtype=torch_dtype(dtype))
        for shape, (_, dtype) in zip(shapes, input_info)
    ]
    dynamic = torch.export.Dim.DYNAMIC
    open_axes = [{at: dynamic for at, size in enumerate(s) if size in sizes} for s in shapes]
    with _in_eval_mode(model), Claims(model, custom) as claims:
        program = export(claims.model, examples, open_axes if sizes else None)
        importer = ProgramImporter(program, claims.converters)
    importer.inputs = {f"inp_{at}": source for at, source in enumerate(importer.inputs.values())}
    importer.sources.sort(key=lambda source: source[1].target or "")
    for source, shape in zip(importer.inputs.values(), shapes):
        for traced, size in zip(map(formula_of, source.meta["val"].shape), shape):
            if traced.is_Symbol:
                importer.symbols.known.setdefault(traced, size)
    return importer


@contextmanager
def _in_eval_mode(model: fx.GraphModule) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _size(given: Any, variables: dict[Any, Any]) -> Any:
    """A number, or a variable of ours, which is the same for equal names."""
    if isinstance(given, str):
        return variables.setdefault(given, SizeVar(given, INT64))
    number = op.const_int(op.int64(given))
    return variables.setdefault(given, op.int64(given)) if number is None else number


def torch_dtype(given: Any) -> torch.dtype:
    name = str(given).removeprefix("torch.")
    if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
        raise InvalidValueError(f"PyTorch has no dtype {name!r}")
    return dtype
