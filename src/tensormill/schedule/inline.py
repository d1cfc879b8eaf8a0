"""Merging a block into its consumers, or into its producer."""

from __future__ import annotations

from tensormill.ir import rewrite, rule, substitute
from tensormill.ir.rewriting import Rule
from tensormill.schedule.block_axes import has_reduction
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import moves_blocks
from tensormill.schedule.pure_blocks import (
    axis_of_each_index,
    require_movable,
    require_scratch,
    require_whole_domain,
)
from tensormill.schedule.tree import Tree, access_key, distinct_loads
from tensormill.tir import BlockRealize, BufferLoad, BufferStore, PrimExpr, PrimFunc, Range, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.wrapping import still_wrapping
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import NO_OP, Stmt


@moves_blocks
def compute_inline(tree: Tree, block: BlockRealize) -> PrimFunc:
    """Compute each element of a block's buffer where it is read, and delete the block."""
    store = _require_spatial(tree, block)
    require_scratch(tree, block, store.buffer)
    _require_plain_indices(block, store)
    _require_reads_in_domain(tree, block, store)
    expansions: dict[object, PrimExpr] = {}  # an element that is read twice is computed once

    @rule
    def expand(load: BufferLoad) -> PrimExpr | None:
        if load.buffer is not store.buffer:
            return None
        key = access_key(load)
        if key not in expansions:
            expansions[key] = substitute(store.value, _axis_values(block, store, load.indices))
        return expansions[key]

    readers = {read.statement for read in tree.reads(store.buffer)}
    if any(tree.holds(reader, block) for reader in readers):
        raise ScheduleError("cannot inline {block}: a statement round it reads it", block=block)
    changes = {each: _expanded(each, expand, store, tree.around(each)) for each in readers}
    return tree.edit({**changes, block: NO_OP}, free=[store.buffer])


@moves_blocks
def reverse_compute_inline(tree: Tree, block: BlockRealize) -> PrimFunc:
    """Apply an elementwise block to each value of its last producer, and delete the block."""
    store = _require_spatial(tree, block)
    loads = distinct_loads(block.block)
    writers = [write for load in loads for write in tree.writes(load.buffer)]
    order = list(tree.blocks.values())
    owners = [write.scope.realize for write in writers]
    if not writers or None in owners:
        raise ScheduleError("cannot inline {block}: no block produces its input", block=block)
    producer = max(filter(None, owners), key=order.index)
    source = _require_spatial(tree, producer)
    require_scratch(tree, producer, source.buffer)
    load, *others = (load for load in loads if load.buffer is source.buffer)
    if others or any(read.scope.realize is not block for read in tree.reads(source.buffer)):
        raise ScheduleError(
            "cannot inline {block}: {buffer} is read in more than one way",
            block=block, buffer=source.buffer,
        )  # fmt: skip
    _require_plain_indices(block, load)
    _require_same_domain(tree, block, load)
    shared = set(tree.loops_of(producer))
    if any(write.scope.realize is not producer and shared & set(write.loops) for write in writers):
        raise ScheduleError(
            "cannot inline {block}: its other inputs are not ready in {producer}",
            block=block, producer=producer,
        )  # fmt: skip

    @rule
    def expand(load: BufferLoad) -> PrimExpr | None:
        return source.value if load.buffer is source.buffer else None

    moved = substitute(store, _axis_values(block, load, source.indices))
    merged = _expanded(moved, expand, source, tree.inside(producer))
    return tree.edit({source: merged, block: NO_OP}, free=[source.buffer])


def _expanded(reader: Stmt, expand: Rule, source: BufferStore, scope: Scope) -> Stmt:
    if not source.value.dtype.is_float:
        return rewrite(reader, [expand, still_wrapping([reader], scope.analyzer)])
    return rewrite(reader, [expand])


def _require_spatial(tree: Tree, block: BlockRealize) -> BufferStore:
    store = require_movable(tree, block)
    if has_reduction(block.block):
        raise ScheduleError("cannot inline across {block}: it is a reduction", block=block)
    return store


def _require_plain_indices(block: BlockRealize, access: BufferLoad | BufferStore) -> None:
    axes = axis_of_each_index(block.block, access)
    needed = {a.var for a in block.block.iter_vars if not op.is_const(a.dom.extent, 1)}
    if axes is None or not needed <= set(axes):
        raise ScheduleError(
            "cannot inline {block}: the indices of {buffer} are not just its axes",
            at=block.block.span, block=block, buffer=access.buffer,
        )  # fmt: skip


def _require_reads_in_domain(tree: Tree, block: BlockRealize, store: BufferStore) -> None:
    """A copy may read what was never written. There, the block's own loads could go astray."""
    for at, domain in _partial_domains(block, store):
        for read in tree.reads(store.buffer):
            analyzer = read.scope.analyzer
            offset = read.indices[at] - analyzer.poly(domain.min)
            if not analyzer.is_below(offset, analyzer.poly(domain.extent)):
                raise ScheduleError(
                    "cannot inline {block}: more of {buffer} may be read than it computes",
                    block=block, buffer=store.buffer,
                )  # fmt: skip


def _require_same_domain(tree: Tree, block: BlockRealize, load: BufferLoad) -> None:
    """The block must run once for each element of the buffer that `load` reads."""
    require_whole_domain(tree, block)
    if _partial_domains(block, load):
        raise ScheduleError(
            "cannot inline {block}: it reads only a part of {buffer}",
            block=block, buffer=load.buffer,
        )  # fmt: skip


def _partial_domains(
    block: BlockRealize, access: BufferLoad | BufferStore
) -> list[tuple[int, Range]]:
    """Each dimension of the buffer that an axis of `block` may not span, with that axis's range."""
    domains: dict[PrimExpr, Range] = {axis.var: axis.dom for axis in block.block.iter_vars}
    equal = Analyzer().can_prove_equal
    return [
        (at, domain)
        for at, (index, extent) in enumerate(zip(access.indices, access.buffer.shape))
        if (domain := domains.get(index)) is not None
        and not (equal(domain.min, 0) and equal(domain.extent, extent))
    ]


def _axis_values(
    block: BlockRealize, access: BufferLoad | BufferStore, indices: tuple[PrimExpr, ...]
) -> dict[Var, PrimExpr]:
    """The axes of `block` at which `access` touches the element `indices`."""
    values = {axis.var: axis.dom.min for axis in block.block.iter_vars}
    for var, index in zip(access.indices, indices):
        if isinstance(var, Var):
            values[var] = op.cast(index, var.dtype)
    return values
