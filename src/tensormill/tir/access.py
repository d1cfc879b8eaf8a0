"""Which elements of which buffers a piece of code reads and writes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensormill.base.dtype import HANDLE, INT64
from tensormill.ir import walk
from tensormill.tir import builtin, op
from tensormill.tir.arith import Analyzer, Poly, solve
from tensormill.tir.arith.grid import values_over
from tensormill.tir.arith.polynomial import Compound
from tensormill.tir.expr import Buffer, BufferLoad, Call, Min, PrimExpr, Var
from tensormill.tir.indirect import any_element_of, buffer_at, element_of, views_in
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import BlockRealize, BufferStore, For, LetStmt, Stmt, While, serial_loop


@dataclass(frozen=True, eq=False)
class Access:
    node: BufferLoad | BufferStore
    scope: Scope
    statement: Stmt  # the one that it is a part of
    target: BufferLoad | None = None  # what it reaches, if by a view, an address or a vector
    is_by_address: bool = False  # then `node` is made up, and stands for all that may be touched

    @property
    def buffer(self) -> Buffer:
        return (self.node if self.target is None else self.target).buffer

    @property
    def is_write(self) -> bool:
        return isinstance(self.node, BufferStore)

    @cached_property
    def indices(self) -> list[Poly]:
        """In terms of the loop variables."""
        element = self.node if self.target is None else self.target
        return [self.scope.analyzer.poly(index) for index in element.indices]

    @cached_property
    def loops(self) -> list[For]:
        return self.scope.loops

    def is_under(self, loop: For) -> bool:
        return any(outer is loop for outer in self.loops)

    def vars_below(self, depth: int) -> set[Var]:
        """The variables of the enclosing loops, without the outermost `depth`."""
        return {loop.loop_var for loop in self.loops[depth:]}


def find_accesses(root: Stmt, scope: Scope) -> list[Access]:
    """Every load and store, in program order; but a store comes before the loads in it."""
    return [a for stmt, inner in scoped_nodes(root, scope) for a in own_accesses(stmt, inner)]


def own_accesses(stmt: Stmt, scope: Scope) -> list[Access]:
    """The accesses of one statement, without those of the statements inside it."""
    accesses, views = [], views_in(scope)
    for node, inner in scoped_nodes(stmt, scope, PrimExpr):
        if isinstance(node, BufferLoad | BufferStore):
            if node.buffer in views or (node.indices and node.indices[-1].dtype.lanes > 1):
                target, inner = element_of(node, inner, views)
                accesses.append(Access(node, inner, stmt, target))
            else:
                accesses.append(Access(node, inner, stmt))
        elif isinstance(node, Call | LetStmt):
            for buffer, mask in _addressed(node, inner):
                # A view that tensor cores take is one fragment, all of which they touch.
                is_whole = getattr(node, "op", None) in builtin.ON_FRAGMENTS and buffer in views
                target, place = any_element_of(buffer, inner, views, is_whole)
                store = BufferStore(target.buffer, target, target.indices)
                uses: dict[int, BufferLoad | BufferStore] = {1: target, 2: store}
                accesses += [Access(uses[b], place, stmt, target, True) for b in uses if mask & b]
    return accesses


def _addressed(user: Call | LetStmt, scope: Scope) -> list[tuple[Buffer, int]]:
    """The buffers whose address `user` takes, each with a mask: 1 to read, 2 to write."""
    mask, operands = 3, [user.value] if isinstance(user, LetStmt) else user.args
    match user:
        case Call(op=builtin.ADDRESS_OF, args=(BufferLoad(buffer=buffer),)):
            return [(buffer, mask)]
        case Call(op=builtin.ACCESS_PTR):
            mask = op.const_int(user.args[-1]) or mask
    handles = [each for each in operands if isinstance(each, Var) and each.dtype is HANDLE]
    masks = [mask] * len(handles)
    if isinstance(user, Call) and user.op in builtin.ON_FRAGMENTS:
        masks = [1 if user.op is builtin.STORE_MATRIX else 2, 1, 1, 1]
    return [(b, mask) for data, mask in zip(handles, masks) if (b := buffer_at(data, scope))]


def by_buffer(accesses: Iterable[Access]) -> dict[Buffer, list[Access]]:
    groups: dict[Buffer, list[Access]] = {}
    for access in accesses:
        groups.setdefault(access.buffer, []).append(access)
    return groups


def common_loops(accesses: Iterable[Access]) -> list[For]:
    """The loops that enclose all of `accesses`, outermost first."""
    shared = []
    for first, *others in zip(*(access.loops for access in accesses)):
        if any(other is not first for other in others):
            break
        shared.append(first)
    return shared


def touched_range(
    accesses: Sequence[Access], axis: int, outer: Scope, also: Set[Var] = frozenset()
) -> tuple[Poly, Poly] | None:
    """(first, extent) of a range that holds every index on `axis` in one run of `outer`.

    It may be wider than what is touched, and may reach outside the buffer. None if unknown.
    The outer loops of the variables `also` count as running too.
    """
    depth, analyzer = len(outer.loops), outer.analyzer
    first = last = None
    for access in accesses:
        inner = access.vars_below(depth) | _bound_by_let(access.scope, outer) | also
        extremes = access.scope.analyzer.extremes(access.indices[axis], inner)
        if extremes is None:
            return None
        first = extremes[0] if first is None else analyzer.minimum(first, extremes[0])
        last = extremes[1] if last is None else analyzer.maximum(last, extremes[1])
    assert first is not None and last is not None
    return first, last - first + 1


def _bound_by_let(scope: Scope, outer: Scope) -> set[Var]:
    depth = len(list(scope.outward())) - len(list(outer.outward()))
    owners = [inner.owner for inner in scope.outward()][:depth]
    bound = {owner.var for owner in owners if isinstance(owner, LetStmt)}
    return bound.union(*(owner.bindings for owner in owners if isinstance(owner, BlockRealize)))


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


def determined_vars(indices: Iterable[Poly], unknowns: Set[Var], scope: Scope) -> set[Var]:
    """Those of `unknowns` that differ only if one of `indices` differs."""
    equations = [(index, Poly.of(Var("index"))) for index in indices]
    analyzer = scope.analyzer
    solved = set(solve(equations, unknowns, analyzer))
    guards = (outer.guard for outer in scope.outward() if outer.guard is not None)
    guarded = {var for guard in guards for var in walk(guard, Var)} & analyzer.ranges.keys()
    return solved | {  # a guard may leave a loop only its first iteration
        var
        for var in guarded & (unknowns - solved)
        if analyzer.is_nonnegative(analyzer.ranges[var][0] - Poly.of(var))
    }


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
