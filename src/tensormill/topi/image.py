"""Images sampled between their pixels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import (
    as_extent,
    operator,
    require,
    require_equal,
    require_float,
    require_rank,
)
from tensormill.topi.layout import axes_of
from tensormill.topi.tag import INJECTIVE
from tensormill.topi.taps import (
    Taps,
    clamped,
    cubic_taps,
    interpolated,
    linear_taps,
    real_dtype,
    split_place,
    tap_weight,
)
from tensormill.topi.transform import replaced
from tensormill.topi.utils import for_each_axis

__all__ = ["grid_sample", "resize1d", "resize2d", "resize3d"]

_CROP = "tf_crop_and_resize"
_MODES = (
    "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric",
    "tf_half_pixel_for_nn", _CROP,
)  # fmt: skip
_ROUNDINGS = ("", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def _require_among(value: str, choices: Sequence[str], what: str) -> None:
    if value not in choices:
        raise InvalidValueError(f"{what} is one of {', '.join(map(repr, choices))}, not {value!r}")


@dataclass(frozen=True)
class _Axis:
    """One axis of a resize. Places are fractions of integers, so that ties are exact."""

    old: PrimExpr
    new: PrimExpr
    scale: tuple[PrimExpr, PrimExpr]  # so many new pixels, for so many old ones
    mode: str
    crop: tuple[float, float]
    real: str
    keeps_unscaled: bool

    def fraction(self, index: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        index, new, (pixels, per) = op.int64(index), self.new, self.scale
        if self.mode == "asymmetric":
            return index * per, pixels
        if self.mode == "align_corners":
            return index * (self.old - 1), op.max(new - 1, 1)
        if self.mode == "half_pixel_symmetric":
            return (2 * index + 1 - new) * per + (self.old - 1) * pixels, 2 * pixels
        shift = pixels
        if self.mode == "tf_half_pixel_for_nn":
            shift = op.select(op.all(self.keeps_unscaled, pixels == per), pixels, op.int64(0))
        centre = (2 * index + 1) * per - shift
        is_first = self.mode == "pytorch_half_pixel"
        return op.select(new > 1, centre, 0) if is_first else centre, 2 * pixels

    def cropped(self, index: PrimExpr) -> PrimExpr:
        (start, end), steps = self.crop, op.max(self.new - 1, 1).astype(self.real)
        share = op.select(self.new > 1, index.astype(self.real) / steps, 0.5)
        return (start + share * (end - start)) * (self.old - 1).astype(self.real)

    def source(self, index: PrimExpr) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
        """The pixel at or before the place of `index`, and the rest as a part of a whole."""
        if self.mode == _CROP:
            return *split_place(self.cropped(index), self.old), op.const(1, self.real)
        place, whole = self.fraction(index)
        return place // whole, place % whole, whole

    def nearest(self, index: PrimExpr, rounding: str) -> PrimExpr:
        pixel, part, whole = self.source(index)
        rounding = rounding or ("round" if self.mode == "align_corners" else "floor")
        if rounding == "floor":
            return pixel
        is_next = {"ceil": part > 0, "round_prefer_floor": 2 * part > whole}.get(
            rounding, 2 * part >= whole
        )
        if rounding == "round" and self.mode == "asymmetric":
            # As in TVM, enlarging by a whole factor repeats each pixel.
            is_next = op.all(is_next, self.new % op.max(self.old, 1) != 0)
        return op.select(is_next, pixel + 1, pixel)

    def blend(self, index: PrimExpr, alpha: float | None, excludes: bool) -> Taps:
        pixel, part, whole = self.source(index)
        share = part.astype(self.real) / whole.astype(self.real)
        taps = linear_taps(pixel, share) if alpha is None else cubic_taps(pixel, share, alpha)
        if alpha is None or not excludes:
            return taps
        kept = [op.select(op.all(at >= 0, at < self.old), weight, 0) for at, weight in taps]
        total = functools.reduce(op.add, kept)
        return [(at, weight / total) for (at, _), weight in zip(taps, kept)]


@dataclass(frozen=True)
class Sampling:
    """How a resize finds and blends the pixels of each result."""

    method: str
    mode: str
    rounding: str
    cubic_alpha: float
    cubic_exclude: int
    extrapolation_value: float
    antialias: bool = False
    keeps_unscaled: bool = False  # an axis of scale 1, which "tf_half_pixel_for_nn" would shift

    def __post_init__(self) -> None:
        _require_among(self.method, ("nearest_neighbor", "linear", "cubic"), "the method")
        _require_among(self.mode, _MODES, "coordinate_transformation_mode")
        _require_among(self.rounding, _ROUNDINGS, "rounding_method")

    def taps(self, axis: _Axis, index: PrimExpr) -> Taps:
        if self.method == "nearest_neighbor":
            return [(clamped(axis.nearest(index, self.rounding), axis.old), None)]
        alpha = self.cubic_alpha if self.method == "cubic" else None
        blend = axis.blend(index, alpha, bool(self.cubic_exclude))
        return [(clamped(at, axis.old), weight) for at, weight in blend]

    def filtered(self, data: te.Tensor, a: int, axis: _Axis) -> te.Tensor:
        """Resize axis `a` with a filter that widens as much as the axis shrinks."""
        alpha = self.cubic_alpha if self.method == "cubic" else None
        pixels, per = op.min(*axis.scale), axis.scale[1]
        reach = op.max(op.ceildiv(per * (1 if alpha is None else 2), op.max(pixels, 1)), 1)
        taps = as_extent(2 * reach)

        def pixel(index: PrimExpr, tap: PrimExpr) -> PrimExpr:
            return axis.source(index)[0] + 1 - reach + tap

        def weight(index: PrimExpr, tap: PrimExpr) -> PrimExpr:
            part, whole = (each.astype(axis.real) for each in axis.source(index)[1:])
            distance = op.abs((1 - reach + tap).astype(axis.real) - part / whole)
            value = tap_weight(distance * pixels.astype(axis.real) / per.astype(axis.real), alpha)
            is_inside = op.all(pixel(index, tap) >= 0, pixel(index, tap) < axis.old)
            return op.select(is_inside, value, 0) if self.cubic_exclude else value

        def element(*at: PrimExpr) -> PrimExpr:
            value = data[replaced(at, a, clamped(pixel(at[a], k.var), axis.old))]
            return te.sum(value.astype(axis.real) * (weights[at[a], k] / totals[at[a]]), k)

        j, k = (te.reduce_axis((0, taps), name) for name in "jk")
        weights = te.compute([axis.new, taps], weight, "weights")
        totals = te.compute([axis.new], lambda index: te.sum(weights[index, j], j), "totals")
        return te.compute(replaced(data.shape, a, axis.new), element, "filtered")


@operator(INJECTIVE)
def resize_axes(
    data: te.Tensor,
    axes: Sequence[int],
    size: Any,
    roi: Sequence[float],
    sampling: Sampling,
    scales: Sequence[tuple[int, int]] | None = None,
    out_dtype: str | None = None,
) -> te.Tensor:
    """`roi` is where each of `axes` starts and then where each ends, as shares of its size.

    `scales` are fractions. They place the pixels where the new sizes were rounded from them.
    """
    rank, real, resized = len(axes), real_dtype(data), {}
    if len(roi) != 2 * rank:
        raise InvalidValueError(f"roi must be {2 * rank} numbers, not {roi}")
    for at, new in enumerate(map(op.int64, for_each_axis(size, rank, "the size"))):
        old = op.int64(data.shape[axes[at]])
        require(op.all(old > 0, new >= 0), "cannot resize {0} pixels to {1}", old, new)
        new, crop = as_extent(new), (roi[at], roi[rank + at])
        pixels, per = map(op.int64, scales[at]) if scales else (op.max(new, 1), old)
        options = sampling.mode, crop, real, sampling.keeps_unscaled
        resized[axes[at]] = _Axis(old, new, (pixels, per), *options)

    source, sampled = data, dict(resized)
    for a in axes if sampling.antialias and sampling.method != "nearest_neighbor" else ():
        source = sampling.filtered(source, a, sampled.pop(a))

    def element(*at: PrimExpr) -> PrimExpr:
        taps = {a: sampling.taps(axis, at[a]) for a, axis in sampled.items()}
        value = interpolated(source.__getitem__, at, taps)
        if sampling.mode == _CROP:
            places = [(axis.cropped(at[a]), axis.old - 1) for a, axis in resized.items()]
            inside = op.all(*(op.all(x >= 0, x <= last.astype(real)) for x, last in places))
            value = op.select(inside, value, op.cast(sampling.extrapolation_value, value.dtype))
        return value.astype(out_dtype or data.dtype)

    shape = [resized[a].new if a in resized else extent for a, extent in enumerate(data.shape)]
    return te.compute(shape, element, "resize")


def _resize(usual_layout: str) -> Callable[..., te.Tensor]:
    def resize(
        data: te.Tensor,
        roi: Sequence[float],
        size: Any,
        layout: str = usual_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> te.Tensor:
        """`resize_axes` for the spatial axes."""
        require_rank(data, len(usual_layout), len(usual_layout), "the input")
        finding = method, coordinate_transformation_mode, rounding_method
        sampling = Sampling(*finding, bicubic_alpha, bicubic_exclude, extrapolation_value)
        axes = axes_of(layout, usual_layout)[2:]
        return resize_axes(data, axes, size, roi, sampling, None, out_dtype)

    return operator(INJECTIVE)(resize)


resize1d, resize2d, resize3d = map(_resize, ("NCW", "NCHW", "NCDHW"))


@operator("grid_sample")
def grid_sample(
    data: te.Tensor,
    grid: te.Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> te.Tensor:
    """`grid` is (batch, coordinate, *places). The width's comes first; -1 and 1 are the edges."""
    _require_among(method, ("nearest", "bilinear", "bicubic"), "the method")
    _require_among(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    require_rank(data, 3, 5, "the input")
    require_rank(grid, data.ndim, data.ndim, "the grid")
    require_float(grid)
    batch, _, *axes = axes_of(layout, "NC" + "DHW"[2 - data.ndim :])
    require_equal(grid.shape[0], data.shape[batch], "the batches of the grid and of the input")
    require_equal(grid.shape[1], op.int64(len(axes)), "the numbers of coordinates and of axes")
    for axis in axes:
        require(data.shape[axis] > 0, "cannot sample an axis of size {0}", data.shape[axis])

    def load(at: Sequence[PrimExpr]) -> PrimExpr:
        value = data[[clamped(i, data.shape[a]) if a in axes else i for a, i in enumerate(at)]]
        inside = op.all(*(op.all(at[a] >= 0, at[a] < data.shape[a]) for a in axes))
        return op.select(inside, value, 0) if padding_mode == "zeros" else value

    def element(*at: PrimExpr) -> PrimExpr:
        taps = {}
        for number, axis in enumerate(reversed(axes)):
            given = grid(at[batch], number, *(at[a] for a in axes)).astype(real_dtype(data))
            taps[axis] = _grid_taps(given, data.shape[axis], method, padding_mode, align_corners)
        return interpolated(load, at, taps).astype(data.dtype)

    sizes = dict(zip(axes, grid.shape[2:]))
    return te.compute([sizes.get(a, n) for a, n in enumerate(data.shape)], element, "grid_sample")


def _grid_taps(given: PrimExpr, extent: PrimExpr, method: str, padding: str, aligns: bool) -> Taps:
    size = extent.astype(given.dtype)
    first, span = (0.0, size - 1) if aligns else (-0.5, size)

    def padded(place: PrimExpr) -> PrimExpr:
        if padding == "reflection":
            period = op.max(2 * span, 1)
            phase = place - first - op.floor((place - first) / period) * period
            place = first + op.min(phase, period - phase)
        return place if padding == "zeros" else op.max(op.min(place, size - 1), 0)

    place = first + (given + 1) / 2 * span
    if method == "nearest":
        return [(split_place(op.nearbyint(padded(place)), extent)[0], None)]
    if method == "bilinear":
        return linear_taps(*split_place(padded(place), extent))
    whole = op.floor(place)  # each of the four pixels is padded, and not the place between them
    return [
        (split_place(padded(at), extent)[0], by)
        for at, by in cubic_taps(whole, place - whole, -0.75)
    ]
