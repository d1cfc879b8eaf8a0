"""Cut a graph into regions for us to compile, and the calls between them that PyTorch runs.

Each call gets a stage, no earlier than those of its operands: even for ours, and odd for PyTorch's.
A view has no stage. It is made anew on whichever side needs it, so only fresh, dense tensors leave
a region, and every alias and stride that a caller can see is PyTorch's own.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import fx

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.frontend.torch.control_flow import CONTROL_FLOW
from tensormill.frontend.torch.importer import is_number, tensors_around, tensors_in
from tensormill.frontend.torch.node import CONVERTERS
from tensormill.frontend.torch.symbols import formula_of
from tensormill.frontend.torch.tensors import memory_order


@dataclass(eq=False)
class Region:
    calls: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: list[fx.Node] = field(default_factory=list)


class Partition:
    """`refused` are calls that must stay in PyTorch. It gains those that plainly must."""

    def __init__(self, graph: fx.Graph, refused: dict[fx.Node, TVMError]) -> None:
        self._graph, self._refused = graph, refused
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._definers: dict[sympy.Symbol, fx.Node] = {}
        self._stages: dict[fx.Node, int] = {}
        self._ours: set[fx.Node] = set()
        self._views: set[fx.Node] = set()
        self._assign_stages()
        self.regions = self._regions()
        inputs = {x for region in self.regions.values() for x in region.inputs}
        others = (n for n in graph.nodes if n in inputs or not self._is_formula(n))
        self._theirs = _with_operands(
            (node for node in others if node not in self._ours),
            lambda node: node.all_input_nodes,
            lambda node: node in self._views or node not in self._ours,
        )
        needed = inputs | {x for node in self._theirs for x in node.all_input_nodes}
        for region in self.regions.values():
            region.outputs = [n for n in region.calls if n in needed and n not in self._views]

    def _assign_stages(self) -> None:
        latest = -1  # PyTorch's calls keep their order, since some draw random numbers
        for node in self._graph.nodes:
            if self._is_ours(node):
                self._ours.add(node)
                stage = max((self._stages[x] for x in self._operands(node)), default=-1)
                if _is_view(node) or (
                    node.target is operator.getitem and node.args[0] in self._views
                ):
                    self._views.add(node)
                self._stages[node] = stage if node in self._views else stage + stage % 2
                continue
            stage = max((self._stages[x] for x in node.all_input_nodes), default=-1) | 1
            if tensors_in(node.meta.get("val")) and node.op == "call_function":
                stage = latest = max(stage, latest)
            self._stages[node] = stage
            traced = node.meta.get("val")
            if isinstance(traced, torch.SymInt) and formula_of(traced).is_Symbol:
                self._definers.setdefault(formula_of(traced), node)

    def _is_ours(self, node: fx.Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self._ours
        if node.op != "call_function" or node in self._refused:
            return False
        tensors = tensors_around(node)
        if is_number(node) or (node.target in CONVERTERS and not tensors_in(node.meta.get("val"))):
            return False  # arithmetic on numbers and assertions are nothing to speak of
        if any(tensor.is_complex() for tensor in tensors):
            reason = "it has complex tensors"
        elif node.target in CONTROL_FLOW:
            reason = "only an exported program has its branches and loops compiled"
        elif node.target not in CONVERTERS:
            reason = "there is no converter for this operator"
        elif any(tensor.device.type != "cpu" for tensor in tensors):
            reason = "its tensors are not the CPU's"
        elif not _size_symbols(node) <= self._definers.keys():
            reason = "its sizes depend on data"
        else:
            return True
        self._refused[node] = UnsupportedError(reason)
        return False

    def _is_formula(self, node: fx.Node) -> bool:
        """Whether it is a number that a region can work out from the open sizes."""
        return (
            is_number(node) and formula_of(node.meta["val"]).free_symbols <= self._definers.keys()
        )

    def _operands(self, node: fx.Node) -> list[fx.Node]:
        """What a region needs for this call."""
        symbols, operands = _size_symbols(node), []
        for operand in node.all_input_nodes:
            if self._is_formula(operand):
                symbols |= formula_of(operand.meta["val"]).free_symbols
            else:
                operands.append(operand)
        return [*(self._definers[symbol] for symbol in symbols), *operands]

    def _regions(self) -> dict[int, Region]:
        members: dict[int, list[fx.Node]] = {}
        for node in self._in_order(self._ours - self._views):
            members.setdefault(self._stages[node], []).append(node)
        regions = {}
        for stage, roots in members.items():
            calls = _with_operands(roots, self._operands, self._views.__contains__)
            inputs = {x for call in calls for x in self._operands(call)} - calls
            regions[stage] = Region(self._in_order(calls), self._in_order(inputs))
        return regions

    def _in_order(self, nodes: Collection[fx.Node]) -> list[fx.Node]:
        return sorted(nodes, key=self._places.__getitem__)

    def outer_graph(self, runners: dict[Region, Callable[..., Any]]) -> fx.Graph:
        """PyTorch's calls, with a call of its runner in the place of each region."""
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        end = self._graph.output_node()
        theirs = (self._theirs | set(self._graph.find_nodes(op="placeholder"))) - {end}
        steps: list[tuple[int, int, Any]] = [
            *((self._stages[node] | 1, self._places[node], node) for node in theirs),
            *((stage, 0, region) for stage, region in self.regions.items()),
        ]
        for *_, step in sorted(steps, key=lambda step: step[:2]):
            if isinstance(step, Region):
                results = graph.call_function(runners[step], tuple(copies[x] for x in step.inputs))
                for position, output in enumerate(step.outputs):
                    copies[output] = graph.call_function(operator.getitem, (results, position))
            else:
                copies[step] = graph.node_copy(step, copies.__getitem__)
        graph.node_copy(end, copies.__getitem__)
        return graph


def _is_view(node: fx.Node) -> bool:
    """A fresh tensor with gaps counts as one, since a region cannot give it either."""
    has_gaps = any(memory_order(x) is None for x in tensors_in(node.meta.get("val")))
    return has_gaps or getattr(node.target, "is_view", False)


def _size_symbols(node: fx.Node) -> set[sympy.Symbol]:
    tensors = tensors_around(node)
    sizes = (size for tensor in tensors for size in tensor.shape if not isinstance(size, int))
    return {symbol for size in sizes for symbol in formula_of(size).free_symbols}


def _with_operands(
    roots: Iterable[fx.Node],
    operands: Callable[[fx.Node], Iterable[fx.Node]],
    is_followed: Callable[[fx.Node], bool],
) -> set[fx.Node]:
    found = set(pending := list(roots))
    while pending:
        new = {x for x in operands(pending.pop()) if x not in found and is_followed(x)}
        found |= new
        pending += new
    return found
