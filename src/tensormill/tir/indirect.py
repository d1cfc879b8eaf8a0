"""The elements that code reaches through a view, an address or the lanes of a vector.

Each is given as one element of the buffer that owns the storage, in a scope with a made-up loop
for each dimension along which it varies. So the analyses need to know of scalar accesses only.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensormill.base.dtype import BOOL
from tensormill.tir import op
from tensormill.tir.expr import Add, Broadcast, Buffer, BufferLoad, PrimExpr, Ramp, Sub, Var
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    NO_OP,
    Block,
    BlockRealize,
    BufferRegion,
    BufferStore,
    IfThenElse,
    PrimFunc,
    serial_loop,
)

Views = dict[Buffer, BufferRegion]


def views_in(scope: Scope) -> Views:
    """The source of each buffer that a block round `scope` matches."""
    return {each.buffer: each.source for block in _blocks(scope) for each in block.match_buffers}


def buffer_at(data: Var, scope: Scope) -> Buffer | None:
    """The parameter, or the buffer of an enclosing block, whose address is `data`."""
    buffers = [b for s in scope.outward() if isinstance(s.owner, PrimFunc) for b in s.owner.buffers]
    for block in _blocks(scope):
        buffers += [*block.alloc_buffers, *(each.buffer for each in block.match_buffers)]
    return next((buffer for buffer in buffers if buffer.data is data), None)


def element_of(
    access: BufferLoad | BufferStore, scope: Scope, views: Views
) -> tuple[BufferLoad, Scope]:
    """What a load or a store touches."""
    indices = list(access.indices)
    if indices and (lanes := indices[-1].dtype.lanes) > 1:
        lane, inner = _ranging_over(op.const(lanes), scope)
        if (index := _lane_of(indices[-1], lane)) is None:
            index, inner = _ranging_over(access.buffer.shape[-1], _maybe(scope))
        indices[-1], scope = index, inner if access.predicate is None else _maybe(inner)
    return _in_source(access.buffer, indices, views), scope


def any_element_of(
    buffer: Buffer, scope: Scope, views: Views, is_sure: bool = False
) -> tuple[BufferLoad, Scope]:
    """What may be touched through the address of `buffer`, or surely is."""
    indices, scope = [], scope if is_sure else _maybe(scope)
    for extent in buffer.shape:
        index, scope = _ranging_over(extent, scope)
        indices.append(index)
    return _in_source(buffer, indices, views), scope


def _blocks(scope: Scope) -> Iterator[Block]:
    for outer in scope.outward():
        if isinstance(outer.owner, BlockRealize | Block):
            yield outer.owner if isinstance(outer.owner, Block) else outer.owner.block


def _ranging_over(extent: PrimExpr, scope: Scope) -> tuple[PrimExpr, Scope]:
    var = Var("offset", extent.dtype)
    return var, Scope(serial_loop(var, extent, NO_OP), scope)


def _maybe(scope: Scope) -> Scope:
    """`scope` under a condition that no one can know, so that a store there proves nothing."""
    return Scope(IfThenElse(Var("is_touched", BOOL), NO_OP), scope)


def _lane_of(index: PrimExpr, lane: PrimExpr) -> PrimExpr | None:
    match index:
        case Ramp():
            return index.base + index.stride * lane
        case Broadcast():
            return index.value
        case Add() | Sub():
            a, b = _lane_of(index.a, lane), _lane_of(index.b, lane)
            return None if a is None or b is None else a + b if isinstance(index, Add) else a - b
    return None


def _in_source(buffer: Buffer, indices: list[PrimExpr], views: Views) -> BufferLoad:
    while buffer in views:
        buffer, region = views[buffer].buffer, views[buffer].region
        offsets = [op.const(0)] * (len(region) - len(indices)) + indices
        indices = [each.min + offset for each, offset in zip(region, offsets)]
    return BufferLoad(buffer, tuple(indices))
