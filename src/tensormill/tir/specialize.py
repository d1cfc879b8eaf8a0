"""Fixing some of a function's parameters and open dimensions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Node, rewrite, rule
from tensormill.tir import op
from tensormill.tir.arith import Analyzer
from tensormill.tir.expr import BinaryOp, Buffer, Cast, IntImm, PrimExpr, Var
from tensormill.tir.stmt import PrimFunc


def specialize(func: PrimFunc, param_map: Mapping[Var, Any]) -> PrimFunc:
    """A scalar parameter takes its value and goes. A tensor parameter takes a buffer's sizes."""
    values: dict[PrimExpr, PrimExpr] = {}
    demands: list[tuple[PrimExpr, PrimExpr, str]] = []
    for param, given in param_map.items():
        if param not in {*func.params, *func.shape_vars}:
            raise InvalidValueError(f"{param} is not a parameter or a dimension of this function")
        buffer = func.buffer_map.get(param)
        if (buffer is None) == isinstance(given, Buffer):
            wanted = "a number" if buffer is None else "a buffer"
            raise InvalidTypeError(f"{param.name!r} can only be specialised to {wanted}")
        if buffer is None:
            demands.append((param, _scalar(param, given), repr(param.name)))
        else:
            demands += _sizes(buffer, given)
    for size, value, _ in demands:
        if isinstance(size, Var):
            values.setdefault(size, op.cast(value, size.dtype))
    for size, value, place in demands:
        actual = rewrite(size, [fold_constants], values)
        if actual is not value and not Analyzer().can_prove_equal(actual, value):
            raise InvalidValueError(f"{place} would be both {actual} and {value}")
    kept = func.replace(params=[param for param in func.params if param not in values])
    return rewrite(kept, [fold_constants], values)


def _scalar(param: Var, given: Any) -> PrimExpr:
    value = op.convert(given)
    if value.dtype.is_float and not param.dtype.is_float:
        raise InvalidTypeError(f"{param.name!r} is {param.dtype}, and cannot be {given}")
    is_number = isinstance(given, int | float | IntImm)
    return (
        op.const(getattr(given, "value", given), param.dtype)
        if is_number
        else op.cast(value, param.dtype)
    )


def _sizes(buffer: Buffer, given: Buffer) -> list[tuple[PrimExpr, PrimExpr, str]]:
    if (buffer.dtype, len(buffer.shape)) != (given.dtype, len(given.shape)):
        raise InvalidValueError(
            f"{buffer.name!r} must stay {buffer.dtype} of rank {len(buffer.shape)}"
        )
    dense = [op.product(given.shape[axis + 1 :]) for axis in range(len(given.shape))]
    if (
        given.strides
        and not buffer.strides
        and not all(map(Analyzer().can_prove_equal, given.strides, dense))
    ):
        raise InvalidValueError(f"{buffer.name!r} is dense, and cannot take strides")
    offsets = (
        op.const(0) if each.elem_offset is None else each.elem_offset for each in (buffer, given)
    )
    pairs = {
        "dimension": zip(buffer.shape, given.shape),
        "stride": zip(buffer.strides, given.strides or dense),
        "offset": [tuple(offsets)],
    }
    return [
        (size, value, f"{what} {axis} of {buffer.name!r}")
        for what, each in pairs.items()
        for axis, (size, value) in enumerate(each)
    ]


@rule
def fold_constants(expr: BinaryOp | Cast) -> Node | None:
    is_known = all(isinstance(operand, IntImm) for operand in expr.children())
    return Analyzer().simplify(expr) if is_known else None
