"""Blocks that define a buffer as a pure function of other buffers. Only these can be moved."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from tensormill import tir
from tensormill.ir import walk
from tensormill.schedule.block_axes import (
    has_reduction,
    match_reduction,
    spatial_vars,
)
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import has_step, opaque_call
from tensormill.schedule.tree import WRAPPERS, Tree, access_key, distinct_loads
from tensormill.tir import Block, BlockRealize, Buffer, BufferLoad, BufferStore, Var, op
from tensormill.tir.access import Access, common_loops, determined_vars, find_accesses
from tensormill.tir.arith import Analyzer
from tensormill.tir.boxes import filled_box
from tensormill.tir.dependence import reduction_vars, touches_distinct_elements
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import For, SeqStmt, loop_nest


def require_pure(tree: Tree, realize: BlockRealize) -> BufferStore:
    """The store of a block that gives each element one value, which nothing else changes."""
    block, store = realize.block, realize.block.body

    def refuse(reason: str) -> ScheduleError:
        return ScheduleError(
            "cannot transform block {block}: " + reason, at=block.span, block=realize
        )

    if not isinstance(store, BufferStore) or (not block.iter_vars and realize is tree.func.body):
        raise refuse("its body is not a single store")
    if any(write.scope.realize is not realize for write in tree.writes(store.buffer)):
        raise refuse("another block writes to the same buffer")
    if opaque_call(block) is not None or block.match_buffers or block.alloc_buffers:
        raise refuse("it makes a call whose effects are not known, or declares buffers")
    if not _stands_free(tree, realize):
        raise refuse("it lies under a condition, or in the scope of a local name")
    known = {*realize.bindings, *tree.constants, *(let.var for let in walk(block, tir.Let))}
    if (outer := tree.around(realize).realize) is not None:
        known.update(outer.bindings)
    if any(var not in known and var.dtype != "handle" for var in walk(block, Var)):
        raise refuse("it uses a loop variable directly, and not through one of its axes")
    own_reads = [read for read in tree.reads(store.buffer) if read.scope.realize is realize]
    if has_reduction(block):
        init = block.init
        is_set = isinstance(init, BufferStore) and access_key(init) == access_key(store)
        if not is_set or len(own_reads) != 1 or match_reduction(block) is None:
            raise refuse("it is not a reduction with an init")
    elif own_reads or block.init is not None:
        raise refuse("it reads what it writes")
    if not _writes_once(tree, block, store):
        raise refuse("its spatial axes do not name one element each")
    for read in tree.reads(store.buffer):
        if read.scope.realize is not realize and tree.precedes(read.statement, realize):
            raise refuse("its buffer is read before it is written")
        if read not in own_reads and own_reads:
            steps = reduction_vars(own_reads[0].scope)
            if any(loop.loop_var in steps for loop in common_loops([read, *own_reads])):
                raise refuse("its buffer is read before its reduction is complete")
    return store


def _stands_free(tree: Tree, realize: BlockRealize) -> bool:
    """Whether only loops stand round a block, apart from what wraps its whole scope."""
    between = list(takewhile(lambda stmt: not isinstance(stmt, Block), tree.ancestors(realize)))
    while between and isinstance(between[-1], WRAPPERS):
        between.pop()
    return all(isinstance(stmt, For | SeqStmt) for stmt in between)


def _writes_once(tree: Tree, block: Block, store: BufferStore) -> bool:
    spatial = set(spatial_vars(block))
    used = {var for index in store.indices for var in walk(index, Var)}
    if any(axis.is_reduction and axis.var in used for axis in block.iter_vars):
        return False
    if spatial <= set(store.indices):
        return True
    write = find_accesses(loop_nest(block), Scope(tree.func))[0]
    varying = {
        loop.loop_var
        for loop, axis in zip(write.loops, block.iter_vars)
        if not axis.is_reduction and not op.is_const(axis.dom.extent, 1)
    }
    return determined_vars(write.indices, varying, write.scope) == varying


def require_movable(tree: Tree, realize: BlockRealize) -> BufferStore:
    """The store of a stage whose inputs keep their values, so that it may run later, or again."""
    store = require_pure(tree, realize)
    for load in distinct_loads(realize.block):
        read = next(r for r in tree.reads(load.buffer) if r.scope.realize is realize)
        writes = tree.writes(load.buffer)
        for write in writes:
            if not tree.precedes(write.statement, realize):
                raise ScheduleError(
                    "cannot move block {block}: its input {buffer} is overwritten after it",
                    block=realize, buffer=load.buffer,
                )  # fmt: skip
        nearby = [write for write in writes if common_loops([read, write])]
        if (
            nearby
            and not _is_rewritten_alike(tree, nearby)
            and not _is_final(tree, realize, nearby)
        ):
            raise ScheduleError(
                "cannot move block {block}: its input {buffer} changes as the loops round it run",
                block=realize, buffer=load.buffer,
            )  # fmt: skip
    return store


def _is_rewritten_alike(tree: Tree, writes: Sequence[Access]) -> bool:
    try:
        return all(w.scope.realize and require_movable(tree, w.scope.realize) for w in writes)
    except ScheduleError:
        return False


def _is_final(tree: Tree, reader: BlockRealize, writes: Sequence[Access]) -> bool:
    """Whether no later iteration of the loops round `reader` writes what it has read."""
    reads = [read for read in tree.reads(writes[0].buffer) if read.scope.realize is reader]
    for loop in tree.loops_of(reader):
        under = [write for write in writes if write.is_under(loop)]
        if under and not touches_distinct_elements([*under, *reads], loop, set()):
            return False
    return True


def axis_of_each_index(block: Block, access: BufferLoad | BufferStore) -> list[Var | None] | None:
    """The spatial axis that each index is, or None for a 0 into a dimension of size 1.

    None if an index is anything else, or if an axis is used twice.
    """
    spatial = set(spatial_vars(block))
    axes: list[Var | None] = []
    for index, extent in zip(access.indices, access.buffer.shape):
        if index in spatial and isinstance(index, Var):
            spatial.remove(index)
            axes.append(index)
        elif op.is_const(index, 0) and op.is_const(extent, 1):
            axes.append(None)
        else:
            return None
    return axes


def require_whole_domain(tree: Tree, realize: BlockRealize, only_reductions: bool = False) -> None:
    """The loops must visit each point of the block's domain once, or each of its reduction."""
    scope = tree.inside(realize)
    analyzer = scope.analyzer
    axes = [axis for axis in realize.block.iter_vars if axis.is_reduction or not only_reductions]
    is_alone = only_reductions or len(scope.loops) == len(axes)
    if (only_reductions and not axes) or (is_alone and is_plain_nest(tree, realize)):
        return
    values = [analyzer.poly(axis.var) for axis in axes]
    driving = frozenset().union(*(value.variables for value in values))
    others = {loop.loop_var for loop in scope.loops} - driving if only_reductions else set()
    box = filled_box(values, scope, 0, others)
    domains = [(analyzer.poly(axis.dom.min), analyzer.poly(axis.dom.extent)) for axis in axes]
    if not only_reductions:  # inside the block, its own predicate would count as proved
        analyzer = tree.analyzer.assuming(op.all(*(axis.dom.extent > 0 for axis in axes)))
    if box is None or not box.covers(domains, analyzer):
        raise ScheduleError(
            "cannot show that the loops round block {block} cover its axes", block=realize
        )


def is_plain_nest(tree: Tree, realize: BlockRealize) -> bool:
    """Whether the block has one loop of its own for each axis, as `loop_nest` makes them."""
    axes, own = realize.block.iter_vars, tree.own_loops(realize)
    equal = Analyzer().can_prove_equal
    return (
        op.is_const(realize.predicate, 1)
        and len(own) == len(axes)
        and all(
            value is loop.loop_var
            and not has_step(loop)
            and equal(loop.min, axis.dom.min)
            and equal(loop.extent, axis.dom.extent)
            for loop, axis, value in zip(own, axes, realize.iter_values)
        )
    )


def require_scratch(tree: Tree, realize: BlockRealize, buffer: Buffer) -> None:
    if not tree.is_scratch(buffer):
        raise ScheduleError(
            "block {block} writes {buffer}, which the caller must see in full",
            at=realize.block.span, block=realize, buffer=buffer,
        )  # fmt: skip
