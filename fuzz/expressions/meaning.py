"""What an expression means, in Python's numbers. It shares no arithmetic with the compiler."""

import math
import operator
from collections.abc import Callable, Container, Mapping
from fractions import Fraction
from typing import Any

from tensormill import tir

Point = Mapping[Any, Any]  # a value for each variable, and for the one element of each buffer

INTEGERS = {
    f"{sign}int{bits}": range(first, first + 2**bits)
    for bits in (8, 16, 32, 64)
    for sign, first in (("", -(2 ** (bits - 1))), ("u", 0))
}
INDICES = ("int32", "int64")
# The digits of each float, and its greatest exponent.
FLOATS = {"float16": (11, 15), "bfloat16": (8, 127), "float32": (24, 127), "float64": (53, 1023)}


class Undefined(Exception):
    """The compiler promises nothing here, as when index arithmetic overflows."""


def wrapped(number: int, dtype: str) -> int:
    values = INTEGERS[dtype]
    return (number - values.start) % (values.stop - values.start) + values.start


def rounded(number: float, dtype: str) -> float:
    """The nearest float of `dtype`, and of two the even one."""
    if number == 0 or not math.isfinite(number) or dtype == "float64":
        return float(number)
    digits, greatest = FLOATS[dtype]
    step = max(math.frexp(number)[1], 2 - greatest) - digits
    size = round(Fraction(abs(number)) / Fraction(2) ** step) * Fraction(2) ** step
    return math.copysign(size if size < 2 ** (greatest + 1) else math.inf, number)


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _divided(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _extreme(choose: Callable[[float, float], float]) -> Callable[[float, float], float]:
    def of(a: float, b: float) -> float:
        if a == b and math.copysign(1, a) != math.copysign(1, b):
            raise Undefined  # either zero will do
        return math.nan if a != a or b != b else choose(a, b)

    return of


def _whole(direction: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(direction(x), x) if math.isfinite(x) else x


COMPARISONS = {
    tir.LT: operator.lt, tir.LE: operator.le, tir.GT: operator.gt, tir.GE: operator.ge,
    tir.EQ: operator.eq, tir.NE: operator.ne,
}  # fmt: skip
_RING = {tir.Add: operator.add, tir.Sub: operator.sub, tir.Mul: operator.mul}
DIVISIONS = {
    tir.FloorDiv: operator.floordiv, tir.FloorMod: operator.mod,
    tir.Div: _truncated, tir.Mod: lambda a, b: a - b * _truncated(a, b),
}  # fmt: skip
ON_INTEGERS = {**_RING, tir.Min: min, tir.Max: max, **DIVISIONS}
ON_FLOATS = {**_RING, tir.Min: _extreme(min), tir.Max: _extreme(max), tir.Div: _divided}
ON_BITS = {
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "shift_left": lambda a, count: a << (count if 0 <= count < 64 else 64),
    "shift_right": lambda a, count: a >> (count if 0 <= count < 64 else 64),
}  # fmt: skip
OF_A_FLOAT = {
    "fabs": abs, "floor": _whole(math.floor), "ceil": _whole(math.ceil),
    "trunc": _whole(math.trunc), "nearbyint": _whole(round),
}  # fmt: skip


def index_arithmetic(expr: tir.PrimExpr) -> set[tir.PrimExpr]:
    """The parts that are taken not to overflow: those in int32 or int64 that hold no load."""
    found, loaded = set(), set()

    def holds_load(part: Any) -> bool:
        if isinstance(part, tir.Let) and holds_load(part.value):
            loaded.add(part.var)
        if type(part) is tir.BufferLoad or part in loaded or sum(map(holds_load, part.children())):
            return True
        if part.dtype in INDICES:
            found.add(part)
        return False

    holds_load(expr)
    return found


def value(expr: Any, point: Point, exact: Container[tir.PrimExpr] = ()) -> Any:
    """Integers wrap, and a division by zero gives 0; but in the `exact` parts that is `Undefined`.

    A side that a choice does not take may be undefined.
    """
    kind = type(expr)
    if kind is tir.Var or kind is tir.SizeVar:
        return point[expr]
    if kind is tir.IntImm or kind is tir.FloatImm:
        return expr.value
    if kind in ON_INTEGERS:
        a, b = value(expr.a, point, exact), value(expr.b, point, exact)
        if expr.dtype in FLOATS:
            return rounded(ON_FLOATS[kind](a, b), expr.dtype)
        result = None if b == 0 and kind in DIVISIONS else ON_INTEGERS[kind](a, b)
        if result is not None and result in INTEGERS[expr.dtype]:
            return result
        if expr in exact:
            raise Undefined
        return wrapped(result or 0, expr.dtype)
    if kind in COMPARISONS:
        return COMPARISONS[kind](value(expr.a, point, exact), value(expr.b, point, exact))
    match expr:
        case tir.BufferLoad():
            return point[expr.buffer]
        case tir.Cast():
            return _cast(value(expr.value, point, exact), expr.dtype)
        case tir.Not():
            return not value(expr.a, point, exact)
        case tir.And():
            return value(expr.a, point, exact) and value(expr.b, point, exact)
        case tir.Or():
            return value(expr.a, point, exact) or value(expr.b, point, exact)
        case tir.Let():
            return value(expr.body, {**point, expr.var: value(expr.value, point, exact)}, exact)
    name = "if_then_else" if kind is tir.Select else expr.op.name.removeprefix("tir.")
    if name == "if_then_else":
        condition, a, b = expr.children()
        return value(a if value(condition, point, exact) else b, point, exact)
    operands = [value(operand, point, exact) for operand in expr.args]
    if name in ON_BITS:
        return wrapped(ON_BITS[name](*operands), expr.dtype)
    return {**OF_A_FLOAT, "isnan": math.isnan}[name](*operands)


def _cast(number: Any, dtype: str) -> Any:
    if dtype == "bool":
        return number != 0
    if dtype in FLOATS:
        # A 16-bit float is had by way of float32.
        return rounded(number if dtype == "float64" else rounded(number, "float32"), dtype)
    if not isinstance(number, float):
        return wrapped(number, dtype)
    values = INTEGERS[dtype]
    return 0 if number != number else int(max(values.start, min(number, values.stop - 1)))


def defined(expr: tir.PrimExpr, points: list[Point]) -> list[tuple[Point, Any]]:
    """The points where `expr` has a value, each with it."""
    exact, found = index_arithmetic(expr), []
    for point in points:
        try:
            found.append((point, value(expr, point, exact)))
        except Undefined:
            continue
    return found


def is_same(a: Any, b: Any) -> bool:
    """The two zeros differ, and all NaNs are one."""
    return repr(a) == repr(b) if isinstance(a, float) else a == b
