"""The plan of a graph's arena, in bytes, for one value of each open dimension."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensormill import relax, tir
from tensormill.explain.graph import Graph, GraphNode, describe
from tensormill.ir import substitute, walk
from tensormill.relax.host.body import Body
from tensormill.relax.host.frame import Owned
from tensormill.relax.host.values import leaves_in
from tensormill.relax.memory import Zone, arena_offsets
from tensormill.tir import op
from tensormill.tir.arith import Analyzer


def memory_as_json(
    body: Body,
    zones: Sequence[Zone],
    graph: Graph,
    numbers: Mapping[GraphNode, int],
    feeds: Mapping[str, Any],
) -> dict[str, Any]:
    """A dimension that `feeds` do not give is 1. Time is counted in the steps of the host."""
    given, sizes, analyzer = _dimensions(body, feeds), dict[str, int](), Analyzer()

    def value(size: tir.PrimExpr) -> int:
        known = {var: sizes.setdefault(var.name, given.get(var, 1)) for var in walk(size, tir.Var)}
        constants = {var: op.const(number, var.dtype) for var, number in known.items()}
        return max(op.const_int(analyzer.simplify(substitute(size, constants))) or 0, 0)

    offsets, size = arena_offsets(replace(zone, unit=op.int64(value(zone.unit))) for zone in zones)
    makers, tensors = _makers(body, graph), []
    for tensor in (tensor for zone in zones for tensor in zone.tensors):
        node, result = makers.get(tensor.owner, (None, "an output"))
        place = {"offset": value(offsets[tensor.owner]), "bytes": value(tensor.size)}
        life = {"first": tensor.first, "last": tensor.last}
        tensors.append({"node": node and numbers[node], "result": result, **place, **life})
    return {"bytes": value(size), "tensors": tensors, "sizes": sizes}


def _dimensions(body: Body, feeds: Mapping[str, Any]) -> dict[tir.Var, int]:
    given: dict[tir.Var, int] = {}
    for var in body.values:
        info, shape = var.struct_info, getattr(feeds.get(var.name_hint), "shape", ())
        if isinstance(info, relax.TensorStructInfo):
            pairs = zip(info.shape or (), shape)
            given = {n: int(size) for n, size in pairs if isinstance(n, tir.Var)} | given
    return given


def _makers(body: Body, graph: Graph) -> dict[Any, tuple[GraphNode | None, str]]:
    """For the address of each tensor, the node that first writes it, and its dtype and shape."""
    makers: dict[Any, tuple[GraphNode | None, str]] = {}
    for var, value in body.values.items():
        for leaf in leaves_in(value):
            if isinstance(owned := getattr(leaf, "memory", None), Owned) and owned.tensor:
                node = next(iter(graph.makers.get(var, ())), None)
                makers.setdefault(owned.address, (node, describe(owned.tensor)))
    return makers
