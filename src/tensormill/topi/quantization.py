"""Between real numbers and the narrow ones that stand for them: real = (narrow - zero) * scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensormill import te
from tensormill.base.dtype import FLOAT32, INT32, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import normalize_axis, operator, require_equal, require_rank
from tensormill.topi.tag import BROADCAST, COMM_REDUCE

# Added to a float32 of less than 2^22, it leaves the nearest integer in the low bits of the sum.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2.0**23, 0x4B400000


def _parameter(
    values: te.Tensor, data: te.Tensor, axis: int, block_size: int, name: str
) -> Callable[[Sequence[PrimExpr]], PrimExpr]:
    """The value for an element of `data`: one for all, or for each place or block on `axis`."""
    if block_size < 0:
        raise InvalidValueError(f"the size of a block cannot be {block_size}")
    if all(op.is_const(extent, 1) for extent in values.shape):
        return lambda at: values[[0] * values.ndim]
    axis = normalize_axis(axis, data.ndim)
    if not block_size:
        require_rank(values, 0, 1, name)
        require_equal(values.shape[0], data.shape[axis], f"the sizes of {name} and of axis {axis}")
        return lambda at: values[at[axis]]
    require_rank(values, data.ndim, data.ndim, f"with blocks, {name}")
    for each, (given, extent) in enumerate(zip(values.shape, data.shape)):
        count = op.ceildiv(extent, block_size) if each == axis else extent
        require_equal(given, count, f"the size of {name} and the blocks on axis {each}")
    return lambda at: values[[*at[:axis], at[axis] // block_size, *at[axis + 1 :]]]


def _require_dtypes(real: DataType, stored: DataType, scale: te.Tensor) -> None:
    if not (real.is_float and scale.dtype.is_float):
        raise InvalidTypeError(f"the reals and the scale must be floats, not {real}, {scale.dtype}")
    if not (stored.bits <= 32 if stored.is_integer else stored.is_narrow):
        raise InvalidTypeError(
            f"quantized values are integers of at most 32 bits or floats of at most 8, not {stored}"
        )


def saturated(value: PrimExpr, dtype: DataType) -> PrimExpr:
    """The float `value` as the float `dtype`, whose largest finite value stands for all beyond."""
    wide = value.astype("float64" if value.dtype.bits == 64 else "float32")
    largest = op.const(dtype.largest, wide.dtype)
    clamped = op.select(wide > largest, largest, op.select(wide < -largest, -largest, wide))
    return clamped.astype(dtype)


def _nearest_integer(ratio: PrimExpr, zero: PrimExpr, dtype: DataType) -> PrimExpr:
    if dtype.bits == 32 and ratio.dtype.bits <= 32 and zero.dtype.is_integer:
        # Not every GPU has float64. Beyond these limits no zero point brings it back into range.
        ratio = op.select(op.isnan(ratio), 0, ratio).astype("float32")
        whole = op.int64(op.min(op.max(op.nearbyint(ratio), -(2.0**34)), 2.0**34)) + op.int64(zero)
        low, high = map(op.int64, dtype.limits)
        return op.min(op.max(whole, low), high).astype(dtype)
    exact = "float64" if dtype.bits == 32 or ratio.dtype.bits == 64 else "float32"
    ratio, (low, high) = ratio.astype(exact), (op.const(limit, exact) for limit in dtype.limits)
    ratio = op.select(op.isnan(ratio), 0, ratio)
    if exact == "float64" or zero.dtype.is_float or zero.dtype.bits > 16:
        return op.min(op.max(op.nearbyint(ratio) + zero.astype(exact), low), high).astype(dtype)
    # This is the epilogue of each integer product, so every step is one vector instruction.
    low, high = low - zero.astype(exact), high - zero.astype(exact)
    ratio = op.select(ratio > low, ratio, low)
    ratio = op.select(ratio < high, ratio, high)
    return (op.reinterpret(INT32, ratio + _ROUNDER) + (zero.astype(INT32) - _ROUNDER_BITS)).astype(
        dtype
    )


@operator(BROADCAST)
def quantize(
    data: te.Tensor,
    scale: te.Tensor,
    zero_point: te.Tensor,
    axis: int = -1,
    out_dtype: str = "int8",
    block_size: int = 0,
    saturate: bool = True,
) -> te.Tensor:
    """Halves round to even. An integer always saturates, and is the zero point for NaN."""
    dtype = DataType(out_dtype)
    _require_dtypes(data.dtype, dtype, scale)
    step = _parameter(scale, data, axis, block_size, "the scale")
    zero = _parameter(zero_point, data, axis, block_size, "the zero point")

    def element(*at: PrimExpr) -> PrimExpr:
        ratio = data[at] / step(at)
        if dtype.is_integer:
            return _nearest_integer(ratio, zero(at), dtype)
        shifted = ratio - (0 - zero(at).astype(ratio.dtype))  # unlike a sum, this keeps -0
        return saturated(shifted, dtype) if saturate else shifted.astype(dtype)

    return te.compute(data.shape, element, "quantize")


@operator(BROADCAST)
def dequantize(
    data: te.Tensor,
    scale: te.Tensor,
    zero_point: te.Tensor,
    axis: int = -1,
    out_dtype: str = "float32",
    block_size: int = 0,
) -> te.Tensor:
    """A result of 16 bits saturates at the largest finite value."""
    dtype = DataType(out_dtype)
    _require_dtypes(dtype, data.dtype, scale)
    step = _parameter(scale, data, axis, block_size, "the scale")
    zero = _parameter(zero_point, data, axis, block_size, "the zero point")
    real = "float64" if dtype.bits == 64 else "float32"
    is_whole = data.dtype.is_integer and not zero_point.dtype.is_float
    exact = real if not is_whole else "int64" if data.dtype.bits == 32 else "int32"

    def element(*at: PrimExpr) -> PrimExpr:
        steps = data[at].astype(exact) - zero(at).astype(exact)
        value = steps.astype(real) * step(at).astype(real)
        return value if dtype == real else saturated(value, dtype)

    return te.compute(data.shape, element, "dequantize")


@operator(COMM_REDUCE)
def quantization_parameters(data: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
    """The scale and the zero point with which uint8 spans 0 and all of `data`."""
    if data.dtype is not FLOAT32:
        raise InvalidTypeError(f"the data must be float32, not {data.dtype}")
    rows, columns = data.shape[:-1], [te.reduce_axis((0, n), "k") for n in data.shape[-1:]]

    # As integers, the bits of positive floats keep their order, with NaN at the top. So one
    # reduction finds how far the data reach above zero (side 0), and below it (side 1).
    def reach_of_row(*at: PrimExpr) -> PrimExpr:
        bits = op.reinterpret(INT32, data[(*at[:-1], *columns)])
        return te.max(bits ^ at[-1].astype(INT32) << 31, columns)

    by_row = te.compute([*rows, 2], reach_of_row, "reach_of_row")
    every = [te.reduce_axis((0, extent), f"row{at}") for at, extent in enumerate(rows)]
    reach = te.compute([2], lambda side: te.max(by_row[(*every, side)], every), "reach")
    above, below = (op.reinterpret(FLOAT32, op.max(reach[side], 0)) for side in (0, 1))
    scale = te.compute(
        [], lambda: op.select(above + below == 0, 1.0, (above + below) / 255), "scale"
    )
    zero = op.const(0, "uint8")
    return scale, te.compute(
        [], lambda: _nearest_integer(below / scale(), zero, zero.dtype), "zero"
    )
