"""exp, log, sigmoid, erf and tanh of float32 as plain arithmetic, which vectorizes as libm cannot.

The coefficients are minimax fits of the relative error (Lawson's iteration), lowest power first.
The tails of erf and tanh are found as distances from 1, since GELU adds 1 and keeps only those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensormill.ir import Op
from tensormill.tir import PrimExpr, builtin, op

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.49999994, 0.1666652, 0.041668396, 0.008368797, 0.0013814433)
# erf(x) / x in x^2, up to 1
_ERF = (1.1283791, -0.37612325, 0.1128018, -0.026711304, 0.004917541, -0.0005631375)
# (1 - erf(x))^(-1/8) in x - 1, from 1 to 4, where erf rounds to 1
_ERF_TAIL = (
    1.260112, 0.41567847, 0.20129088, 0.058320675,
    0.014201729, 0.0057584587, -0.0005298678, 0.0006128421,
)  # fmt: skip
# tanh(x) / x in x^2, up to 1/2
_TANH = (1.0, -0.3333307, 0.1332478, -0.052986022, 0.017134883)
# (2 atanh(s) - 2s) / s^3 in s^2, which is small enough for Taylor's series
_ATANH = (2 / 3, 2 / 5, 2 / 7, 2 / 9)

_ROOT_OF_HALF = 0x3F3504F3  # as the bits of a float32
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float32
_BIAS = 127  # of a float32's exponent
_LN2_HIGH = 0.693359375  # has so few bits that its product with an exponent is exact


def exp(x: PrimExpr) -> PrimExpr:
    clamped = op.min(op.max(x, -104.0), 89.0)  # beyond these the result is 0 or infinity
    # 2^n comes as two factors, since alone it may not be a normal number.
    fraction, exponents = _reduced(clamped, 2 * _BIAS)
    half = _shift(builtin.SHIFT_RIGHT, exponents, 1)
    first, second = _power_of_two(half), _power_of_two(exponents - half)
    # An exact zero factor spares masked softmax inputs the slow path that some CPUs underflow in.
    return fraction * first * op.select(x < -104.0, 0.0, second)


def sigmoid(x: PrimExpr) -> PrimExpr:
    """At one end exp(-x) vanishes beside 1. At the other 2^128 is infinite, and the result 0."""
    fraction, exponent = _reduced(op.min(op.max(-x, -20.0), 89.0), _BIAS)
    return 1 / op.fma(fraction, _power_of_two(exponent), 1.0)


def _reduced(x: PrimExpr, bias: int) -> tuple[PrimExpr, PrimExpr]:
    """exp(x) = exp(r) * 2^n. This is exp(r), and an integer whose low bits are `n + bias`."""
    shifted = op.fma(x, 1 / math.log(2), _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    r = op.fma(n, _LN2_HIGH - math.log(2), op.fma(n, -_LN2_HIGH, x))
    return _polynomial(r, (1.0, 1.0, *_EXP)), op.reinterpret("uint32", shifted)


def log(x: PrimExpr) -> PrimExpr:
    """x = m * 2^n with m near 1, and log(m) = 2 atanh(s) for s = (m - 1) / (m + 1)."""
    is_subnormal = x < 2.0**-126
    bits = op.reinterpret("int32", op.select(is_subnormal, x * 2.0**23, x))
    exponent = _shift(builtin.SHIFT_RIGHT, bits - _ROOT_OF_HALF, 23)
    f = op.reinterpret("float32", bits - _shift(builtin.SHIFT_LEFT, exponent, 23)) - 1
    n = exponent.astype(x.dtype)
    n, s = op.select(is_subnormal, n - 23, n), f / (f + 2)
    # As 2s = f - sf, only a small correction to the exact f is rounded.
    small = op.fma(s, op.fma(s * s, _polynomial(s * s, _ATANH), -f), f)
    value = op.fma(n, _LN2_HIGH, op.fma(n, math.log(2) - _LN2_HIGH, small))
    special = op.select(x == 0, -math.inf, op.select(x < 0, math.nan, x))
    return op.select(op.all(x > 0, x < math.inf), value, special)


def log1p(x: PrimExpr) -> PrimExpr:
    """What rounding `1 + x` loses is put back, to first order."""
    u = x + 1
    lost = op.select(op.all(u > 0, u < 2.0**24), (x - (u - 1)) / u, 0.0)
    return op.select(u == 1, x, log(u) + lost)


def erf(x: PrimExpr) -> PrimExpr:
    root = _polynomial(op.min(op.abs(x), 4.0) - 1, _ERF_TAIL)
    for _ in range(3):
        root = root * root
    return op.select(op.abs(x) < 1, x * _polynomial(x * x, _ERF), op.copysign(1 - 1 / root, x))


def tanh(x: PrimExpr) -> PrimExpr:
    fraction, exponent = _reduced(op.min(2 * op.abs(x), 20.0), _BIAS)
    return _tanh(x, 1 - 2 / op.fma(fraction, _power_of_two(exponent), 1.0))


def tanh_by_exp(x: PrimExpr) -> PrimExpr:
    """For a target that has its own exp."""
    return _tanh(x, 1 - 2 / (op.exp(op.min(2 * op.abs(x), 20.0)) + 1))


def _tanh(x: PrimExpr, tail: PrimExpr) -> PrimExpr:
    return op.select(op.abs(x) < 0.5, x * _polynomial(x * x, _TANH), op.copysign(tail, x))


def _nearest(x: PrimExpr) -> PrimExpr:
    """From `whole` on every float is an integer, so adding it rounds, with ties to even."""
    whole, size = 2.0 ** (23 if x.dtype.bits == 32 else 52), op.abs(x)
    return op.copysign(op.select(size < whole, size + whole - whole, size), x)


def _floor(x: PrimExpr) -> PrimExpr:
    near = _nearest(x)
    return op.select(near > x, near - 1, near)


def _ceil(x: PrimExpr) -> PrimExpr:
    near = _nearest(x)
    return op.copysign(op.select(near < x, near + 1, near), x)


def _round_ties_away(x: PrimExpr) -> PrimExpr:
    below = _floor(size := op.abs(x))
    return op.copysign(op.select(size - below >= 0.5, below + 1, below), x)


# These are exact, for float64 too.
ROUNDINGS: dict[Op, Callable[[PrimExpr], PrimExpr]] = {
    builtin.NEARBYINT: _nearest,
    builtin.FLOOR: _floor,
    builtin.CEIL: _ceil,
    builtin.TRUNC: lambda x: op.copysign(_floor(op.abs(x)), x),
    builtin.ROUND: _round_ties_away,
}


def _polynomial(x: PrimExpr, coefficients: Sequence[float]) -> PrimExpr:
    total = op.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = op.fma(total, x, coefficient)
    return total


def _power_of_two(biased: PrimExpr) -> PrimExpr:
    return op.reinterpret("float32", _shift(builtin.SHIFT_LEFT, biased, 23))


def _shift(direction: Op, value: PrimExpr, places: int) -> PrimExpr:
    return op.call(value.dtype, direction, value, op.const(places, value.dtype))
