"""The sets of indices that a nest of loops fills completely."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from tensormill.base.dtype import INT64
from tensormill.tir import op
from tensormill.tir.access import Access, determined_vars
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.grid import values_over
from tensormill.tir.arith.polynomial import Compound
from tensormill.tir.expr import Min, Var
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import For, While, serial_loop


@dataclass(frozen=True)
class Box:
    """A set of indices that is filled completely.

    On each axis it is `first + [0, extent)`, cut by `lows` and `highs`, which are inclusive.
    It is empty unless every polynomial in `conditions` is non-negative.
    """

    first: list[Poly]
    extent: list[Poly]
    lows: list[list[Poly]]
    highs: list[list[Poly]]
    conditions: list[Poly]

    def limits(self, axis: int) -> tuple[list[Poly], list[Poly]]:
        """The inclusive lower and upper bounds on `axis`; the first of each is the range's."""
        first = self.first[axis]
        return [first, *self.lows[axis]], [first + self.extent[axis] - 1, *self.highs[axis]]

    def holds(self, access: Access) -> bool:
        """Whether what `access` touches, taken to be inside its buffer, is inside the box."""
        analyzer = access.scope.analyzer
        proves = analyzer.is_nonnegative
        for axis, index in enumerate(access.indices):
            lows, highs = self.limits(axis)
            end = analyzer.poly(access.buffer.shape[axis]) - 1
            if not all(proves(-low) or proves(index - low) for low in lows):
                return False
            highs = [side for high in highs for side in _sides_of_minimum(high)]
            if not all(proves(high - end) or proves(high - index) for high in highs):
                return False
        return all(map(proves, self.conditions))

    def covers(self, ranges: Sequence[tuple[Poly, Poly]], analyzer: Analyzer) -> bool:
        """Whether the box includes these ranges, each a (first, extent)."""
        slacks = list(self.conditions)
        for axis, (first, extent) in enumerate(ranges):
            lows, highs = self.limits(axis)
            slacks += [first - low for low in lows] + [h - first - extent + 1 for h in highs]
        return all(map(analyzer.is_nonnegative, slacks))


def _sides_of_minimum(bound: Poly) -> list[Poly]:
    """x + min(a, b) as x + a and x + b, since each may need a proof of its own."""
    for atom in sorted(bound.atoms):
        scale, rest = bound.split(atom)
        if isinstance(atom, Compound) and atom.kind is Min and scale == 1:
            return [rest + atom.a, rest + atom.b]
    return [bound]


def filled_box(
    indices: Sequence[Poly], scope: Scope, depth: int, ignored: Set[Var] = frozenset()
) -> Box | None:
    """The box that `indices` fill in `scope` while all but its outermost `depth` loops run.

    None if they leave holes, or that cannot be ruled out. Guards on `ignored` alone are dropped.
    """
    loops, slacks = scope.loops[depth:], _guards_below(scope, depth)
    if slacks is None or any(loop.step is not None for loop in loops):
        return None
    outside = _body_at(scope, depth)
    box = _box_of(indices, loops, slacks, outside, ignored, scope.analyzer)
    box = box or _counted_box(indices, loops, slacks, outside, ignored)
    while box is None and (merged := _merge_guarded(indices, loops, slacks, outside)):
        indices, loops, slacks = merged
        box = _box_of(indices, loops, slacks, outside, ignored, _under(loops, outside).analyzer)
    return box


def _box_of(
    indices: Sequence[Poly],
    loops: Sequence[For],
    slacks: Sequence[Poly],
    outside: Scope,
    ignored: Set[Var],
    analyzer: Analyzer,
) -> Box | None:
    inner = {loop.loop_var for loop in loops}
    ranges = [analyzer.extremes(index, inner) for index in indices]
    if None in ranges:
        return None
    first = [bounds[0] for bounds in ranges if bounds]
    extent = [bounds[1] - bounds[0] + 1 for bounds in ranges if bounds]

    # As many distinct indices as the box has elements must fill it.
    used = inner & frozenset().union(*(index.variables for index in indices))
    counts = {loop.loop_var: analyzer.poly(loop.extent) for loop in loops}
    if any(not outside.analyzer.is_nonnegative(counts[var] - 1) for var in inner - used - ignored):
        return None
    if any(not inner.isdisjoint(count.variables) for count in counts.values()):
        return None
    if Poly.product(counts[var] for var in used) != Poly.product(extent):
        return None
    if determined_vars(indices, used, _under(loops, outside)) != used:
        return None

    return _cut(first, extent, indices, slacks, inner, ignored)


def _counted_box(
    indices: Sequence[Poly],
    loops: Sequence[For],
    slacks: Sequence[Poly],
    outside: Scope,
    ignored: Set[Var],
) -> Box | None:
    """For a small tile, however its loops were fused and split: visit each iteration."""
    inner, analyzer = {loop.loop_var for loop in loops}, outside.analyzer
    own = [s for s in slacks if s.variables <= inner and s.variables.isdisjoint(ignored)]
    corners = [index.without(inner) for index in indices]
    polys = [*(index - corner for index, corner in zip(indices, corners)), *own]
    used, ranges = frozenset().union(*(poly.variables for poly in polys)), {}
    for loop in loops:
        start, count = op.const_int(loop.min), op.const_int(loop.extent)
        if loop.loop_var in used and start is not None and count is not None:
            ranges[loop.loop_var] = range(start, start + count)
        elif loop.loop_var not in ignored and not analyzer.can_prove(loop.extent > 0):
            return None
    values = values_over(polys, ranges) if indices else None
    if values is None:
        return None
    offsets = values[: len(indices), (values[len(indices) :] >= 0).all(axis=0)]
    if not offsets.size:
        return None
    lows, counts = offsets.min(axis=1), np.ptp(offsets, axis=1) + 1
    if math.prod(counts.tolist()) != offsets.shape[1]:
        return None
    if np.bincount(np.ravel_multi_index(offsets - lows[:, None], counts)).max() > 1:
        return None
    first = [corner + low for corner, low in zip(corners, lows.tolist())]
    others = [slack for slack in slacks if slack not in own]
    return _cut(first, list(map(Poly.of, counts.tolist())), indices, others, inner, ignored)


def _cut(
    first: list[Poly],
    extent: list[Poly],
    indices: Sequence[Poly],
    slacks: Sequence[Poly],
    inner: Set[Var],
    ignored: Set[Var],
) -> Box | None:
    box = Box(first, extent, [[] for _ in indices], [[] for _ in indices], [])
    for slack in slacks:
        varying = inner & slack.variables
        if not varying:
            box.conditions.append(slack)
        elif not varying <= ignored and not _add_limit(box, slack, indices, inner):
            return None
    return box


def _merge_guarded(
    indices: Sequence[Poly], loops: Sequence[For], slacks: Sequence[Poly], outside: Scope
) -> tuple[list[Poly], list[For], list[Poly]] | None:
    """Undo one uneven split: `for a, b in grid(3, 4) if a * 4 + b < 10` is `for t in range(10)`."""
    inner, analyzer = {loop.loop_var for loop in loops}, _under(loops, outside).analyzer
    for slack in sorted(slacks, key=lambda each: len(each.variables & inner)):
        last = slack.without(inner)
        position = last - slack
        parts = [loop for loop in loops if loop.loop_var in position.variables]
        variables = {loop.loop_var for loop in parts}
        steps = ((var, position - Poly.of(var)) for var in variables)
        unit, rest = next(((v, r) for v, r in steps if v not in r.variables), (None, position))
        whole = (
            _box_of([position], parts, [], outside, set(), analyzer) if unit is not None else None
        )
        if unit is None or whole is None or whole.first[0] != 0:
            continue
        count = outside.analyzer.minimum(last + 1, whole.extent[0])
        joined = serial_loop(Var("joined", INT64), count.to_expr(INT64), parts[0].body)
        rewriter = _under([*loops, joined], outside).analyzer
        others = [*indices, *(other for other in slacks if other is not slack)]
        polys = [rewriter.substitute(p, {unit: Poly.of(joined.loop_var) - rest}) for p in others]
        kept = [poly for poly in polys if poly is not None and variables.isdisjoint(poly.variables)]
        if len(kept) == len(polys):
            remaining = [*(loop for loop in loops if loop not in parts), joined]
            return kept[: len(indices)], remaining, kept[len(indices) :]
    return None


def _body_at(scope: Scope, depth: int) -> Scope:
    """The outermost scope round `scope` that lies in `depth` loops."""
    return [outer for outer in scope.outward() if len(outer.loops) == depth][-1]


def _under(loops: Sequence[For], outer: Scope) -> Scope:
    for loop in loops:
        outer = Scope(loop, outer)
    return outer


def _guards_below(scope: Scope, depth: int) -> list[Poly] | None:
    """Polynomials that are non-negative exactly where the code in `scope` runs, if there are."""
    slacks = []
    for inner in scope.outward():
        if len(inner.loops) < depth:
            break
        if isinstance(inner.owner, While):
            return None
        if inner.guard is not None and inner.parent is not None:
            for condition in op.conjuncts(inner.guard):
                found = inner.parent.analyzer.slacks(condition)
                if not found:
                    return None
                slacks += found
    return slacks


def _add_limit(box: Box, slack: Poly, indices: Sequence[Poly], inner: Set[Var]) -> bool:
    for axis, index in enumerate(indices):
        for limits, limit in ((box.highs, index + slack), (box.lows, index - slack)):
            if inner.isdisjoint(limit.variables):
                limits[axis].append(limit)
                return True
    return False
