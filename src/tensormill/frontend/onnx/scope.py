"""The names of one graph or function body, and the conversion of its nodes."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError, UnsupportedError, located
from tensormill.frontend.common import SourceTensor
from tensormill.frontend.onnx import functions
from tensormill.frontend.onnx.builder import GraphBuilder
from tensormill.frontend.onnx.coverage import kind_of, name_of, opsets_of
from tensormill.frontend.onnx.functions import FunctionKey
from tensormill.frontend.onnx.idioms import match_softmax
from tensormill.frontend.onnx.node import CONVERTERS, Node
from tensormill.frontend.onnx.source import OnnxSource
from tensormill.frontend.onnx.validation import (
    MalformedModel,
    checked_schema,
    domain_of,
    require_valid_dtypes,
)
from tensormill.frontend.onnx.values import Value, content_of
from tensormill.ir import Span
from tensormill.relax import Constant, Expr
from tensormill.relax.expr import Tuple

# These take an optional as it is, and a tensor whose rank depends on a branch.
_PASS_ON = ("Identity", "Loop", "Optional", "OptionalGetElement", "OptionalHasElement")


@dataclass(frozen=True)
class Context:
    """What the scopes of one function share."""

    source: OnnxSource
    builder: GraphBuilder
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    opsets: Mapping[str, int]
    calls: tuple[FunctionKey, ...] = ()
    names_nodes: bool = True  # not those of a standard body, which the user has never seen


@dataclass(frozen=True)
class _Refused:
    """An optional output that its converter does not compute."""

    place: Span | None


class Scope:
    def __init__(
        self, context: Context, graph: onnx.GraphProto | None = None, outer: Scope | None = None
    ) -> None:
        self.context = context
        self.values: dict[str, Value | _Refused | None] = {}
        self.initializers = {} if graph is None else initializers_of(graph)
        self._outer = outer
        self._makers: dict[str, onnx.NodeProto] = {}

    def value(self, name: str) -> Any:
        """None for an input of a function that its caller leaves out."""
        if name not in self.values:
            if name in self.initializers:
                self.values[name] = Constant(self.context.source.array(self.initializers[name]))
                self._note(name, SourceTensor(self.values[name]))
            elif self._outer is not None:
                return self._outer.value(name)
            else:
                raise MalformedModel(f"nothing in the graph defines {name!r}")
        if isinstance(value := self.values[name], _Refused):
            raise UnsupportedError(f"the optional output {name!r} is not supported", at=value.place)
        return value

    def convert_all(self, nodes: Sequence[onnx.NodeProto]) -> None:
        builder, outer = self.context.builder, self.context.builder.span
        try:
            for proto in _in_order(nodes):
                if self.context.names_nodes:
                    builder.span = Span(_describe(proto, self.context.calls))
                with located(builder.span):
                    builder.converted += 1  # a body that is an attribute may be used many times
                    limits.NODES.require(builder.converted)
                    self._define(proto, self._results(proto))
                if functions.key_of(proto) not in self.context.functions:
                    self._makers.update(dict.fromkeys(proto.output, proto))
        finally:
            builder.span = outer

    def call(self, graph: onnx.GraphProto, args: Sequence[Value]) -> list[Value]:
        """A branch or a body, which sees the names of this scope."""
        inner = Scope(self.context, graph, self)
        names = [info.name for info in graph.input]
        if len(names) != len(args):
            names = [name for name in names if name not in inner.initializers]
        if len(names) != len(args):
            raise MalformedModel(f"the node's graph has {len(names)} inputs, and gets {len(args)}")
        inner.values.update(zip(names, args))
        inner.convert_all(graph.node)
        return [inner.value(info.name) for info in graph.output]

    def _define(self, proto: onnx.NodeProto, results: Sequence[Value | None]) -> None:
        span = self.context.builder.span
        for position, name in enumerate(proto.output):
            if name in self.values or (name and name in self.initializers):
                raise MalformedModel(f"{name!r} is defined twice")
            if name:
                result = results[position] if position < len(results) else None
                self.values[name] = _Refused(span) if result is None else result
                self._note(name, SourceTensor(result, str(span), proto.input))

    def _note(self, name: str, tensor: SourceTensor) -> None:
        """The names inside a function are left out, since each of its calls has them."""
        names = self.context.builder.source_names
        if names is not None and not self.context.calls:
            names.setdefault(name, []).append(tensor)

    def _results(self, proto: onnx.NodeProto) -> Sequence[Value | None]:
        context, builder = self.context, self.context.builder
        inputs = [self.value(name) if name else None for name in proto.input]
        if (key := functions.key_of(proto)) in context.functions:
            return self._expand(context.functions[key], proto, inputs, context.names_nodes)
        opset = context.opsets.get(domain_of(proto), 0 if not domain_of(proto) else 1)
        schema = checked_schema(proto, opset)
        if proto.op_type not in _PASS_ON:
            inputs = [None if value is None else content_of(builder, value) for value in inputs]
            for tensor in inputs:
                if isinstance(tensor, Expr):
                    builder.require_rank(tensor)
        if schema is not None:
            require_valid_dtypes(schema, opset, inputs)
        elif not all(isinstance(value, Expr | None) for value in inputs):
            raise InvalidTypeError("the operator takes only tensors")
        if whole := match_softmax(proto, self._makers, self.value):
            return [builder.apply(*whole)]
        if kind_of(proto) not in CONVERTERS:
            body = functions.has_body(schema) and functions.standard_body(
                schema, opset, proto, inputs
            )
            if not body:
                raise UnsupportedError(f"this use of {kind_of(proto)} is not supported")
            return self._expand(body, proto, inputs, names_nodes=False)
        node = Node(proto, inputs, opset, builder, context.source, self.call)
        results = CONVERTERS[kind_of(proto)](node)
        if node.unread:
            raise UnsupportedError(f"the attribute {next(iter(node.unread))!r} is not supported")
        if isinstance(results, Tuple):
            return results.fields
        return results if isinstance(results, list | tuple) else [results]  # type: ignore[list-item]

    def _expand(
        self,
        function: onnx.FunctionProto,
        caller: onnx.NodeProto,
        inputs: Sequence[Value | None],
        names_nodes: bool,
    ) -> list[Value | None]:
        context, key = self.context, functions.key_of(caller)
        if key in context.calls and key in context.functions:
            raise MalformedModel(f"the function {function.name!r} calls itself")
        limits.SCOPES.require(len(context.calls))
        if any(caller.input[len(function.input) :]) or any(caller.output[len(function.output) :]):
            raise MalformedModel(
                f"the function {function.name!r} has {len(function.input)} inputs "
                f"and {len(function.output)} outputs, and the node has more"
            )
        opsets, calls = {**context.opsets, **opsets_of(function)}, (*context.calls, key)
        inner = Scope(replace(context, opsets=opsets, calls=calls, names_nodes=names_nodes))
        inner.values.update(zip(function.input, [*inputs, *[None] * len(function.input)]))
        inner.convert_all(functions.bound_nodes(function, caller))
        return [
            inner.value(own) if name else None for own, name in zip(function.output, caller.output)
        ]


def initializers_of(graph: onnx.GraphProto) -> dict[str, Any]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    if len(tensors | sparse) != len(graph.initializer) + len(graph.sparse_initializer):
        raise MalformedModel("two initializers of the model have the same name")
    return tensors | sparse


def _describe(proto: onnx.NodeProto, calls: Sequence[FunctionKey] = ()) -> str:
    place = f" in function {calls[-1][1]!r}" if calls else ""
    return f"{proto.op_type} node {name_of(proto)}{place}"


def _reads(proto: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer names that its branches and bodies use."""
    names = list(proto.input)
    for graph in functions.subgraphs(proto):
        own = {info.name for info in graph.input} | initializers_of(graph).keys()
        own.update(name for inner in graph.node for name in inner.output)
        used = [
            *(x for inner in graph.node for x in _reads(inner)),
            *(x.name for x in graph.output),
        ]
        names += [name for name in used if name not in own]
    return names


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """The nodes with each after those that it reads: as they are, if that is so already."""
    makers = {name: at for at, proto in enumerate(nodes) for name in proto.output if name}
    needs = {
        at: [makers[name] for name in _reads(proto) if name in makers]
        for at, proto in enumerate(nodes)
    }
    if all(maker < at for at, earlier in needs.items() for maker in earlier):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise MalformedModel(
            "the graph has a cycle", at=_describe(nodes[error.args[1][0]])
        ) from None
