"""Operators that only move the elements of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill import relax, topi
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.attrs import plain
from tensormill.classic.relay.expr import Expr, const
from tensormill.classic.relay.op.table import (
    Tensor,
    computes,
    dtype_of,
    extents_of,
    is_plain,
    number_in,
    reads,
    translates,
)
from tensormill.relax import op as ops

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}


@translates("nn.batch_flatten")
def batch_flatten(data: Tensor) -> Any:
    return ops.nn.batch_flatten(data)


reads("relax.nn.batch_flatten")(lambda operator, data: batch_flatten(data))


@translates("nn.pad")
def _pad(data: Tensor, pad_value: Tensor, pad_width: Any, pad_mode: str) -> Any:
    if pad_mode not in _PAD_MODES:
        raise InvalidValueError(f"the pad_mode is one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pad_width):
        raise InvalidValueError("pad_width needs a pair (before, after) for each axis")
    counts = [count for pair in pad_width for count in pair]
    if isinstance(pad_value, relax.Constant):
        return ops.nn.pad(data, counts, _PAD_MODES[pad_mode], number_in(pad_value, "pad_value"))
    if extents_of(pad_value):
        raise InvalidValueError("pad_value must be a scalar")
    padded = ops.nn.pad(data, counts, _PAD_MODES[pad_mode])
    is_inside = ops.nn.pad(ops.ones_like(data, "bool"), counts, _PAD_MODES[pad_mode])
    return ops.where(is_inside, padded, ops.astype(pad_value, dtype_of(data)))


def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Expr:
    if not isinstance(pad_value, Expr):
        is_exact = plain(const(pad_value)) == pad_value
        pad_value = const(pad_value, None if is_exact else np.asarray(pad_value).dtype.name)
    return _pad(data, pad_value, pad_width, pad_mode)


@reads("relax.nn.pad")
def _(operator: Any, data: Expr) -> Any:
    counts, modes = operator.pad_width, {theirs: ours for ours, theirs in _PAD_MODES.items()}
    if not is_plain(counts) or operator.pad_mode not in modes:
        return None
    pairs = list(zip(counts[::2], counts[1::2]))
    return pad(data, pairs, operator.pad_value, modes[operator.pad_mode])


@computes("nn.mirror_pad")
def mirror_pad(data: Tensor, pad_width: Any, mode: str = "SYMMETRIC") -> Any:
    before, after = zip(*pad_width)
    return topi.nn.mirror_pad(data, before, after, mode)


@computes("nn.dilate")
def dilate(data: Tensor, strides: Any, dilation_value: float = 0.0) -> Any:
    return topi.nn.dilate(data, strides, dilation_value)


@computes("nn.depth_to_space")
def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    return topi.nn.depth_to_space(data, block_size, layout, mode)


@computes("nn.space_to_depth")
def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW") -> Any:
    return topi.nn.space_to_depth(data, block_size, layout)


@computes("nn.upsampling")
def upsampling(
    data: Tensor,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Any:
    return topi.nn.upsampling(data, scale_h, scale_w, layout, method, align_corners)
