"""References for softmax and the normalisations. They work in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

Array = np.ndarray


def log_softmax_python(a_np: Array, axis: int = 1) -> Array:
    wide = a_np.astype(np.float64)
    return (wide - np.logaddexp.reduce(wide, axis, keepdims=True)).astype(a_np.dtype)


def softmax_python(a_np: Array, axis: int = 1) -> Array:
    return np.exp(log_softmax_python(a_np.astype(np.float64), axis)).astype(a_np.dtype)


def _axes(axis: Any, data: Array) -> tuple[int, ...]:
    return tuple((np.atleast_1d(axis) % data.ndim).tolist())


def _along(parameter: Array, axis: Any, data: Array) -> Array:
    return parameter.reshape([n if a in _axes(axis, data) else 1 for a, n in enumerate(data.shape)])


def _standard(data: Array, axis: Any, epsilon: float) -> Array:
    wide, axes = data.astype(np.float64), _axes(axis, data)
    return (wide - wide.mean(axes, keepdims=True)) / np.sqrt(
        wide.var(axes, keepdims=True) + epsilon
    )


def _affine(normal: Array, gamma: Array, beta: Array | None, axis: Any, data: Array) -> Array:
    shift = 0 if beta is None else _along(beta, axis, data)
    return (normal * _along(gamma, axis, data) + shift).astype(data.dtype)


def layer_norm_python(
    data: Array, gamma: Array, beta: Array | None, axis: Any, epsilon: float = 1e-5
) -> Array:
    return _affine(_standard(data, axis, epsilon), gamma, beta, axis, data)


def instance_norm_python(
    data: Array, gamma: Array, beta: Array, channel_axis: int, axis: Any, epsilon: float = 1e-5
) -> Array:
    return _affine(_standard(data, axis, epsilon), gamma, beta, channel_axis, data)


def group_norm_python(
    data: Array,
    gamma: Array,
    beta: Array,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float = 1e-5,
) -> Array:
    groups = np.split(data, num_groups, channel_axis)
    normal = [_standard(group, [channel_axis, *axes], epsilon) for group in groups]
    return _affine(np.concatenate(normal, channel_axis), gamma, beta, channel_axis, data)


def rms_norm_python(data: Array, weight: Array, axis: Any, epsilon: float = 1e-5) -> Array:
    wide = data.astype(np.float64)
    normal = wide / np.sqrt(np.mean(wide**2, _axes(axis, data), keepdims=True) + epsilon)
    return _affine(normal, weight, None, axis, data)


def l2_normalize_python(a_np: Array, eps: float, axis: Any = None) -> Array:
    squares = np.sum(
        a_np.astype(np.float64) ** 2, None if axis is None else _axes(axis, a_np), keepdims=True
    )
    return (a_np / np.sqrt(np.maximum(squares, eps))).astype(a_np.dtype)


def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Array]:
    mean, variance = moving_mean, moving_var
    if training:
        rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).astype(np.float64)
        mean, variance = rows.mean(1), rows.var(1)
        moving_mean = (moving_mean + momentum * (mean - moving_mean)).astype(moving_mean.dtype)
        moving_var = (moving_var + momentum * (variance - moving_var)).astype(moving_var.dtype)
    normal = (x - _along(mean, axis, x)) / np.sqrt(_along(variance, axis, x) + epsilon)
    gain = gamma if scale else np.ones_like(gamma)
    return [_affine(normal, gain, beta if center else None, axis, x), moving_mean, moving_var]


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    places = np.arange(a_np.shape[axis])
    is_near = np.abs(places[:, None] - places) <= size // 2
    squares = np.moveaxis(np.moveaxis(a_np.astype(np.float64) ** 2, axis, -1) @ is_near, -1, axis)
    return (a_np / (bias + alpha * squares / size) ** beta).astype(a_np.dtype)
