"""Every operation that a dtype has, as a function of two operands."""

from support.loop_ir import DTYPES
from tensormill import tir
from tensormill.tir import builtin, op

COMMON = [tir.Add, tir.Mul, tir.Min, tir.Max, tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE]
NUMERIC = [tir.Sub, tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod]


def formulas_for(dtype):
    casts = [lambda a, b, to=to: a.astype(to) for to in DTYPES]
    if dtype == "bool":
        return [*COMMON, *casts, tir.And, tir.Or, lambda a, b: tir.Not(a)]
    extras = [lambda a, b: -a, lambda a, b: tir.abs(a), lambda a, b: a // 3, lambda a, b: a % 3]
    extras += [lambda a, b: tir.max(0, a), lambda a, b: tir.if_then_else(a < b, a, b)]
    if "int" in dtype:
        for shift in (builtin.SHIFT_LEFT, builtin.SHIFT_RIGHT):
            extras.append(lambda a, b, shift=shift: op.call(a.dtype, shift, a, b))
    return [*COMMON, *NUMERIC, *casts, *extras]
