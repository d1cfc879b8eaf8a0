"""What a subscript of a buffer means: an element, a vector of them, or a region."""

from __future__ import annotations

from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.script.ir_builder.tir.values import operand
from tensormill.tir import op
from tensormill.tir.expr import Range


def subscript(buffer: tir.Buffer, indices: Any) -> tir.BufferLoad | tir.BufferRegion:
    """`buffer[indices]`. It is a load unless a slice is not the last index, or of open length."""
    items = list(indices) if isinstance(indices, tuple | list) else [indices]
    for axis, item in enumerate(items):
        if isinstance(item, slice):
            if any(isinstance(bound, int) and bound < 0 for bound in (item.start, item.stop)):
                raise InvalidValueError("a slice of a buffer does not count from the end")
            continue
        items[axis] = index = operand(item)
        if not index.dtype.is_integer:
            raise InvalidTypeError(
                f"an index of {buffer.name!r} must be an integer, not {index.dtype}"
            )
    return buffer[items]


def _as_range(index: tir.PrimExpr | Range) -> Range:
    if isinstance(index, Range):
        return index
    if isinstance(index, tir.Ramp) and op.is_const(index.stride, 1):
        return Range(index.base, op.const(index.lanes, index.base.dtype))
    if index.dtype.lanes > 1:
        raise InvalidValueError(f"a region is contiguous, and {index} is not")
    return Range(index, op.const(1, index.dtype))


def as_region(value: Any) -> tir.BufferRegion:
    match value:
        case tir.BufferRegion():
            return value
        case tir.BufferLoad():
            return tir.BufferRegion(value.buffer, tuple(map(_as_range, value.indices)))
        case tir.Buffer():
            return tir.BufferRegion(value, tuple(map(Range.of, value.shape)))
    raise InvalidTypeError(f"expected a region of a buffer, such as A[0:4, j], not {value}")
