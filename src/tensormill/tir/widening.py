"""Values that were only widened from a narrower float, and so can be had in it exactly."""

from __future__ import annotations

from tensormill.base.dtype import DataType
from tensormill.tir import builtin, op
from tensormill.tir.expr import Broadcast, Call, Cast, FloatImm, PrimExpr, Select


def narrowed(value: PrimExpr, dtype: DataType) -> PrimExpr | None:
    """`value` as the float `dtype`, if that needs no conversion. It may be padded with zeros."""
    match value:
        case _ if value.dtype.scalar is dtype.scalar:
            return value
        case Cast() if value.dtype.scalar in ("float32", "float64"):
            return narrowed(value.value, dtype)
        case FloatImm(value=0.0):
            return op.const(value.value, dtype.scalar)
        case Broadcast() if (lane := narrowed(value.value, dtype)) is not None:
            return value.replace(value=lane)
        case Select(test, a, b) | Call(op=builtin.IF_THEN_ELSE, args=(test, a, b)):
            first, second = narrowed(a, dtype), narrowed(b, dtype)
            if first is None or second is None:
                return None
            return (Select if isinstance(value, Select) else op.if_then_else)(test, first, second)
    return None
