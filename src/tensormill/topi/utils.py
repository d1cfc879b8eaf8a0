"""Python numbers from constant expressions, and index arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.aliases import alias_names, lazy_names
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer

__all__ = [
    "ceil_div", "equal_const_int", "get_const_float", "get_const_int", "get_const_tuple",
    "is_empty_shape", "ravel_index", "simplify", "unravel_index", *alias_names(__name__),
]  # fmt: skip


def simplify(expr: Any) -> Any:
    return Analyzer().simplify(expr) if isinstance(expr, PrimExpr) else expr


def int_or_expr(expr: Any) -> Any:
    """A Python int where `expr` is a constant one, and otherwise the simplified expression."""
    value = simplify(op.convert(expr))
    return value.value if isinstance(value, tir.IntImm) else value


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """A shape as Python ints; its open dimensions stay expressions."""
    return tuple(map(int_or_expr, in_tuple))


def get_const_int(expr: Any) -> int:
    value = int_or_expr(expr)
    if not isinstance(value, int):
        raise InvalidValueError(f"{expr} is not a constant integer")
    return value


def get_const_float(expr: Any) -> float:
    value = expr if isinstance(expr, float) else simplify(op.convert(expr))
    if not isinstance(value, float | tir.FloatImm):
        raise InvalidValueError(f"{expr} is not a constant float")
    return value if isinstance(value, float) else value.value


def equal_const_int(expr: Any, value: int) -> bool:
    return op.is_const(simplify(op.convert(expr)), value)


def is_empty_shape(shape: Iterable[Any]) -> bool:
    return any(equal_const_int(extent, 0) for extent in shape)


def prod(x: Iterable[Any]) -> PrimExpr:
    return functools.reduce(op.multiply, x, op.const(1))


def accumulator_dtype(dtype: str) -> DataType:
    """What a total of `dtype` is kept in: one of 16 bits would soon stop growing."""
    return DataType(dtype).working


def ceil_div(a: Any, b: Any) -> PrimExpr:
    return op.ceildiv(a, b)


def ravel_index(indices: Sequence[Any], shape: Sequence[Any]) -> PrimExpr:
    return op.flat_index(indices, shape)


def unravel_index(idx: Any, shape: Sequence[Any]) -> list[PrimExpr]:
    return op.unflatten_index(op.convert(idx), shape)


def for_each_axis(value: Any, rank: int, what: str) -> tuple[Any, ...]:
    """One integer for each of `rank` axes, from that many or from one for them all."""
    values = get_const_tuple(value if isinstance(value, Iterable) else [value] * rank)
    if len(values) != rank:
        raise InvalidValueError(f"{what} must be one integer or {rank} of them, not {value}")
    return values


__getattr__ = lazy_names(__name__)
