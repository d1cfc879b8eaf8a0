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
from tensormill.lowering.buffer_uses import Reindex, movable_buffers, relayout, scalar_accesses
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.threads import BLOCK_AXES, axis_of, is_bound, is_shared
from tensormill.tir import Block, BlockRealize, Buffer, PrimExpr, PrimFunc, Var, op
from tensormill.tir.access import Access, touched_range
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.grid import values_over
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
        first, extent = touched_range(accesses, axis, home, sharers) or whole
        if not inner_vars.isdisjoint(first.variables | extent.variables):
            first, extent = whole
        if not loop_vars.isdisjoint(extent.variables):
            most = analyzer.interval(extent)[1]
            first, extent = (first, Poly.of(int(most))) if isinstance(most, int) else whole
        if is_in_kernel:  # there a buffer needs a constant size, and a tight one
            highs = (_highest(access.indices[axis] - first, access.scope) for access in accesses)
            most = min(analyzer.interval(extent)[1], max(highs) + 1)
            extent = Poly.of(max(int(most), 0)) if math.isfinite(most) else extent
        is_open = is_in_kernel and extent.constant is not None and whole[1].constant is None
        if analyzer.is_nonnegative(extent - whole[1]) and not is_open:
            first, extent = whole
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


def _highest(offset: Poly, scope: Scope) -> float:
    """The most that it is where the guards hold, such as one on the spare threads of a fetch."""
    ranges = {}
    for loop in scope.loops:
        first, last = scope.analyzer.interval(Poly.of(loop.loop_var))
        if loop.loop_var in offset.variables and math.isfinite(last - first):
            ranges[loop.loop_var] = range(int(first), int(last) + 1)
    guards = ((s.guard, s.parent) for s in scope.outward() if s.guard is not None and s.parent)
    slacks = [
        slack.without(slack.variables - ranges.keys())
        for guard, outer in guards
        for part in op.conjuncts(guard)
        for slack in outer.analyzer.slacks(part) or ()
        if _only_tighten(slack, ranges.keys(), outer.analyzer)
    ]
    values = values_over([offset, *slacks], ranges) if slacks else None
    if values is None:
        return scope.analyzer.interval(offset)[1]
    return int(values[0, (values[1:] >= 0).all(axis=0)].max(initial=0))


def _only_tighten(slack: Poly, own: Set[Var], analyzer: Analyzer) -> bool:
    """Whether the guard still holds without its terms in other variables than `own`."""
    return analyzer.interval(slack - slack.without(slack.variables - own))[1] <= 0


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
