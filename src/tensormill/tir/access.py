"""Which elements of which buffers a piece of code reads and writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from tensormill.tir import op
from tensormill.tir.arith import Analyzer, Poly, solve
from tensormill.tir.expr import Buffer, BufferLoad, PrimExpr, Var
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import BlockRealize, BufferStore, For, LetStmt, Stmt


@dataclass(frozen=True, eq=False)
class Access:
    node: BufferLoad | BufferStore
    scope: Scope
    statement: Stmt  # the one that it is a part of

    @property
    def buffer(self) -> Buffer:
        return self.node.buffer

    @property
    def is_write(self) -> bool:
        return isinstance(self.node, BufferStore)

    @cached_property
    def indices(self) -> list[Poly]:
        """In terms of the loop variables."""
        return [self.scope.analyzer.poly(index) for index in self.node.indices]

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
    nodes = scoped_nodes(stmt, scope, PrimExpr)
    return [Access(n, inner, stmt) for n, inner in nodes if isinstance(n, BufferLoad | BufferStore)]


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


def touched_range(accesses: Sequence[Access], axis: int, outer: Scope) -> tuple[Poly, Poly] | None:
    """(first, extent) of a range that holds every index on `axis` in one run of `outer`.

    It may be wider than what is touched, and may reach outside the buffer. None if unknown.
    """
    depth, analyzer = len(outer.loops), outer.analyzer
    first = last = None
    for access in accesses:
        inner = access.vars_below(depth) | _bound_by_let(access.scope, outer)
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

    def _limits(self, axis: int) -> tuple[list[Poly], list[Poly]]:
        first = self.first[axis]
        return [first, *self.lows[axis]], [first + self.extent[axis] - 1, *self.highs[axis]]

    def holds(self, access: Access) -> bool:
        """Whether what `access` touches, taken to be inside its buffer, is inside the box."""
        analyzer = access.scope.analyzer
        proves = analyzer.is_nonnegative
        for axis, index in enumerate(access.indices):
            lows, highs = self._limits(axis)
            end = analyzer.poly(access.buffer.shape[axis]) - 1
            if not all(proves(-low) or proves(index - low) for low in lows):
                return False
            if not all(proves(high - end) or proves(high - index) for high in highs):
                return False
        return all(map(proves, self.conditions))

    def covers(self, ranges: Sequence[tuple[Poly, Poly]], analyzer: Analyzer) -> bool:
        """Whether the box includes these ranges, each a (first, extent)."""
        slacks = list(self.conditions)
        for axis, (first, extent) in enumerate(ranges):
            lows, highs = self._limits(axis)
            slacks += [first - low for low in lows] + [h - first - extent + 1 for h in highs]
        return all(map(analyzer.is_nonnegative, slacks))


def filled_box(
    indices: Sequence[Poly], scope: Scope, depth: int, ignored: Set[Var] = frozenset()
) -> Box | None:
    """The box that `indices` fill in `scope` while all but its outermost `depth` loops run.

    None if they leave holes, or that cannot be ruled out. Guards on `ignored` alone are dropped.
    """
    loops = scope.loops[depth:]
    inner = {loop.loop_var for loop in loops}
    analyzer = scope.analyzer
    ranges = [analyzer.extremes(index, inner) for index in indices]
    if None in ranges:
        return None
    first = [bounds[0] for bounds in ranges if bounds]
    extent = [bounds[1] - bounds[0] + 1 for bounds in ranges if bounds]

    # As many distinct indices as the box has elements must fill it.
    used = inner & frozenset().union(*(index.variables for index in indices))
    counts = {loop.loop_var: analyzer.poly(loop.extent) for loop in loops}
    outside = _body_at(scope, depth).analyzer
    if any(not outside.is_nonnegative(counts[var] - 1) for var in inner - used - ignored):
        return None
    if any(not inner.isdisjoint(count.variables) for count in counts.values()):
        return None
    if Poly.product(counts[var] for var in used) != Poly.product(extent):
        return None
    if determined_vars(indices, used, _unguarded(scope, depth)) != used:
        return None

    box = Box(first, extent, [[] for _ in indices], [[] for _ in indices], [])
    for slack in _guards_below(scope, depth):
        if slack is None:
            return None
        varying = inner & slack.variables
        if not varying:
            box.conditions.append(slack)
        elif not varying <= ignored and not _add_limit(box, slack, indices, inner):
            return None
    return box


def determined_vars(indices: Iterable[Poly], unknowns: Set[Var], scope: Scope) -> set[Var]:
    """Those of `unknowns` that differ only if one of `indices` differs."""
    equations = [(index, Poly.of(Var("index"))) for index in indices]
    return set(solve(equations, unknowns, scope.analyzer))


def _body_at(scope: Scope, depth: int) -> Scope:
    """The outermost scope round `scope` that lies in `depth` loops."""
    return [outer for outer in scope.outward() if len(outer.loops) == depth][-1]


def _unguarded(scope: Scope, depth: int) -> Scope:
    """`scope` with its loops below `depth`, but without the guards among them."""
    outer = _body_at(scope, depth)
    for loop in scope.loops[depth:]:
        outer = Scope(loop, outer)
    return outer


def _guards_below(scope: Scope, depth: int) -> list[Poly | None]:
    slacks: list[Poly | None] = []
    for inner in scope.outward():
        if len(inner.loops) < depth:
            break
        if inner.guard is not None and inner.parent is not None:
            for condition in op.conjuncts(inner.guard):
                slacks += inner.parent.analyzer.slacks(condition) or [None]
    return slacks


def _add_limit(box: Box, slack: Poly, indices: Sequence[Poly], inner: Set[Var]) -> bool:
    for axis, index in enumerate(indices):
        for limits, limit in ((box.highs, index + slack), (box.lows, index - slack)):
            if inner.isdisjoint(limit.variables):
                limits[axis].append(limit)
                return True
    return False
