"""Operators on quantized tensors."""

from typing import Any

import numpy as np

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Extent, Shape, Tensor
from fuzz.graphs.steps.windows import filters_for, window

_BYTES = "uint8", "int8"


def codes(g: Builder, shape: Shape, dtype: str | np.dtype) -> Tensor:
    """Weights have seven bits, since ONNX Runtime's sums of pairs saturate without VNNI."""
    return g.between(shape, dtype, *((0, 128) if dtype == "uint8" else (-64, 64)))


def quantization(g: Builder, extents: list[Extent] | None = None) -> list[Tensor]:
    """A scale and a zero point."""
    dtype, shape = g.one_of(*_BYTES), tuple(extents or ())
    zero = codes(g, shape, dtype) if g.chance(0.7) else g.between(shape, dtype, 0, 0)
    return [g.between(shape, "float32", 0.01, 0.05), zero]


def round_trip(g: Builder, x: Tensor, given: list[Tensor] | None = None) -> Tensor:
    require(x.dtype == "float32")
    axis = g.usually(None, g.axis(x.rank)) if x.rank and not given else None
    given = given or quantization(g, None if axis is None else [x.shape[axis]])
    stored = g.QuantizeLinear(x, *given, axis=axis)
    return g.DequantizeLinear(stored, *given, axis=axis)


def as_bytes(g: Builder, x: Tensor) -> Tensor:
    if x.dtype in _BYTES:
        return x
    require(x.dtype == "float32")
    if g.chance(0.3):
        return g.DynamicQuantizeLinear(x, results=3)[0]
    return g.QuantizeLinear(x, *quantization(g))


def _exact_scale(g: Builder, *powers: int) -> Tensor:
    """A power of two, so that the order of the scales cannot tip a rounding."""
    return g.literal(2.0 ** g.one_of(*powers), "float32")


def _requantizing(g: Builder, kind: str, x: Tensor, weights: Tensor, **settings: Any) -> Tensor:
    data = x, _exact_scale(g, -5, -4), codes(g, (), x.dtype)
    filters = weights, _exact_scale(g, -6, -5), codes(g, (), weights.dtype)
    return g.add(kind, *data, *filters, _exact_scale(g, -2, 0), codes(g, (), x.dtype), **settings)


def integer_matmul(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 2)
    x = as_bytes(g, x)
    weights = codes(g, (x.shape[-1], g.size()), g.one_of(*_BYTES))
    if g.chance(0.4):
        return _requantizing(g, "QLinearMatMul", x, weights)
    zero = g.maybe(codes(g, g.one_of((), weights.shape[1:]), weights.dtype))
    return g.MatMulInteger(x, weights, g.maybe(codes(g, (), x.dtype)), zero)


def integer_conv(g: Builder, x: Tensor) -> Tensor:
    settings, (groups, filters, depth) = window(g, x), filters_for(g, x)
    x = as_bytes(g, x)
    weights = codes(g, (filters, depth, *settings["kernel_shape"]), g.one_of(*_BYTES))
    if g.chance(0.5):
        bias = g.maybe(g.between([filters], "int32", -999, 999))
        return _requantizing(g, "QLinearConv", x, weights, B=bias, group=groups, **settings)
    zeros = (g.maybe(codes(g, (), each.dtype)) for each in (x, weights))
    return g.ConvInteger(x, weights, *zeros, group=groups, **settings)


STEPS = {round_trip: 2, as_bytes: 1, integer_matmul: 2, integer_conv: 3}
