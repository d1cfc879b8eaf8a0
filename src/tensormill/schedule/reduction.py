"""Taking a reduction apart: its init from its update, and its sum into partial sums."""

from __future__ import annotations

from collections.abc import Sequence, Set

from tensormill.ir import substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.stage import match_reduction, require_stage, require_whole_domain
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    BufferStore,
    For,
    IterVar,
    PrimFunc,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.dependence import reduction_vars
from tensormill.tir.stmt import sequence, serial_loop


def decompose_reduction(tree: Tree, block: BlockRealize, loop: For) -> tuple[PrimFunc, Block]:
    """Make the init of `block` a block of its own, just before `loop`. Returns that block."""
    store = _require_reduction(tree, block, loop)
    loops, reducing = tree.loops_of(block), _reducing_vars(tree, block)
    depth = loops.index(loop)
    if not reducing.isdisjoint(outer.loop_var for outer in loops[:depth]):
        raise ScheduleError(
            "cannot put the init of {block} before {loop}: the reduction starts further out",
            block=block, loop=loop,
        )  # fmt: skip
    if any(a.is_under(loop) and a.scope.realize is not block for a in tree.accesses[store.buffer]):
        raise ScheduleError(
            "cannot put the init of {block} before {loop}: its result is read inside that loop",
            block=block, loop=loop,
        )  # fmt: skip
    name, init = block.block.name_hint, block.block.init
    assert init is not None
    spatial = tuple(axis for axis in block.block.iter_vars if not axis.is_reduction)
    first_step = {a.var: a.dom.min for a in block.block.iter_vars if a.is_reduction}
    init_block = Block(spatial, f"{name}_init", substitute(init, first_step))
    init_nest = _spatial_nest(block, init_block, loops[depth:], reducing)
    update = block.block.replace(init=None, name_hint=f"{name}_update")
    nests = [init_nest, substitute(loop, {block.block: update})]
    return tree.edit({loop: sequence(nests)}), init_block


def rfactor(tree: Tree, loop: For, factor_axis: int) -> tuple[PrimFunc, Block]:
    """Keep one partial result for each iteration of the reduction loop `loop`.

    The partial results get a buffer with a new dimension at `factor_axis`. Returns the block that
    computes them, in which `loop` is spatial; the original block then combines them.
    """
    block, *others = walk(loop, BlockRealize)
    store = _require_reduction(tree, block, loop)
    reducing, own = _reducing_vars(tree, block), tree.own_loops(block)
    reduction_loops = [outer for outer in tree.loops_of(block) if outer.loop_var in reducing]
    if loop not in reduction_loops:
        raise ScheduleError("cannot rfactor {loop}: it is not a reduction loop", loop=loop)
    if others or reduction_loops[0] not in own:
        raise ScheduleError("cannot rfactor {loop}: its reduction holds other blocks", loop=loop)
    rank = len(store.indices)
    if not -rank - 1 <= factor_axis <= rank:
        raise ScheduleError("factor_axis must lie in [{low}, {high}]", low=-rank - 1, high=rank)
    loop_vars = {outer.loop_var for outer in tree.loops_of(block)}
    conditions = op.conjuncts(block.predicate)
    inner_guards = [c for c in conditions if not reducing.isdisjoint(walk(c, Var))]
    outer_guards = [c for c in conditions if reducing.isdisjoint(walk(c, Var))]
    bounds = [bound for outer in reduction_loops for bound in (outer.min, outer.extent)]
    if any(loop_vars.intersection(walk(bound, Var)) for bound in bounds) or any(
        (loop_vars - reducing).intersection(walk(guard, Var)) for guard in inner_guards
    ):
        raise ScheduleError("cannot rfactor {loop}: its reduction has no fixed range", loop=loop)

    # Each reduction loop becomes an axis. A skipped step contributes the identity instead, so
    # that every partial result is set, even one that has no step at all.
    def axis_for(outer: For, kind: int) -> IterVar:
        var = Var(f"v_{outer.loop_var.name}", outer.loop_var.dtype)
        return IterVar(Range(outer.min, outer.extent), var, kind)

    axes = {
        outer.loop_var: axis_for(outer, IterVar.DataPar if outer is loop else IterVar.CommReduce)
        for outer in reduction_loops
    }
    reduction = match_reduction(block.block)
    assert reduction is not None
    spatial = [axis for axis in block.block.iter_vars if not axis.is_reduction]
    steps = {a.var: block.bindings[a.var] for a in block.block.iter_vars if a.is_reduction}
    source = op.if_then_else(
        op.all(*inner_guards), substitute(reduction.source, steps), reduction.identity
    )
    source = substitute(source, {var: axis.var for var, axis in axes.items()})

    at = factor_axis % (rank + 1)
    name = block.block.name_hint
    shape = store.buffer.shape
    partials = op.decl_buffer(
        [*shape[:at], loop.extent, *shape[at:]], store.buffer.dtype, f"{store.buffer.name}_rf"
    )
    partial = partials[
        [*store.indices[:at], axes[loop.loop_var].var - loop.min, *store.indices[at:]]
    ]
    partial_block = Block(
        (*spatial, *axes.values()),
        f"{name}_rf",
        BufferStore(partials, reduction.combiner(partial, source), partial.indices),
        BufferStore(partials, reduction.identity, partial.indices),
    )
    values = (*(block.bindings[axis.var] for axis in spatial), *axes)
    realize = BlockRealize(values, op.all(*outer_guards), partial_block)
    partial_nest = substitute(reduction_loops[0], {block: realize})

    across = axis_for(loop, IterVar.CommReduce)
    piece = substitute(partial, {axes[loop.loop_var].var: across.var})
    total = store.replace(value=reduction.combiner(store.buffer[store.indices], piece))
    total_block = block.block.replace(iter_vars=(*spatial, across), body=total)
    inner = own[own.index(reduction_loops[0]) :]
    total_nest = _spatial_nest(block, total_block, inner, reducing, loop)
    changes = {reduction_loops[0]: sequence([partial_nest, total_nest])}
    return tree.edit(changes, allocate=[partials]), partial_block


def _require_reduction(tree: Tree, block: BlockRealize, loop: For) -> BufferStore:
    store = require_stage(tree, block)
    if block.block.init is None:
        raise ScheduleError("block {block} is not a reduction with an init", block=block)
    if loop not in tree.loops_of(block):
        raise ScheduleError("block {block} does not lie under {loop}", block=block, loop=loop)
    require_whole_domain(tree, block, only_reductions=True)
    return store


def _reducing_vars(tree: Tree, block: BlockRealize) -> set[Var]:
    """The variables of the loops that drive the reduction, which must drive nothing else."""
    loop_vars = {loop.loop_var for loop in tree.loops_of(block)}
    reducing = reduction_vars(tree.inside(block)) & loop_vars
    spatial: set[Var] = set()
    for axis, value in zip(block.block.iter_vars, block.iter_values):
        (reducing if axis.is_reduction else spatial).update(
            loop_vars.intersection(walk(value, Var))
        )
    if reducing & spatial:
        raise ScheduleError("a loop of block {block} is both spatial and a reduction", block=block)
    return reducing


def _spatial_nest(
    original: BlockRealize,
    block: Block,
    loops: Sequence[For],
    reducing: Set[Var],
    last: For | None = None,
) -> Stmt:
    """`block` under copies of those `loops` that do not reduce, and then of `last`.

    Its spatial axes are bound as in `original`, and get new variables.
    """
    kept = [loop for loop in loops if loop.loop_var not in reducing]
    values = [original.bindings[axis.var] for axis in block.iter_vars if not axis.is_reduction]
    guards = [c for c in op.conjuncts(original.predicate) if reducing.isdisjoint(walk(c, Var))]
    nest: Stmt = BlockRealize((*values, *([last.loop_var] if last else [])), op.all(*guards), block)
    if last is not None:
        nest = serial_loop(last.loop_var, last.extent, nest).replace(min=last.min)
    for loop in reversed(kept):
        nest = loop.replace(body=nest)
    defined = [*(loop.loop_var for loop in walk(nest, For)), *(a.var for a in block.iter_vars)]
    return substitute(nest, {var: var.replace() for var in defined})
