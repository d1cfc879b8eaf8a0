"""Put a barrier wherever one thread may touch what another has written, or has yet to read.

    for k:                              for k:
        tile[t] = A[k, t]                   barrier; tile[t] = A[k, t]
        sum[0] += tile[31 - t]    ->        barrier; sum[0] += tile[31 - t]

Each statement is summed up by what it touches before its first barrier and after its last.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensormill.base.dtype import HANDLE
from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.convergence import converged, is_barrier
from tensormill.lowering.gpu.crossing import Writer, lie_apart
from tensormill.lowering.gpu.exchanges import EXCHANGED
from tensormill.lowering.gpu.expand_fragments import MARK
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    THREAD_AXES,
    close_nest,
    inside_nest,
    is_shared,
    kernel_pass,
    open_nest,
    own_parts,
    storage_scopes,
)
from tensormill.tir import Call, PrimExpr, StringImm, Var, builtin, op
from tensormill.tir.access import Access, own_accesses
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import (
    NO_OP,
    AttrStmt,
    Evaluate,
    For,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    sequence,
    walk_statements,
)


class _Touch(NamedTuple):
    data: Var
    is_write: bool
    statement: Stmt
    access: Access | None  # None is by an address


class _Stretch(NamedTuple):
    stmt: Stmt
    head: tuple[_Touch, ...] = ()  # what may come before any barrier
    tail: tuple[_Touch, ...] = ()  # what may come after the last
    is_fenced: bool = False  # whether it surely passes one


def ThreadSync(storage_scope: str = "shared") -> Pass:
    """One run serves every scope."""
    return kernel_pass("ThreadSync", _synchronize)


def _synchronize(kernel: For, scope: Scope) -> Stmt:
    nest, body = open_nest(kernel)
    notes = walk_statements(body, AttrStmt)
    exchanged = {note.node for note in notes if note.attr_key == EXCHANGED}
    shared = {data for data, kind in storage_scopes(body).items() if is_shared(kind)}
    axes = [a for a in THREAD_AXES if a in nest and not op.is_const(nest[a].extent, 1)]
    placer = _Placer({*shared, *exchanged}, axes, {loop.loop_var for loop in scope.loops})  # type: ignore[arg-type]
    if axes and placer.watched:
        body = placer.visit(body, inside_nest(nest, scope)).stmt

    in_device_memory = [touch for touch in placer.touches if touch.data in exchanged]
    fences_all = placer.clash(in_device_memory, in_device_memory)

    @rule
    def finish(stmt: AttrStmt | Evaluate) -> Stmt | None:
        if isinstance(stmt, AttrStmt):
            return stmt.body if stmt.attr_key == EXCHANGED else None
        if not is_barrier(stmt):
            return None
        is_global = fences_all or any(s.value == "global" for s in walk(stmt, StringImm))
        return barrier("global" if is_global else "shared")

    if exchanged or any(map(is_barrier, walk_statements(body, Evaluate))):
        body = rewrite(body, [finish])
    return converged(close_nest(nest, body), scope)


def barrier(storage_scope: str = "shared") -> Stmt:
    return Evaluate(op.tvm_storage_sync(storage_scope))


class _Placer:
    def __init__(self, watched: set[Var], axes: Sequence[str], fixed: set[Var]) -> None:
        self.watched, self.axes, self.fixed = watched, axes, fixed
        self.touches: list[_Touch] = []
        self._writers: dict[Access, Writer] = {}
        self._verdicts: dict[tuple[Access, Access], bool] = {}

    def visit(self, stmt: Stmt, scope: Scope) -> _Stretch:
        if is_barrier(stmt):
            return _Stretch(stmt, is_fenced=True)
        if isinstance(stmt, For) and MARK in stmt.annotations:  # one step of tensor cores
            parts = (self._touches(*each) for each in scoped_nodes(stmt, scope))
            touches = tuple(itertools.chain.from_iterable(parts))
            self.touches += touches
            return _Stretch(stmt, touches, touches)
        if isinstance(stmt, SeqStmt):
            stretch = _Stretch(NO_OP)
            for part in stmt.seq:
                stretch = self._then(stretch, self.visit(part, scope))
            return stretch
        touches = tuple(self._touches(stmt, scope))
        self.touches += touches
        own = _Stretch(NO_OP, touches, touches)
        inner = {
            c: self.visit(c, scope.of_child(stmt, c))
            for c in stmt.children()
            if isinstance(c, Stmt)
        }
        if not inner:
            return own._replace(stmt=stmt)
        is_sure = not isinstance(stmt, For | While | IfThenElse) or len(inner) == 2
        if isinstance(stmt, For):
            inner[stmt.body] = self._repeated(inner[stmt.body], stmt, scope)
            is_sure = scope.analyzer.can_prove(stmt.extent > 0)
        inner = {child: self._then(own, stretch) for child, stretch in inner.items()}
        if isinstance(stmt, While) and self.clash(inner[stmt.body].tail, inner[stmt.body].head):
            inner[stmt.body] = self._then(inner[stmt.body], _Stretch(barrier(), is_fenced=True))
        ways = [*inner.values(), *([] if is_sure else [own])]
        return _Stretch(
            stmt.map_children(lambda child: inner[child].stmt if child in inner else child),
            tuple(dict.fromkeys(touch for way in ways for touch in way.head)),
            tuple(dict.fromkeys(touch for way in ways for touch in way.tail)),
            all(way.is_fenced for way in ways),
        )

    def _then(self, first: _Stretch, second: _Stretch) -> _Stretch:
        if self.clash(first.tail, second.head):
            first = _Stretch(sequence([first.stmt, barrier()]), first.head, (), True)
        return _Stretch(
            sequence([first.stmt, second.stmt]),
            first.head + (() if first.is_fenced else second.head),
            (() if second.is_fenced else first.tail) + second.tail,
            first.is_fenced or second.is_fenced,
        )

    def _repeated(self, body: _Stretch, loop: For, scope: Scope) -> _Stretch:
        if not self.clash(body.tail, body.head) or scope.analyzer.can_prove(loop.extent <= 1):
            return body
        return self._then(_Stretch(barrier(), is_fenced=True), body)

    def _touches(self, stmt: Stmt, scope: Scope) -> Iterator[_Touch]:
        parts = [part for part in own_parts(stmt) if isinstance(part, PrimExpr)]
        for access in own_accesses(stmt, scope):
            if access.buffer.data in self.watched:
                known = None if access.is_by_address else access
                yield _Touch(access.buffer.data, access.is_write, stmt, known)
        for call in (call for part in parts for call in walk(part, Call)):
            for data in call.args:
                if data.dtype is HANDLE and isinstance(data, Var) and data in self.watched:
                    mask = op.const_int(call.args[-1]) if call.op is builtin.ACCESS_PTR else None
                    yield _Touch(data, mask != 1, stmt, None)

    def clash(self, earlier: Sequence[_Touch], later: Sequence[_Touch]) -> bool:
        return any(itertools.starmap(self._may_race, itertools.product(earlier, later)))

    def _may_race(self, a: _Touch, b: _Touch) -> bool:
        if a.data is not b.data or not (a.is_write or b.is_write):
            return False
        if a.access is None or b.access is None:
            return a.statement is not b.statement
        write, other = pair = (a.access, b.access) if a.is_write else (b.access, a.access)
        if pair not in self._verdicts:
            if write not in self._writers:
                self._writers[write] = Writer(write, self.fixed, BLOCK_AXES)
            crosses = (self._writers[write].may_cross(other, axis) for axis in self.axes)
            self._verdicts[pair] = not lie_apart(write, other) and any(crosses)
        return self._verdicts[pair]
