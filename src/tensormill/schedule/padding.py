"""Padding a computation up to whole tiles, and taking the padding out of a block that pads."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from tensormill import tir
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.ir.printer import unused_name
from tensormill.schedule.block_axes import match_reduction
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import moves_blocks
from tensormill.schedule.placement import is_unconditional, simplify_bindings, with_new_axes
from tensormill.schedule.pure_blocks import is_plain_nest, require_movable, require_pure
from tensormill.schedule.tree import Tree, access_key, distinct_loads
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    IterVar,
    PrimExpr,
    PrimFunc,
    Range,
    Stmt,
    Var,
    builtin,
    op,
)
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.stmt import loop_nest, sequence, serial_loop


@moves_blocks
def pad_einsum(tree: Tree, block: BlockRealize, padding: Sequence[int]) -> PrimFunc:
    """Extend each axis of `block` to a multiple of its entry in `padding`, so that tiles are whole.

    Each input that such an axis indexes is first copied to a buffer `NAME_pad`, with zeros beyond
    its end, and the result is copied back from one; the new blocks have those names too. Where
    zeros would disturb a reduction, as in a maximum, the spare steps use its identity instead.

    Refused if the block's loops have been scheduled or are shared, or if a padded axis appears in
    an index that is not just that axis.
    """
    store = require_pure(tree, block)
    axes = block.block.iter_vars

    def refuse(reason: str, **subjects: object) -> ScheduleError:
        message = "cannot pad {block}: " + reason
        return ScheduleError(message, at=block.block.span, block=block, **subjects)  # type: ignore[arg-type]

    factors: Sequence[Any] = padding if isinstance(padding, list | tuple) else [None]
    is_valid = all(isinstance(f, numbers.Integral | tir.IntImm) and int(f) > 0 for f in factors)
    if len(factors) != len(axes) or not is_valid:
        raise refuse("give a positive factor for each of its {count} axes", count=len(axes))
    if not is_plain_nest(tree, block) or tree.loops_of(block) != tree.own_loops(block):
        raise refuse("it must have one loop of its own for each axis, and no other")
    analyzer = tree.around(tree.own_nest(block)).analyzer
    extents: dict[Any, PrimExpr] = {axis.var: axis.dom.extent for axis in axes}
    padded: dict[Any, PrimExpr] = {}
    for axis, factor in zip(axes, map(int, factors)):
        extent = analyzer.simplify(op.ceildiv(axis.dom.extent, factor) * factor)
        if not analyzer.can_prove_equal(extent, axis.dom.extent):
            if not op.is_const(axis.dom.min, 0):
                raise refuse("its axis {axis} does not start at 0", axis=axis.var.name)
            padded[axis.var] = extent
    if not padded:
        return tree.func
    if any(
        call.op is builtin.CHECKED or call.op.get_attr("effect") for call in walk(store, tir.Call)
    ):
        raise refuse("it makes a check or a call that must not run on padding")

    copies: dict[object, Buffer] = {}
    before: list[Stmt] = []
    after: list[Stmt] = []
    operands: list[BufferLoad | BufferStore] = [*distinct_loads(block.block), store]
    for access in operands:
        buffer, indices = access.buffer, access.indices
        if all(padded.keys().isdisjoint(walk(index, Var)) for index in indices):
            continue
        for index, size in zip(indices, buffer.shape):
            if index not in padded and not padded.keys().isdisjoint(walk(index, Var)):
                raise refuse(
                    "{buffer} is indexed by {index}, not by one axis", buffer=buffer, index=index
                )
            if index in padded and not analyzer.can_prove(extents[index] <= size):
                raise refuse(
                    "{buffer} is shorter than the axis {index}", buffer=buffer, index=index
                )
        name = unused_name(
            tree.unused_block_name(f"{buffer.name}_pad"), [c.name for c in copies.values()]
        )
        shape = [tree.count(padded.get(i, size)) for i, size in zip(indices, buffer.shape)]
        copy = copies[access_key(access)] = op.decl_buffer(shape, buffer.dtype, name)
        if access is store:
            spatial = [axis for axis in axes if not axis.is_reduction]
            back = Block(tuple(spatial), (), (), name, store.replace(value=copy[indices]))
            after.append(loop_nest(with_new_axes(back)))
        else:
            before.append(
                _zero_padded(buffer, copy, [extents[i] if i in padded else None for i in indices])
            )

    steps = {axis.var for axis in axes if axis.is_reduction and axis.var in padded}
    reduction = match_reduction(block.block) if steps else None
    changed = block.block
    if reduction and not (reduction.combiner is tir.Add and _vanishes(reduction.source, steps)):
        is_real = op.all(*(var < extent for var, extent in extents.items() if var in steps))
        source = op.if_then_else(is_real, reduction.source, reduction.identity)
        total = reduction.combiner(store.buffer[store.indices], source)
        changed = changed.replace(body=store.replace(value=total))

    @rule
    def redirect(access: BufferLoad | BufferStore) -> Any:
        copy = copies.get(access_key(access))
        return copy and access.replace(buffer=copy)

    grown = [a.replace(dom=Range.of(padded[a.var])) if a.var in padded else a for a in axes]
    nest: Stmt = block.replace(block=rewrite(changed, [redirect]).replace(iter_vars=grown))
    for loop, axis in reversed(list(zip(tree.own_loops(block), grown))):
        nest = loop.replace(extent=op.cast(axis.dom.extent, loop.extent.dtype), body=nest)
    parts = sequence([*before, nest, *after])
    return tree.edit({tree.own_nest(block): parts}, copies.values())


def _zero_padded(source: Buffer, copy: Buffer, ends: Sequence[PrimExpr | None]) -> Stmt:
    axes = tuple(
        IterVar(Range.of(extent), Var(f"v_i{at}", extent.dtype), IterVar.DataPar)
        for at, extent in enumerate(copy.shape)
    )
    indices = tuple(axis.var for axis in axes)
    is_real = op.all(*(index < end for index, end in zip(indices, ends) if end is not None))
    value = op.if_then_else(is_real, source[indices], op.const(0, source.dtype))
    return loop_nest(Block(axes, (), (), copy.name, BufferStore(copy, value, indices)))


def _vanishes(term: PrimExpr, steps: set[Var]) -> bool:
    """Whether `term` is zero once any of `steps` is past its end, where padded inputs are zero."""
    match term:
        case BufferLoad():
            return steps <= set(term.indices)
        case tir.Cast():
            return _vanishes(term.value, steps)
        case tir.Mul():
            # A float factor that stays may be infinite, and zero times that is NaN.
            needed = all if term.dtype.is_float else any
            return needed(_vanishes(factor, steps) for factor in (term.a, term.b))
    return False


@moves_blocks
def decompose_padding(tree: Tree, block: BlockRealize, loop: For) -> tuple[PrimFunc, Block]:
    """Split a block that computes `if_then_else(inside, value, constant)` in two, with no branch.

    A new block, `NAME_pad_const`, fills in the constant just before `loop`, and is returned. The
    original then runs only where `inside` holds, its loops narrowed as far as that bounds them.

    Refused if the block has another form, if its condition or its constant reads memory, or if
    it does not lie under `loop`.
    """
    store = require_movable(tree, block)

    def refuse(reason: str) -> ScheduleError:
        message = "cannot decompose the padding of {block}: " + reason
        return ScheduleError(message, at=block.block.span, block=block, loop=loop)

    match store.value:
        case tir.Call(op=builtin.IF_THEN_ELSE, args=(inside, value, constant)):
            if not all(map(Analyzer().is_pure, (inside, constant))):
                raise refuse("its condition and its padding must not read memory")
        case _:
            raise refuse("its value is not if_then_else(inside, value, constant)")
    around = tree.loops_of(block)
    if loop not in around:
        raise refuse("it does not lie under {loop}")
    loops = around[around.index(loop) :]
    has_known_range = all(Analyzer().is_pure(outer.min + outer.extent) for outer in loops)
    if not has_known_range or not is_unconditional(tree, block, loop):
        raise refuse("only loops of known range may lie between it and {loop}")
    if not tree.is_scratch(store.buffer) and any(
        r.is_under(loop) for r in tree.reads(store.buffer)
    ):
        raise refuse("its result is read inside {loop}")

    name = tree.unused_block_name(f"{block.block.name_hint}_pad_const")
    filler = Block(block.block.iter_vars, (), (), name, store.replace(value=constant))
    fill: Stmt = block.replace(block=filler)
    for outer in reversed(loops):
        fill = serial_loop(outer.loop_var, outer.extent, fill).replace(
            min=outer.min, step=outer.step
        )
    defined = [*(outer.loop_var for outer in loops), *block.bindings]
    fill = substitute(fill, {var: var.replace() for var in defined})

    values = {var: op.cast(value, var.dtype) for var, value in block.bindings.items()}
    predicate = op.all(block.predicate, substitute(inside, values))
    copier = block.replace(
        predicate=predicate, block=block.block.replace(body=store.replace(value=value))
    )
    own = [outer for outer in tree.own_loops(block) if outer in loops]
    nest = _narrowed(tree, own, copier)
    changed = substitute(loop, {own[0] if own else block: nest})
    return tree.edit({loop: sequence([fill, changed])}), filler


def _narrowed(tree: Tree, loops: Sequence[For], realize: BlockRealize) -> Stmt:
    """`realize` under `loops`, less the iterations at their ends that its predicate rules out."""
    if not loops:
        return realize
    analyzer = tree.around(loops[0]).analyzer
    varying = {loop.loop_var for loop in tree.loops.values()}
    conditions = op.conjuncts(realize.predicate)
    slacks = [slack for condition in conditions for slack in analyzer.slacks(condition) or ()]
    nest: Stmt = realize
    for loop in reversed(loops):
        var = loop.loop_var
        first = analyzer.poly(loop.min)
        last = first + analyzer.poly(loop.extent) - 1
        low, high = first, last
        for scale, rest in (slack.split(Leaf.of_var(var)) for slack in slacks):
            if varying.isdisjoint(rest.variables) and loop.step is None:
                low = analyzer.maximum(low, -rest) if scale == 1 else low
                high = analyzer.minimum(high, rest) if scale == -1 else high
        if (low, high) != (first, last):
            nest = substitute(nest, {var: var + (low - first).to_expr(var.dtype)})
            loop = loop.replace(
                extent=analyzer.maximum(high - low + 1, Poly.of(0)).to_expr(var.dtype)
            )
        nest = loop.replace(body=nest)
    return simplify_bindings(nest, tree.around(loops[0]))
