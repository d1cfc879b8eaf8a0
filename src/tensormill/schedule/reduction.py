"""Taking a reduction apart: its init from its update, and its sum into partial sums."""

from __future__ import annotations

from tensormill.ir import substitute, walk
from tensormill.schedule.block_axes import driving_vars, match_reduction, starts_with_init
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import require_transparent
from tensormill.schedule.placement import is_unconditional, nest_beside, with_new_axes
from tensormill.schedule.pure_blocks import require_pure, require_whole_domain
from tensormill.schedule.tree import Tree, within_block
from tensormill.tir import (
    Block,
    BlockRealize,
    BufferLoad,
    BufferStore,
    For,
    IterVar,
    PrimFunc,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.definitions import view_vars
from tensormill.tir.dependence import carrying_loops, reduction_vars
from tensormill.tir.stmt import sequence, serial_loop


@within_block
def decompose_reduction(tree: Tree, block: BlockRealize, loop: For) -> tuple[PrimFunc, Block]:
    """Make the init of `block` a block of its own, just before `loop`. Returns that block."""
    reducing, loops = require_separable_init(tree, block, loop), tree.loops_of(block)
    depth = loops.index(loop)
    if not reducing.isdisjoint(outer.loop_var for outer in loops[:depth]):
        raise ScheduleError(
            "cannot put the init of {block} before {loop}: the reduction starts further out",
            block=block, loop=loop,
        )  # fmt: skip
    init = _require_init(tree, block, loop)
    name = block.block.name_hint
    spatial = tuple(axis for axis in block.block.iter_vars if not axis.is_reduction)
    first_step = {a.var: a.dom.min for a in block.block.iter_vars if a.is_reduction}
    init_name = tree.unused_block_name(f"{name}_init")
    init_block = with_new_axes(Block(spatial, (), (), init_name, substitute(init, first_step)))
    values = (block.bindings[axis.var] for axis in spatial)
    init_nest = nest_beside(block, init_block, values, loops[depth:], reducing)
    update = block.block.replace(init=None, name_hint=tree.unused_block_name(f"{name}_update"))
    nests = [init_nest, substitute(loop, {block.block: update})]
    return tree.edit({loop: sequence(nests)}), init_block


def require_separable_init(tree: Tree, block: BlockRealize, loop: For) -> set[Var]:
    """The init must be able to run for all of `loop` at once. Returns the reducing variables."""
    init = _require_init(tree, block, loop)
    loops, reducing = tree.loops_of(block), _reducing_vars(tree, block)
    if not starts_with_init(tree, block, reducing):
        raise ScheduleError(
            "cannot show that the loops round block {block} start its reduction", block=block
        )
    depth = loops.index(loop)

    def refuse(reason: str) -> ScheduleError:
        message = "cannot put the init of {block} before {loop}: " + reason
        return ScheduleError(message, block=block, loop=loop)

    spatial_loops = [inner for inner in loops[depth:] if inner.loop_var not in reducing]
    ranges = (inner.min + inner.extent for inner in spatial_loops)
    is_direct = not reducing.isdisjoint(v for part in (init, *ranges) for v in walk(part, Var))
    own = {buffer.data for buffer in block.block.alloc_buffers}
    local = own.union(*map(view_vars, block.block.match_buffers)).intersection(walk(init, Var))
    if is_direct or local or not is_unconditional(tree, block, loop):
        raise refuse("it depends on a condition or a name inside that loop")
    # The steps of the reduction may be spread over loops further out, too.
    crossed = loops[min([depth, *(at for at, o in enumerate(loops) if o.loop_var in reducing)]) :]
    under = require_transparent(tree, loop, "move an init out of")
    results = {store.buffer for store in walk(init, BufferStore)}
    for buffer in results.intersection(under):
        if not all(tree.holds(block, access.statement) for access in under[buffer]):
            raise refuse("its result is read inside that loop")
        # After `compute_at`, several iterations may each compute one element from its init on.
        if set(carrying_loops(under[buffer], crossed)).intersection(spatial_loops):
            raise refuse("its loops may compute an element more than once")
    controls = (block.predicate, *block.iter_values, *(o.min + o.extent for o in loops[depth:]))
    inputs = {load.buffer for load in walk(init, BufferLoad)} - results
    inputs.update(load.buffer for part in controls for load in walk(part, BufferLoad))
    if any(access.is_write for buffer in inputs for access in under.get(buffer, ())):
        raise refuse("its input is computed inside that loop")
    return reducing


@within_block
def rfactor(
    tree: Tree, loop: For, factor_axis: int, in_place: bool = False
) -> tuple[PrimFunc, Block]:
    """Keep one partial result for each iteration of the reduction loop `loop`.

    The partial results get a buffer with a new dimension at `factor_axis`. Returns the block that
    computes them, in which `loop` is spatial; the original block then combines them, in a nest of
    its own. With `in_place` the two keep sharing the loops outside the reduction.
    """
    blocks = list(walk(loop, BlockRealize))
    if not blocks:
        raise ScheduleError("cannot rfactor {loop}: it holds no block", loop=loop)
    block, *others = blocks
    _require_init(tree, block, loop)
    store = require_pure(tree, block)
    require_whole_domain(tree, block, only_reductions=True)
    reducing, own = _reducing_vars(tree, block), tree.own_loops(block)
    reduction_loops = [outer for outer in tree.loops_of(block) if outer.loop_var in reducing]
    if loop not in reduction_loops:
        raise ScheduleError("cannot rfactor {loop}: it is not a reduction loop", loop=loop)
    if others or reduction_loops[0] not in own:
        raise ScheduleError("cannot rfactor {loop}: its reduction holds other blocks", loop=loop)
    rank = len(store.indices)
    if factor_axis not in range(-rank - 1, rank + 1):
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
    name = tree.unused_block_name(f"{block.block.name_hint}_rf")
    shape = store.buffer.shape
    partials = op.decl_buffer(
        [*shape[:at], tree.count(loop.extent), *shape[at:]], store.buffer.dtype, name
    )
    partial = partials[
        [*store.indices[:at], axes[loop.loop_var].var - loop.min, *store.indices[at:]]
    ]
    partial_block = Block(
        (*spatial, *axes.values()),
        (),
        (),
        name,
        BufferStore(partials, reduction.combiner(partial, source), partial.indices),
        BufferStore(partials, reduction.identity, partial.indices),
    )
    values = (*(block.bindings[axis.var] for axis in spatial), *axes)
    realize = BlockRealize(values, op.all(*outer_guards), partial_block)
    top = reduction_loops[0] if in_place else own[0]
    partial_nest = substitute(top, {block: realize})

    across = axis_for(loop, IterVar.CommReduce)
    piece = substitute(partial, {axes[loop.loop_var].var: across.var})
    total = store.replace(value=reduction.combiner(store.buffer[store.indices], piece))
    order = (*spatial, across) if in_place else (across, *spatial)
    total_block = with_new_axes(block.block.replace(iter_vars=order, body=total))
    last = serial_loop(loop.loop_var.replace(), loop.extent, loop.body).replace(min=loop.min)
    inner = own[own.index(top) :]
    inner.insert(len(inner) if in_place else inner.index(loop), last)
    values = tuple(block.bindings.get(axis.var, last.loop_var) for axis in order)
    total_nest = nest_beside(block, total_block, values, inner, reducing)
    changes = {top: sequence([partial_nest, total_nest])}
    return tree.edit(changes, allocate=[partials]), partial_block


def _require_init(tree: Tree, block: BlockRealize, loop: For) -> Stmt:
    if block.block.init is None:
        raise ScheduleError("block {block} is not a reduction with an init", block=block)
    if loop not in tree.loops_of(block):
        raise ScheduleError("block {block} does not lie under {loop}", block=block, loop=loop)
    return block.block.init


def _reducing_vars(tree: Tree, block: BlockRealize) -> set[Var]:
    """The variables of the loops that drive the reduction, which must drive nothing else."""
    loop_vars = {loop.loop_var for loop in tree.loops_of(block)}
    reducing = (reduction_vars(tree.inside(block)) | driving_vars(block, True)) & loop_vars
    if reducing & driving_vars(block, False):
        raise ScheduleError("a loop of block {block} is both spatial and a reduction", block=block)
    return reducing
