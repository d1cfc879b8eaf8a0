"""The network of `tensormill demo`: a residual convolution block, then multi-head attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

IMAGE = (3, 32, 32)
_WIDTH, _HEADS, _CLASSES = 32, 4, 10


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def constant(self, value: Any, dtype: str = "float32") -> str:
        self.weights.append(
            numpy_helper.from_array(np.asarray(value, dtype), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def random(self, *shape: int, spread: float = 0.1, mean: float = 0.0) -> str:
        return self.constant(self._random.normal(mean, spread, shape))

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.constant(shape, "int64"))

    def conv_bn(self, x: str, channels: int, stride: int = 1) -> str:
        x = self.node(
            "Conv", x, self.random(_WIDTH, channels, 3, 3), pads=[1] * 4, strides=[stride] * 2
        )
        return self.node(
            "BatchNormalization", x, *(self.random(_WIDTH, mean=m) for m in (1, 0, 0, 1))
        )

    def linear(self, x: str, outputs: int = _WIDTH) -> str:
        product = self.node("MatMul", x, self.random(_WIDTH, outputs, spread=0.2))
        return self.node("Add", product, self.random(outputs))

    def attention(self, x: str) -> str:
        depth = _WIDTH // _HEADS
        query, key, value = (
            self.node("Transpose", self.reshape(self.linear(x), 0, 0, _HEADS, depth), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.node("Div", self.node("MatMul", query, key), self.constant(math.sqrt(depth)))
        mixed = self.node("MatMul", self.node("Softmax", scores), value)
        return self.linear(
            self.reshape(self.node("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, _WIDTH)
        )


def demo_network() -> onnx.ModelProto:
    """Takes `image`, with an open batch, and gives `scores`."""
    g = _Graph()
    stem = g.node("Relu", g.conv_bn("image", IMAGE[0], stride=2))
    branch = g.conv_bn(g.node("Relu", g.conv_bn(stem, _WIDTH)), _WIDTH)
    features = g.node("Relu", g.node("Add", branch, stem))
    features = g.node("MaxPool", features, kernel_shape=[2, 2], strides=[2, 2])
    tokens = g.node("Transpose", g.reshape(features, 0, _WIDTH, -1), perm=[0, 2, 1])
    tokens = g.node("Add", g.attention(tokens), tokens)
    tokens = g.node("LayerNormalization", tokens, g.random(_WIDTH, mean=1), g.random(_WIDTH))
    scores = g.linear(g.node("ReduceMean", tokens, axes=[1], keepdims=0), _CLASSES)
    g.nodes.append(helper.make_node("Identity", [scores], ["scores"]))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", *IMAGE])
    result = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", _CLASSES])
    graph = helper.make_graph(g.nodes, "demo", [image], [result], g.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
