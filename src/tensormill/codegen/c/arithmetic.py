"""Operators and casts on one lane, with TensorIR's meaning for every operand.

C's own operator is used where the operands' bounds show that it is defined. Elsewhere a helper
wraps, saturates, or divides by zero.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from tensormill import tir
from tensormill.base.dtype import BOOL, INT64, DataType
from tensormill.codegen.c.writer import (
    Binding,
    Code,
    FunctionWriter,
    applied,
    converted,
    integer_literal,
)

_RING: dict[type, tuple[str, str, Callable[[int, int], int]]] = {
    tir.Add: ("+", "add", operator.add),
    tir.Sub: ("-", "sub", operator.sub),
    tir.Mul: ("*", "mul", operator.mul),
}
_COMPARISONS: dict[type, str] = {
    tir.EQ: "==",
    tir.NE: "!=",
    tir.LT: "<",
    tir.LE: "<=",
    tir.GT: ">",
    tir.GE: ">=",
}
_CONNECTIVES: dict[type, str] = {tir.And: "&&", tir.Or: "||"}


def infix(a: Code, symbol: str, b: Code) -> Code:
    if symbol in ("*", "/", "%", "+", "-"):
        binding = Binding.SUM if symbol in "+-" else Binding.PRODUCT
        return Code(f"{a.within(binding)} {symbol} {b.within(Binding(binding - 1))}", binding)
    if symbol in _COMPARISONS.values():
        binding, operands = Binding.COMPARISON, Binding.SUM
    else:
        binding = Binding.LOOSE
        operands = Binding.COMPARISON if symbol in ("&&", "||") else Binding.PREFIX
    return Code(f"{a.within(operands)} {symbol} {b.within(operands)}", binding)


def negated(condition: Code) -> Code:
    return Code(f"!{condition.within(Binding.PREFIX)}", Binding.PREFIX)


def _settled(kind: type, dtype: DataType, a: Code, b: Code) -> bool | None:
    """The result of a comparison of integers, if their bounds leave only one."""
    if kind not in _COMPARISONS or not (dtype.is_integer or dtype.is_bool):
        return None
    (a_low, a_high), (b_low, b_high) = a.bounds or dtype.limits, b.bounds or dtype.limits
    low, high = (0, 0) if a.text == b.text else (a_low - b_high, a_high - b_low)
    compare = getattr(operator, kind.__name__.lower())
    answers = {compare(difference, 0) for difference in (low, high, min(max(low, 0), high))}
    return answers.pop() if len(answers) == 1 else None


class ArithmeticWriter(FunctionWriter):
    def constant(self, dtype: DataType, number: float) -> Code:
        if dtype == "handle":
            return Code(f"(void*){int(number)}", Binding.PREFIX)
        if not dtype.is_float:
            return integer_literal(self.dialect, dtype, int(number))
        self.dialect.type_of(dtype)  # it may have none
        rounded, bits = dtype.numpy.type(number), DataType(f"uint{dtype.bits}")
        if not math.isfinite(number):
            pattern = Code(f"{int(rounded.view(bits.numpy)):#x}u")
            return self.operation("reinterpret", bits, pattern, result=dtype)
        is_moderate = number == 0 or 1e-4 <= abs(number) < 1e9
        spell = np.format_float_positional if is_moderate else np.format_float_scientific
        suffix = self.dialect.literal_suffixes.get(dtype, "")
        return Code(spell(rounded, trim="0") + suffix, Binding.LITERAL)

    def operation(
        self, kind: str, dtype: DataType, *args: Code, result: DataType | None = None
    ) -> Code:
        return applied(self.module.operation(kind, dtype, result or dtype), *args)

    def math(self, name: str, dtype: DataType, *args: Code, of: list[str] | None = None) -> Code:
        """Call the math library. `of` gives the parameters' types if they are not `dtype`."""
        if name in self.dialect.operations:
            return self.operation(name, dtype, *args)
        result, symbol = self.dialect.type_of(dtype), self.dialect.math_name(name, dtype)
        if self.dialect.declares_math:
            symbol = self.module.external(symbol, result, of or [result] * len(args))
        return applied(symbol, *args)

    def typed(self, dtype: DataType, a: Code, b: Code) -> Code:
        """`a`, such that an operation with `b` is done in `dtype`, whatever a literal's type."""
        if dtype is INT64 and a.binding is b.binding is Binding.LITERAL:
            return converted(self.dialect.type_of(dtype), a, a.bounds)
        return a

    def choose(self, dtype: DataType, condition: Code, a: Code, b: Code) -> Code:
        parts = (
            code.within(Binding.COMPARISON) for code in (condition, self.typed(dtype, a, b), b)
        )
        return Code("{} ? {} : {}".format(*parts), Binding.LOOSE)

    def binary(
        self, kind: type, dtype: DataType, a: Code, b: Code, is_offset: bool = False
    ) -> Code | None:
        """`is_offset` says that the result addresses memory, and so cannot have overflowed."""
        if self.dialect.is_strict and (answer := _settled(kind, dtype, a, b)) is not None:
            return self.constant(BOOL, answer)
        if symbol := _COMPARISONS.get(kind) or _CONNECTIVES.get(kind):
            return infix(a, symbol, b)
        if kind in _RING:
            return self._ring(kind, dtype, self.typed(dtype, a, b), b, is_offset)
        if kind is tir.Mod and dtype.is_float:
            return self.math("fmod", dtype, a, b)
        if kind in (tir.Div, tir.Mod):
            return self._divide(kind is tir.Div, dtype, self.typed(dtype, a, b), b)
        if kind in (tir.Min, tir.Max) and not dtype.is_float:
            pick = min if kind is tir.Min else max
            low, high = map(pick, a.bounds or dtype.limits, b.bounds or dtype.limits)
            return self.operation(pick.__name__, dtype, a, b)._replace(bounds=(low, high))
        return None

    def _ring(self, kind: type, dtype: DataType, a: Code, b: Code, is_offset: bool) -> Code:
        symbol, name, compute = _RING[kind]
        if dtype.is_float:
            return infix(a, symbol, b)
        least, greatest = dtype.limits
        corners = [
            compute(x, y) for x in a.bounds or dtype.limits for y in b.bounds or dtype.limits
        ]
        if least <= min(corners) and max(corners) <= greatest:
            return infix(a, symbol, b)._replace(bounds=(min(corners), max(corners)))
        if is_offset or (not dtype.is_signed and dtype.bits >= 32):
            return infix(a, symbol, b)
        return self.operation(name, dtype, a, b)

    def _divide(self, is_quotient: bool, dtype: DataType, a: Code, b: Code) -> Code:
        plain = infix(a, "/" if is_quotient else "%", b)
        if dtype.is_float:
            return plain
        (low, high), (smallest, largest) = a.bounds or dtype.limits, b.bounds or dtype.limits
        if smallest <= 0:
            name = ("" if dtype.is_signed else "u") + ("div" if is_quotient else "mod")
            return self.operation(name, dtype, a, b)
        if is_quotient:
            return plain._replace(bounds=(min(low // smallest, 0), max(high // smallest, 0)))
        return plain._replace(bounds=(0 if low >= 0 else 1 - largest, largest - 1))

    def cast(self, code: Code, source: DataType, dtype: DataType) -> Code:
        if source is dtype:
            return code
        if dtype.is_bool:
            return infix(code, "!=", Code("0"))
        if source.is_float and dtype.is_integer:
            return self.operation("saturate", source, code, result=dtype)
        low, high = code.bounds or source.limits
        is_kept = source.is_integer or source.is_bool
        is_kept = is_kept and dtype.is_integer and dtype.limits[0] <= low <= high <= dtype.limits[1]
        return converted(self.dialect.type_of(dtype), code, (low, high) if is_kept else None)
