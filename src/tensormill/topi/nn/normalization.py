"""Softmax and layer normalisation. Both first subtract a statistic, so large inputs survive."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill import te
from tensormill.tir import op
from tensormill.topi import reduction
from tensormill.topi.broadcast import elementwise


def _exponentials(x: te.Tensor, axis: int) -> tuple[te.Tensor, te.Tensor, te.Tensor]:
    """x less its maximum, the exponential of that, and the sum of those."""
    shifted = elementwise(op.subtract, x, reduction.max(x, [axis], keepdims=True), name="shifted")
    powers = elementwise(op.exp, shifted, name="exp")
    return shifted, powers, reduction.sum(powers, [axis], keepdims=True)


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    _, powers, total = _exponentials(x, axis)
    scale = elementwise(lambda value: 1 / value, total, name="scale")
    return elementwise(op.multiply, powers, scale, name="softmax")


def log_softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    shifted, _, total = _exponentials(x, axis)
    return elementwise(
        op.subtract, shifted, elementwise(op.log, total, name="log"), name="log_softmax"
    )


def layer_norm(
    data: te.Tensor, gamma: te.Tensor, beta: te.Tensor, axis: Sequence[int], epsilon: float = 1e-5
) -> te.Tensor:
    """`gamma` and `beta` broadcast against `data`."""
    centred = elementwise(op.subtract, data, reduction.mean(data, axis, True), name="centred")
    variance = reduction.mean(elementwise(lambda d: d * d, centred, name="square"), axis, True)
    scale = elementwise(lambda value: 1 / op.sqrt(value + epsilon), variance, name="scale")
    return elementwise(
        lambda d, s, g, b: d * s * g + b, centred, scale, gamma, beta, name="layer_norm"
    )
