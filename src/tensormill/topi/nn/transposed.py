"""Transposed convolution: an ordinary one, over a spread-out input and with mirrored weights."""

from __future__ import annotations

from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr
from tensormill.topi.checks import operator, require, require_equal, require_rank
from tensormill.topi.nn.convolution import convolve
from tensormill.topi.nn.padding import dilate, pad
from tensormill.topi.nn.utils import get_pad_tuple_generic
from tensormill.topi.nn.window import Window, usual_axes
from tensormill.topi.utils import for_each_axis


@operator("conv_transpose")
def _transposed(
    rank: int,
    data: te.Tensor,
    weight: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: str | None,
    output_padding: Any,
    groups: int = 1,
) -> te.Tensor:
    """`weight` has the axes (input channels, filters in a group, *taps)."""
    require_rank(data, rank + 2, rank + 2, "the input")
    require_rank(weight, rank + 2, rank + 2, "the weights")
    strides = for_each_axis(stride, rank, "the strides")
    extra = for_each_axis(output_padding, rank, "output_padding")
    if groups < 1 or any(not 0 <= more < step for more, step in zip(extra, strides)):
        raise InvalidValueError("groups must be positive, and output_padding less than the stride")
    channels, filters, *size = weight.shape
    require_equal(data.shape[1], channels, "the channels of the input and of the weights")
    require(channels % groups == 0, "{0} channels do not divide into {1} groups", channels, groups)
    before, after = get_pad_tuple_generic(padding, size)
    padded = pad(
        dilate(data, [1, 1, *strides], name="data_dilate"),
        [0, 0, *(n - 1 - cut for n, cut in zip(size, before))],
        [0, 0, *(n - 1 - cut + more for n, cut, more in zip(size, after, extra))],
        name="data_pad",
    )
    depth = channels // groups

    def mirrored(o: PrimExpr, i: PrimExpr, *taps: PrimExpr) -> PrimExpr:
        back = (n - 1 - tap for n, tap in zip(size, taps))
        return weight(o // filters * depth + i, o % filters, *back)

    kernel = te.compute([filters * groups, depth, *size], mirrored, "kernel_transform")
    window = Window(size, [1] * rank, [0] * 2 * rank, [1] * rank, usual_axes(rank))
    return convolve(padded, kernel, window, groups, None, out_dtype or data.dtype, "compute")


def conv1d_transpose_ncw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
) -> te.Tensor:
    return _transposed(1, data, kernel, stride, padding, out_dtype, output_padding)


def conv2d_transpose_nchw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
) -> te.Tensor:
    return _transposed(2, Input, Filter, strides, padding, out_dtype, output_padding)


def conv3d_transpose_ncdhw(
    Input: te.Tensor,
    Filter: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
) -> te.Tensor:
    return _transposed(3, Input, Filter, strides, padding, out_dtype, output_padding)


def group_conv2d_transpose_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: str,
    output_padding: Any,
    groups: int,
) -> te.Tensor:
    return _transposed(2, data, kernel, stride, padding, out_dtype, output_padding, groups)
