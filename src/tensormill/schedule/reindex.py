"""Changing the axes of a block, and staging its operands in buffers that follow those axes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensormill.ir import substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.stage import is_plain_nest, require_stage
from tensormill.schedule.tree import Tree, access_key, distinct_loads
from tensormill.tir import (
    Block,
    BlockRealize,
    BufferLoad,
    BufferStore,
    IterVar,
    PrimExpr,
    PrimFunc,
    Range,
    Var,
    op,
)
from tensormill.tir.arith import Analyzer, Poly, solve
from tensormill.tir.stmt import loop_nest, sequence


def transform_block_layout(
    tree: Tree, block: BlockRealize, index_map: Callable[..., Sequence[Any]]
) -> PrimFunc:
    """Give a block new axes, one for each result of `index_map` on the old ones, and new loops.

    The map must be one-to-one onto a box, such as `lambda n, h, w, c: (n * H * W + h * W + w, c)`.
    """
    _require_unscheduled(tree, block)
    old_axes = block.block.iter_vars
    old_vars = {axis.var for axis in old_axes}
    reductions = {axis.var for axis in old_axes if axis.is_reduction}
    analyzer = tree.around(block).analyzer.fork()
    for axis in old_axes:
        analyzer.bind(axis.var, axis.dom)

    def refuse(reason: str) -> ScheduleError:
        return ScheduleError("cannot give {block} these axes: " + reason, block=block)

    try:
        inspect.signature(index_map).bind(*old_axes)
    except TypeError:
        raise refuse(f"the map must be a function of its {len(old_axes)} axes") from None
    results = index_map(*(axis.var for axis in old_axes))
    new_axes, equations = [], []
    for position, result in enumerate(results if isinstance(results, Sequence) else [results]):
        index = op.convert(result)
        sources = old_vars.intersection(walk(index, Var))
        if not (sources <= reductions or sources.isdisjoint(reductions)):
            raise refuse("one of them mixes spatial and reduction axes")
        bounds = analyzer.extremes(analyzer.poly(index), old_vars)
        if bounds is None or bounds[0] != 0:
            raise refuse("each must start at 0")
        kind = IterVar.CommReduce if sources & reductions else IterVar.DataPar
        var = Var(index.name if isinstance(index, Var) else f"v_ax{position}", index.dtype)
        new_axes.append(IterVar(Range.of((bounds[1] + 1).to_expr(var.dtype)), var, kind))
        equations.append((analyzer.poly(index), Poly.of(var)))
    if any(_volume(old_axes, kind) != _volume(new_axes, kind) for kind in (False, True)):
        raise refuse("the map is not one-to-one onto a box")
    for axis in new_axes:
        analyzer.bind(axis.var, axis.dom)
    inverse = solve(equations, old_vars, analyzer)
    values = {}
    for axis in old_axes:
        value = inverse.get(axis.var, analyzer.poly(axis.var))
        if not old_vars.isdisjoint(value.variables):
            raise refuse("the map cannot be inverted")
        values[axis.var] = value.to_expr(axis.var.dtype)
    changed = substitute(block.block.replace(iter_vars=()), values).replace(iter_vars=new_axes)
    return tree.edit({tree.own_nest(block): loop_nest(changed)})


def _volume(axes: Sequence[IterVar], of_reductions: bool) -> Poly:
    extents = (axis.dom.extent for axis in axes if axis.is_reduction == of_reductions)
    return Analyzer().poly(op.product(extents))


def reindex(tree: Tree, block: BlockRealize, buffer: tuple[str, int]) -> tuple[PrimFunc, Block]:
    """Stage one operand, `("read", i)` or `("write", 0)`, in a buffer indexed by the block's axes.

    Returns the block that copies to or from the new buffer.
    """
    store = _require_unscheduled(tree, block)
    direction, position = buffer if isinstance(buffer, tuple) and len(buffer) == 2 else ("", 0)
    choices: Sequence[BufferLoad | BufferStore]
    choices = {"read": distinct_loads(block.block), "write": [store]}.get(direction, [])  # type: ignore[assignment]
    if position not in range(len(choices)):
        raise ScheduleError("block {block} has no operand {which}", block=block, which=buffer)
    operand = choices[position]
    uses = [
        access
        for access in tree.accesses[operand.buffer]
        if access.scope.realize is block and access_key(access.node) == access_key(operand)
    ]
    if any(access.scope.owner is not block for access in uses):
        raise ScheduleError(
            "cannot reindex {buffer}: block {block} reads it under a condition",
            block=block, buffer=operand.buffer,
        )  # fmt: skip

    used = {var for index in operand.indices for var in walk(index, Var)}
    axes = [axis for axis in block.block.iter_vars if axis.var in used]
    name = tree.unused_block_name(f"{operand.buffer.name}_reindex")
    shape = [tree.count(a.dom.extent) if a.is_reduction else a.dom.extent for a in axes]
    staged = op.decl_buffer(shape, operand.buffer.dtype, name)
    element = staged[[axis.var - axis.dom.min for axis in axes]]

    loads = {access.node: element for access in uses if not access.is_write}
    stores = {
        access.node: BufferStore(staged, substitute(access.node.value, loads), element.indices)
        for access in uses
        if isinstance(access.node, BufferStore)
    }
    nest = tree.own_nest(block)
    changed = substitute(nest, {**loads, **stores})
    if isinstance(operand, BufferStore):
        copier = _copy_block(name, axes, operand.replace(value=element))
        parts = [changed, loop_nest(copier)]
    else:
        copier = _copy_block(name, axes, BufferStore(staged, operand, element.indices))
        parts = [loop_nest(copier), changed]
    return tree.edit({nest: sequence(parts)}, allocate=[staged]), copier


def _copy_block(name: str, axes: Sequence[IterVar], store: BufferStore) -> Block:
    fresh: dict[Var, PrimExpr] = {axis.var: axis.var.replace() for axis in axes}
    spatial = [axis.replace(var=fresh[axis.var], iter_type=IterVar.DataPar) for axis in axes]
    return Block(tuple(spatial), (), (), name, substitute(store, fresh))


def _require_unscheduled(tree: Tree, block: BlockRealize) -> BufferStore:
    store = require_stage(tree, block)
    if not is_plain_nest(tree, block):
        raise ScheduleError(
            "block {block} must have one loop for each axis",
            hint="take this step before its loops are split, fused or reordered", block=block,
        )  # fmt: skip
    return store
