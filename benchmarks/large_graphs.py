"""ONNX graphs of any length, in the shapes that make a careless compiler quadratic or worse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS, WIDTH = 8, 16
_UNARY = ("Tanh", "Neg", "Sigmoid", "Abs")


class Graph:
    """Each method adds to the graph, and returns the name of the new tensor."""

    def __init__(self, operators: int) -> None:
        self._operators = operators
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def has_room(self, share: float = 1) -> bool:
        return len(self._nodes) < share * self._operators

    def input(self, *shape: int | str) -> str:
        name = f"x{len(self._inputs)}"
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, value: Any) -> str:
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self._random.normal(0, 1 / WIDTH, shape).astype("float32"))

    def __call__(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def unary(self, x: str) -> str:
        return self(_UNARY[len(self._nodes) % len(_UNARY)], x)

    def dense(self, x: str) -> str:
        return self("Add", self("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH))

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        results = [helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in outputs]
        graph = helper.make_graph(self._nodes, "large", self._inputs, results, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def mixed(g: Graph, rows: int | str = ROWS) -> list[str]:
    """Layers of attention, a perceptron and a convolution, each with weights of its own."""
    x = g.input(rows, WIDTH)
    heads, flat, image = (g.constant(s) for s in ([-1, 2, 8], [-1, WIDTH], [1, -1, 4, WIDTH]))
    while g.has_room():
        x = y = g("LayerNormalization", x, g.weight(WIDTH), g.weight(WIDTH))
        q, k, v = (
            g("Transpose", g("Reshape", g.dense(y), heads), perm=perm)
            for perm in ([1, 0, 2], [1, 2, 0], [1, 0, 2])
        )
        scores = g("Mul", g("MatMul", q, k), g.constant(np.float32(0.35)))
        y = g("Transpose", g("MatMul", g("Softmax", scores), v), perm=[1, 0, 2])
        x = g("Add", x, g.dense(g("Reshape", y, flat)))
        x = g("Add", x, g.dense(g("Gelu", g.dense(x))))
        y = g("Transpose", g("Reshape", x, image), perm=[0, 3, 1, 2])
        y = g("Conv", y, g.weight(WIDTH, WIDTH, 3, 3), g.weight(WIDTH), pads=[1] * 4)
        x = g("Add", x, g("Reshape", g("Transpose", g("Relu", y), perm=[0, 2, 3, 1]), flat))
    return [x]


def open_dimensions(g: Graph) -> list[str]:
    return mixed(g, "rows")


def elementwise(g: Graph) -> list[str]:
    x = g.input(ROWS, WIDTH)
    while g.has_room():
        x = g.unary(x)
    return [x]


def residual(g: Graph) -> list[str]:
    x = g.input(ROWS, WIDTH)
    while g.has_room():
        x = g("Add", x, g("Tanh", g.dense(x)))  # with Relu, thousands of layers overflow
    return [x]


def doubling(g: Graph) -> list[str]:
    """Each value is used twice, so as a tree the graph would be exponential."""
    x = g.input(ROWS, WIDTH)
    while g.has_room():
        x = g("Add", g("Sin", x), g("Tanh", x))
    return [x]


def many_outputs(g: Graph) -> list[str]:
    x, outputs = g.input(ROWS, WIDTH), []
    while g.has_room():
        outputs.append(g("Mul", x, g.weight(WIDTH)))
    return outputs


def siblings(g: Graph) -> list[str]:
    """Products of one input, all joined by one node."""
    x, parts = g.input(ROWS, WIDTH), []
    while g.has_room():
        parts.append(g("Relu", g.dense(x)))
    return [g("Concat", *parts, axis=1)]


def many_inputs(g: Graph) -> list[str]:
    total = g.input("rows", WIDTH)
    while g.has_room():
        total = g("Add", total, g.input("rows", WIDTH))
    return [total]


def many_dimensions(g: Graph) -> list[str]:
    """Each input has an open dimension of its own. Some are joined, and the others broadcast."""
    parts, total = [], g.input("rows", WIDTH)
    while g.has_room():
        parts.append(g("Neg", g.input(f"joined{len(parts)}", WIDTH)))
        total = g("Add", total, g.input(f"added{len(parts)}", WIDTH))
    return [g("Concat", *parts, axis=0), total]


def wide_sum(g: Graph) -> list[str]:
    return [g("Sum", *many_outputs(g))]


def live_tensors(g: Graph, rows: int | str = ROWS) -> list[str]:
    """As in a U-Net, all that the first half makes is read by the second."""
    x, kept = g.input(rows, WIDTH), []
    while g.has_room(2 / 3):
        kept.append(x := g("Tanh", g("MatMul", x, g.weight(WIDTH, WIDTH))))
    for each in reversed(kept):
        x = g("Add", x, each)
    return [x]


def open_live_tensors(g: Graph) -> list[str]:
    return live_tensors(g, "rows")


def shape_arithmetic(g: Graph) -> list[str]:
    """Each size is worked out from the one before it."""
    x, two, width = g.input("rows", WIDTH), g.constant([2]), g.constant([WIDTH])
    rows = g("Shape", x, end=1)
    while g.has_room():
        rows = g("Div", g("Add", g("Max", rows, g("Shape", x, end=1)), rows), two)
        x = g("Tanh", g("Reshape", x, g("Concat", rows, width, axis=0)))
    return [x]


SHAPES: dict[str, Callable[[Graph], list[str]]] = {
    each.__name__: each
    for each in (
        mixed, open_dimensions, elementwise, residual, doubling, many_outputs, siblings,
        many_inputs, many_dimensions, wide_sum, live_tensors, open_live_tensors, shape_arithmetic,
    )
}  # fmt: skip


def large_graph(shape: str, operators: int) -> onnx.ModelProto:
    """It has that many operators, or as few more as complete its last layer."""
    graph = Graph(operators)
    return graph.model(SHAPES[shape](graph))
