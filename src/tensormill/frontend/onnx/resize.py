"""ONNX's Resize, and Upsample, which came before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.steps import as_type, dtype_of
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.op.image import ResizeAxes
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import normalize_axis

_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_MOST_TAPS = 16
_SCALE_LIMIT = 2**16  # either way, so that the fractions of a resize fit in 64 bits


@converts("Resize", "Upsample")
def resize(node: Node) -> Expr:
    x, is_old = node[0], node.op_type == "Upsample" or node.opset < 11
    method = node.attr("mode", "nearest")
    if method not in _METHODS:
        raise InvalidValueError(f"there is no mode {method!r}")
    axes = [normalize_axis(axis, rank_of(x)) for axis in node.attr("axes") or range(rank_of(x))]
    extents = [shape_of(x)[axis] for axis in axes]
    sizes, scales = _sizes_and_scales(node, extents, 1 if is_old else 2)
    mode = node.attr("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    roi = _numbers(node, 1) if mode == "tf_crop_and_resize" else []
    roi = roi or [0.0] * len(axes) + [1.0] * len(axes)
    if len(roi) != 2 * len(axes):
        raise InvalidValueError(f"roi must be {2 * len(axes)} numbers, not {len(roi)}")
    starts, ends, equal = roi[: len(axes)], roi[len(axes) :], Analyzer().can_prove_equal
    changed = [
        at
        for at, (old, new) in enumerate(zip(extents, sizes))
        if not equal(old, new) or (scales and scales[at] != 1) or (starts[at], ends[at]) != (0, 1)
    ]
    rounding = node.attr("nearest_mode", "round_prefer_floor")
    cubic = node.attr("cubic_coeff_a", -0.75), node.attr("exclude_outside", 0)
    options = *cubic, node.attr("extrapolation_value", 0.0), bool(node.attr("antialias", 0))
    dtype, blends = dtype_of(x), method != "nearest" and changed
    if blends and dtype.is_integer:
        x = as_type(node, x, "float32" if dtype.bits < 32 else "float64")
    # Axes go one by one where a sample would have too many taps, or their roundings may differ.
    is_apart = _TAPS[method] ** len(changed) > _MOST_TAPS or (
        is_old and len({scales[at] < 1 for at in changed}) > 1
    )
    for group in [[at] for at in changed] if is_apart else filter(None, [changed]):
        own = [scales[at] for at in group if scales]
        operator = ResizeAxes(
            tuple(axes[at] for at in group),
            tuple(side[at] for side in (starts, ends) for at in group),
            tuple(scale.numerator for scale in own),
            tuple(scale.denominator for scale in own),
            _METHODS[method],
            mode,
            # Before opset 11, enlarging rounds down and shrinking rounds up.
            ("ceil" if own[0] < 1 else "floor") if is_old else rounding,
            *options,
        )
        x = node.emit(operator, x, tuple(sizes[at] for at in group))
    return _as_integers(node, x, dtype) if blends and dtype.is_integer else x


def _as_integers(node: Node, x: Expr, dtype: DataType) -> Expr:
    limits = np.iinfo(dtype.numpy)
    highest = min(float(limits.max), np.nextafter(float(limits.max + 1), 0))
    return as_type(node, ops.clip(ops.round(x), float(limits.min), float(highest)), dtype)


def _sizes_and_scales(
    node: Node, extents: Sequence[PrimExpr], scales_at: int
) -> tuple[list[PrimExpr], list[Fraction]]:
    """There are no scales if they are just the ratios of the sizes."""
    scales = list(map(_simplest, node.attr("scales") or _numbers(node, scales_at)))
    sizes = node.extents(3) if node.optional(3) is not None else []
    policy = node.attr("keep_aspect_ratio_policy", "stretch")
    if sorted((len(scales), len(sizes))) != [0, len(extents)]:
        raise InvalidValueError(f"either scales or sizes must be given, for {len(extents)} axes")
    if scales:
        return [simplify(n * s.numerator // s.denominator) for n, s in zip(extents, scales)], scales
    if policy == "stretch":
        return sizes, []
    if policy not in ("not_larger", "not_smaller"):
        raise InvalidValueError(f"there is no keep_aspect_ratio_policy {policy!r}")
    new = node.integers(3) or []
    old = [node.fixed(extent, "the aspect ratio") for extent in extents]
    if min(old + new) < 1:
        raise InvalidValueError("keep_aspect_ratio_policy needs sizes that are positive")
    scale = (min if policy == "not_larger" else max)(map(Fraction, new, old))
    return [op.int64(math.floor(scale * n + Fraction(1, 2))) for n in old], [scale] * len(old)


def _numbers(node: Node, position: int) -> list[float]:
    given = node.optional(position)
    is_empty = given is None or op.is_const(op.product(shape_of(given)), 0)
    return [] if is_empty else node.constant(position).ravel().tolist()


def _simplest(scale: float) -> Fraction:
    """The fraction that a float32 stands for: with 7/10, and not 0.69999999, 10 pixels become 7."""
    if not 1 / _SCALE_LIMIT <= scale <= _SCALE_LIMIT:
        raise InvalidValueError(f"a scale must be from 1/{_SCALE_LIMIT} to {_SCALE_LIMIT}: {scale}")
    candidates = (Fraction(scale).limit_denominator(2**bits) for bits in range(64))
    return next(each for each in candidates if np.float32(float(each)) == np.float32(scale))
