"""Code that combines a value of each thread, and gives all of them the result.

Shuffles combine what lies in one warp. The rest goes through shared memory, eight values at a
time, for which `ThreadSync` places the barriers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence, Set

from tensormill.lowering.common import bind_all
from tensormill.lowering.gpu.threads import THREAD_AXES, bound_loop, current_gpu, thread_index
from tensormill.lowering.gpu.virtual_threads import REDUCE_SCOPE
from tensormill.target import Target
from tensormill.tir import BufferLoad, PrimExpr, Var, builtin, op
from tensormill.tir.stmt import (
    AttrStmt,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    Stmt,
    allocate,
    sequence,
)

Combine = Callable[[Sequence[PrimExpr], Sequence[PrimExpr]], Sequence[PrimExpr]]

_RADIX = 8
_SHUFFLED = ("float32", "int32", "uint32")


def assign(targets: Sequence[BufferLoad], values: Sequence[PrimExpr]) -> Stmt:
    """All values are computed before any is stored."""
    held = {Var("value", value.dtype): value for value in values} if len(values) > 1 else {}
    stores = (BufferStore(t.buffer, v, t.indices) for t, v in zip(targets, held or values))
    return bind_all(held, sequence(stores))


def all_reduce(
    totals: Sequence[BufferLoad], combine: Combine, axes: Set[str], threads: Mapping[str, int]
) -> Stmt:
    """Combine the elements `totals` along `axes`; the block has so many `threads` on each."""
    extents = {axis: threads[axis] for axis in THREAD_AXES if threads.get(axis, 1) > 1}
    places = {axis: thread_index(axis) for axis in extents}
    reduced = [axis for axis in extents if axis in axes]
    steps, is_first = list[Stmt](), op.const(True)
    if reduced and all(total.dtype in _SHUFFLED for total in totals):
        axis = reduced[0]
        masks = _shuffle_masks(axis, extents)
        for mask in masks:
            others = {
                Var("other", t.dtype): op.call(t.dtype, builtin.SHUFFLE_XOR, t, mask)
                for t in totals
            }
            steps.append(bind_all(others, assign(totals, combine(totals, list(others)))))
        if masks:
            lanes = 2 ** len(masks)
            is_first, places[axis] = places[axis] % lanes == 0, places[axis] // lanes
            extents[axis] //= lanes

    def position(chosen: Sequence[str]) -> tuple[PrimExpr, int]:
        index, count = op.const(0), 1
        for axis in chosen:
            index, count = index + places[axis] * count, count * extents[axis]
        return index, count

    member, group = position(reduced), position([a for a in extents if a not in reduced])
    if member[1] > 1:
        is_minor = reduced[0] == next(iter(extents))
        steps.append(_through_memory(totals, combine, is_first, member, group, is_minor))
    return by_all_threads(AttrStmt(None, REDUCE_SCOPE, op.const(0), sequence(steps)), axes, threads)


def by_all_threads(stmt: Stmt, axes: Set[str], threads: Mapping[str, int]) -> Stmt:
    """`stmt`, run by those threads too for which a shorter loop round it has no work."""
    for axis in sorted(axes):
        stmt = bound_loop(Var("thread"), op.const(threads[axis]), axis, stmt)
    return stmt


def _shuffle_masks(axis: str, extents: Mapping[str, int]) -> list[int]:
    """The bits of a thread's number in its warp that count only along `axis`."""
    warp = 1 if Target.current() is None else current_gpu().warp_size
    stride = math.prod(extent for other, extent in extents.items() if other < axis)
    if math.prod(extents.values()) % warp or warp % stride or warp.bit_count() > 1:
        return []
    lanes = math.gcd(extents[axis], warp // stride)
    return [stride << bit for bit in range(lanes.bit_length() - 1)]


def _through_memory(
    totals: Sequence[BufferLoad],
    combine: Combine,
    takes_part: PrimExpr,
    members: tuple[PrimExpr, int],
    groups: tuple[PrimExpr, int],
    is_minor: bool,
) -> Stmt:
    """`members` and `groups` are each this thread's number, and how many there are."""
    (member, count), order = members, 1 if is_minor else -1  # neighbours use adjacent banks
    shape = (groups[1], count)[::order]
    stages = [op.decl_buffer(shape, total.dtype, "staged", scope="shared") for total in totals]

    def slots(at: PrimExpr) -> list[BufferLoad]:
        return [stage[(groups[0], at)[::order]] for stage in stages]

    def gather(first: PrimExpr, stride: int) -> Stmt:
        step = Var("step")
        at = first + step * stride
        adds = IfThenElse(at < count, assign(totals, combine(totals, slots(at))))
        return For(step, op.const(1), op.const(-(-count // stride) - 1), ForKind.UNROLLED, adds)

    body: list[Stmt] = [IfThenElse(takes_part, assign(slots(member), totals))]
    if count <= _RADIX:
        body += [assign(totals, slots(op.const(0))), gather(op.const(0), 1)]
    else:
        fewer = -(-count // _RADIX)
        goes_on = op.all(takes_part, member < fewer)
        body.append(IfThenElse(goes_on, gather(member, fewer)))
        body.append(_through_memory(totals, combine, goes_on, (member, fewer), groups, is_minor))
    stmt = sequence(body)
    for stage in stages:
        stmt = allocate(stage, stmt)
    return stmt
