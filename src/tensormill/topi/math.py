"""Functions of one tensor, element by element, and tensors made from no other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensormill import te
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.broadcast import elementwise
from tensormill.topi.checks import operator, require
from tensormill.topi.tag import ELEMWISE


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
    least, most = op.cast(a_min, x.dtype), op.cast(a_max, x.dtype)
    return unary(lambda value: op.max(op.min(value, most), least))(x)


@operator(ELEMWISE)
def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    if not xs:
        raise InvalidValueError("elemwise_sum needs at least one tensor")
    return elementwise(lambda *terms: sum(terms[1:], terms[0]), *xs, name="T_elemwise_sum")


@operator(ELEMWISE)
def full(shape: Any, dtype: str, fill_value: Any) -> te.Tensor:
    return te.compute(shape, lambda *at: op.cast(fill_value, dtype), "T_full")


@operator(ELEMWISE)
def full_like(x: te.Tensor, fill_value: Any) -> te.Tensor:
    return te.compute(x.shape, lambda *at: op.cast(fill_value, x.dtype), "T_full_like")


@operator(ELEMWISE)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> te.Tensor:
    if stop is None:
        start, stop = 0, start
    if all(op.convert(each).dtype.is_integer for each in (start, stop, step)):
        require(op.convert(step) != 0, "the step of arange must not be 0")
        count, exact = op.max(-((op.convert(start) - stop) // step), 0), "int64"
    else:
        numbers = [getattr(each, "value", each) for each in (start, stop, step)]
        if not all(isinstance(each, int | float) for each in numbers) or numbers[2] == 0:
            raise InvalidValueError("an arange of floats needs constants, and a step that is not 0")
        start, stop, step = map(float, numbers)
        count, exact = op.const(max(-int((start - stop) / step // 1), 0)), "float64"
    first, by = op.cast(start, exact), op.cast(step, exact)
    return te.compute([count], lambda i: op.cast(first + by * i, dtype), "T_arange")


@operator(ELEMWISE)
def eye(n: Any, m: Any = None, k: Any = 0, dtype: str = "float32") -> te.Tensor:
    return te.compute((n, n if m is None else m), lambda i, j: op.cast(j - i == k, dtype), "eye")
