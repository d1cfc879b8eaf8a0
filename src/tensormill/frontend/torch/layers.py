"""ATen's products, attention and normalisations, which stay whole for the fast kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from tensormill.base.errors import UnsupportedError
from tensormill.frontend.torch.elementwise import add, multiply
from tensormill.frontend.torch.node import Node, converts, dtype_of, rank_of, shape_of
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.op.nn.normalization import BatchNorm
from tensormill.tir import op
from tensormill.tir.arith import Analyzer


@converts("mm", "bmm", "matmul", "mv", "dot")
def matmul(node: Node, x: Expr, y: Expr) -> Expr:
    return ops.matmul(x, y)


@converts("linear")
def linear(node: Node, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return ops.linear(x, weight)
    return add(node, ops.linear(x, weight, out_dtype=_sums(node)), bias)


def _sums(node: Node) -> str | None:
    """A sum of 16-bit products is not rounded before the bias is added."""
    return "float32" if node.dtype.is_half else None


@converts("addmm", "baddbmm")
def addmm(node: Node, bias: Expr, x: Expr, y: Expr, beta: Any, alpha: Any) -> Expr:
    product = ops.matmul(x, y, _sums(node))
    if not (isinstance(alpha, int | float) and alpha == 1):
        product = multiply(node, product, alpha)
    is_ignored = isinstance(beta, int | float) and beta == 0  # even where it is NaN
    return product if is_ignored else add(node, product, bias, beta)


@converts("scaled_dot_product_attention")
def attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Expr:
    if dropout:
        raise UnsupportedError("dropout in training mode is random", hint="call eval() first")
    query, key, value = map(node.tensor, (query, key, value))
    if enable_gqa:
        key, value = (_for_each_head(node, x, shape_of(query)[-3]) for x in (key, value))
    (queries, depth), keys = shape_of(query)[-2:], shape_of(key)[-2]
    factor = 1 / op.sqrt(op.cast(depth, "float64")) if scale is None else scale
    turned = node.permute(key, (*range(rank_of(key) - 2), -1, -2))
    scores, hidden = multiply(node, ops.matmul(query, turned), factor), node.tensor(-math.inf)
    if is_causal:
        is_past = ops.less_equal(ops.arange(keys), node.along(ops.arange(queries), 0, 2))
        scores = ops.where(is_past, scores, hidden)
    if mask is None:
        return ops.matmul(ops.nn.softmax(scores), value)
    if dtype_of(mask).is_bool:
        scores, is_seen = ops.where(mask, scores, hidden), mask
    else:
        scores, is_seen = add(node, scores, mask), ops.not_equal(node.tensor(mask), hidden)
    # A query that sees no key gives zeros, where the softmax alone would give NaN.
    sees_any = node.tensor(ops.max(node.tensor(is_seen, "uint8"), -1, keepdims=True), "bool")
    return ops.where(sees_any, ops.matmul(ops.nn.softmax(scores), value), node.tensor(0))


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(node: Node, *args: Any, attn_mask: Expr | None, scale: float | None) -> Any:
    """What attention has become in a graph that is traced for gradients."""
    query, key, value, dropout, is_causal = args
    result = attention(node, query, key, value, attn_mask, dropout, is_causal, scale, True)
    if node.uses(1):
        raise UnsupportedError("the results that serve gradients are not supported")
    return [result]


def _for_each_head(node: Node, x: Expr, heads: Any) -> Expr:
    """Neighbouring heads share a key and a value."""
    *batch, shared, rows, columns = shape_of(x)
    if Analyzer().can_prove_equal(shared, heads):
        return x
    spaced = node.reshape(x, [*batch, shared, 1, rows, columns])
    copies = node.broadcast(spaced, [*batch, shared, heads // shared, rows, columns])
    return node.reshape(copies, [*batch, heads, rows, columns])


def _weights(node: Node, shape: Sequence[Any], gain: Expr | None, shift: Expr | None) -> Any:
    """The operands that a norm of Relax takes, and whether it is to use each."""
    unused = node.tensor(1), shape
    tensors = [node.broadcast(*unused) if x is None else node.tensor(x) for x in (gain, shift)]
    return tensors, {"scale": gain is not None, "center": shift is not None}


def _moments(node: Node, x: Expr, axes: Sequence[int]) -> tuple[Expr, Expr]:
    mean = node.emit(ops.mean(x, tuple(axes), keepdims=True))
    return mean, node.emit(ops.mean(ops.square(x - mean), tuple(axes), keepdims=True))


def _statistics(node: Node, x: Expr, axes: Sequence[int], epsilon: float) -> list[Expr]:
    """The later results of a norm: the mean, and one over the deviation."""
    if not (node.uses(1) or node.uses(2)):
        return []
    mean, variance = _moments(node, x, axes)
    both = mean, ops.rsqrt(add(node, variance, epsilon))
    return [node.reshape(each, node.result_shape(1)) for each in both]


@converts("native_layer_norm")
def layer_norm(node: Node, x: Expr, row: Sequence[Any], gain: Any, shift: Any, eps: float) -> Any:
    x, axes = node.tensor(x), tuple(range(-len(row), 0))
    weights, used = _weights(node, row, gain, shift)
    return [ops.nn.layer_norm(x, *weights, axes, eps, **used), *_statistics(node, x, axes, eps)]


@converts("rms_norm")
def rms_norm(node: Node, x: Expr, row: Sequence[Any], gain: Any, eps: float | None) -> Expr:
    (gain, _), _ = _weights(node, row, gain, gain)
    if eps is None:
        eps = torch.finfo(torch.promote_types(node.result().dtype, torch.float32)).eps
    return ops.nn.rms_norm(node.tensor(x), gain, tuple(range(-len(row), 0)), eps)


@converts("native_group_norm")
def group_norm(node: Node, x: Expr, gain: Any, shift: Any, *sizes: Any) -> list[Expr]:
    (batch, channels, places, groups, eps), x = sizes, node.tensor(x)
    weights, used = _weights(node, [channels], gain, shift)
    result = ops.nn.group_norm(x, *weights, groups, 1, tuple(range(2, rank_of(x))), eps, **used)
    if not (node.uses(1) or node.uses(2)):
        return [result]
    rows = node.reshape(x, [batch, groups, channels // groups * places])
    return [result, *_statistics(node, rows, [2], eps)]


def _normalized(node: Node, x: Expr, *vectors: Any, epsilon: float) -> Expr:
    """One multiply-add for each element, which joins the kernel of a convolution before it."""
    gain, shift, mean, variance = vectors
    factor = node.emit(ops.rsqrt(add(node, variance, epsilon)))
    factor = factor if gain is None else node.emit(multiply(node, factor, gain))
    offset = ops.subtract(node.tensor(0 if shift is None else shift), multiply(node, mean, factor))
    return add(
        node,
        multiply(node, x, node.along(factor, 1, rank_of(x))),
        node.along(offset, 1, rank_of(x)),
    )


@converts("_native_batch_norm_legit_no_training")
def batch_norm(node: Node, x: Expr, *args: Any) -> list[Expr]:
    *vectors, _, epsilon = args
    nothing = [
        node.broadcast(node.tensor(0), node.result_shape(at))
        for at in (1, 2)
        if node.uses(1) or node.uses(2)
    ]
    if all(each is not None and dtype_of(each) == dtype_of(x) for each in vectors):
        return [node.emit(BatchNorm(1, epsilon, training=False)(x, *vectors))[0], *nothing]
    return [_normalized(node, x, *vectors, epsilon=epsilon), *nothing]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_of_batch(node: Node, x: Expr, gain: Any, shift: Any, *settings: Any) -> list[Expr]:
    x, epsilon = node.tensor(x), settings[-1]
    axes = [0, *range(2, rank_of(x))]
    mean, variance = _moments(node, x, axes)
    centred, variance = node.emit(x - mean), ops.flatten(variance)
    result = _normalized(node, centred, gain, shift, 0, variance, epsilon=epsilon)
    return [result, *_statistics(node, x, axes, epsilon)]
