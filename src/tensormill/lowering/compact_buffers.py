"""Shrink each scratch buffer to the part that is touched while it exists.

for i:                                  for i:
    tile = alloc(64, 64)          ->        tile = alloc(1, 64)
    for j: tile[i, j] = ...                 for j: tile[0, j] = ...
"""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.ir.transform import Pass
from tensormill.lowering.common import Reindex, function_pass, movable_buffers, relayout
from tensormill.tir import BlockRealize, Buffer, PrimExpr, PrimFunc
from tensormill.tir.access import Access, by_buffer, find_accesses, touched_range
from tensormill.tir.arith import Poly
from tensormill.tir.scope import Scope


def CompactBufferAllocation() -> Pass:
    return function_pass("CompactBufferAllocation", _compact_buffers)


def _compact_buffers(func: PrimFunc) -> PrimFunc:
    accesses = by_buffer(find_accesses(func.body, Scope(func)))
    used = (buffer for buffer in movable_buffers(func) if buffer in accesses)
    layouts = {buffer: _compact(buffer, accesses[buffer]) for buffer in used}
    return func.with_body(relayout(func.body, layouts))


def _compact(buffer: Buffer, accesses: Sequence[Access]) -> tuple[Buffer, Reindex]:
    home = next(
        scope
        for scope in accesses[0].scope.outward()
        if isinstance(scope.owner, BlockRealize) and buffer in scope.owner.block.alloc_buffers
    )
    analyzer = home.analyzer
    loop_vars = {loop.loop_var for loop in home.loops}
    shape, origin = [], []
    for axis, declared in enumerate(buffer.shape):
        whole = Poly.of(0), analyzer.poly(declared)
        first, extent = touched_range(accesses, axis, home) or whole
        if not loop_vars.isdisjoint(extent.variables):
            most = analyzer.interval(extent)[1]
            first, extent = (first, Poly.of(int(most))) if isinstance(most, int) else whole
        if analyzer.is_nonnegative(extent - whole[1]):
            first, extent = whole
        shape.append(extent.to_expr(declared.dtype))
        origin.append(first)

    def shift(indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [index - first.to_expr(index.dtype.scalar) for index, first in zip(indices, origin)]

    return buffer.replace(shape=shape), shift
