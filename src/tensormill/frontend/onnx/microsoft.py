"""The fused layers of the domain com.microsoft, but for attention. They are taken apart again."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.base.errors import UnsupportedError
from tensormill.frontend.onnx.node import CONVERTERS, Node, converts, rank_of, shape_of
from tensormill.frontend.onnx.norms import normalized_rows, row_statistics
from tensormill.frontend.onnx.steps import (
    as_type,
    bound,
    dtype_of,
    permuted,
    places,
    require_rank,
    require_shape,
    widened,
)
from tensormill.relax import Expr
from tensormill.relax import op as ops

_EPSILON = 1e-12


def _plus(node: Node, x: Expr, added: Expr | None) -> Expr:
    if added is None:
        return x
    node.require_broadcasts_to(added, x)
    return bound(node, x + as_type(node, added, dtype_of(x)))


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node: Node) -> Expr:
    function = ops.nn.gelu_tanh if node.op_type == "FastGelu" else ops.nn.gelu
    return bound(node, function(_plus(node, node[0], node.optional(1))))


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> Expr:
    x = widened(node, node[0])
    gate = ops.sigmoid(x * node.scalar(node.attr("alpha", 1.702), x))
    return as_type(node, x * gate, dtype_of(node[0]))


@converts("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_norm(node: Node) -> list[Expr]:
    centres, epsilon = node.op_type == "SkipLayerNormalization", node.attr("epsilon", _EPSILON)
    shift, bias = (node.optional(3), node.optional(4)) if centres else (None, node.optional(3))
    # The bias goes first, so that it joins the product that it came from.
    total = _plus(node, _plus(node, widened(node, node[0]), bias), node[1])
    last, dtype, shift = rank_of(total) - 1, dtype_of(node[0]), shift and widened(node, shift)
    result = normalized_rows(node, total, last, epsilon, widened(node, node[2]), shift, centres)
    if node.output_count == 1:
        return [as_type(node, result, dtype)]
    statistics = row_statistics(node, total, last, epsilon, centres)
    statistics = [as_type(node, each, "float32") for each in statistics]
    return [as_type(node, result, dtype), *statistics, as_type(node, total, dtype)]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(node: Node) -> list[Expr]:
    node.ignore("mask_index_type")  # it only guides the inference of shapes
    require_rank(node[0], "the tokens", 2)
    (batch, length), dtype, mask = shape_of(node[0]), dtype_of(node[2]), node.optional(7)
    total = widened(node, bound(node, ops.take(node[2], node[0], 0)))
    total = _plus(node, total, ops.take(node[3], node.optional(8) or places(node, length), 0))
    if node.optional(1) is not None:
        total = _plus(node, total, ops.take(node[4], node[1], 0))
    scale, shift = widened(node, node[5]), widened(node, node[6])
    result = normalized_rows(node, total, 2, node.attr("epsilon", _EPSILON), scale, shift, True)
    counts = ops.zeros([batch], "int32")
    if mask is not None:
        require_shape(node, mask, "the mask", [batch, length])
        counts = ops.sum(ops.equal(mask, node.scalar(1, mask)).astype("int32"), 1)
    return [as_type(node, result, dtype), bound(node, counts), as_type(node, total, dtype)]


@converts("com.microsoft.FusedMatMul")
def fused_matmul(node: Node) -> Expr:
    def operand(x: Expr, letter: str) -> Expr:
        axes = list(range(rank_of(x)))
        if node.attr(f"transBatch{letter}", 0):
            axes = [*axes[1:-1], *axes[:1], *axes[1:][-1:]]
        if node.attr(f"trans{letter}", 0):
            axes[-2:] = axes[-2:][::-1]
        return x if axes == sorted(axes) else permuted(node, x, *axes)

    a, b, alpha = operand(node[0], "A"), operand(node[1], "B"), node.attr("alpha", 1.0)
    if alpha == 1:
        return bound(node, ops.matmul(a, b))
    product = bound(node, ops.matmul(widened(node, a), widened(node, b)))
    return as_type(node, product * node.scalar(alpha, product), dtype_of(a))


@converts("com.microsoft.FusedConv")
def fused_conv(node: Node) -> Expr:
    result = _plus(node, _as_standard(node, "Conv"), node.optional(3))
    return _activated(node, result, node.attr("activation_params", []))


@converts("com.microsoft.FusedGemm")
def fused_gemm(node: Node) -> Expr:
    given = [node.attr(name) for name in ("activation_alpha", "activation_beta")]
    product = _as_standard(node, "Gemm")
    return _activated(node, product, [each for each in given if each is not None])


def _as_standard(node: Node, op_type: str) -> Expr:
    result = CONVERTERS[op_type](node)
    assert isinstance(result, Expr)
    return result


def _activated(node: Node, x: Expr, parameters: Sequence[float]) -> Expr:
    name = node.attr("activation", "")
    match name, *parameters:
        case ("",):
            return x
        case "Relu", *_:
            return bound(node, ops.nn.relu(x))
        case "Tanh", *_:
            return bound(node, ops.tanh(x))
        case "Sigmoid", *_:
            return bound(node, ops.sigmoid(x))
        case "LeakyRelu", alpha, *_:
            return bound(node, ops.nn.leakyrelu(x, alpha))
        case "Clip", low, high:
            return bound(node, ops.clip(x, low, high))
        case "HardSigmoid", alpha, beta:
            return bound(node, ops.clip(x * node.scalar(alpha, x) + node.scalar(beta, x), 0, 1))
    raise UnsupportedError(f"the activation {name!r} with parameters {parameters} is not supported")
