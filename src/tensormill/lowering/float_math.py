"""exp, erf and tanh of float32 as plain arithmetic, which vectorizes where libm calls cannot.

The coefficients are minimax fits of the relative error (Lawson's iteration), lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensormill.ir import Op
from tensormill.tir import PrimExpr, builtin, op

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.49999994, 0.1666652, 0.041668396, 0.008368797, 0.0013814433)
# f(x) / x as a ratio of polynomials in x^2, up to the x from which f rounds to 1
_ERF = (
    3.9,
    (1.1283792, 0.18916042, 0.052601814, 0.0037165775, 0.00028456424, 2.0704103e-06),
    (1.0, 0.50097203, 0.11361012, 0.014871052, 0.0011520607, 3.8284423e-05),
)
_TANH = (
    9.0,
    (1.0, 0.1338398, 0.0034989961, 2.0661266e-05, 1.3419826e-08),
    (1.0, 0.467173, 0.025890207, 0.00032910387, 7.804731e-07),
)

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float32
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = 0.693359375  # has so few bits that its product with an exponent is exact


def exp(x: PrimExpr) -> PrimExpr:
    """exp(x) = 2^n * exp(r), where n is the integer nearest to x / ln(2)."""
    clamped = op.min(op.max(x, -104.0), 89.0)  # beyond these the result is 0 or infinity
    shifted = op.fma(clamped, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = op.fma(n, _LN2_HIGH - math.log(2), op.fma(n, -_LN2_HIGH, clamped))
    fraction = _polynomial(r, (1.0, 1.0, *_EXP))
    # 2^n comes as two factors, since alone it may not be a normal number.
    exponent = op.reinterpret("int32", shifted) - _ROUNDER_BITS
    half = _shift(builtin.SHIFT_RIGHT, exponent, 1)
    first, second = (_power_of_two(part) for part in (half, exponent - half))
    # An exact zero factor spares masked softmax inputs the slow path that some CPUs underflow in.
    return fraction * first * op.select(x < -104.0, 0.0, second)


def erf(x: PrimExpr) -> PrimExpr:
    return _saturating(x, *_ERF)


def tanh(x: PrimExpr) -> PrimExpr:
    return _saturating(x, *_TANH)


def _saturating(
    x: PrimExpr, end: float, above: Sequence[float], below: Sequence[float]
) -> PrimExpr:
    # Past `end` the ratio is held, so the product grows beyond 1 and is cut to exactly 1.
    square = op.min(x * x, end * end)
    return op.min(op.max(x * _polynomial(square, above) / _polynomial(square, below), -1.0), 1.0)


def _polynomial(x: PrimExpr, coefficients: Sequence[float]) -> PrimExpr:
    total = op.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = op.fma(total, x, coefficient)
    return total


def _power_of_two(exponent: PrimExpr) -> PrimExpr:
    return op.reinterpret("float32", _shift(builtin.SHIFT_LEFT, exponent + 127, 23))


def _shift(direction: Op, value: PrimExpr, places: int) -> PrimExpr:
    return op.call(value.dtype, direction, value, op.const(places, value.dtype))
