"""The graph functions of a module as plain nodes and edges, which hold no weights."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tensormill import relax
from tensormill.ir import GlobalVar, IRModule, Op
from tensormill.ir.span import places_of
from tensormill.relax import expr as e
from tensormill.relax.host.functions import OUTPUT_NAMES
from tensormill.relax.op.builtin import ASSERT_SHAPE, CALL_TIR, CALL_TIR_INPLACE
from tensormill.tir import IntImm, PrimFunc

Kind = Literal["input", "output", "operator", "weighted", "kernel", "control", "part"]

_SCRIPT_NOISE = re.compile(r"\bT\.(?:int64\((-?\d+)\))?")  # T.max(n, T.int64(0)) is max(n, 0)


class Region(NamedTuple):
    """A function, a branch or the body of a loop."""

    number: int
    title: str


@dataclass(eq=False)
class GraphNode:
    kind: Kind
    title: str
    result: str = ""  # its dtype and shape
    origins: tuple[str, ...] = ()  # the nodes of the user's model that it comes from
    variable: str = ""
    weights: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    inputs: list[GraphNode] = field(default_factory=list)
    regions: tuple[Region, ...] = ()  # the outermost first


class Graph:
    """`nodes` come after their inputs. Tuples, aliases and checks of sizes have no node."""

    def __init__(self, mod: IRModule) -> None:
        self.nodes: list[GraphNode] = []
        reader = _Reader(self.nodes, set(mod.functions_of(PrimFunc)))
        functions = mod.functions_of(relax.Function)
        for name, func in functions.items():
            reader.function(func, reader.inside((), name) if len(functions) > 1 else ())
        self.nodes += reader.unused
        self.makers = reader.makers


def describe(info: Any) -> str:
    """A StructInfo in few characters, such as float32[n, 64]."""
    match info:
        case relax.TensorStructInfo(shape=None, ndim=rank):
            return f"{info.dtype}[{', '.join('?' * rank) if rank >= 0 else '...'}]"
        case relax.TensorStructInfo():
            return f"{info.dtype}[{', '.join(_extents(info.shape))}]"
        case relax.TupleStructInfo(fields):
            return f"({', '.join(map(describe, fields))})"
        case relax.PrimStructInfo():
            return str(info.dtype)
    return type(info).__name__.removesuffix("StructInfo").lower()


def _extents(shape: Iterable[Any]) -> Iterable[str]:
    return (
        str(extent.value) if isinstance(extent, IntImm) else _SCRIPT_NOISE.sub(r"\1", str(extent))
        for extent in shape
    )


class _Reader:
    def __init__(self, nodes: list[GraphNode], kernels: set[str]) -> None:
        self.nodes, self.kernels = nodes, kernels
        self.makers: dict[e.Expr, list[GraphNode]] = {}  # of each variable
        # An input takes its place just before its first use, so that a fold keeps the two together.
        self.unused: dict[GraphNode, None] = {}
        self._region_count = 0

    def inside(self, regions: tuple[Region, ...], title: str) -> tuple[Region, ...]:
        self._region_count += 1
        return *regions, Region(self._region_count, title)

    def function(self, func: e.Function, regions: tuple[Region, ...]) -> list[GraphNode]:
        for param in func.params:
            node = GraphNode("input", param.name_hint, describe(param.struct_info), regions=regions)
            self.makers[param], self.unused[node] = [node], None
        self._sequence(func.body, regions)
        result = func.body.body
        bound = (binding.value for binding in func.bindings() if binding.var is result)
        fields = getattr(next(bound, result), "fields", [result])
        names = func.attrs.get(OUTPUT_NAMES, ())
        if len(names) != len(fields):
            names = [f"output {at}" for at in range(len(fields))]
        outputs = [
            GraphNode("output", str(name), describe(e.struct_info_of(value)), regions=regions)
            for name, value in zip(names, fields)
        ]
        return [self._add(node, self._sources(value)) for node, value in zip(outputs, fields)]

    def _sequence(self, sequence: e.SeqExpr, regions: tuple[Region, ...]) -> list[GraphNode]:
        for binding in sequence.bindings():
            self.makers[binding.var] = self._binding(binding, regions)
        return self._sources(sequence.body)

    def _binding(self, binding: e.Binding, regions: tuple[Region, ...]) -> list[GraphNode]:
        var, value = binding.var, binding.value
        origins = places_of(getattr(value, "span", None))
        node = GraphNode("control", "", describe(var.struct_info), origins, var.name_hint)
        node.regions = regions
        match value:
            case e.If(cond, then, otherwise):
                node.title, inputs = "if", self._sources(cond)
                inputs += self._sequence(then, self.inside(regions, "if true"))
                inputs += self._sequence(otherwise, self.inside(regions, "if false"))
            case e.While():
                node.title, inputs = "while", self._loop(value, self.inside(regions, "loop"))
            case e.Function():
                node.title = "closure"
                inputs = self.function(value, self.inside(regions, var.name_hint))
            case e.Call(op=callee) if callee is not ASSERT_SHAPE:
                self._describe_call(value, node)
                inputs = self._sources(value)
            case _ if isinstance(binding, e.MatchCast):
                node.title, inputs = "match_cast", self._sources(value)
            case _:
                return self._sources(value)
        return [self._add(node, inputs)]

    def _loop(self, loop: e.While, regions: tuple[Region, ...]) -> list[GraphNode]:
        for var, initial in zip(loop.carried, loop.initial):
            node = GraphNode("control", "carried", describe(var.struct_info), regions=regions)
            node.variable = var.name_hint
            self.makers[var] = [self._add(node, self._sources(initial))]
        return self._sequence(loop.cond, regions) + self._sequence(loop.body, regions)

    def _describe_call(self, call: e.Call, node: GraphNode) -> None:
        is_through = call.op is CALL_TIR or call.op is CALL_TIR_INPLACE
        callee = call.args[0] if is_through else call.op
        constants = [x.struct_info for x in e.operands(call) if isinstance(x, e.Constant)]
        node.weights = [describe(info) for info in constants]
        node.kind = "weighted" if any(info.ndim > 1 for info in constants) else "operator"
        if isinstance(callee, Op):
            node.title = callee.name.removeprefix("relax.")
        else:
            node.title = getattr(callee, "name_hint", None) or getattr(callee, "global_symbol", "")
        if isinstance(callee, GlobalVar) and callee.name_hint in self.kernels:
            node.kind = "kernel"
        for each in getattr(call.attrs, "node_fields", ()):
            if (value := getattr(call.attrs, each.name)) is not None:
                node.attributes[each.name] = str(value)

    def _sources(self, value: e.Expr | GlobalVar) -> list[GraphNode]:
        return [node for leaf in e.operands(value) for node in self.makers.get(leaf, ())]

    def _add(self, node: GraphNode, inputs: Sequence[GraphNode]) -> GraphNode:
        node.inputs = list(dict.fromkeys(inputs))
        for source in node.inputs:
            if source in self.unused:
                del self.unused[source]
                self.nodes.append(source)
        self.nodes.append(node)
        return node
