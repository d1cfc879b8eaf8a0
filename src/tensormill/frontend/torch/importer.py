"""From the nodes of a functional graph of ATen operators to the bindings of a Relax function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from tensormill.base.errors import TVMError, UnsupportedError, located
from tensormill.frontend.torch.complex_numbers import COMPLEX_CONVERTERS, Complex, constant_of
from tensormill.frontend.torch.control_flow import CONTROL_FLOW
from tensormill.frontend.torch.node import CONVERTERS, Converter, Node, rank_of, shape_of
from tensormill.frontend.torch.symbols import SYMBOLIC, Symbols, formula_of
from tensormill.frontend.torch.tensors import dtype_from
from tensormill.ir import Span
from tensormill.relax import BlockBuilder, Constant, Expr, TensorStructInfo, Var
from tensormill.tir import PrimExpr, op

CustomConverters = Mapping[Any, Callable[..., Any]]

# The traced result has these, or they change no value.
_SETTLED = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def name_of(call: fx.Node) -> str:
    return str(call.target) if hasattr(call.target, "_schema") else call.target.__name__


def is_number(call: fx.Node) -> bool:
    return isinstance(call.meta.get("val"), (*SYMBOLIC, int, float))


def tensors_in(traced: Any) -> list[torch.Tensor]:
    listed = traced if isinstance(traced, list | tuple) else [traced]
    return [each for each in listed if isinstance(each, torch.Tensor)]


def tensors_around(call: fx.Node) -> list[torch.Tensor]:
    """Its results and its operands."""
    return [x for node in (call, *call.all_input_nodes) for x in tensors_in(node.meta.get("val"))]


class Importer:
    """`env`, `block_builder`, `retrieve_args` and `shape_of` are for TVM's custom converters."""

    may_draw = True  # whether random numbers may come from a generator of ours

    def __init__(self, custom: CustomConverters | None = None) -> None:
        self.block_builder = BlockBuilder()
        self.block_builder.notes_source_lines = False
        self.symbols = Symbols()
        self.env: dict[fx.Node, Any] = {}
        self.refused: dict[fx.Node, TVMError] = {}
        self._custom = custom or {}

    def retrieve_args(self, call: fx.Node) -> Any:
        return self.values(call.args)

    @staticmethod
    def shape_of(tensor: Any) -> Any:
        return tensor.struct_info.shape if isinstance(tensor, Expr) else tensor.shape

    def values(self, args: Any) -> Any:
        return fx.map_arg(args, self._value)

    def _value(self, source: fx.Node) -> Any:
        """Arithmetic on sizes is not converted step by step: the trace has its formula."""
        if source in self.env:
            return self.env[source]
        if source.op == "get_attr":
            held = operator.attrgetter(source.target)(source.graph.owning_module)
            is_graph = isinstance(held, fx.GraphModule)
            return self.env.setdefault(source, held if is_graph else constant_of(held))
        if not is_number(source):
            raise UnsupportedError(f"the value {source.name!r} is no tensor and no number")
        number = self.symbols[source.meta["val"]]
        return (
            getattr(number, "value", number) if formula_of(source.meta["val"]).is_Atom else number
        )

    def convert(self, calls: Iterable[fx.Node]) -> None:
        """A call that cannot be converted goes into `refused`, so that one pass finds them all."""
        outer = self.block_builder.span
        for call in calls:
            self.block_builder.span = span = Span(describe(call))
            try:
                with located(span):
                    self._convert(call)
            except TVMError as error:
                self.refused[call] = error
                self.env[call] = self._stand_in(call.meta.get("val"))
        self.block_builder.span = outer

    def inline(self, module: fx.GraphModule, operands: Sequence[Any]) -> list[Any]:
        """Convert the graph of a branch or of a loop, and give its results."""
        graph = module.graph
        self.env.update(zip(graph.find_nodes(op="placeholder"), operands))
        self.convert(call for call in graph.nodes if call.op == "call_function")
        results = self.values(graph.output_node().args[0])
        return list(results) if isinstance(results, list | tuple) else [results]

    def _convert(self, call: fx.Node) -> None:
        if custom := self._custom.get(call.target.__name__):
            self.env[call] = self.block_builder.leaf(custom(call, self))
        elif call.target is operator.getitem:
            self._select(call)
        elif call.target in CONTROL_FLOW:
            operands = self.values(call.args)
            self.env[call] = CONTROL_FLOW[call.target](self, self._node(call), *operands)
        elif converter := _converter_for(call):
            self._apply(converter, call)
        elif not is_number(call):
            raise UnsupportedError("there is no converter for this operator")

    def _select(self, call: fx.Node) -> None:
        if call.users:
            results, position = self.values(call.args)
            self.env[call] = results[position]

    def _node(self, call: fx.Node) -> Node:
        return Node(call, self.block_builder, self.symbols, self.may_draw)

    def _apply(self, converter: Converter, call: fx.Node) -> None:
        for tensor in tensors_around(call):
            dtype_from(tensor.dtype.to_real())
            if tensor.layout != torch.strided:
                raise UnsupportedError("sparse tensors are not supported")
        node, traced = self._node(call), call.meta.get("val")
        args, options = self._arguments(call)
        result = converter(node, *args, **options)
        if isinstance(traced, torch.Tensor):
            result = self._as_traced(node, result, traced)
        elif isinstance(traced, list | tuple):
            result = [
                self._as_traced(node, result[at], each) if node.uses(at) else None
                for at, each in enumerate(traced)
            ]
        self.env[call] = result

    def _arguments(self, call: fx.Node) -> tuple[list[Any], dict[str, Any]]:
        args, options = [], {}
        for at, parameter in enumerate(call.target._schema.arguments):
            given = call.args[at] if at < len(call.args) else parameter.default_value
            given = call.kwargs.get(parameter.name, given)
            value = self.values(given)
            if "float" in str(parameter.type) and isinstance(value, Expr | PrimExpr):
                raise UnsupportedError(f"{parameter.name} must be a constant")
            if not parameter.kwarg_only:
                args.append(value)
            elif parameter.name not in _SETTLED:
                options[parameter.name] = value
        return args, options

    def _as_traced(self, node: Node, result: Any, traced: torch.Tensor) -> Any:
        """`result` in PyTorch's dtype. Its sizes name the symbols that depend on data."""
        if isinstance(result, Complex):
            return Complex(*(self._as_traced(node, x, traced) for x in (result.real, result.imag)))
        result = node.tensor(result, dtype_from(traced.dtype.to_real()))
        sizes = list(zip(map(formula_of, traced.shape), shape_of(result)))
        differs = (size.is_Integer and op.const_int(own) not in (None, size) for size, own in sizes)
        if rank_of(result) != traced.ndim or any(differs):
            raise UnsupportedError(f"the result is {result.struct_info}, not {tuple(traced.shape)}")
        for size, own in sizes:
            if size.is_Symbol:
                self.symbols.known.setdefault(size, own)
        return result

    def _stand_in(self, traced: Any) -> Any:
        """Something for the later calls to be tried on."""
        if isinstance(traced, list | tuple):
            return [self._stand_in(each) for each in traced]
        if not isinstance(traced, torch.Tensor):
            return Constant(np.zeros(()))
        for size in traced.shape:
            self.symbols.define(size)
        try:
            part = Var("refused", self.symbols.struct_info(traced, traced.dtype.to_real()))
        except UnsupportedError:
            part = Var("refused", TensorStructInfo([1] * traced.ndim, "float32"))
        return Complex(part, part) if traced.is_complex() else part


def _converter_for(call: fx.Node) -> Converter | None:
    if not any(tensor.is_complex() for tensor in tensors_around(call)):
        return CONVERTERS.get(call.target)
    if call.target in CONVERTERS and call.target not in COMPLEX_CONVERTERS:
        raise UnsupportedError("this operator is not converted for complex tensors")
    return COMPLEX_CONVERTERS.get(call.target)


def describe(call: fx.Node) -> str:
    modules = [path for path, _ in call.meta.get("nn_module_stack", {}).values() if path]
    return f"{name_of(call)} node {call.name!r}" + (f" of {modules[-1]}" if modules else "")


def listing(refused: Mapping[fx.Node, TVMError]) -> str:
    """A line for each operator and reason."""
    nodes: dict[tuple[str, str], list[str]] = {}
    for call, error in refused.items():
        reason = error.message + (f"; {error.hint}" if error.hint else "")
        nodes.setdefault((name_of(call), reason), []).append(repr(call.name))
    return "\n".join(
        f"  {name} (node {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}): {reason}"
        for (name, reason), names in nodes.items()
    )
