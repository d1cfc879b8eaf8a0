"""Where the elements of a buffer lie, counted from its `data`."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.tir import op
from tensormill.tir.expr import Buffer, PrimExpr, Ramp


def is_dense(buffer: Buffer) -> bool:
    """Whether it is declared with neither strides nor an offset."""
    return not buffer.strides and (buffer.elem_offset is None or op.is_const(buffer.elem_offset, 0))


def strides_of(buffer: Buffer) -> list[PrimExpr]:
    if buffer.strides:
        return [op.int64(stride) for stride in buffer.strides]
    return [op.product(buffer.shape[axis + 1 :]) for axis in range(len(buffer.shape))]


def flat_position(buffer: Buffer, indices: Sequence[PrimExpr]) -> PrimExpr:
    """The position of an element, in 64 bits. A ramp in the last index gives a ramp."""
    if indices and isinstance(ramp := indices[-1], Ramp):
        base = flat_position(buffer, [*indices[:-1], ramp.base])
        return Ramp(base, op.int64(ramp.stride) * strides_of(buffer)[-1], ramp.lanes)
    if buffer.strides:
        terms = (op.int64(index) * stride for index, stride in zip(indices, strides_of(buffer)))
        position = sum(terms, op.int64(0))
    else:
        position = op.flat_index(indices, buffer.shape)
    return position if buffer.elem_offset is None else position + op.int64(buffer.elem_offset)


def reach_of(buffer: Buffer) -> PrimExpr:
    """How many elements lie from `buffer.data` to the end of the buffer."""
    if is_dense(buffer):
        return op.product(buffer.shape)
    return flat_position(buffer, [op.int64(extent) - 1 for extent in buffer.shape]) + 1


def shifted(index: PrimExpr, distance: PrimExpr) -> PrimExpr:
    """`index + distance`, where a ramp stays a ramp."""
    if not isinstance(index, Ramp):
        return index + distance
    base = index.base + distance
    return Ramp(base, op.cast(index.stride, base.dtype), index.lanes)
