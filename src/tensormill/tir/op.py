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

from tensormill.base.dtype import BOOL, FLOAT32, HANDLE, INT32, INT64, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Op
from tensormill.tir import builtin
from tensormill.tir import expr as e


def const(value: Any, dtype: str | None = None) -> e.PrimExpr:
    """A constant. Without `dtype`, a Python int is int32 if it fits, and a float is float32."""
    kind = DataType(dtype) if dtype else _natural_dtype(value)
    if kind.lanes > 1:
        return e.Broadcast(const(value, kind.scalar), kind.lanes)
    if kind.is_float:
        return e.FloatImm(kind, value)
    least, greatest = kind.limits
    if not least <= value <= greatest:
        raise InvalidValueError(f"the constant {value} does not fit in {kind}")
    return e.IntImm(kind, int(value))


def _natural_dtype(value: Any) -> DataType:
    if isinstance(value, np.generic):
        return DataType(value.dtype)
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, int):
        return INT32 if -(2**31) <= value < 2**31 else INT64
    if isinstance(value, float):
        return FLOAT32
    raise InvalidTypeError(f"a {type(value).__name__} cannot be used in an expression")


def is_operand(value: object) -> bool:
    return isinstance(value, e.Arithmetic | int | float | np.number)


def convert(value: Any) -> e.PrimExpr:
    """`value` as an expression."""
    if isinstance(value, e.PrimExpr):
        return value
    if isinstance(value, e.IterVar):
        return value.var
    return e.StringImm(value) if isinstance(value, str) else const(value)


def int64(value: Any) -> e.PrimExpr:
    return cast(value, INT64)


def const_int(value: e.PrimExpr) -> int | None:
    return value.value if isinstance(value, e.IntImm) else None


def is_const(value: e.PrimExpr, number: int) -> bool:
    return isinstance(value, e.IntImm) and value.value == number


def min_value(dtype: str) -> e.PrimExpr:
    """The identity of `max`: for a float, minus infinity."""
    return const(-math.inf if DataType(dtype).is_float else DataType(dtype).limits[0], dtype)


def max_value(dtype: str) -> e.PrimExpr:
    return const(math.inf if DataType(dtype).is_float else DataType(dtype).limits[1], dtype)


def cast(value: Any, dtype: str) -> e.PrimExpr:
    kind = DataType(dtype)
    if type(value) is float and kind.is_float:  # not by way of float32
        return const(value, kind)
    value = convert(value)
    if value.dtype.lanes < kind.lanes:
        return e.Broadcast(cast(value, kind.scalar), kind.lanes)
    kind = kind.with_lanes(value.dtype.lanes)
    if value.dtype is kind:
        return value
    if isinstance(value, e.IntImm):
        return const(value.value, kind) if kind.is_float else _wrapped(value.value, kind)
    if isinstance(value, e.FloatImm) and kind.is_float:
        return const(value.value, kind)
    return e.Cast(kind, value)


def _wrapped(value: int, dtype: DataType) -> e.IntImm:
    if dtype.is_bool:
        return e.IntImm(dtype, int(value != 0))
    least = dtype.limits[0]
    return e.IntImm(dtype, (value - least) % (1 << dtype.bits) + least)


def matched(a: Any, b: Any) -> tuple[e.PrimExpr, e.PrimExpr]:
    """Both operands under one dtype. A Python number takes the other operand's."""
    if isinstance(a, e.Arithmetic) and type(b) in (int, float):
        a = convert(a)
        if a.dtype.is_float or (type(b) is int and not a.dtype.is_bool):
            return a, const(b, a.dtype)
    elif isinstance(b, e.Arithmetic) and type(a) in (int, float):
        b, a = matched(b, a)
    a, b = convert(a), convert(b)
    if a.dtype is b.dtype:
        return a, b
    wider = builtins.max(a.dtype, b.dtype, key=lambda t: (t.is_float, not t.is_bool, t.bits))
    common = wider.with_lanes(builtins.max(a.dtype.lanes, b.dtype.lanes))
    return cast(a, common), cast(b, common)


def _arithmetic(
    kind: type[e.BinaryOp], fold: Callable[[int, int], int], a: e.PrimExpr, b: e.PrimExpr
) -> e.PrimExpr:
    if isinstance(a, e.IntImm) and isinstance(b, e.IntImm):
        return _wrapped(fold(a.value, b.value), a.dtype)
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
    if isinstance(a, e.IntImm) and isinstance(b, e.IntImm):
        return const(getattr(operator, kind.__name__.lower())(a.value, b.value))
    return kind(a, b)


def _connect(kind: type[e.BinaryOp], neutral: bool, conditions: Iterable[Any]) -> e.PrimExpr:
    kept = []
    for condition in map(convert, conditions):
        if is_const(condition, not neutral):
            return condition
        if not is_const(condition, neutral):
            kept.append(condition)
    return functools.reduce(lambda a, b: kind(*matched(a, b)), kept) if kept else const(neutral)


def all(*conditions: Any) -> e.PrimExpr:
    return _connect(e.And, True, conditions)


def any(*conditions: Any) -> e.PrimExpr:
    return _connect(e.Or, False, conditions)


def logical_not(condition: e.PrimExpr) -> e.PrimExpr:
    return const(not condition.value) if isinstance(condition, e.IntImm) else e.Not(condition)


def conjuncts(condition: e.PrimExpr) -> list[e.PrimExpr]:
    """The conditions that `all` would join into `condition`."""
    if isinstance(condition, e.And):
        return conjuncts(condition.a) + conjuncts(condition.b)
    return [] if is_const(condition, 1) else [condition]


def select(condition: e.PrimExpr, a: Any, b: Any) -> e.PrimExpr:
    a, b = matched(a, b)
    if isinstance(condition, e.IntImm):
        return a if condition.value else b
    return e.Select(condition, a, b)


def if_then_else(condition: e.PrimExpr, a: Any, b: Any) -> e.PrimExpr:
    """Like `select`, but the other side is not evaluated, so it may be out of bounds."""
    a, b = matched(a, b)
    if isinstance(condition, e.IntImm):
        return a if condition.value else b
    return e.Call(a.dtype, builtin.IF_THEN_ELSE, (condition, a, b))


def checked(value: e.PrimExpr, condition: e.PrimExpr, message: str, *shown: Any) -> e.PrimExpr:
    """`value`; but unless `condition` holds, fail with `message` formatted with `shown`."""
    if is_const(condition, 1):
        return value
    return call(value.dtype, builtin.CHECKED, value, condition, message, *map(int64, shown))


def literal(text: str) -> str:
    """`text` made safe to put in the format string of a check."""
    return text.replace("{", "{{").replace("}", "}}")


def call(dtype: str, intrinsic: Op, *args: Any) -> e.PrimExpr:
    return e.Call(DataType(dtype), intrinsic, tuple(map(convert, args)))


def _float_function(intrinsic: Op) -> Callable[..., e.PrimExpr]:
    def build(*args: Any) -> e.PrimExpr:
        dtype = functools.reduce(lambda a, b: matched(a, b)[0], args, convert(args[0])).dtype
        if not dtype.is_float:
            raise InvalidTypeError(f"{intrinsic.name} takes floats, not {dtype}")
        operands = (matched(const(0, dtype), arg)[1] for arg in args)
        return call(dtype, intrinsic, *operands)

    return build


exp = _float_function(builtin.EXP)
log = _float_function(builtin.LOG)
sqrt = _float_function(builtin.SQRT)
erf = _float_function(builtin.ERF)
tanh = _float_function(builtin.TANH)
sin = _float_function(builtin.SIN)
cos = _float_function(builtin.COS)
power = _float_function(builtin.POW)
floor = _float_function(builtin.FLOOR)
ceil = _float_function(builtin.CEIL)
nearbyint = _float_function(builtin.NEARBYINT)
copysign = _float_function(builtin.COPYSIGN)
fma = _float_function(builtin.FMA)


def abs(x: e.PrimExpr) -> e.PrimExpr:
    return call(x.dtype, builtin.FABS, x) if x.dtype.is_float else select(x < 0, -x, x)


def sigmoid(x: e.PrimExpr) -> e.PrimExpr:
    return 1 / (1 + exp(-x))


def reinterpret(dtype: str, value: e.PrimExpr) -> e.PrimExpr:
    return call(DataType(dtype).with_lanes(value.dtype.lanes), builtin.REINTERPRET, value)


def byte_offset(address: e.PrimExpr, offset: Any) -> e.PrimExpr:
    offset = int64(offset)
    return address if is_const(offset, 0) else call(HANDLE, builtin.BYTE_OFFSET, address, offset)


def decl_buffer(
    shape: Iterable[Any], dtype: str = "float32", name: str = "buffer", scope: str = "global"
) -> e.Buffer:
    """A buffer with storage of its own."""
    return e.Buffer(e.Var(name, HANDLE), DataType(dtype), tuple(map(convert, shape)), name, scope)
