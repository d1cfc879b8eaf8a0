"""Express what machines lack in terms of what they have.

Afterwards there is no floor division, no float minimum or maximum, and no intrinsic that
`_approximations` or `_DEFINITIONS` writes in terms of others.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from tensormill import tir
from tensormill.base.dtype import FLOAT32, INT32, INT64, DataType
from tensormill.ir import Node, Op, rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.lowering import float_math
from tensormill.lowering.common import function_pass
from tensormill.lowering.dot_products import expand_dot
from tensormill.target import Target
from tensormill.target.gpus import WGSL_KINDS
from tensormill.tir import Call, PrimExpr, PrimFunc, builtin, op
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.scope import Scope, rewrite_in_scope

_FLOAT32_MATH = {
    builtin.EXP: float_math.exp,
    builtin.LOG: float_math.log,
    builtin.LOG1P: float_math.log1p,
    builtin.SIGMOID: float_math.sigmoid,
    builtin.ERF: float_math.erf,
    builtin.TANH: float_math.tanh,
}
# WGSL and Metal have only a rough log and tanh, and no erf or log1p.
_FLOAT32_MATH_OF_WGSL = {
    **{each: _FLOAT32_MATH[each] for each in (builtin.LOG, builtin.LOG1P, builtin.ERF)},
    builtin.TANH: float_math.tanh_by_exp,
}
# OpenCL lets these be several units off, and GELU multiplies what they lack of -1 by its input.
_FLOAT32_MATH_OF_OPENCL = {
    each: _FLOAT32_MATH_OF_WGSL[each] for each in (builtin.ERF, builtin.TANH)
}
_DEFINITIONS: dict[Op, Callable[..., PrimExpr]] = {
    builtin.EXP10: lambda _, x: op.power(10.0, x),
    builtin.RSQRT: lambda _, x: 1 / op.sqrt(x),
    builtin.SIGMOID: lambda _, x: 1 / (1 + op.exp(-x)),
    builtin.FMOD: lambda _, a, b: tir.Mod(a, b),
    builtin.ISNAN: lambda _, x: x != x,
    builtin.LIKELY: lambda _, condition: condition,
    builtin.ASSUME: lambda call, _: op.const(True, call.dtype),
    builtin.UNDEF: lambda call: op.const(0, call.dtype),
    builtin.BITWISE_NOT: lambda _, x: x ^ op.wrapped(-1, x.dtype.scalar),
    builtin.ACCESS_PTR: lambda _, element, data, offset, *hints: op.byte_offset(
        data, op.int64(offset) * element.dtype.itemsize
    ),
    builtin.BROADCAST_EXTENT: lambda _, *extents: functools.reduce(
        lambda a, b: op.select(a == 1, b, a), extents
    ),
}


def LowerIntrin() -> Pass:
    return function_pass("LowerIntrin", _lower_intrinsics)


def runs_wgsl(target: Target) -> bool:
    return target.kind.name in (*WGSL_KINDS, "metal")


def _approximations() -> Mapping[Op, Callable[[PrimExpr], PrimExpr]]:
    """Those that are written out for the current target. A GPU has its own, which are quicker."""
    target = Target.current()
    if target is None or not target.gpu:
        return _FLOAT32_MATH
    if target.kind.name == "opencl":
        return _FLOAT32_MATH_OF_OPENCL
    return _FLOAT32_MATH_OF_WGSL if runs_wgsl(target) else {}


def _lower_intrinsics(func: PrimFunc) -> PrimFunc:
    body = rewrite_in_scope(func.body, Scope(func), _divide_without_sign)
    body = rewrite(body, [expand_call, expand_floor_division, find_adjacent_lanes])
    target = Target.current()
    lacks_rounding = target and target.uses_llvm and target.architecture in ("thumb", "hexagon")
    body = rewrite(body, [expand_rounding]) if lacks_rounding else body
    return func.with_body(rewrite(body, [expand_extremum]))


def _divide_without_sign(old: Any, division: Node, scope: Scope) -> PrimExpr | None:
    """Unsigned division rounds down by itself, and is the quickest kind."""
    if not isinstance(division, tir.FloorDiv | tir.FloorMod) or not is_index(division):
        return None
    analyzer = scope.analyzer
    if not all(analyzer.is_nonnegative(analyzer.poly(side)) for side in old.children()):
        return None
    a, b = (op.cast(side, f"u{division.dtype}") for side in (division.a, division.b))
    return op.cast(
        (tir.Div if isinstance(division, tir.FloorDiv) else tir.Mod)(a, b), division.dtype
    )


@rule
def expand_floor_division(division: tir.FloorDiv | tir.FloorMod) -> PrimExpr:
    a, b = division.a, division.b
    remainder = tir.Mod(a, b)
    rounded_up = op.all(remainder != 0, (remainder < 0) != (b < 0))
    if isinstance(division, tir.FloorMod):
        floored = op.select(rounded_up, remainder + b, remainder)
        return op.copysign(floored, b) if a.dtype.is_float else floored  # a zero has a sign too
    return op.floor(a / b) if a.dtype.is_float else tir.Div(a, b) - rounded_up.astype(a.dtype)


@rule
def expand_call(call: Call) -> PrimExpr | None:
    if call.dtype.scalar is FLOAT32 and (approximate := _approximations().get(call.op)):
        (x,) = call.args
        return approximate(_without_division(x) if call.op is builtin.ERF else x)
    if call.op.has_attr("holds"):
        return expand_dot(call)
    if call.op in _DEFINITIONS:
        return rewrite(
            _DEFINITIONS[call.op](call, *call.args), [expand_call], {a: a for a in call.args}
        )
    if call.op is builtin.POW:
        x = call.args[0]
        match _constant(call.args[1]):
            case 1.0 | 2.0 | 3.0 | 4.0 as count:
                return functools.reduce(op.multiply, [x] * int(count))
    return None


@rule
def expand_rounding(call: Call) -> PrimExpr | None:
    """For a CPU that would call the C library, which it may not have, for each element."""
    return float_math.ROUNDINGS[call.op](*call.args) if call.op in float_math.ROUNDINGS else None


def _without_division(x: PrimExpr) -> PrimExpr:
    """For the argument of a function that magnifies no error, and is itself an approximation."""
    divisor = _constant(x.b) if isinstance(x, tir.Div) else None
    return x.a * (1 / divisor) if isinstance(x, tir.Div) and divisor and 1e-9 < divisor < 1e9 else x


@rule
def expand_extremum(extremum: tir.Min | tir.Max) -> PrimExpr | None:
    if not extremum.dtype.is_float:
        return None
    a, b = extremum.a, extremum.b
    if _constant(a) is not None:
        a, b = b, a
    # This form is one instruction on most machines, and keeps a NaN in `a`.
    picked = op.select(b > a if isinstance(extremum, tir.Max) else b < a, b, a)
    known = _constant(b)
    if known is not None and not math.isnan(known):
        return picked
    target, dtype = Target.current(), extremum.dtype
    if dtype.lanes > 1 and target and target.gpu is None and target.architecture == "x86_64":
        # A comparison sets all the bits, which is a NaN: so this is an `or`, and not a blend.
        every_bit = op.const(-1, DataType(f"int{dtype.bits}").with_lanes(dtype.lanes))
        return op.select(b != b, op.reinterpret(dtype, every_bit), picked)
    return op.select(b != b, b, picked)


@rule
def find_adjacent_lanes(access: tir.BufferLoad | tir.BufferStore) -> Node | None:
    """Flattening adds to a `Ramp`, which hides from a back end that the lanes need no gather."""
    if len(access.indices) != 1 or isinstance(index := access.indices[0], tir.Ramp):
        return None
    line = _line(index) if index.dtype.lanes > 1 else None
    if line is None or not op.is_const(line[1], 1):
        return None
    return access.replace(indices=[tir.Ramp(*line, index.dtype.lanes)])


def _line(index: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """The first lane of an index, and the step to the next if that is the same for all."""
    if index.dtype.scalar not in (INT32, INT64):
        return None
    match index:
        case tir.Ramp():
            return index.base, index.stride
        case tir.Broadcast():
            return index.value, op.const(0, index.dtype.scalar)
        case tir.Cast() if index.dtype.scalar is INT64 and (line := _line(index.value)):
            return op.int64(line[0]), op.int64(line[1])
        case tir.Add() if (a := _line(index.a)) and (b := _line(index.b)):
            return a[0] + b[0], a[1] + b[1]
        case tir.Mul() if (a := _line(index.a)) and (b := _line(index.b)):
            for line, factor in ((a, b), (b, a)):
                if op.is_const(factor[1], 0):
                    return line[0] * factor[0], line[1] * factor[0]
    return None


def _constant(expr: PrimExpr) -> float | None:
    scalar = expr.value if isinstance(expr, tir.Broadcast) else expr
    return scalar.value if isinstance(scalar, tir.FloatImm) else None
