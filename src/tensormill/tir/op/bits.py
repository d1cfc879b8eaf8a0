"""Building operations on the bits and the lanes of a value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from tensormill.base.dtype import INT32, DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import Op
from tensormill.tir import builtin
from tensormill.tir import expr as e
from tensormill.tir.op import arithmetic
from tensormill.tir.op.arithmetic import const, convert, int64, matched, wrapped
from tensormill.tir.op.calls import call


def _on_integers(intrinsic: Op, fold: Callable[..., int], *operands: e.PrimExpr) -> e.PrimExpr:
    dtype = operands[0].dtype
    if not dtype.is_integer:
        raise InvalidTypeError(
            f"{intrinsic.name} takes integers, not {dtype}", hint="use astype or reinterpret"
        )
    numbers = [operand.value for operand in operands if isinstance(operand, e.IntImm)]
    result = INT32.with_lanes(dtype.lanes) if intrinsic is builtin.CLZ else dtype
    if len(numbers) == len(operands):
        return wrapped(fold(*numbers), result)
    return call(result, intrinsic, *operands)


def bitwise_and(x: Any, y: Any) -> e.PrimExpr:
    x, y = matched(x, y)
    if x.dtype.is_bool:
        return arithmetic.all(x, y)
    return _on_integers(builtin.BITWISE_AND, operator.and_, x, y)


def bitwise_or(x: Any, y: Any) -> e.PrimExpr:
    x, y = matched(x, y)
    if x.dtype.is_bool:
        return arithmetic.any(x, y)
    return _on_integers(builtin.BITWISE_OR, operator.or_, x, y)


def bitwise_xor(x: Any, y: Any) -> e.PrimExpr:
    x, y = matched(x, y)
    return x != y if x.dtype.is_bool else _on_integers(builtin.BITWISE_XOR, operator.xor, x, y)


def bitwise_not(x: Any) -> e.PrimExpr:
    x = convert(x)
    if x.dtype.is_bool:
        return arithmetic.logical_not(x)
    return _on_integers(builtin.BITWISE_NOT, operator.invert, x)


def _shift(intrinsic: Op, fold: Callable[[int, int], int], x: Any, y: Any) -> e.PrimExpr:
    return _on_integers(intrinsic, lambda a, b: fold(a, b if 0 <= b < 64 else 64), *matched(x, y))


def shift_left(x: Any, y: Any) -> e.PrimExpr:
    return _shift(builtin.SHIFT_LEFT, operator.lshift, x, y)


def shift_right(x: Any, y: Any) -> e.PrimExpr:
    """A signed value keeps its sign."""
    return _shift(builtin.SHIFT_RIGHT, operator.rshift, x, y)


def popcount(x: Any) -> e.PrimExpr:
    x = convert(x)
    return _on_integers(builtin.POPCOUNT, lambda n: (n % 2**x.dtype.bits).bit_count(), x)


def clz(x: Any) -> e.PrimExpr:
    """How many zeros come before the highest bit that is set, as an int32."""
    x = convert(x)
    width = x.dtype.bits
    return _on_integers(builtin.CLZ, lambda n: width - (n % 2**width).bit_length(), x)


def q_multiply_shift(x: Any, y: Any, q: Any, s: Any) -> e.PrimExpr:
    """`x * y * 2^s` as an int32, where `y` has `q` bits after the point. A tie rounds up."""
    left, right = arithmetic.max(int64(s), 0), arithmetic.max(-int64(s), 0) + q
    return ((int64(x) << left) * y + (1 << right - 1) >> right).astype(INT32)


def reinterpret(dtype: str, value: Any) -> e.PrimExpr:
    """The bits of `value` under `dtype`. A scalar dtype of the same width applies to each lane."""
    kind, value = DataType(dtype), convert(value)
    if kind.lanes == 1 and kind.bits == value.dtype.bits:
        kind = kind.with_lanes(value.dtype.lanes)
    if kind is value.dtype:
        return value
    if kind.itemsize != value.dtype.itemsize or kind.is_bool or value.dtype.is_bool:
        raise InvalidTypeError(f"cannot reinterpret {value.dtype} as {kind}: their sizes differ")
    return call(kind, builtin.REINTERPRET, value)


def pick_lanes(vectors: Iterable[e.PrimExpr], lanes: Iterable[int]) -> e.PrimExpr:
    return e.Shuffle(tuple(vectors), tuple(map(const, lanes)))


def _lanes_as(dtype: str, vectors: tuple[Any, ...], lanes: range) -> e.PrimExpr:
    picked = pick_lanes(vectors, lanes)
    if picked.dtype is not DataType(dtype):
        raise InvalidTypeError(f"these lanes make a {picked.dtype}, not a {dtype}")
    return picked


def vectorlow(dtype: str, vec: e.PrimExpr) -> e.PrimExpr:
    return _lanes_as(dtype, (vec,), range(vec.dtype.lanes // 2))


def vectorhigh(dtype: str, vec: e.PrimExpr) -> e.PrimExpr:
    return _lanes_as(dtype, (vec,), range(vec.dtype.lanes // 2, vec.dtype.lanes))


def vectorcombine(dtype: str, vec1: e.PrimExpr, vec2: e.PrimExpr) -> e.PrimExpr:
    return _lanes_as(dtype, (vec1, vec2), range(vec1.dtype.lanes + vec2.dtype.lanes))


def get_active_lane_mask(dtype: str, base: Any, limit: Any) -> e.PrimExpr:
    """For each lane of the boolean `dtype`, whether `base + lane < limit`."""
    if not DataType(dtype).is_bool:
        raise InvalidTypeError(f"a mask is a vector of bool, not {dtype}")
    return e.Ramp(int64(base), int64(1), DataType(dtype).lanes) < int64(limit)
