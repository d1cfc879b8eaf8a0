"""Leaving out the work on what a mask hides from a softmax.

for key in range(n): S[key] = select(key <= last, …, -inf)          for key in range(last + 1)
for key in range(n): top = max(top, S[key])                  ->     in each of the four
for key in range(n): E[key] = exp(S[key] - top)
for key in range(n): total += E[key] * V[key]
"""

from __future__ import annotations

import math

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.ir import walk
from tensormill.schedule.block_axes import match_reduction
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    PrimExpr,
    PrimFunc,
    op,
)
from tensormill.tir.arith import Poly
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.stmt import walk_statements

_IDENTITIES = {tir.Max: -math.inf, tir.Add: 0.0}

Element = BufferLoad | BufferStore
Steps = dict[For, int]  # loops along the masked axis, and how many places one iteration takes


def skip_masked(tree: Tree, loop: For) -> PrimFunc:
    """In each iteration of `loop`, leave out the places at either end that a mask surely hides.

    The mask chooses minus infinity by comparing indices. All that is made of it must end in maxima
    and sums along the masked axis, to which a hidden place adds nothing; otherwise nothing changes.
    So a NaN or an infinity that only a hidden place would multiply may no longer reach the result.
    """
    for mask in walk_statements(loop.body, BlockRealize):
        match mask.block.body:
            case BufferStore(value=tir.Select(false_value=tir.FloatImm(value=hidden))) as store if (
                hidden == -math.inf
            ):
                for axis in range(len(store.indices)):
                    if changes := _narrowed(tree, loop, mask, store, axis):
                        return tree.edit(changes)
    return tree.func


def _narrowed(
    tree: Tree, row: For, mask: BlockRealize, store: BufferStore, axis: int
) -> dict[For, For]:
    analyzer = tree.inside(mask).analyzer
    place, inner = analyzer.poly(store.indices[axis]), _loops_below(tree, row, mask)
    own = _stepping(tree, inner, mask, place)
    readers = own and _readers(tree, row, mask, axis, -math.inf)
    if not own or not readers or not _stands_alone(tree, *own, store.buffer):
        return {}
    steps: Steps = dict([own]) | readers
    if any(a is not b and tree.holds(a, b) for a in steps for b in steps):
        return {}
    size, varying = op.int64(store.buffer.shape[axis]), {each.loop_var for each in inner}
    first, last = whole = op.int64(0), size - 1
    for condition in op.conjuncts(store.value.condition):  # type: ignore[attr-defined]
        for slack in analyzer.slacks(condition) or ():
            for sign in (1, -1):
                rest = slack - place * sign
                is_limit = rest.is_pure and varying.isdisjoint(rest.variables & place.variables)
                if is_limit and (bounds := analyzer.extremes(rest, varying)):
                    most = bounds[1].to_expr(INT64)
                    first = op.max(first, op.min(-most, size - 1)) if sign > 0 else first
                    last = op.min(last, most) if sign < 0 else last
    if first is whole[0] and last is whole[1]:
        return {}
    # One place always stays, so that a row that is all hidden still gives NaN.
    end = op.min(op.max(first, last) + 1, size)
    around = tree.inside(row).analyzer

    def cut(loop: For, step: int) -> For:
        bounds = first // step, op.ceildiv(end, step) - first // step
        begin, count = (op.cast(around.simplify(x), loop.loop_var.dtype) for x in bounds)
        return loop.replace(min=begin, extent=count)

    return {loop: cut(loop, step) for loop, step in steps.items()}


def _loops_below(tree: Tree, row: For, block: BlockRealize) -> list[For]:
    loops = tree.loops_of(block)
    return loops[loops.index(row) + 1 :] if row in loops else []


def _stepping(
    tree: Tree, loops: list[For], block: BlockRealize, place: Poly
) -> tuple[For, int] | None:
    """The serial loop whose `i`th iteration keeps to the `i`th run of places, and that length."""
    loop = next((each for each in loops if each.loop_var in place.variables), None)
    if loop is None or loop.kind is not tir.ForKind.SERIAL:
        return None
    step, rest = place.split(Leaf.of_var(loop.loop_var))
    is_run = step.constant and tree.inside(block).analyzer.is_below(rest, step)
    is_plain = op.is_const(loop.min, 0) and loop.step is None
    return (loop, step.constant or 1) if is_run and is_plain else None


def _stands_alone(tree: Tree, loop: For, step: int, masked: Buffer) -> bool:
    """Whether all else that an iteration writes is for that iteration only."""
    others = {store.buffer for store in walk_statements(loop, BufferStore)} - {masked}
    for block in tree.blocks.values():
        elements = [x for x in _elements(block) if x.buffer in others]
        for element in elements:
            loops, poly = tree.loops_of(block), tree.inside(block).analyzer.poly
            own = [loop] if loop in loops else []
            if (loop, step) not in (_stepping(tree, own, block, poly(i)) for i in element.indices):
                return False
    return all(map(tree.is_scratch, others))


def _elements(block: BlockRealize) -> list[Element]:
    body = block.block.body
    return [body, *walk(body, BufferLoad)] if isinstance(body, BufferStore) else []


def _readers(tree: Tree, row: For, writer: BlockRealize, axis: int, hidden: float) -> Steps | None:
    """The loops along `axis` of all that follows from `writer`, if they may skip hidden places."""
    buffer = _elements(writer)[0].buffer
    blocks = [b for b in tree.blocks.values() if any(x.buffer is buffer for x in _elements(b))]
    blocks.remove(writer)
    if not tree.is_scratch(buffer) or len(tree.uses(buffer)) != 1 + len(blocks):
        return None
    steps: Steps = {}
    for block in blocks:
        store, *loads = _elements(block)
        poly = tree.inside(block).analyzer.poly
        reads = {tuple(map(poly, x.indices)): x for x in loads if x.buffer is buffer}
        if len(reads) != 1 or block.block.init is not None:  # a second place may have been skipped
            return None
        (load,) = reads.values()
        place, indices = poly(load.indices[axis]), list(map(poly, store.indices))
        found = _stepping(tree, _loops_below(tree, row, block), block, place)
        if not found or found[1] != 1 or found[0] not in tree.own_loops(block):
            return None
        if _home(tree, row, block, load) != _home(tree, row, writer, _elements(writer)[0]):
            return None
        steps[found[0]] = 1
        if reduction := match_reduction(block.block):
            identity = _IDENTITIES.get(reduction.combiner)
            if identity is None or _value_of(reduction.source, buffer, hidden) != identity:
                return None
            continue
        value = _value_of(store.value, buffer, hidden)  # type: ignore[union-attr]
        if value is None or place not in indices:
            return None
        if (later := _readers(tree, row, block, indices.index(place), value)) is None:
            return None
        steps |= later
    return steps


def _home(tree: Tree, row: For, block: BlockRealize, element: Element) -> list[Poly | None]:
    """The indices that tell one iteration of `row` from another, which hides other places."""
    outer = {loop.loop_var for loop in [*tree.loops_of(row), row]}
    indices = map(tree.inside(block).analyzer.poly, element.indices)
    return [None if outer.isdisjoint(index.variables) else index for index in indices]


def _value_of(formula: PrimExpr, buffer: Buffer, hidden: float) -> float | None:
    """What `formula` is where `buffer` holds `hidden`, if that is known of finite other values."""

    def value(part: PrimExpr) -> float | None:
        match part:
            case BufferLoad() if part.buffer is buffer:
                return hidden
            case tir.Sub(a, b) if value(a) == -math.inf and value(b) is None:
                return -math.inf
            case tir.Mul(a, b) if {value(a), value(b)} == {0, None}:
                return 0
            case tir.Call(op=callee, args=(a,)) if callee.name == "tir.exp":
                return 0 if value(a) == -math.inf else None
        return None

    return value(formula)
