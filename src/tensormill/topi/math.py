"""Functions of one tensor, element by element, and tensors made from no other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill import te
from tensormill.base import limits
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import FloatImm, IntImm, PrimExpr, op
from tensormill.topi.broadcast import elementwise
from tensormill.topi.checks import is_natural, operator, require, required_shape
from tensormill.topi.tag import ELEMWISE
from tensormill.topi.utils import simplify


def unary(element: Callable[[PrimExpr], PrimExpr]) -> Callable[[te.Tensor], te.Tensor]:
    @operator(ELEMWISE)
    def apply(x: te.Tensor) -> te.Tensor:
        return elementwise(element, x, name="compute")

    return apply


abs, negative, identity = unary(op.abs), unary(op.negate), unary(lambda x: x)
sign = unary(
    lambda x: op.select(op.any(x > 0, x < 0), op.cast(op.select(x > 0, 1, -1), x.dtype), x)
)
floor, ceil, trunc, round = unary(op.floor), unary(op.ceil), unary(op.trunc), unary(op.round)
exp, log, log2, log10 = unary(op.exp), unary(op.log), unary(op.log2), unary(op.log10)
sqrt, rsqrt, erf, sigmoid = unary(op.sqrt), unary(op.rsqrt), unary(op.erf), unary(op.sigmoid)
sin, cos, tan = unary(op.sin), unary(op.cos), unary(op.tan)
sinh, cosh, tanh = unary(op.sinh), unary(op.cosh), unary(op.tanh)
asin, acos, atan = unary(op.asin), unary(op.acos), unary(op.atan)
asinh, acosh, atanh = unary(op.asinh), unary(op.acosh), unary(op.atanh)
isnan, isinf, isfinite = unary(op.isnan), unary(op.isinf), unary(op.isfinite)
logical_not, bitwise_not = unary(op.logical_not), unary(op.bitwise_not)
fast_exp, fast_erf, fast_tanh = exp, erf, tanh  # these are inline polynomials already


def cast(x: Any, dtype: str, span: Any = None) -> Any:
    if not isinstance(x, te.Tensor):
        return op.cast(x, dtype)
    return unary(lambda value: op.cast(value, dtype))(x)


def reinterpret(x: te.Tensor, dtype: str) -> te.Tensor:
    if DataType(dtype).itemsize != x.dtype.itemsize:
        raise InvalidTypeError(f"cannot reinterpret {x.dtype} as {dtype}: their sizes differ")
    return unary(lambda value: op.reinterpret(dtype, value))(x)


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> te.Tensor:
    least, most = _saturated(a_min, x.dtype), _saturated(a_max, x.dtype)
    return unary(lambda value: op.max(op.min(value, most), least))(x)


def _saturated(bound: Any, dtype: DataType) -> PrimExpr:
    """`bound` as a `dtype`. If an integer type cannot hold it, it is the nearest that can be."""
    number = bound.value if isinstance(bound, IntImm | FloatImm) else bound
    if dtype.is_float:
        return op.cast(bound, dtype)
    low, high = (op.const_int(limit(dtype)) or 0 for limit in (op.min_value, op.max_value))
    if isinstance(number, int | float) and not math.isnan(number):
        return op.const(int(min(max(number, low), high)), dtype)
    if dtype.bits < 64:
        return op.cast(op.min(op.max(bound, op.int64(low)), op.int64(high)), dtype)
    return op.cast(bound if dtype.is_signed else op.max(bound, 0), dtype)


@operator(ELEMWISE)
def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    if not xs:
        raise InvalidValueError("elemwise_sum needs at least one tensor")
    return elementwise(lambda *terms: sum(terms[1:], terms[0]), *xs, name="T_elemwise_sum")


@operator(ELEMWISE)
def full(shape: Any, dtype: str, fill_value: Any) -> te.Tensor:
    extents = required_shape(shape if isinstance(shape, Iterable) else [shape])
    return te.compute(extents, lambda *at: op.cast(fill_value, dtype), "T_full")


@operator(ELEMWISE)
def full_like(x: te.Tensor, fill_value: Any) -> te.Tensor:
    return te.compute(x.shape, lambda *at: op.cast(fill_value, x.dtype), "T_full_like")


@operator(ELEMWISE)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> te.Tensor:
    if stop is None:
        start, stop = 0, start
    is_whole = all(op.convert(each).dtype.is_integer for each in (start, stop, step))
    first, last, by = (op.cast(x, "int64" if is_whole else "float64") for x in (start, stop, step))
    require(by != 0, "the step of arange must not be 0")
    count = _count_of_steps(first, last, by)
    shape = required_shape([count if is_natural(count) else simplify(op.max(count, 0))])
    return te.compute(shape, lambda i: op.cast(first + by * i, dtype), "T_arange")


def _count_of_steps(first: PrimExpr, last: PrimExpr, by: PrimExpr) -> PrimExpr:
    match first, last, by:
        case FloatImm(), FloatImm(), FloatImm():
            steps = (last.value - first.value) / by.value if by.value else math.inf
            if not -(2**63) < steps < 2**63:
                raise InvalidValueError(f"with this step the range would have {steps} elements")
            return op.int64(math.ceil(steps))
        case IntImm(), IntImm(), IntImm():  # their difference may not fit in 64 bits
            count = max(-((first.value - last.value) // by.value), 0)
            limits.ELEMENTS.require(count)
            return op.int64(count)
    if by.dtype.is_integer:
        return simplify(-((first - last) // by))
    return op.int64(op.ceil((last - first) / by))


@operator(ELEMWISE)
def eye(n: Any, m: Any = None, k: Any = 0, dtype: str = "float32") -> te.Tensor:
    shape = required_shape([n, n if m is None else m])
    return te.compute(shape, lambda i, j: op.cast(j - i == k, dtype), "eye")


@operator(ELEMWISE)
def hamming_window(window_size: Any, periodic: Any, alpha: Any, beta: Any, dtype: str) -> te.Tensor:
    """`alpha - beta * cos` over one period, which ends at the last element unless `periodic`."""
    if not DataType(dtype).is_float:
        raise InvalidTypeError(f"a window is made of floats, not of {dtype}")
    (size,) = required_shape([window_size])
    exact = "float64" if dtype == "float64" else "float32"
    period = op.cast(op.select(op.truth(periodic), size, size - 1), exact)

    def element(i: PrimExpr) -> PrimExpr:
        wave = op.cos(op.cast(2 * math.pi, exact) * op.cast(i, exact) / period)
        value = op.cast(alpha, exact) - op.cast(beta, exact) * wave
        return op.cast(op.select(size == 1, op.const(1, exact), value), dtype)

    return te.compute([size], element, "hamming_window")
