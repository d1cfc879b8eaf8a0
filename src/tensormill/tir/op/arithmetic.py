"""Building expressions: Python numbers are converted, dtypes matched, and constants folded.

Folding never changes a float result, so `x + 0.0` and `x * 0.0` stay as they are.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensormill.base.dtype import BOOL, FLOAT32, FLOAT_FORMATS, HANDLE, INT32, INT64, DataType
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.registry import get_global_func
from tensormill.tir import builtin
from tensormill.tir import expr as e


def const(value: Any, dtype: str | None = None) -> e.PrimExpr:
    """A constant. Without `dtype`, a Python int is int32 if it fits, and a float is float32."""
    if isinstance(value, e.IntImm | e.FloatImm):
        value, dtype = value.value, dtype or value.dtype
    kind = DataType(dtype) if dtype else _natural_dtype(value)
    if kind.lanes > 1:
        return e.Broadcast(const(value, kind.scalar), kind.lanes)
    if kind.is_float:
        return e.FloatImm(kind, value)
    return e.IntImm(kind, value)


def _natural_dtype(value: Any) -> DataType:
    if isinstance(value, np.generic):
        return DataType(value.dtype)
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, int):
        return (
            INT32 if -(2**31) <= value < 2**31 else INT64 if value < 2**63 else DataType("uint64")
        )
    if isinstance(value, float):
        return FLOAT32
    hint = "only the last index of a value may be a slice, and its length is constant"
    raise InvalidTypeError(
        f"a {type(value).__name__} cannot be used in an expression",
        hint=hint if hasattr(value, "region") else None,
    )


def is_operand(value: object) -> bool:
    return isinstance(value, e.Arithmetic | int | float | np.number)


def convert(value: Any) -> e.PrimExpr:
    """`value` as an expression."""
    if isinstance(value, e.PrimExpr):
        return value
    if isinstance(value, e.IterVar):
        return value.var
    if hasattr(value, "asobject"):  # a tensor with no dimensions stands for its element
        return convert(value.asobject())
    return e.StringImm(value) if isinstance(value, str) else const(value)


def int64(value: Any) -> e.PrimExpr:
    return cast(value, INT64)


def const_int(value: e.PrimExpr) -> int | None:
    return value.value if isinstance(value, e.IntImm) else None


def is_const(value: e.PrimExpr, number: int) -> bool:
    return isinstance(value, e.IntImm) and value.value == number


def min_value(dtype: str) -> e.PrimExpr:
    """The least finite value."""
    kind = DataType(dtype)
    if kind.is_custom:
        return _registered_limit("min", kind)
    return const(kind.least, kind)


def max_value(dtype: str) -> e.PrimExpr:
    """The greatest finite value."""
    kind = DataType(dtype)
    return _registered_limit("max", kind) if kind.is_custom else const(kind.largest, kind)


def _registered_limit(end: str, dtype: DataType) -> e.PrimExpr:
    limit = get_global_func(f"tvm.datatype.{end}.{dtype.family}", allow_missing=True)
    if limit is None:
        raise UnsupportedError(
            f"the {end}imum of {dtype} is not known",
            hint=f"call target.datatype.register_{end}_func(func, {dtype.family!r})",
        )
    value = limit(dtype.bits)
    if isinstance(value, e.PrimExpr) and value.dtype is not dtype.scalar:
        raise InvalidTypeError(f"the {end}imum of {dtype.scalar} cannot be a {value.dtype}")
    return cast(value, dtype)


def identity_of_max(dtype: str) -> e.PrimExpr:
    """What no value lies below: for a float, minus infinity."""
    return const(-math.inf, dtype) if DataType(dtype).has_infinity else min_value(dtype)


def identity_of_min(dtype: str) -> e.PrimExpr:
    return const(math.inf, dtype) if DataType(dtype).has_infinity else max_value(dtype)


def infinity(dtype: str) -> e.PrimExpr:
    if not DataType(dtype).has_infinity:
        raise InvalidTypeError(f"{dtype} has no infinity", hint="use max_value")
    return const(math.inf, dtype)


def cast(value: Any, dtype: str) -> e.PrimExpr:
    kind = DataType(dtype)
    if type(value) is float and kind.is_float:  # not by way of float32
        return const(value, kind)
    value = convert(value)
    if kind.lanes not in (1, value.dtype.lanes):
        if value.dtype.lanes > 1:
            raise InvalidTypeError(f"{value.dtype} and {kind} differ in their number of lanes")
        return e.Broadcast(cast(value, kind.scalar), kind.lanes)
    kind = kind.with_lanes(value.dtype.lanes)
    if value.dtype is kind:
        return value
    if isinstance(value, e.IntImm):
        if not kind.is_float:
            return wrapped(value.value, kind)
        # By way of Python's float, a long integer would be rounded twice.
        is_long = builtins.abs(value.value) > 2**53 and kind.working is FLOAT32
        return const(
            np.float32(value.dtype.numpy.type(value.value)) if is_long else value.value, kind
        )
    if isinstance(value, e.FloatImm) and kind.is_float and not value.dtype.is_custom:
        return const(value.value, kind)
    return e.Cast(kind, value)


def wrapped(value: int, dtype: DataType) -> e.IntImm:
    """The constant that has the low bits of `value`."""
    if dtype.is_bool:
        return e.IntImm(dtype, int(value != 0))
    least = dtype.limits[0]
    return e.IntImm(dtype, (value - least) % (1 << dtype.bits) + least)


def matched(a: Any, b: Any) -> tuple[e.PrimExpr, e.PrimExpr]:
    """Both operands under one dtype. A Python number takes the other operand's, if it fits."""
    if isinstance(a, e.Arithmetic) and type(b) in (int, float):
        a = convert(a)
        if a.dtype.is_float or (type(b) is int and not _needs_more_bits(b, a.dtype)):
            return a, const(b, a.dtype)
    elif isinstance(b, e.Arithmetic) and type(a) in (int, float):
        b, a = matched(b, a)
    a, b = convert(a), convert(b)
    if a.dtype is b.dtype:
        return a, b
    if HANDLE in (a.dtype, b.dtype):
        raise InvalidTypeError(f"a {a.dtype} and a {b.dtype} have no common dtype")
    if a.dtype.is_custom and b.dtype.is_custom and a.dtype.family != b.dtype.family:
        raise InvalidTypeError(f"a {a.dtype} and a {b.dtype} have no common dtype")
    wider = builtins.max(a.dtype, b.dtype, key=_rank)
    if {
        a.dtype.scalar,
        b.dtype.scalar,
    } <= FLOAT_FORMATS.keys() and a.dtype.scalar != b.dtype.scalar:
        wider = FLOAT32
    common = wider.with_lanes(builtins.max(a.dtype.lanes, b.dtype.lanes))
    return cast(a, common), cast(b, common)


def _needs_more_bits(number: int, dtype: DataType) -> bool:
    least, greatest = dtype.limits
    is_outside = not least <= number <= greatest
    return dtype.is_bool or (is_outside and _natural_dtype(number).bits > dtype.bits)


def _rank(dtype: DataType) -> tuple[int, ...]:
    return dtype.is_custom, dtype.is_float, not dtype.is_bool, dtype.bits, not dtype.is_signed


def _arithmetic(
    kind: type[e.BinaryOp], fold: Callable[[int, int], int], a: e.PrimExpr, b: e.PrimExpr
) -> e.PrimExpr:
    if isinstance(a, e.IntImm) and isinstance(b, e.IntImm):
        return wrapped(fold(a.value, b.value), a.dtype)
    return kind(a, b)


def add(a: Any, b: Any) -> e.PrimExpr:
    a, b = matched(a, b)
    if is_const(a, 0):
        return b
    return a if is_const(b, 0) else _arithmetic(e.Add, operator.add, a, b)


def subtract(a: Any, b: Any) -> e.PrimExpr:
    a, b = matched(a, b)
    return a if is_const(b, 0) else _arithmetic(e.Sub, operator.sub, a, b)


def multiply(a: Any, b: Any) -> e.PrimExpr:
    a, b = matched(a, b)
    if is_const(a, 1):
        return b
    return a if is_const(b, 1) else _arithmetic(e.Mul, operator.mul, a, b)


def negate(a: Any) -> e.PrimExpr:
    a = convert(a)
    return multiply(a, -1) if a.dtype.is_float else subtract(0, a)


def _division(
    kind: type[e.BinaryOp], fold: Callable[[int, int], int], a: Any, b: Any
) -> e.PrimExpr:
    a, b = matched(a, b)
    if is_const(b, 1) and kind in (e.Div, e.FloorDiv):
        return a
    return kind(a, b) if is_const(b, 0) else _arithmetic(kind, fold, a, b)


def _toward_zero(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def true_divide(a: Any, b: Any) -> e.PrimExpr:
    a, b = matched(a, b)
    if not a.dtype.is_float:
        raise InvalidTypeError("/ is ambiguous for integers", hint="use // or tir.truncdiv")
    return e.Div(a, b)


def truncdiv(a: Any, b: Any) -> e.PrimExpr:
    return _division(e.Div, _toward_zero, a, b)


def truncmod(a: Any, b: Any) -> e.PrimExpr:
    return _division(e.Mod, lambda x, y: x - y * _toward_zero(x, y), a, b)


def floordiv(a: Any, b: Any) -> e.PrimExpr:
    return _division(e.FloorDiv, operator.floordiv, a, b)


def floormod(a: Any, b: Any) -> e.PrimExpr:
    return _division(e.FloorMod, operator.mod, a, b)


div, indexdiv, indexmod = truncdiv, floordiv, floormod


def ceildiv(a: Any, b: Any) -> e.PrimExpr:
    return floordiv(add(a, subtract(b, 1)), b)


def min(a: Any, b: Any) -> e.PrimExpr:
    return _arithmetic(e.Min, builtins.min, *matched(a, b))


def max(a: Any, b: Any) -> e.PrimExpr:
    return _arithmetic(e.Max, builtins.max, *matched(a, b))


def product(factors: Iterable[e.PrimExpr]) -> e.PrimExpr:
    return functools.reduce(multiply, factors, int64(1))


def flat_index(indices: Sequence[e.PrimExpr], shape: Sequence[e.PrimExpr]) -> e.PrimExpr:
    """The row-major position of an element, in 64 bits."""
    position = int64(0)
    for axis, (index, extent) in enumerate(zip(indices, shape, strict=True)):
        position = position * extent + index if axis else int64(index)
    return position


def unflatten_index(position: e.PrimExpr, shape: Sequence[e.PrimExpr]) -> list[e.PrimExpr]:
    """The inverse of `flat_index`."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(position % extent)
        position = position // extent
    return [position, *reversed(indices)] if shape else []


def compare(kind: type[e.Comparison], a: Any, b: Any) -> e.PrimExpr:
    a, b = matched(a, b)
    if a.dtype.is_custom:  # two numbers may round to one value
        return kind(a, b)
    if isinstance(a, e.IntImm | e.FloatImm) and isinstance(b, e.IntImm | e.FloatImm):
        return const(getattr(operator, kind.__name__.lower())(a.value, b.value))
    return kind(a, b)


def truth(value: Any) -> e.PrimExpr:
    """`value` as a condition: a number holds unless it is 0."""
    value = convert(value)
    return value if value.dtype.is_bool else compare(e.NE, value, 0)


def _connect(kind: type[e.BinaryOp], neutral: bool, conditions: Iterable[Any]) -> e.PrimExpr:
    kept = []
    for condition in map(truth, conditions):
        if is_const(condition, not neutral):
            return condition
        if not is_const(condition, neutral):
            kept.append(condition)
    return functools.reduce(lambda a, b: kind(*matched(a, b)), kept) if kept else const(neutral)


def all(*conditions: Any) -> e.PrimExpr:
    return _connect(e.And, True, conditions)


def any(*conditions: Any) -> e.PrimExpr:
    return _connect(e.Or, False, conditions)


def logical_not(condition: Any) -> e.PrimExpr:
    condition = truth(condition)
    return const(not condition.value) if isinstance(condition, e.IntImm) else e.Not(condition)


def conjuncts(condition: e.PrimExpr) -> list[e.PrimExpr]:
    """The conditions that `all` would join into `condition`."""
    if isinstance(condition, e.Call) and condition.op is builtin.LIKELY:
        return conjuncts(condition.args[0])
    if isinstance(condition, e.And):
        return conjuncts(condition.a) + conjuncts(condition.b)
    return [] if is_const(condition, 1) else [condition]


def select(condition: Any, a: Any, b: Any) -> e.PrimExpr:
    condition, (a, b) = truth(condition), matched(a, b)
    if condition.dtype.lanes > 1:
        a, b = (cast(side, side.dtype.with_lanes(condition.dtype.lanes)) for side in (a, b))
    if isinstance(condition, e.IntImm):
        return a if condition.value else b
    return e.Select(condition, a, b)


def if_then_else(condition: Any, a: Any, b: Any) -> e.PrimExpr:
    """Like `select`, but the other side is not evaluated, so it may be out of bounds."""
    condition, (a, b) = truth(condition), matched(a, b)
    if condition.dtype.lanes > 1:
        raise InvalidTypeError("the condition of if_then_else is a vector", hint="use Select")
    if isinstance(condition, e.IntImm):
        return a if condition.value else b
    return e.Call(a.dtype, builtin.IF_THEN_ELSE, (condition, a, b))
