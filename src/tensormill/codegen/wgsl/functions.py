"""The functions of float32 that WGSL lacks, or gives only roughly, in terms of plain arithmetic.

WGSL promises `sin` to 11 bits between -pi and pi, and nothing for `pow` of a negative number. These
are within a few units in the last place for any argument, and give C's values at the edges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensormill import tir
from tensormill.base.dtype import FLOAT32, DataType
from tensormill.ir import Op, rewrite, rule
from tensormill.lowering import float_math
from tensormill.lowering.intrinsics import expand_call, expand_extremum
from tensormill.tir import Call, PrimExpr, Stmt, builtin, op

Sum = tuple[PrimExpr, PrimExpr]  # a number, as a float32 and what that is short of it

# The binary digits of 2 / pi, after a word of zeros.
_TWO_OVER_PI = (
    0, 0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB,
)  # fmt: skip
_LN2 = math.log(2)
_ROUNDINGS = (builtin.FLOOR, builtin.CEIL, builtin.TRUNC, builtin.ROUND, builtin.NEARBYINT)


def written_out(body: Stmt) -> Stmt:
    return rewrite(body, [_refine_quotient, _write_out_call])


@rule
def _refine_quotient(rounding: Call | tir.Cast) -> PrimExpr | None:
    """A device may divide with an error of 2.5 in the last place, and take floor(6 / 3) to be 1."""
    if isinstance(rounding, Call) and rounding.op in _ROUNDINGS:
        (quotient,) = rounding.args
    elif isinstance(rounding, tir.Cast) and rounding.dtype.is_integer:
        quotient = rounding.value
    else:
        return None
    if not isinstance(quotient, tir.Div) or quotient.dtype.scalar is not FLOAT32:
        return None
    back, short = _product(quotient, quotient.b)
    error = (back - quotient.a + short) / quotient.b
    is_sound = (op.fabs(error) < op.fabs(quotient) * 2.0**-20) & (op.fabs(back) > 2.0**-70)
    return rounding.map_children(
        lambda part: op.select(is_sound, part - error, part) if part is quotient else part
    )


@rule
def _write_out_call(call: Call) -> PrimExpr | None:
    if call.op not in _DEFINITIONS or call.dtype.scalar is not FLOAT32:
        return None
    definition, kept = _DEFINITIONS[call.op](*call.args), {arg: arg for arg in call.args}
    return rewrite(rewrite(definition, [expand_call], kept), [expand_extremum], kept)


def _series(x: PrimExpr, coefficients: Sequence[float]) -> PrimExpr:
    total = op.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = op.fma(total, x, coefficient)
    return total


def _bits(x: PrimExpr) -> PrimExpr:
    return op.reinterpret("int32", x)


def _negated_if(condition: PrimExpr, x: PrimExpr) -> PrimExpr:
    return op.reinterpret(FLOAT32, op.reinterpret("uint32", x) ^ condition.astype("uint32") << 31)


def _quarter_turns(x: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    """|x| = n * pi / 2 + r, by Payne and Hanek. This is r, and an integer that ends as n does."""
    bits, word = op.reinterpret("uint32", op.fabs(x)), DataType("uint32").with_lanes(x.dtype.lanes)
    # Earlier digits add whole turns. The 96 from here on, times the significand, are n and r.
    first = op.max(bits >> 23, 120) - 120
    words = []
    for at in range(4):
        chosen = op.const(_TWO_OVER_PI[at], word)
        for skipped in range(1, 5):
            chosen = op.select(first >> 5 == skipped, _TWO_OVER_PI[at + skipped], chosen)
        words.append(chosen)
    high, middle, low = (
        (words[at] << (first & 31) | words[at + 1] >> 32 - (first & 31)).astype("uint64")
        * (bits & 0x7FFFFF | 0x800000).astype("uint64")
        for at in range(3)
    )
    turns = (high << 32) + middle + (low >> 32)
    rest = (turns << 2).astype("int64").astype(FLOAT32) * (math.pi / 2**65)
    count = (turns >> 32).astype("uint32") + (1 << 29) >> 30
    is_small = op.fabs(x) < math.pi / 4
    rest = op.select(op.fabs(x) < math.inf, rest, math.nan)
    return op.select(is_small, op.fabs(x), rest), op.select(is_small, 0, count)


def _sine(rest: PrimExpr, count: PrimExpr) -> PrimExpr:
    square, terms = rest * rest, [(-1) ** (n // 2) / math.factorial(n) for n in range(11)]
    sine = op.fma(rest * square, _series(square, terms[3::2]), rest)
    return _negated_if(count & 2 != 0, op.select(count & 1 == 0, sine, _series(square, terms[::2])))


def _sin(x: PrimExpr) -> PrimExpr:
    return _negated_if(_bits(x) < 0, _sine(*_quarter_turns(x)))


def _cos(x: PrimExpr) -> PrimExpr:
    rest, count = _quarter_turns(x)
    return _sine(rest, count + 1)


def _tan(x: PrimExpr) -> PrimExpr:
    rest, count = _quarter_turns(x)
    return _negated_if(_bits(x) < 0, _sine(rest, count) / _sine(rest, count + 1))


def _ratio(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """The smaller magnitude over the larger."""
    small, large = op.min(op.fabs(a), op.fabs(b)), op.max(op.fabs(a), op.fabs(b))
    return op.select(small == 0, 0.0, op.select(small == large, 1.0, small / large))


def _atan2(y: PrimExpr, x: PrimExpr) -> PrimExpr:
    slope = _ratio(x, y)
    is_steep = slope > math.sqrt(2) - 1
    t = op.select(is_steep, (slope - 1) / (slope + 1), slope)
    angle = op.fma(t * t * t, _series(t * t, [(-1) ** n / (2 * n + 1) for n in range(1, 10)]), t)
    angle = op.select(is_steep, angle + math.pi / 4, angle)
    angle = op.select(op.fabs(y) > op.fabs(x), math.pi / 2 - angle, angle)
    return op.copysign(op.select(_bits(x) < 0, math.pi - angle, angle), y)


def _other_side(x: PrimExpr) -> PrimExpr:
    return op.sqrt((1 - x) * (1 + x))


def _hypot(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """The scale is a power of two, so that the sides of 3 and 4 give exactly 5."""
    large = op.max(op.fabs(a), op.fabs(b))
    scale = op.select(
        large > 2.0**60, 2.0**-70, op.select(large < 2.0**-60, 2.0**90, op.const(1, a.dtype))
    )
    x, y = a * scale, b * scale
    is_infinite = (op.fabs(a) == math.inf) | (op.fabs(b) == math.inf)
    return op.select(is_infinite, math.inf, op.sqrt(x * x + y * y) / scale)


def _half_exp(size: PrimExpr) -> PrimExpr:
    """exp(size) / 2, which overflows later than exp(size)."""
    is_large = size > 64
    return float_math.exp(op.select(is_large, size - 32, size)) * op.select(
        is_large, math.exp(32) / 2, op.const(0.5, size.dtype)
    )


def _sinh(x: PrimExpr) -> PrimExpr:
    half, terms = _half_exp(op.fabs(x)), [1 / math.factorial(n) for n in range(1, 12, 2)]
    return op.select(op.fabs(x) < 1, x * _series(x * x, terms), op.copysign(half - 0.25 / half, x))


def _cosh(x: PrimExpr) -> PrimExpr:
    half = _half_exp(op.fabs(x))
    return half + 0.25 / half


def _log_of_sum(size: PrimExpr, beyond_one: PrimExpr) -> PrimExpr:
    """log(1 + beyond_one), which for a large `size` is log(2 * size)."""
    is_large = size > 2.0**24
    logarithm = float_math.log1p(op.select(is_large, size, beyond_one))
    return op.select(is_large, logarithm + _LN2, logarithm)


def _asinh(x: PrimExpr) -> PrimExpr:
    size = op.fabs(x)
    return op.copysign(_log_of_sum(size, size + x * x / (1 + op.sqrt(1 + x * x))), x)


def _acosh(x: PrimExpr) -> PrimExpr:
    return op.select(x < 1, math.nan, _log_of_sum(x, x - 1 + op.sqrt((x - 1) * (x + 1))))


def _atanh(x: PrimExpr) -> PrimExpr:
    size = op.fabs(x)
    return op.copysign(
        op.select(size > 1, math.nan, float_math.log1p(2 * size / (1 - size)) * 0.5), x
    )


def _ldexp(x: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    """Each factor is a normal number, and only the last can round."""
    whole = op.min(op.max(exponent, -378), 381)
    last = op.min(op.max(whole, -126), 127)
    middle = op.min(op.max(whole - last, -126), 127)
    for part in (whole - last - middle, middle, last):
        x = op.reinterpret(FLOAT32, part + 127 << 23) * x
    return x


def _halves(x: PrimExpr) -> Sum:
    """The products of such parts are exact, whether or not a driver fuses them with a sum."""
    upper = op.reinterpret(FLOAT32, _bits(x) & -4096)
    return upper, x - upper


def _product(a: PrimExpr, b: PrimExpr) -> Sum:
    (p, q), (r, s) = _halves(a), _halves(b)
    upper, rest = _sum(p * r, p * s)
    upper, more = _sum(upper, q * r)
    return upper, rest + more + q * s


def _sum(large: PrimExpr, small: PrimExpr) -> Sum:
    upper = large + small
    return upper, small - (upper - large)


def _log2(x: PrimExpr) -> Sum:
    """Of a positive number, to some 30 bits: x = m * 2^n, and log(m) = 2 atanh(s)."""
    is_subnormal = x < 2.0**-126
    bits = _bits(op.select(is_subnormal, x * 2.0**23, x))
    exponent = bits - 0x3F3504F3 >> 23
    f = op.reinterpret(FLOAT32, bits - (exponent << 23)) - 1
    divisor, lost = _sum(op.const(2, x.dtype), f)
    s = f / divisor
    back, short = _product(s, divisor)
    rest = (f - back - short - s * lost) / divisor
    rest = op.fma(s * s * s, _series(s * s, [1 / n for n in range(3, 13, 2)]), rest * (1 + s * s))
    factor = op.const(2 / _LN2, FLOAT32).value  # type: ignore[attr-defined]
    upper, lower = _product(s, op.const(factor, x.dtype))
    upper, lower = _sum(upper, lower + s * (2 / _LN2 - factor) + rest * factor)
    whole, carried = _sum(op.select(is_subnormal, exponent - 23, exponent).astype(FLOAT32), upper)
    return whole, carried + lower


def _logarithm(x: PrimExpr, base: float) -> PrimExpr:
    upper, lower = _log2(x)
    factor = op.const(1 / math.log2(base), FLOAT32).value  # type: ignore[attr-defined]
    value, rest = _product(upper, op.const(factor, x.dtype))
    value += rest + upper * (1 / math.log2(base) - factor) + lower * factor
    special = op.select(x == 0, -math.inf, op.select(x < 0, math.nan, x))
    return op.select(op.all(x > 0, x < math.inf), value, special)


def _exp2(upper: PrimExpr, lower: PrimExpr | float = 0.0) -> PrimExpr:
    whole = op.nearbyint(upper)
    rest = op.select(op.fabs(upper) > 200, 0.0, upper - whole + lower)
    terms = [_LN2**n / math.factorial(n) for n in range(9)]
    return _ldexp(_series(rest, terms), whole.astype("int32"))


def _pow(x: PrimExpr, y: PrimExpr) -> PrimExpr:
    size, is_whole = op.fabs(x), op.floor(y) == y
    upper, lower = _log2(size)
    tame = op.min(op.max(y, -(2.0**40)), 2.0**40)
    exponent, rest = _product(upper, tame)
    value = _exp2(exponent, op.fma(lower, tame, rest))
    # A whole power of a whole number is whole, so the last of the error can be rounded away.
    is_integral = op.all(is_whole, y > 0, op.floor(x) == x, value < 2.0**22)
    value = op.select(is_integral, op.nearbyint(value), value)
    edge = op.select((size == 0) == (y < 0), math.inf, op.const(0, x.dtype))
    value = op.select((size == 0) | (size == math.inf), edge, value)
    is_odd = is_whole & (op.floor(y * 0.5) != y * 0.5)
    is_undefined = (
        op.isnan(x) | op.isnan(y) | op.all(x < 0, size < math.inf, op.logical_not(is_whole))
    )
    value = op.select(is_undefined, math.nan, _negated_if(is_odd & (_bits(x) < 0), value))
    return op.select((y == 0) | (x == 1), 1.0, value)


def _round(x: PrimExpr) -> PrimExpr:
    whole = op.trunc(x)
    return op.select(op.fabs(x - whole) >= 0.5, whole + op.copysign(op.const(1, x.dtype), x), whole)


def _nextafter(x: PrimExpr, goal: PrimExpr) -> PrimExpr:
    """By the bits alone, since a device may take a subnormal number for 0."""
    here, there = (op.select(b < 0, -(b & 0x7FFFFFFF), b) for b in (_bits(x), _bits(goal)))
    moved = op.select((here < there) == (here > 0), _bits(x) + 1, _bits(x) - 1)
    moved = op.select(here == 0, _bits(goal) & -(2**31) | 1, moved)
    moved = op.reinterpret(FLOAT32, op.select(here == there, _bits(goal), moved))
    return op.select(op.isnan(x) | op.isnan(goal), math.nan, moved)


_DEFINITIONS: dict[Op, Callable[..., PrimExpr]] = {
    builtin.EXP: float_math.exp,
    builtin.SIN: _sin,
    builtin.COS: _cos,
    builtin.TAN: _tan,
    builtin.ASIN: lambda x: _atan2(x, _other_side(x)),
    builtin.ACOS: lambda x: _atan2(_other_side(x), x),
    builtin.ATAN: lambda x: _atan2(x, op.const(1, x.dtype)),
    builtin.ATAN2: _atan2,
    builtin.HYPOT: _hypot,
    builtin.SINH: _sinh,
    builtin.COSH: _cosh,
    builtin.ASINH: _asinh,
    builtin.ACOSH: _acosh,
    builtin.ATANH: _atanh,
    builtin.EXP2: _exp2,
    builtin.LOG2: lambda x: _logarithm(x, 2),
    builtin.LOG10: lambda x: _logarithm(x, 10),
    builtin.POW: _pow,
    builtin.LDEXP: _ldexp,
    builtin.ROUND: _round,
    builtin.NEXTAFTER: _nextafter,
}
