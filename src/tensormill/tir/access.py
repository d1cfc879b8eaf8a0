"""Which elements of which buffers a piece of code reads and writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from tensormill.base.dtype import HANDLE
from tensormill.base.memo import cached_property
from tensormill.ir import walk
from tensormill.tir import builtin, op
from tensormill.tir.arith import Poly, solve
from tensormill.tir.expr import Buffer, BufferLoad, Call, PrimExpr, Var
from tensormill.tir.indirect import any_element_of, buffer_at, element_of, views_in
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import BlockRealize, BufferStore, For, LetStmt, Stmt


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
