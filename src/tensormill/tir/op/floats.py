"""Building calls of the mathematical functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensormill.base.dtype import BOOL, INT32
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import Op
from tensormill.tir import builtin
from tensormill.tir import expr as e
from tensormill.tir.op import arithmetic
from tensormill.tir.op.arithmetic import cast, const, convert, infinity, matched, select
from tensormill.tir.op.calls import call

Builder = Callable[..., "e.PrimExpr"]


def _float_function(intrinsic: Op, arity: int = 1) -> Builder:
    def build(*args: Any) -> e.PrimExpr:
        if len(args) != arity:
            raise InvalidTypeError(f"{intrinsic.name} takes {arity} operands, not {len(args)}")
        first = convert(next((arg for arg in args if isinstance(arg, e.Arithmetic)), args[0]))
        dtype = functools.reduce(lambda a, b: matched(a, b)[0], args, first).dtype
        if not dtype.is_float:
            raise InvalidTypeError(
                f"{intrinsic.name} takes floats, not {dtype}", hint='use .astype("float32")'
            )
        return call(dtype, intrinsic, *(cast(arg, dtype) for arg in args))

    build.__name__ = build.__qualname__ = intrinsic.name.removeprefix("tir.")
    return build


def _rounding(intrinsic: Op) -> Builder:
    of_float = _float_function(intrinsic)

    def build(x: Any) -> e.PrimExpr:
        return of_float(x) if convert(x).dtype.is_float else convert(x)

    return build


exp = _float_function(builtin.EXP)
exp2 = _float_function(builtin.EXP2)
exp10 = _float_function(builtin.EXP10)
log = _float_function(builtin.LOG)
log2 = _float_function(builtin.LOG2)
log10 = _float_function(builtin.LOG10)
log1p = _float_function(builtin.LOG1P)
sqrt = _float_function(builtin.SQRT)
rsqrt = _float_function(builtin.RSQRT)
erf = _float_function(builtin.ERF)
sigmoid = _float_function(builtin.SIGMOID)
sin = _float_function(builtin.SIN)
cos = _float_function(builtin.COS)
tan = _float_function(builtin.TAN)
asin = _float_function(builtin.ASIN)
acos = _float_function(builtin.ACOS)
atan = _float_function(builtin.ATAN)
sinh = _float_function(builtin.SINH)
cosh = _float_function(builtin.COSH)
tanh = _float_function(builtin.TANH)
asinh = _float_function(builtin.ASINH)
acosh = _float_function(builtin.ACOSH)
atanh = _float_function(builtin.ATANH)
fabs = _float_function(builtin.FABS)
atan2 = _float_function(builtin.ATAN2, 2)
hypot = _float_function(builtin.HYPOT, 2)
copysign = _float_function(builtin.COPYSIGN, 2)
nextafter = _float_function(builtin.NEXTAFTER, 2)
fmod = _float_function(builtin.FMOD, 2)
pow = power = _float_function(builtin.POW, 2)
fma = _float_function(builtin.FMA, 3)
floor = _rounding(builtin.FLOOR)
ceil = _rounding(builtin.CEIL)
trunc = _rounding(builtin.TRUNC)
round = _rounding(builtin.ROUND)
nearbyint = _rounding(builtin.NEARBYINT)


def abs(x: Any) -> e.PrimExpr:
    x = convert(x)
    return fabs(x) if x.dtype.is_float else select(x < 0, -x, x) if x.dtype.is_signed else x


def ldexp(x1: Any, x2: Any) -> e.PrimExpr:
    """`x1` times 2 to the power of the whole number `x2`."""
    x1, x2 = convert(x1), convert(x2)
    if not x1.dtype.is_float:
        raise InvalidTypeError(f"tir.ldexp scales a float, not {x1.dtype}")
    if x2.dtype.is_integer and x2.dtype.limits[1] > INT32.largest:
        x2 = arithmetic.min(x2, INT32.largest)
        x2 = arithmetic.max(x2, -INT32.largest) if x2.dtype.is_signed else x2
    lanes = max(x1.dtype.lanes, x2.dtype.lanes)
    dtype = x1.dtype.with_lanes(lanes)
    return call(dtype, builtin.LDEXP, cast(x1, dtype), cast(x2, INT32.with_lanes(lanes)))


def logaddexp(a: Any, b: Any) -> e.PrimExpr:
    """`log(exp(a) + exp(b))`, without the overflow."""
    a, b = matched(a, b)
    return arithmetic.max(a, b) + log1p(exp(select(a == b, 0.0, -fabs(a - b))))


def isnan(x: Any) -> e.PrimExpr:
    x = convert(x)
    verdict = BOOL.with_lanes(x.dtype.lanes)
    return call(verdict, builtin.ISNAN, x) if x.dtype.is_float else const(False, verdict)


def isinf(x: Any) -> e.PrimExpr:
    x = convert(x)
    return fabs(x) == infinity(x.dtype) if x.dtype.is_float else isnan(x)


def isfinite(x: Any) -> e.PrimExpr:
    x = convert(x)
    return fabs(x) < infinity(x.dtype) if x.dtype.is_float else ~isnan(x)
