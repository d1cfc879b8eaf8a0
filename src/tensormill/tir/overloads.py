"""What Python's operators do to an expression."""

from __future__ import annotations

from typing import Any

from tensormill.tir import expr as e
from tensormill.tir import op


def _is_tensor(operand: object) -> bool:
    """Whether this is a whole `te.Tensor`, whose own operators broadcast an expression."""
    return getattr(operand, "is_whole_tensor", False)


class Arithmetic:
    """Python's operators, building expressions with constants folded."""

    __slots__ = ()
    __array_priority__ = 100  # a NumPy scalar on the left defers to us

    def __add__(self, other: Any) -> e.PrimExpr:
        return NotImplemented if _is_tensor(other) else op.add(self, other)

    def __radd__(self, other: Any) -> e.PrimExpr:
        return op.add(other, self)

    def __sub__(self, other: Any) -> e.PrimExpr:
        return NotImplemented if _is_tensor(other) else op.subtract(self, other)

    def __rsub__(self, other: Any) -> e.PrimExpr:
        return op.subtract(other, self)

    def __mul__(self, other: Any) -> e.PrimExpr:
        return NotImplemented if _is_tensor(other) else op.multiply(self, other)

    def __rmul__(self, other: Any) -> e.PrimExpr:
        return op.multiply(other, self)

    def __truediv__(self, other: Any) -> e.PrimExpr:
        return NotImplemented if _is_tensor(other) else op.true_divide(self, other)

    def __rtruediv__(self, other: Any) -> e.PrimExpr:
        return op.true_divide(other, self)

    def __floordiv__(self, other: Any) -> e.PrimExpr:
        return op.floordiv(self, other)

    def __rfloordiv__(self, other: Any) -> e.PrimExpr:
        return op.floordiv(other, self)

    def __mod__(self, other: Any) -> e.PrimExpr:
        return op.floormod(self, other)

    def __rmod__(self, other: Any) -> e.PrimExpr:
        return op.floormod(other, self)

    def __neg__(self) -> e.PrimExpr:
        return op.negate(self)

    def __and__(self, other: Any) -> e.PrimExpr:
        return op.bitwise_and(self, other)

    def __rand__(self, other: Any) -> e.PrimExpr:
        return op.bitwise_and(other, self)

    def __or__(self, other: Any) -> e.PrimExpr:
        return op.bitwise_or(self, other)

    def __ror__(self, other: Any) -> e.PrimExpr:
        return op.bitwise_or(other, self)

    def __xor__(self, other: Any) -> e.PrimExpr:
        return op.bitwise_xor(self, other)

    def __rxor__(self, other: Any) -> e.PrimExpr:
        return op.bitwise_xor(other, self)

    def __lshift__(self, other: Any) -> e.PrimExpr:
        return op.shift_left(self, other)

    def __rlshift__(self, other: Any) -> e.PrimExpr:
        return op.shift_left(other, self)

    def __rshift__(self, other: Any) -> e.PrimExpr:
        return op.shift_right(self, other)

    def __rrshift__(self, other: Any) -> e.PrimExpr:
        return op.shift_right(other, self)

    def __invert__(self) -> e.PrimExpr:
        return op.bitwise_not(self)

    def __lt__(self, other: Any) -> e.PrimExpr:
        return op.compare(e.LT, self, other)

    def __le__(self, other: Any) -> e.PrimExpr:
        return op.compare(e.LE, self, other)

    def __gt__(self, other: Any) -> e.PrimExpr:
        return op.compare(e.GT, self, other)

    def __ge__(self, other: Any) -> e.PrimExpr:
        return op.compare(e.GE, self, other)

    def __eq__(self, other: Any) -> e.PrimExpr:  # type: ignore[override]
        return op.compare(e.EQ, self, other) if op.is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> e.PrimExpr:  # type: ignore[override]
        return op.compare(e.NE, self, other) if op.is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    def equal(self, other: Any) -> e.PrimExpr:
        return op.compare(e.EQ, self, other)

    def astype(self, dtype: str) -> e.PrimExpr:
        return op.cast(self, dtype)
