"""Convolution."""

from __future__ import annotations

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr
from tensormill.topi.checks import require, require_equal, require_one_dtype
from tensormill.topi.nn.window import Window


def conv(data: te.Tensor, weight: te.Tensor, window: Window, groups: int = 1) -> te.Tensor:
    """`weight` has the axes (filters, channels in a group, *taps), in either layout of `data`."""
    require_one_dtype(data, weight)
    if groups < 1:
        raise InvalidValueError(f"the number of groups must be positive, not {groups}")
    extents = window.output_extents(data)
    batch, channels, _ = window.split(data.shape)
    filters, depth = weight.shape[:2]
    require_equal(channels, depth * groups, "the channels of the input and of the weights")
    require(filters % groups == 0, "{0} filters do not divide into {1} groups", filters, groups)
    padded, taps, k = window.padded(data, 0), window.taps(), te.reduce_axis((0, depth), "rc")

    def element(*at: PrimExpr) -> PrimExpr:
        image, number, places = window.split(at)
        channel = k.var if groups == 1 else number // (filters // groups) * depth + k
        pixel = padded[window.join(image, channel, window.positions(places, taps))]
        return te.sum(pixel * weight(number, k, *taps), [k, *taps])

    return te.compute(window.join(batch, filters, extents), element, "conv")
