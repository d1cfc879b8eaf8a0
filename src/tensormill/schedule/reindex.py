"""Changing the axes of a block, and staging its operands in buffers that follow those axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, SupportsIndex

from tensormill.base.stored import require_type
from tensormill.ir import substitute, walk
from tensormill.schedule.cache import new_buffer
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import moves_blocks
from tensormill.schedule.operands import operand, refusing
from tensormill.schedule.placement import Region, nest_over, stretch_without, with_new_axes
from tensormill.schedule.pure_blocks import is_plain_nest, require_pure, require_whole_domain
from tensormill.schedule.tree import Tree, access_key, distinct_loads
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    IterVar,
    PrimExpr,
    PrimFunc,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.arith import Analyzer, Poly, solve
from tensormill.tir.boxes import filled_box
from tensormill.tir.dependence import reduction_vars
from tensormill.tir.index_map import IndexMap, as_index_map
from tensormill.tir.stmt import loop_nest, sequence

Element = BufferLoad | BufferStore


def transform_block_layout(
    tree: Tree, block: BlockRealize, index_map: IndexMap | Callable[..., Sequence[Any]]
) -> PrimFunc:
    """Give a block new axes, one for each result of `index_map` on the old ones, and new loops.

    The map must be one-to-one onto a box, such as `lambda n, h, w, c: (n * H * W + h * W + w, c)`.
    """
    _require_unscheduled(tree, block)
    old_axes = block.block.iter_vars
    analyzer = tree.around(block).analyzer

    def refuse(reason: str) -> ScheduleError:
        return ScheduleError("cannot give {block} these axes: " + reason, block=block)

    domain = [axis.dom for axis in old_axes]
    with refusing("cannot give {block} these axes", block=block):
        mapping = as_index_map(index_map, [each.extent for each in domain])
        # A function may name the block's own axes in place of its parameters.
        own = {a.var: op.cast(v, a.var.dtype) for a, v in zip(old_axes, mapping.initial_indices)}
        mapping = substitute(mapping, own)
        extents, inverse = (
            mapping.map_shape(domain, analyzer),
            mapping.derived_inverse(domain, analyzer),
        )
    old = dict(zip(mapping.initial_indices, old_axes))
    new_axes = []
    for position, (index, extent) in enumerate(zip(mapping.final_indices, extents)):
        parts = [old[var] for var in walk(index, Var) if var in old]
        kinds = {part.is_reduction for part in parts}
        extent = _even_if_empty(extent, parts, analyzer)
        if len(kinds) > 1:
            raise refuse("one of them mixes spatial and reduction axes")
        name = old[index].var.name if index in old else f"v_ax{position}"  # type: ignore[index]
        kind = IterVar.CommReduce if True in kinds else IterVar.DataPar
        new_axes.append(IterVar(Range.of(extent), Var(name, extent.dtype), kind))
    if any(_volume(old_axes, kind) != _volume(new_axes, kind) for kind in (False, True)):
        raise refuse("the map is not one-to-one onto a box")
    sources = inverse.map_indices([axis.var for axis in new_axes])
    values = {axis.var: op.cast(index, axis.var.dtype) for axis, index in zip(old_axes, sources)}
    changed = substitute(block.block.replace(iter_vars=()), values).replace(iter_vars=new_axes)
    return tree.edit({tree.own_nest(block): loop_nest(_without_idle_axes(changed))})


def _even_if_empty(extent: PrimExpr, parts: Sequence[IterVar], inside: Analyzer) -> PrimExpr:
    """An extent was worked out for loops that run. That of merged axes is their product anyway."""
    product = op.cast(op.product(part.dom.extent for part in dict.fromkeys(parts)), extent.dtype)
    is_simplified = not Analyzer().can_prove_equal(product, extent)
    return product if is_simplified and inside.can_prove_equal(product, extent) else extent


def _without_idle_axes(block: Block) -> Block:
    """`block`, with each index simplified that then loses an axis, as `(g * 4 + i) // 4` does."""
    analyzer = Analyzer()
    for axis in block.iter_vars:
        if not op.is_const(axis.dom.extent, 1):
            analyzer.bind(axis.var, axis.dom)
    axes = {axis.var for axis in block.iter_vars}
    indices = (index for load in distinct_loads(block) for index in load.indices)
    idle = (i for i in indices if axes.intersection(walk(i, Var)) - analyzer.poly(i).variables)
    return substitute(block, {i: analyzer.simplify(i) for i in idle if analyzer.is_pure(i)})


def _volume(axes: Sequence[IterVar], of_reductions: bool) -> Poly:
    extents = (axis.dom.extent for axis in axes if axis.is_reduction == of_reductions)
    return Analyzer().poly(op.product(extents))


@moves_blocks
def reindex(
    tree: Tree, block: BlockRealize, buffer: tuple[str, int] | str | Buffer
) -> tuple[PrimFunc, Block]:
    """Stage one operand, `("read", i)` or `("write", 0)`, in a buffer indexed by the block's axes.

    Returns the block that copies to or from the new buffer.
    """
    store = require_pure(tree, block)
    choices: dict[object, Element] = {}
    operands: dict[str, Sequence[Element]] = {"read": distinct_loads(block.block), "write": [store]}
    for direction, elements in operands.items():
        for at, each in enumerate(elements):
            choices.update(dict.fromkeys([(direction, at), each.buffer, each.buffer.name], each))
    if isinstance(buffer, list | tuple | dict):
        require_type(buffer, tuple[str, SupportsIndex], "reindex: buffer")
    element = choices.get(tuple(buffer) if isinstance(buffer, list) else buffer)
    if element is None:
        raise ScheduleError("block {block} has no operand {which}", block=block, which=buffer)
    axes = _axes_in(block, element.indices)
    shape = [tree.count(a.dom.extent) if a.is_reduction else a.dom.extent for a in axes]
    name = tree.unused_block_name(f"{element.buffer.name}_reindex")
    staged = op.decl_buffer(shape, element.buffer.dtype, name)
    return _stage(tree, block, element, staged[[a.var - a.dom.min for a in axes]], name)


@moves_blocks
def reindex_cache_read(
    tree: Tree,
    block: BlockRealize,
    read_buffer_index: int,
    storage_scope: str,
    index_map: Callable[..., Sequence[Any]],
) -> tuple[PrimFunc, Block]:
    """Make `block` read an operand from a copy, at the `index_map` of its axes.

    Returns the block that copies.
    """
    require_pure(tree, block)
    buffer = operand(block, read_buffer_index, "read")
    loads = [load for load in distinct_loads(block.block) if load.buffer is buffer]
    if len(loads) != 1:
        raise ScheduleError(
            "block {block} must read {buffer} at one index only", block=block, buffer=buffer
        )
    return _stage_by_map(tree, block, loads[0], storage_scope, index_map)


@moves_blocks
def reindex_cache_write(
    tree: Tree,
    block: BlockRealize,
    write_buffer_index: int,
    storage_scope: str,
    index_map: Callable[..., Sequence[Any]],
) -> tuple[PrimFunc, Block]:
    """Make `block` write to a new buffer, at the `index_map` of its axes, and copy that back.

    Returns the block that copies.
    """
    store = require_pure(tree, block)
    operand(block, write_buffer_index, "write")
    return _stage_by_map(tree, block, store, storage_scope, index_map)


def _axes_in(block: BlockRealize, indices: Sequence[PrimExpr]) -> list[IterVar]:
    used = {var for index in indices for var in walk(index, Var)}
    return [axis for axis in block.block.iter_vars if axis.var in used]


def _stage_by_map(
    tree: Tree, block: BlockRealize, element: Element, storage_scope: str, index_map: Any
) -> tuple[PrimFunc, Block]:
    def refuse(reason: str) -> ScheduleError:
        message = "cannot stage {buffer} for {block}: " + reason
        return ScheduleError(message, block=block, buffer=element.buffer)

    every = block.block.iter_vars
    with refusing("cannot stage an operand of {block}", block=block):
        mapping = as_index_map(index_map, [axis.dom.extent for axis in every])
        indices = mapping.map_indices([axis.var for axis in every])
    axes, analyzer = _axes_in(block, element.indices), tree.analyzer.fork()
    for axis in axes:
        analyzer.bind(axis.var, axis.dom)
    varying = {axis.var for axis in axes if not op.is_const(axis.dom.extent, 1)}
    polys = [analyzer.poly(index) for index in indices]
    known = solve([(poly, Poly.of(Var("index"))) for poly in polys], varying, analyzer)
    if not set(_axes_in(block, indices)) <= set(axes) or set(known) != varying:
        raise refuse("the map must be one-to-one on just the axes that index it")
    bounds = [analyzer.extremes(poly, varying) for poly in polys]
    if not all(found and analyzer.is_nonnegative(found[0]) for found in bounds):
        raise refuse("the map may give a negative index")
    sizes = [(found[1] + 1).to_expr(i.dtype) for found, i in zip(bounds, indices) if found]
    staged = new_buffer(element.buffer, storage_scope).replace(shape=list(map(tree.count, sizes)))
    name = tree.unused_block_name(f"{element.buffer.name}_{storage_scope}")
    return _stage(tree, block, element, staged[indices], name)


def _stage(
    tree: Tree, block: BlockRealize, element: Element, staged: BufferLoad, name: str
) -> tuple[PrimFunc, Block]:
    """Make `block` use `staged` for `element`, and add the block that copies between the two."""
    buffer, is_result = element.buffer, isinstance(element, BufferStore)
    uses = [
        access
        for access in tree.uses(buffer)
        if access.scope.realize is block and access_key(access.node) == access_key(element)
    ]
    if any(access.scope.owner is not block for access in uses):
        raise ScheduleError(
            "cannot reindex {buffer}: block {block} reads it under a condition",
            block=block, buffer=buffer,
        )  # fmt: skip
    rivals = [access for access in tree.uses(buffer) if is_result and access not in uses]
    rivals += [] if is_result else tree.writes(buffer)
    indirect = [load.buffer for index in element.indices for load in walk(index, BufferLoad)]
    rivals += [write for each in indirect for write in tree.writes(each)]
    stretch = stretch_without(tree, [block], (access.statement for access in rivals))
    if stretch is None:
        raise ScheduleError(
            "cannot reindex {buffer}: it changes in {block}", block=block, buffer=buffer
        )

    loads = {access.node: staged for access in uses if not access.is_write}
    stores = {
        use.node: BufferStore(staged.buffer, substitute(use.node.value, loads), staged.indices)
        for use in uses
        if isinstance(use.node, BufferStore)
    }
    changed = substitute(stretch[0], {block.block: substitute(block.block, {**loads, **stores})})
    axes = _axes_in(block, element.indices)
    if isinstance(element, BufferStore):
        copy = element.replace(value=staged)
    else:
        copy = BufferStore(staged.buffer, element, staged.indices)
    spatial = tuple(axis.replace(iter_type=IterVar.DataPar) for axis in axes)
    copier = with_new_axes(Block(spatial, (), (), name, copy))
    nest = _copy_nest(tree, block, copier, axes, stretch[0])
    parts = [changed, nest] if is_result else [nest, changed]
    return tree.edit({stretch[0]: sequence(parts)}, allocate=[staged.buffer]), copier


def _copy_nest(
    tree: Tree, block: BlockRealize, copier: Block, axes: Sequence[IterVar], beside: Stmt
) -> Stmt:
    """Loops that run `copier` at each value that `axes` of `block` take in `beside`."""
    scope, outer = tree.inside(block), tree.around(beside)
    if not outer.loops:
        with suppress(ScheduleError):
            require_whole_domain(tree, block)
            return loop_nest(copier)
    require_whole_domain(tree, block, only_reductions=True)
    values = [scope.analyzer.poly(axis.var) for axis in axes]
    steps = reduction_vars(scope) - frozenset().union(*(value.variables for value in values))
    box = filled_box(values, scope, len(outer.loops), steps)
    if box is None:
        raise ScheduleError("cannot tell which elements block {block} uses", block=block)
    return nest_over(copier, Region.of_box(box, [axis.var for axis in copier.iter_vars]), outer)


def _require_unscheduled(tree: Tree, block: BlockRealize) -> BufferStore:
    store = require_pure(tree, block)
    if not is_plain_nest(tree, block):
        raise ScheduleError(
            "block {block} must have one loop for each axis",
            hint="take this step before its loops are split, fused or reordered", block=block,
        )  # fmt: skip
    return store
