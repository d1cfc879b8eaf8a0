"""Shrink each scratch buffer to the part that is touched while it exists.

for i:                                  for i:
    tile = alloc(64, 64)          ->        tile = alloc(1, 64)
    for j: tile[i, j] = ...                 for j: tile[0, j] = ...

The rows of a buffer are then padded as `Schedule.storage_align` has asked.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence

from tensormill.base.errors import InvalidValueError
from tensormill.ir.transform import Pass
from tensormill.lowering.common import (
    Reindex,
    function_pass,
    movable_buffers,
    relayout,
    scalar_accesses,
)
from tensormill.tir import Block, BlockRealize, Buffer, PrimExpr, PrimFunc, Var, op
from tensormill.tir.access import Access, touched_range
from tensormill.tir.arith import Poly
from tensormill.tir.definitions import view_vars
from tensormill.tir.layout import shifted
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import walk_statements

_DIM_ALIGN = "buffer_dim_align"


def CompactBufferAllocation() -> Pass:
    return function_pass("CompactBufferAllocation", _compact_buffers)


def _compact_buffers(func: PrimFunc) -> PrimFunc:
    movable = movable_buffers(func)
    if not movable:
        return func
    accesses, alignments = scalar_accesses(func), _alignments(func)
    layouts = {b: _compact(b, accesses[b]) for b in movable if b in accesses}
    for buffer in alignments.keys() & layouts.keys():
        compact, shift = layouts[buffer]
        layouts[buffer] = _aligned(compact, alignments[buffer]), shift
    return func.with_body(relayout(func.body, layouts))


def _alignments(func: PrimFunc) -> dict[Buffer, dict[int, tuple[int, int]]]:
    """For some axes of some buffers, (factor, offset): the stride modulo the one is the other."""
    found: dict[Buffer, dict[int, tuple[int, int]]] = {}
    for block in walk_statements(func.body, Block):
        for entry in block.annotations.get(_DIM_ALIGN, ()):
            try:
                index, axis, factor, offset = map(operator.index, entry)
                buffer = block.writes[index].buffer
                axis, offset = range(len(buffer.shape))[axis], range(factor)[offset % factor]
            except (ArithmeticError, IndexError, TypeError, ValueError):
                raise InvalidValueError(
                    f"{_DIM_ALIGN!r} of block {block.name_hint!r} holds {entry}, which is not "
                    "[index of a written buffer, axis, positive factor, offset]",
                    at=block.span,
                ) from None
            found.setdefault(buffer, {})[axis] = factor, offset
    return found


def _aligned(buffer: Buffer, alignment: Mapping[int, tuple[int, int]]) -> Buffer:
    strides, stride = [], op.int64(1)
    for axis in reversed(range(len(buffer.shape))):
        if axis in alignment:
            factor, offset = alignment[axis]
            stride = stride + (offset - stride) % factor
        strides.append(stride)
        stride = stride * buffer.shape[axis]
    return buffer.replace(strides=strides[::-1])


def _compact(buffer: Buffer, accesses: Sequence[Access]) -> tuple[Buffer, Reindex]:
    home = next(
        scope
        for scope in accesses[0].scope.outward()
        if isinstance(scope.owner, BlockRealize) and buffer in scope.owner.block.alloc_buffers
    )
    analyzer = home.analyzer
    loop_vars = {loop.loop_var for loop in home.loops}
    inner_vars = {var for access in accesses for var in _view_vars_below(access.scope, home)}
    shape, origin = [], []
    for axis, declared in enumerate(buffer.shape):
        whole = Poly.of(0), analyzer.poly(declared)
        first, extent = touched_range(accesses, axis, home) or whole
        if not inner_vars.isdisjoint(first.variables | extent.variables):
            first, extent = whole
        if not loop_vars.isdisjoint(extent.variables):
            most = analyzer.interval(extent)[1]
            first, extent = (first, Poly.of(int(most))) if isinstance(most, int) else whole
        if analyzer.is_nonnegative(extent - whole[1]):
            first, extent = whole
        shape.append(extent.to_expr(declared.dtype))
        origin.append(first)

    def shift(indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [
            shifted(i, (-first).to_expr(i.dtype.scalar)) if first != 0 else i
            for i, first in zip(indices, origin)
        ]

    return buffer.replace(shape=shape), shift


def _view_vars_below(scope: Scope, home: Scope) -> Iterator[Var]:
    for inner in scope.outward():
        if isinstance(inner.owner, BlockRealize):
            for view in inner.owner.block.match_buffers:
                yield from view_vars(view)
        if inner is home:
            return
