"""Buffers whose elements are vectors, as buffers of scalars with one more dimension.

A: float32x4[n], A[i]     ->     A: float32[n, 4], A[i, 0:4]
"""

from __future__ import annotations

from typing import Any

from tensormill.ir import Node, rewrite, rule, substitute, walk
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir import stmt as s


def unpack_vector_buffers(func: s.PrimFunc) -> s.PrimFunc:
    kinds: Any = (e.Buffer, s.Allocate)
    holders = [holder for holder in walk(func, kinds) if holder.dtype.lanes > 1]
    if not holders:
        return func
    unpacked = {each: _unpacked(each) for each in holders if isinstance(each, e.Buffer)}

    @rule
    def unpack_load(load: e.BufferLoad) -> Node | None:
        if load.buffer not in unpacked:
            return None
        parts = [e.BufferLoad(unpacked[load.buffer], *element) for element in _elements(load)]
        return parts[0] if len(parts) == 1 else op.pick_lanes(parts, range(load.dtype.lanes))

    @rule
    def unpack_store(store: s.BufferStore) -> Node | None:
        if store.buffer not in unpacked:
            return None
        buffer, elements, width = unpacked[store.buffer], _elements(store), store.buffer.dtype.lanes
        if len(elements) == 1:
            return s.BufferStore(buffer, store.value, *elements[0], span=store.span)
        # All that the store reads is read before any element is written.
        operands = (store.value, *store.indices, store.predicate)
        held = {
            operand: e.Var("held", operand.dtype) for operand in operands if operand is not None
        }
        value = held[store.value]
        body = s.sequence(
            s.BufferStore(buffer, _part(value, at, width), *element, span=store.span)
            for at, element in enumerate(_elements(substitute(store, held)))
        )
        for operand, var in reversed(held.items()):
            body = s.LetStmt(var, operand, body)
        return body

    @rule
    def unpack_region(region: s.BufferRegion) -> Node | None:
        if region.buffer not in unpacked:
            return None
        buffer = unpacked[region.buffer]
        return s.BufferRegion(buffer, (*region.region, e.Range.of(buffer.shape[-1])))

    @rule
    def unpack_storage(storage: s.Allocate) -> Node | None:
        if storage.dtype.lanes == 1:
            return None
        extents = (*storage.extents, storage.dtype.lanes)
        return storage.replace(dtype=storage.dtype.scalar, extents=extents)

    @rule
    def point_at_first_lane(call: e.Call) -> Node | None:
        is_address = call.op is builtin.ADDRESS_OF and call.args[0].dtype.lanes > 1
        return op.address_of(call.args[0]) if is_address else None  # type: ignore[arg-type]

    rules = [unpack_load, unpack_store, unpack_region, unpack_storage, point_at_first_lane]
    return substitute(rewrite(func, rules), unpacked)


def _unpacked(buffer: e.Buffer) -> e.Buffer:
    lanes = buffer.dtype.lanes
    return buffer.replace(
        dtype=buffer.dtype.scalar,
        shape=(*buffer.shape, lanes),
        strides=(*(stride * lanes for stride in buffer.strides), 1) if buffer.strides else (),
        elem_offset=None if buffer.elem_offset is None else buffer.elem_offset * lanes,
    )


def _part(vector: e.PrimExpr, position: int, width: int) -> e.PrimExpr:
    if vector.dtype.lanes == width:
        return vector
    return op.pick_lanes([vector], range(position * width, (position + 1) * width))


def _elements(
    access: e.BufferLoad | s.BufferStore,
) -> list[tuple[tuple[e.PrimExpr, ...], e.PrimExpr | None]]:
    """The new indices and predicate for each element that an access reaches."""
    width, indices, mask = access.buffer.dtype.lanes, access.indices, access.predicate
    lanes = e.Ramp(op.const(0), op.const(1), width)
    return [
        (
            (*(_part(index, at, 1) for index in indices), lanes),
            None if mask is None else _part(mask, at, width),
        )
        for at in range(indices[-1].dtype.lanes if indices else 1)
    ]
