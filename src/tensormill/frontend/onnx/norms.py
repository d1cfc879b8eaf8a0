"""ONNX's normalisations, softmax, dropout and losses."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of
from tensormill.frontend.onnx.steps import (
    as_type,
    bound,
    choice,
    dtype_of,
    widened,
)
from tensormill.relax import Expr, TensorStructInfo
from tensormill.relax import op as ops
from tensormill.relax.op.nn import patches
from tensormill.relax.op.nn.loss import NLLLoss
from tensormill.relax.op.nn.normalization import (
    BatchNorm,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    LogSoftmax,
    RMSNorm,
    Softmax,
)
from tensormill.tir import op
from tensormill.tir.arith import Analyzer
from tensormill.topi.reduction import normalize_axes

_NO_CLASS = -(2**63)


def per_channel(node: Node, vector: Expr, like: Expr) -> Expr:
    """`vector`, shaped to broadcast along the channels of `like`."""
    if rank_of(like) < 2:
        raise InvalidValueError("the input needs a batch axis and a channel axis")
    return node.reshape(vector, [shape_of(like)[1], *[1] * (rank_of(like) - 2)])


def power(node: Node, x: Expr, exponent: float) -> Expr:
    quicker = {1: lambda same: same, 2: ops.square, 0.5: ops.sqrt}.get(exponent)
    return bound(node, quicker(x) if quicker else ops.power(x, node.scalar(exponent, x)))


def lp_norm(node: Node, x: Expr, axes: Iterable[int], p: int) -> tuple[Expr, Expr]:
    """Two factors of the norm. The first is the largest size, so that no power overflows."""
    over, size = tuple(axes), bound(node, ops.abs(x))
    if any(op.is_const(shape_of(x)[axis], 0) for axis in over):
        return node.scalar(1, x), bound(node, ops.sum(size, over, keepdims=True))
    peak = bound(node, ops.max(size, over, keepdims=True))
    is_usable = ops.logical_and(peak > node.scalar(0, x), ops.isfinite(peak))
    unit = bound(node, ops.where(is_usable, peak, node.scalar(1, x)))
    total = ops.sum(power(node, bound(node, size / unit), p), over, keepdims=True)
    return unit, power(node, bound(node, total), 1 / p)


def moments(node: Node, x: Expr, axes: Iterable[int]) -> tuple[Expr, Expr]:
    """The mean, and the variance round it. They keep their axes."""
    over = tuple(axes)
    mean = bound(node, ops.mean(x, over, keepdims=True))
    return mean, bound(node, ops.mean(ops.square(x - mean), over, keepdims=True))


@converts("BatchNormalization")
def batch_norm(node: Node) -> list[Expr]:
    x, momentum = widened(node, node[0]), node.attr("momentum", 0.9)
    x = node.reshape(x, [*shape_of(x), 1]) if rank_of(x) == 1 else x
    is_spatial = node.attr("spatial", 1)
    gives_statistics = any(node.proto.output[1:])
    is_training = node.attr("training_mode", 0) if node.opset >= 14 else gives_statistics
    epsilon = node.attr("epsilon", 1e-5)
    vector = TensorStructInfo(shape_of(x)[1:2], dtype_of(node[0]))
    is_usual = x is node[0] and all(each.struct_info == vector for each in node.inputs[1:])
    if is_usual and is_spatial and not is_training:
        return [
            node.builder.leaf(node.emit(BatchNorm(1, epsilon, training=False), *node.inputs)[0])
        ]

    def spread(given: Expr) -> Expr:
        given = as_type(node, given, dtype_of(x))
        return per_channel(node, given, x) if is_spatial else node.reshape(given, shape_of(x)[1:])

    scale, shift, mean, variance = map(spread, node.inputs[1:])
    running = []
    if is_training:
        found = moments(node, x, [0, *range(2, rank_of(x))] if is_spatial else [0])
        for given, old, new in zip(node.inputs[3:], (mean, variance), found):
            moved = old * node.scalar(momentum, x) + new * node.scalar(1 - momentum, x)
            running.append(node.reshape(as_type(node, moved, dtype_of(given)), shape_of(given)))
        mean, variance = found
    factor = scale / ops.sqrt(variance + node.scalar(epsilon, x))
    result = as_type(node, (x - mean) * factor + shift, dtype_of(node[0]))
    return [node.reshape(result, shape_of(node[0])) if rank_of(node[0]) == 1 else result, *running]


@converts("InstanceNormalization")
def instance_norm(node: Node) -> Expr:
    axes = range(2, rank_of(node[0]))
    return node.emit(InstanceNorm(1, axes, node.attr("epsilon", 1e-5)), *node.inputs)


@converts("GroupNormalization")
def group_norm(node: Node) -> Expr:
    node.ignore("stash_type")  # the statistics have at least 32 bits
    (x, *affine), groups = node.inputs, node.attr("num_groups")
    if rank_of(x) < 2 or groups < 1:
        raise InvalidValueError("it needs an axis of channels, and a positive num_groups")
    if node.opset < 21:  # which has one scale and one bias for each group
        channels = shape_of(x)[1]
        spread = (
            ops.broadcast_to(node.reshape(each, [groups, 1]), [groups, channels // groups])
            for each in affine
        )
        affine = [node.reshape(bound(node, each), [channels]) for each in spread]
    norm = GroupNorm(groups, 1, range(2, rank_of(x)), node.attr("epsilon", 1e-5))
    return node.emit(norm, x, *affine)


def normalized_rows(
    node: Node, x: Expr, first: int, epsilon: float, scale: Expr, shift: Expr | None, centres: bool
) -> Expr:
    """A layer norm from axis `first` on or, unless it `centres`, an RMS norm."""
    for operand in (scale, shift or scale):
        node.require_broadcasts_to(operand, x)
    row, axes, equal = shape_of(x)[first:], range(first, rank_of(x)), Analyzer().can_prove_equal

    def norm(data: Expr, gain: Expr, added: Expr | None) -> Expr:
        if centres:
            return node.emit(LayerNorm(axes, epsilon, added is not None), data, gain, added or gain)
        return node.emit(RMSNorm(axes, epsilon), data, gain)

    if all(
        rank_of(each) == len(row)
        and all(map(equal, shape_of(each), row))
        and dtype_of(each) == dtype_of(x)
        for each in (scale, shift or scale)
    ):
        return norm(x, scale, shift)
    # One that broadcasts in any other way than along the rows is applied afterwards.
    wide = widened(node, x)
    plain = norm(wide, bound(node, ops.ones(row, dtype_of(wide))), None)
    result = as_type(node, plain, dtype_of(widened(node, scale))) * widened(node, scale)
    return as_type(
        node, result if shift is None else result + widened(node, shift), dtype_of(scale)
    )


def row_statistics(node: Node, x: Expr, first: int, epsilon: float, centres: bool) -> list[Expr]:
    """The mean, and the inverse of the deviation."""
    x, axes = widened(node, x), tuple(range(first, rank_of(x)))
    if centres:
        mean, variance = moments(node, x, axes)
    else:
        variance = bound(node, ops.mean(ops.square(x), axes, keepdims=True))
        mean = bound(node, ops.zeros_like(variance))
    return [mean, bound(node, ops.rsqrt(variance + node.scalar(epsilon, x)))]


@converts("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(node: Node) -> list[Expr]:
    x, centres = node[0], node.op_type == "LayerNormalization"
    first, epsilon = node.axis(-1, rank_of(x)), node.attr("epsilon", 1e-5)
    stash = node.attr("stash_type", 1)  # it types the outputs; sums have at least 32 bits
    result = normalized_rows(node, x, first, epsilon, node[1], node.optional(2), centres)
    if not node.wants(1) and not node.wants(2):
        return [result]
    if stash not in onnx.helper.get_all_tensor_dtypes():
        raise InvalidValueError(f"stash_type {stash} is not a type")
    statistics = row_statistics(node, x, first, epsilon, centres)[0 if centres else 1 :]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(stash).name
    return [result, *(as_type(node, each, dtype) for each in statistics)]


@converts("MeanVarianceNormalization")
def mean_variance_norm(node: Node) -> Expr:
    x = widened(node, node[0])
    axes = normalize_axes(node.attr("axes", [0, 2, 3]) or None, rank_of(x))
    mean, variance = moments(node, x, axes)
    deviation = ops.sqrt(variance) + node.scalar(node.attr("epsilon", 1e-9), x)
    return as_type(node, (x - mean) / deviation, dtype_of(node[0]))


@converts("LpNormalization")
def lp_normalization(node: Node) -> Expr:
    x = widened(node, node[0])
    unit, norm = lp_norm(node, x, [node.axis(-1, rank_of(x))], choice(node, "p", (2, 1)))
    divisor = ops.where(ops.equal(norm, node.scalar(0, x)), node.scalar(1, x), norm)
    return as_type(node, x / unit / divisor, dtype_of(node[0]))


@converts("LRN")
def local_response_norm(node: Node) -> Expr:
    x, size = widened(node, node[0]), node.attr("size")
    if rank_of(x) < 2 or size < 1:
        raise InvalidValueError("it needs an axis of channels, and a positive size")
    batch, channels, *others = shape_of(x)
    if op.is_const(channels, 0):
        return node[0]
    # The window slides along the channels, and the pixels stand where a pool has its channels.
    squares = node.reshape(power(node, x, 2), [batch, channels, op.product(others)])
    pool = patches.SUM_POOLS[1]((size,), padding=((size - 1) // 2, size // 2), layout="NWC")
    totals = node.reshape(node.emit(pool, squares), shape_of(x))
    alpha, bias = node.attr("alpha", 1e-4) / size, node.attr("bias", 1.0)
    base = bound(node, totals * node.scalar(alpha, x) + node.scalar(bias, x))
    return as_type(node, x / power(node, base, node.attr("beta", 0.75)), dtype_of(node[0]))


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> Expr:
    x, kind = node[0], Softmax if node.op_type == "Softmax" else LogSoftmax
    axis, extents = node.axis(1 if node.opset < 13 else -1, rank_of(x)), shape_of(x)
    if node.opset >= 13 or axis == len(extents) - 1:
        return node.emit(kind(axis), x)
    # Before opset 13, it runs over all the axes from `axis` on.
    rows = node.reshape(x, [*extents[:axis], op.product(extents[axis:])])
    return node.reshape(node.emit(kind(axis), rows), extents)


@converts("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(node: Node) -> list[Expr]:
    if rank_of(node[0]) < 2:
        raise InvalidValueError("the scores need a batch axis and an axis of classes")
    x, *weights = (widened(node, each) for each in (node[0], node.optional(2)) if each is not None)
    if node.op_type == "SoftmaxCrossEntropyLoss":
        x = node.emit(LogSoftmax(1), x)
    operator = NLLLoss(node.attr("reduction", "mean"), node.attr("ignore_index", _NO_CLASS))
    outputs = node.emit(operator, x, node[1], *weights), x
    return [as_type(node, each, dtype_of(node[0])) for each in outputs[: node.output_count]]
