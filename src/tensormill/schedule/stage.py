"""Blocks that define a buffer as a pure function of other buffers. Only these can be moved."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import takewhile

from tensormill import tir
from tensormill.ir import substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import has_step, opaque_call
from tensormill.schedule.tree import WRAPPERS, Tree, access_key, distinct_loads
from tensormill.tir import Block, BlockRealize, Buffer, BufferLoad, BufferStore, PrimExpr, Var, op
from tensormill.tir.access import Access, common_loops, determined_vars, find_accesses
from tensormill.tir.arith import Analyzer
from tensormill.tir.boxes import filled_box
from tensormill.tir.dependence import reduction_vars, touches_distinct_elements
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import For, SeqStmt, loop_nest

_COMBINERS = (tir.Add, tir.Mul, tir.Min, tir.Max, tir.And, tir.Or)


@dataclass(frozen=True)
class Reduction:
    """`out[i] = combiner(out[i], source)`, whose steps may run in any order."""

    combiner: type[tir.BinaryOp]
    source: PrimExpr

    @property
    def identity(self) -> PrimExpr:
        dtype = self.source.dtype
        if self.combiner in (tir.Min, tir.Max):
            return (
                op.identity_of_min(dtype) if self.combiner is tir.Min else op.identity_of_max(dtype)
            )
        return op.const(int(self.combiner in (tir.Mul, tir.And)), dtype)


def match_reduction(block: Block) -> Reduction | None:
    store = block.body
    if not isinstance(store, BufferStore) or not isinstance(store.value, _COMBINERS):
        return None
    for own, source in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
        is_own = isinstance(own, BufferLoad) and access_key(own) == access_key(store)
        if is_own and all(load.buffer is not store.buffer for load in walk(source, BufferLoad)):
            return Reduction(type(store.value), source)
    return None


def spatial_vars(block: Block) -> list[Var]:
    return [axis.var for axis in block.iter_vars if not axis.is_reduction]


def has_reduction(block: Block) -> bool:
    return any(axis.is_reduction for axis in block.iter_vars)


def driving_vars(realize: BlockRealize, of_reductions: bool) -> set[Var]:
    """The variables in the values of a block's reduction axes, or of its spatial ones."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    values = (value for axis, value in pairs if axis.is_reduction == of_reductions)
    return {var for value in values for var in walk(value, Var)}


def starts_with_init(tree: Tree, block: BlockRealize, reducing: Set[Var]) -> bool:
    """Whether the first iteration of the loops `reducing` is the step at which the init runs."""
    start = {o.loop_var: o.min for o in tree.loops_of(block) if o.loop_var in reducing}
    axes = [axis for axis in block.block.iter_vars if axis.is_reduction]
    claims = [block.bindings[axis.var] == axis.dom.min for axis in axes]
    claims += [c for c in op.conjuncts(block.predicate) if not reducing.isdisjoint(walk(c, Var))]
    has_steps = op.all(*(axis.dom.extent > 0 for axis in axes))
    if op.is_const(has_steps, 0):
        return True
    analyzer = tree.around(block).analyzer.assuming(has_steps)
    return all(analyzer.can_prove(substitute(claim, start)) for claim in claims)


def steps_commute(tree: Tree, accesses: Sequence[Access], loops: Sequence[For]) -> bool:
    """Whether `accesses` are those of one reduction, whose `loops` may run in any order."""
    chains = [
        [s.owner for s in access.scope.outward() if isinstance(s.owner, BlockRealize)]
        for access in accesses
    ]
    # The block that the loops drive, which may hold the update and the init as inner blocks.
    outer = next((r for r in chains[0][::-1] if loops[0] in tree.loops_of(r)), None)
    if outer is None or not has_reduction(outer.block) or any(outer not in c for c in chains):
        return False
    init = outer.block.init
    if init is not None and not starts_with_init(tree, outer, driving_vars(outer, True)):
        return False
    updates = {
        chain[0]
        for chain, access in zip(chains, accesses)
        if init is None or not tree.holds(init, access.statement)
    }
    if len(updates) != 1 or not all(
        match_reduction(r.block) and (r is outer or r.block.init is None) for r in updates
    ):
        return False
    # The init runs with the first step, which stays first only under loops that do nothing else.
    reducing = driving_vars(outer, True) - driving_vars(outer, False)
    return init is None or all(loop.loop_var in reducing for loop in loops)


def may_have_no_step(tree: Tree, realize: BlockRealize) -> bool:
    """Whether a reduction may be empty. Its init must then be able to run before its loops."""
    analyzer = tree.analyzer
    return realize.block.init is not None and not all(
        analyzer.can_prove(axis.dom.extent > 0)
        for axis in realize.block.iter_vars
        if axis.is_reduction
    )


def require_stage(tree: Tree, realize: BlockRealize) -> BufferStore:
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
    store = require_stage(tree, realize)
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
