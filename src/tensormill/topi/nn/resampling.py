"""Images at another size, or with their pixels and channels regrouped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import operator, require, require_rank
from tensormill.topi.layout import axes_of
from tensormill.topi.tag import INJECTIVE
from tensormill.topi.transform import replaced, reshaped
from tensormill.topi.utils import int_or_expr, prod


@operator(INJECTIVE)
def flatten(data: te.Tensor) -> te.Tensor:
    require_rank(data, 1, None, "the input")
    return reshaped(data, [data.shape[0], prod(data.shape[1:])], "compute")


@operator(INJECTIVE)
def upsampling(
    data: te.Tensor,
    scale_h: Any,
    scale_w: Any,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Sequence[Any] | None = None,
) -> te.Tensor:
    """Pixel `i` comes from `i * old / new`, or with `align_corners` the ends meet."""
    if method not in ("nearest_neighbor", "bilinear"):
        raise UnsupportedError(f'upsampling is "nearest_neighbor" or "bilinear", not {method!r}')
    require_rank(data, 4, 4, "the input")
    axes, shape = axes_of(layout, "NCHW")[2:], list(data.shape)
    for axis, scale in zip(axes, (scale_h, scale_w)):
        shape[axis] = op.convert(
            output_shape[axis] if output_shape else _scaled(shape[axis], scale)
        )
        require(data.shape[axis] > 0, "cannot resize an axis of size {0}", data.shape[axis])
    exact = data.dtype if data.dtype == "float64" else "float32"

    def sample(at: Sequence[PrimExpr], left: Sequence[int]) -> PrimExpr:
        if not left:
            return data[at] if method == "nearest_neighbor" else data[at].astype(exact)
        axis, shift = left[0], int(align_corners)
        # The source is the fraction `place / parts`, kept in integers so that it is exact.
        place = op.int64(at[axis]) * (data.shape[axis] - shift)
        parts = op.max(shape[axis] - shift, 1)

        def pixel(index: PrimExpr) -> PrimExpr:
            return sample(replaced(at, axis, op.min(index, data.shape[axis] - 1)), left[1:])

        if method == "nearest_neighbor":
            return pixel((2 * place + parts * shift) // (2 * parts))
        share = (place % parts).astype(exact) / parts.astype(exact)
        return pixel(place // parts) * (1 - share) + pixel(place // parts + 1) * share

    return te.compute(shape, lambda *at: sample(at, axes).astype(data.dtype), "resize")


def _scaled(extent: PrimExpr, scale: Any) -> Any:
    size, factor = int_or_expr(extent), float(getattr(scale, "value", scale))
    if factor.is_integer():
        return size * int(factor)
    if not isinstance(size, int):
        raise UnsupportedError(
            f"cannot scale the open size {size} by {factor}", hint="give output_shape"
        )
    return int(size * factor + 0.5)


def _in_layout(layout: str, *nchw: Any) -> list[Any]:
    return [nchw["NCHW".index(letter)] for letter in layout]


def _image_axes(data: te.Tensor, block_size: int, layout: str) -> tuple[int, ...]:
    require_rank(data, 4, 4, "the input")
    if block_size < 1:
        raise InvalidValueError(f"block_size must be positive, not {block_size}")
    return axes_of(layout, "NCHW")


@operator(INJECTIVE)
def space_to_depth(data: te.Tensor, block_size: int, layout: str = "NCHW") -> te.Tensor:
    axes, b = _image_axes(data, block_size, layout), block_size
    batch, channels, height, width = (data.shape[axis] for axis in axes)
    for extent in (height, width):
        require(extent % b == 0, "{0} pixels do not divide into blocks of {1}", extent, b)

    def element(*at: PrimExpr) -> PrimExpr:
        n, c, y, x = (at[axis] for axis in axes)
        place = c // channels
        return data[_in_layout(layout, n, c % channels, y * b + place // b, x * b + place % b)]

    shape = _in_layout(layout, batch, channels * b * b, height // b, width // b)
    return te.compute(shape, element, "space_to_depth")


@operator(INJECTIVE)
def depth_to_space(
    data: te.Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR"
) -> te.Tensor:
    """In the channels, the place in a block comes first with "DCR", and last with "CRD"."""
    if mode not in ("DCR", "CRD", "CDR"):
        raise InvalidValueError(f'the mode is "DCR" or "CRD", not {mode!r}')
    axes, b = _image_axes(data, block_size, layout), block_size
    batch, channels, height, width = (data.shape[axis] for axis in axes)
    require(channels % (b * b) == 0, "{0} channels do not fill blocks of {1}", channels, b * b)
    depth = channels // (b * b)

    def element(*at: PrimExpr) -> PrimExpr:
        n, c, y, x = (at[axis] for axis in axes)
        place = y % b * b + x % b
        channel = place * depth + c if mode == "DCR" else c * b * b + place
        return data[_in_layout(layout, n, channel, y // b, x // b)]

    return te.compute(
        _in_layout(layout, batch, depth, height * b, width * b), element, "depth_to_space"
    )
