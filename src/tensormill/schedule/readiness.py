"""Which instances of a consumer can run once an iteration of its producer's loop is over.

An instance runs in the iteration that writes the highest element that it reads. If it reads only
that one, the order of the tiles does not matter. A stencil needs them to come in ascending order.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.ir import substitute, walk
from tensormill.schedule.block_axes import driving_vars, may_have_no_step
from tensormill.schedule.placement import Region, is_unconditional, nest_beside, simplify_bindings
from tensormill.schedule.pure_blocks import axis_of_each_index
from tensormill.schedule.tree import Tree
from tensormill.tir import BlockRealize, FloorDiv, FloorMod, For, Stmt, Var, op
from tensormill.tir.access import Access
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.polynomial import Atom, Compound, Leaf
from tensormill.tir.boxes import Box, filled_box
from tensormill.tir.dependence import reduction_vars


def ready_part(tree: Tree, block: BlockRealize, write: Access, depth: int) -> Region | None:
    """The part of `block` for which `write` is done after one iteration of its loop at `depth`."""
    reductions, outer = reduction_vars(write.scope), write.loops[:depth]
    if not reductions.isdisjoint(loop.loop_var for loop in outer):
        return None
    overall = filled_box(write.indices, write.scope, 0, reductions)
    tile = filled_box(write.indices, write.scope, depth, reductions)
    own = _domain_analyzer(tree, block)
    if overall is None or tile is None or not all(map(own.is_nonnegative, overall.conditions)):
        return None
    reads = [read for read in tree.reads(write.buffer) if read.scope.realize is block]
    moving = [at for at in range(len(tile.first)) if tile.limits(at) != overall.limits(at)]
    axes = {axis.var for axis in block.block.iter_vars}
    steps = {axis.var for axis in block.block.iter_vars if axis.is_reduction}
    is_ascending = _is_ascending(write, tile, moving, outer)
    target = next(s for s in write.scope.outward() if s.owner is outer[-1]).analyzer
    region = Region(conditions=list(tile.conditions))
    for at in moving:
        indices = [own.poly(read.node.indices[at]) for read in reads]
        used = axes & indices[0].variables
        # A reduction can advance with the tiles, if each of its steps comes once and in order.
        is_stepwise = is_ascending and len(used) == 1 and not may_have_no_step(tree, block)
        is_stepwise = is_stepwise and all(i == indices[0] for i in indices)
        is_stepwise = is_stepwise and _scale(indices[0], next(iter(used)), axes) == 1
        spans = [own.extremes(index, set() if is_stepwise else steps) for index in indices]
        if None in spans:
            return None
        ends = [end for span in spans if span for end in span]
        key = next((e for e in ends if all(own.is_nonnegative(e - other) for other in ends)), None)
        if key is None or not (is_ascending or all(end == key for end in ends)):
            return None
        is_in_buffer = all(read.scope.owner is block for read in reads)
        if not _covers(overall, at, key, own.poly(write.buffer.shape[at]), own, is_in_buffer):
            return None
        if not _restrict(region, key, axes, tile.limits(at), target):
            return None
    return region


def _domain_analyzer(tree: Tree, block: BlockRealize) -> Analyzer:
    analyzer = tree.analyzer.fork()
    for axis in block.block.iter_vars:
        if not (axis.is_reduction and may_have_no_step(tree, block)):
            analyzer.bind(axis.var, axis.dom)
    return analyzer


def _covers(box: Box, at: int, index: Poly, size: Poly, own: Analyzer, is_in_buffer: bool) -> bool:
    proves, (lows, highs) = own.is_nonnegative, box.limits(at)
    return all(proves(index - low) or (is_in_buffer and proves(-low)) for low in lows) and all(
        proves(high - index) or (is_in_buffer and proves(high - size + 1)) for high in highs
    )


def _scale(index: Poly, var: Var, axes: set[Var]) -> int | None:
    """s, if `index` is s * var + b, where b has no axis in it."""
    scale, rest = index.split(Leaf.of_var(var))
    return scale.constant if axes.isdisjoint(rest.variables) else None


def _restrict(
    region: Region,
    key: Poly,
    axes: set[Var],
    limits: tuple[list[Poly], list[Poly]],
    analyzer: Analyzer,
) -> bool:
    """Keep the instances whose `key` is within `limits`. False if they do not form a range."""
    offset = key.without(axes)
    lows, highs = ([limit - offset for limit in side] for side in limits)
    if key == offset:
        region.conditions += [*(-low for low in lows), *highs]
        return True
    var = next(iter(axes & key.variables))
    scale = _scale(key, var, axes)
    if not scale:
        return False
    if scale < 0:
        scale, lows, highs = -scale, [-high for high in highs], [-low for low in lows]
    lows = [analyzer.floordiv(low + (scale - 1), scale) for low in lows]
    highs = [analyzer.floordiv(high, scale) for high in highs]
    if var not in region.ranges:
        first = lows.pop(0)
        region.ranges[var] = (first, highs.pop(0) - first + 1)
    region.limits += [(var, 1, low) for low in lows] + [(var, -1, high) for high in highs]
    return True


def _is_ascending(write: Access, tile: Box, moving: Sequence[int], outer: Sequence[For]) -> bool:
    """Whether each element is written once, and never in a later tile than one that is higher."""
    analyzer = write.scope.analyzer
    depths = {loop.loop_var: depth for depth, loop in enumerate(outer)}
    totals = {loop.loop_var: Poly.of(0) for loop in outer if analyzer.poly(loop.extent) != 1}
    for at in moving:
        digits: dict[Var, tuple[Atom, Poly]] = {}
        for atom in (a for a in tile.first[at].atoms if not a.variables.isdisjoint(depths)):
            var, weight = _digit(atom)
            if var is None or var not in totals or var in digits:
                return False
            digits[var] = atom, weight
        rest = write.indices[at] - tile.first[at].without(set(depths))
        for var in sorted(digits, key=depths.__getitem__):
            atom, weight = digits[var]
            stride, rest = rest.split(atom)
            if not stride.variables.isdisjoint(depths) or not analyzer.is_below(rest, stride):
                return False
            totals[var] += Poly.of(atom) * weight
    return all(analyzer.rejoin(total) == Poly.of(var) for var, total in totals.items())


def _digit(atom: Atom | None) -> tuple[Var | None, Poly]:
    """(f, d), if `atom` is a digit f // d % m of a fused loop, with or without d and m."""
    weight = Poly.of(1)
    if isinstance(atom, Compound) and atom.kind is FloorMod:
        atom = atom.a.atom
    if isinstance(atom, Compound) and atom.kind is FloorDiv:
        weight, atom = atom.b, atom.a.atom
    return atom.expr if isinstance(atom, Leaf) and isinstance(atom.expr, Var) else None, weight


def following_nest(
    tree: Tree, block: BlockRealize, writes: Sequence[Access], loop: For
) -> Stmt | None:
    """An elementwise `block` under a copy of its producer's loops, for tiles that are not boxes."""
    write, producer = writes[0], writes[0].scope.realize
    if producer is None or not is_unconditional(tree, producer, loop):
        return None
    if any(w.scope is not tree.inside(producer) or w.indices != write.indices for w in writes):
        return None
    reads = [r for r in tree.reads(write.buffer) if r.scope.realize is block]
    axes = axis_of_each_index(block.block, reads[0].node)
    if axes is None or any(r.indices != reads[0].indices for r in reads):
        return None
    depth = write.loops.index(loop) + 1
    reducing = driving_vars(producer, True) & {outer.loop_var for outer in write.loops}
    indices = [substitute(index, producer.bindings) for index in write.node.indices]
    values = {var: op.cast(i, var.dtype) for var, i in zip(axes, indices) if var is not None}
    overall, own = (
        filled_box(write.indices, write.scope, 0, reducing),
        _domain_analyzer(tree, block),
    )
    ranges = [(Poly.of(0) if var is None else own.poly(var), Poly.of(1)) for var in axes]
    outer_vars = {outer.loop_var for outer in write.loops[:depth]}
    if (
        len(values) != len(block.block.iter_vars)
        or not reducing.isdisjoint(outer_vars.union(*(walk(index, Var) for index in indices)))
        or overall is None
        or not overall.covers(ranges, own)
    ):
        return None
    domains = [(values[axis.var], axis.dom) for axis in block.block.iter_vars]
    inside = [op.all(dom.min <= value, value < dom.min + dom.extent) for value, dom in domains]
    predicate = op.all(producer.predicate, tree.inside(producer).analyzer.simplify(op.all(*inside)))
    nest = nest_beside(
        producer.replace(predicate=predicate),
        block.block,
        (value for value, _ in domains),
        write.loops[depth:],
        reducing,
    )
    return simplify_bindings(nest, tree.inside(loop))
