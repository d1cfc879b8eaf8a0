"""Shrink each scratch buffer to the part that is touched while it exists.

for i:                                  for i:
    tile = alloc(64, 64)          ->        tile = alloc(1, 64)
    for j: tile[i, j] = ...                 for j: tile[0, j] = ...

The rows of a buffer are then padded as `Schedule.storage_align` has asked.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence, Set

from tensormill.base.errors import InvalidValueError
from tensormill.ir.transform import Pass
from tensormill.lowering.common import (
    Reindex,
    function_pass,
    movable_buffers,
    relayout,
    scalar_accesses,
)
from tensormill.lowering.gpu.threads import BLOCK_AXES, axis_of, is_bound, is_shared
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
    shape, origin, gaps = [], [], []
    is_in_kernel = any(map(is_bound, home.loops))
    sharers = _sharers(buffer, home)
    for axis, declared in enumerate(buffer.shape):
        whole = Poly.of(0), analyzer.poly(declared)
        if is_in_kernel:
            first, extent = _guarded_range(accesses, axis, home, sharers) or whole
        else:
            first, extent = touched_range(accesses, axis, home) or whole
        if not inner_vars.isdisjoint(first.variables | extent.variables):
            first, extent = whole
        if not loop_vars.isdisjoint(extent.variables):
            most = analyzer.interval(extent)[1]
            first, extent = (first, Poly.of(int(most))) if isinstance(most, int) else whole
        if analyzer.is_nonnegative(extent - whole[1]):
            first, extent = whole
        if is_in_kernel and isinstance(most := analyzer.interval(extent)[1], int):
            extent = Poly.of(max(most, 0))
        gap = _gap(accesses, axis, first) if is_in_kernel and not sharers else 1
        shape.append((analyzer.floordiv(extent - 1, gap) + 1).to_expr(declared.dtype))
        origin.append(first)
        gaps.append(gap)

    def shift(indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        offsets = (
            shifted(i, (-first).to_expr(i.dtype.scalar)) if first != 0 else i
            for i, first in zip(indices, origin)
        )
        return [offset // gap if gap > 1 else offset for offset, gap in zip(offsets, gaps)]

    return buffer.replace(shape=shape), shift


def _sharers(buffer: Buffer, home: Scope) -> set[Var]:
    """The loops round a buffer whose iterations run at once, and all work on one copy of it."""
    found: set[Var] = set()
    for loop in home.loops if is_shared(buffer.scope()) else ():
        is_of_threads = is_bound(loop) and axis_of(loop) not in BLOCK_AXES
        if is_of_threads or not found.isdisjoint(home.analyzer.poly(loop.min).variables):
            found.add(loop.loop_var)
    return found


def _guarded_range(
    accesses: Sequence[Access], axis: int, home: Scope, sharers: Set[Var]
) -> tuple[Poly, Poly] | None:
    """As `touched_range`, but the spare threads of a fetch, which a guard stops, do not count."""
    reads = [access for access in accesses if not access.is_write]
    needed = touched_range(reads, axis, home, sharers) if reads else None

    def is_within(write: Access) -> bool:
        assert needed is not None
        return write.scope.analyzer.is_below(write.indices[axis] - needed[0], needed[1])

    if needed is not None and all(is_within(access) for access in accesses if access.is_write):
        return needed
    return touched_range(accesses, axis, home, sharers)


def _gap(accesses: Sequence[Access], axis: int, first: Poly) -> int:
    """How far apart the elements of one thread lie, where threads take turns along an axis."""
    if any(access.target is not None for access in accesses):
        return 1
    return math.gcd(*((access.indices[axis] - first).content for access in accesses)) or 1


def _view_vars_below(scope: Scope, home: Scope) -> Iterator[Var]:
    for inner in scope.outward():
        if isinstance(inner.owner, BlockRealize):
            for view in inner.owner.block.match_buffers:
                yield from view_vars(view)
        if inner is home:
            return
