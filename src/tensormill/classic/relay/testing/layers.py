"""Layers that make their own weights, as variables that are called after `name`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.analysis import free_vars
from tensormill.classic.relay.expr import Expr, Function, var
from tensormill.classic.relay.op import nn

__all__ = [
    "batch_norm_infer", "conv2d", "conv2d_transpose", "conv3d", "conv_kernel_layout",
    "dense_add_bias",
]  # fmt: skip

_KERNEL_LAYOUTS = {"NCHW": ("OIHW", "OIHW"), "NHWC": ("HWIO", "HWOI")}  # dense, and depthwise


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str,
    **kwargs: Any,
) -> Expr:
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    weights = (_weight(value, name, part) for part, value in given.items())
    return nn.batch_norm(data, *weights, **kwargs)[0]


def conv2d(data: Expr, weight: Expr | None = None, *, name: str = "", **kwargs: Any) -> Expr:
    return nn.conv2d(data, _weight(weight, name, "weight"), **kwargs)


def conv3d(data: Expr, weight: Expr | None = None, *, name: str = "", **kwargs: Any) -> Expr:
    return nn.conv3d(data, _weight(weight, name, "weight"), **kwargs)


def conv2d_transpose(
    data: Expr, weight: Expr | None = None, *, name: str = "", **kwargs: Any
) -> Expr:
    return nn.conv2d_transpose(data, _weight(weight, name, "weight"), **kwargs)


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    *,
    name: str = "",
    **kwargs: Any,
) -> Expr:
    product = nn.dense(data, _weight(weight, name, "weight"), units, **kwargs)
    return nn.bias_add(product, _weight(bias, name, "bias"), axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    if data_layout not in _KERNEL_LAYOUTS:
        raise InvalidValueError(f"the layout is NCHW or NHWC, not {data_layout!r}")
    return _KERNEL_LAYOUTS[data_layout][is_depthwise]


def square_conv(
    data: Expr,
    name: str,
    channels: int,
    size: int,
    stride: int = 1,
    layout: str = "NCHW",
    has_bias: bool = False,
) -> Expr:
    """Padded so that, without a stride, the image keeps its size."""
    result = conv2d(
        data, name=name, channels=channels, kernel_size=(size, size), strides=(stride, stride),
        padding=(size // 2, size // 2), data_layout=layout,
        kernel_layout=conv_kernel_layout(layout),
    )  # fmt: skip
    return nn.bias_add(result, var(f"{name}_bias"), layout.index("C")) if has_bias else result


def image_input(batch_size: int, image_shape: Sequence[int], dtype: str) -> Expr:
    return var("data", shape=(batch_size, *image_shape), dtype=dtype)


def classifier(logits: Expr) -> Function:
    probabilities = nn.softmax(logits)
    return Function(tuple(free_vars(probabilities)), probabilities)


def _weight(given: Expr | None, name: str, part: str) -> Expr:
    return var(f"{name}_{part}") if given is None else given
