"""How large and deep a model is with its functions inlined, found without inlining them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import onnx

from tensormill.base import limits
from tensormill.frontend.onnx.coverage import name_of
from tensormill.frontend.onnx.functions import FunctionKey, key_of, local_functions, subgraphs
from tensormill.ir.depth import allow_scopes


class _Measure(NamedTuple):
    nodes: int
    levels: int  # of the bodies within


def require_within_limits(model: onnx.ModelProto) -> None:
    """A function that calls itself counts once here, and is refused when it is converted."""
    functions = local_functions(model)
    measured: dict[FunctionKey, _Measure] = {}

    def measure(nodes: Iterable[onnx.NodeProto], depth: int) -> _Measure:
        count = levels = 0
        for proto in nodes:
            graphs, key = list(subgraphs(proto)), key_of(proto)
            inner = []
            if graphs or key in functions:
                allow_scopes(depth + 1, _place(proto))
                inner = [measure(graph.node, depth + 1) for graph in graphs]
                if key in functions and key not in measured:
                    measured[key] = _Measure(0, 0)
                    measured[key] = measure(functions[key].node, depth + 1)
                inner += [measured[key]] if key in functions else []
                levels = max(levels, 1 + max(each.levels for each in inner))
                allow_scopes(depth + levels, _place(proto))
            count += 1 + sum(each.nodes for each in inner)
            if count > limits.NODES.most:
                limits.NODES.require(count, _place(proto))
        return _Measure(count, levels)

    measure(model.graph.node, 0)


def _place(proto: onnx.NodeProto) -> str:
    return f"{proto.op_type} node {name_of(proto)}"
