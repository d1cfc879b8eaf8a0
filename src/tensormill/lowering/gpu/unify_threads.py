"""Move the bound loops of each kernel to its top, one for each axis.

    for b in blockIdx.x(8):                     for b in blockIdx.x(8):
        total[b] = 0                                for t in threadIdx.x(64):
        for i in threadIdx.x(64): f(i)    ->            if t == 0: total[b] = 0
        for j in threadIdx.x(40): g(j)                  f(t)
                                                        if t < 40: g(t)

A store that many threads would make to one element is left to the first of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from tensormill.base.dtype import INT32, INT64
from tensormill.base.errors import InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.exchanges import EXCHANGED, exchanged_data
from tensormill.lowering.gpu.expand_fragments import stores_of_warps
from tensormill.lowering.gpu.place_in_kernels import PROMOTED
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    VIRTUAL_AXES,
    axis_of,
    bound_loop,
    is_bound,
    kernel_pass,
    launch_extents,
    own_parts,
    storage_scopes,
)
from tensormill.lowering.gpu.variance import Variance
from tensormill.schedule.tree import access_key
from tensormill.tir import BufferLoad, Call, PrimExpr, StringImm, Var, builtin, op
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    AttrStmt,
    BlockRealize,
    BufferStore,
    For,
    IfThenElse,
    LetStmt,
    Stmt,
    walk_statements,
)


def UnifyThreadBinding() -> Pass:
    return kernel_pass("UnifyThreadBinding", lambda *kernel: _Unifier(*kernel).unified())


class _Unifier:
    def __init__(self, kernel: For, scope: Scope) -> None:
        self.kernel, self.scope = kernel, scope
        self.extents = launch_extents(kernel, scope)
        self.loops = list(filter(is_bound, walk_statements(kernel, For)))
        narrow = {axis_of(loop) for loop in self.loops if loop.loop_var.dtype is not INT64}
        self.indices = {
            axis: Var(axis.replace(".", "_"), INT32 if axis in narrow else INT64)
            for axis in self.extents
        }
        self.plural = [a for a, n in self.extents.items() if n != 1 and a not in VIRTUAL_AXES]
        self.scopes = storage_scopes(kernel)
        self.elected: set[Var] = set()
        self.of_whole_warps = stores_of_warps(kernel)
        self._axes_below: dict[Stmt, frozenset[str]] = {}

    @cached_property
    def variance(self) -> Variance:
        return Variance(self.kernel)

    def unified(self) -> Stmt:
        values: dict[Node, PrimExpr] = {
            loop.loop_var: op.cast(self.indices[axis_of(loop)], loop.loop_var.dtype)
            for loop in self.loops
        }
        for call in walk(self.kernel, Call):
            if call.op is builtin.THREAD_INDEX and isinstance(tag := call.args[0], StringImm):
                values[call] = op.cast(self.indices.get(tag.value, 0), INT32)
        body = substitute(self._dissolve(self.kernel, {}, set(), {}), values)
        for data in exchanged_data(self.kernel, self.scope, self.plural, self.elected):
            body = AttrStmt(data, EXCHANGED, op.const(1), body)
        for axis, extent in reversed(self.extents.items()):
            var = self.indices[axis]
            body = bound_loop(var, extent.to_expr(var.dtype), axis, body)
            body = body.replace(span=self.kernel.span)
        return body

    def _bound_in(self, stmt: Stmt) -> frozenset[str]:
        if stmt not in self._axes_below:
            inner = (self._bound_in(child) for child in stmt.children() if isinstance(child, Stmt))
            own = [axis_of(stmt)] if is_bound(stmt) else []
            self._axes_below[stmt] = frozenset(own).union(*inner)
        return self._axes_below[stmt]

    def _dissolve(
        self, stmt: Any, loops: Mapping[str, For], unguarded: Set[str], lets: Mapping[Var, Node]
    ) -> Any:
        """A short loop's guard waits until no loop below would bind its axis anew."""
        if not isinstance(stmt, Stmt):
            return stmt
        below = self._bound_in(stmt)
        due = [axis for axis in self.extents if axis in unguarded and axis not in below]
        guards = [self.indices[axis] < loops[axis].extent for axis in due]
        unguarded = unguarded - set(due)
        if is_bound(stmt):
            axis = axis_of(stmt)
            if axis in loops:
                _require_unused(loops[axis], stmt, stmt, lets)
                self._require_common_inputs(loops[axis], stmt)
            is_short = self.scope.analyzer.poly(stmt.extent) != self.extents[axis]
            unguarded = unguarded | {axis} if is_short else unguarded - {axis}
            inner = self._dissolve(stmt.body, {**loops, axis: stmt}, unguarded, lets)
            return _under(guards, _with_pragmas(stmt, inner))
        if isinstance(stmt, BufferStore):
            return _under([*guards, *self._election(stmt, loops)], stmt)
        if isinstance(stmt, IfThenElse | BlockRealize | For):
            for axis in below & loops.keys():
                for part in own_parts(stmt):
                    _require_unused(loops[axis], stmt, part, lets)
        if isinstance(stmt, LetStmt) and below:
            lets = {**lets, stmt.var: substitute(stmt.value, lets)}
        return _under(
            guards, stmt.map_children(lambda c: self._dissolve(c, loops, unguarded, lets))
        )

    def _require_common_inputs(self, outer: For, inner: For) -> None:
        """What a thread has put by for itself is of no use in work that all threads divide."""
        axis, variance = axis_of(outer), self.variance
        loaded = {load.buffer.data for load in walk(inner, BufferLoad)} & self.scopes.keys()
        if not loaded or inner.loop_var not in set(walk(inner.body, Var)):
            return
        is_short = self.scope.analyzer.poly(outer.extent) != self.extents[axis]
        for store in _stores_of_each_thread(outer.body, axis):
            data = store.buffer.data
            varies = axis in variance.control[store] | variance.of(*store.indices, store.value)
            is_own = data in variance.own or (varies and self.scopes.get(data) == PROMOTED)
            if data in loaded and is_own and (varies or is_short):
                raise _not_common(outer, inner, store.buffer.name)

    def _election(self, store: BufferStore, loops: Mapping[str, For]) -> Iterator[PrimExpr]:
        data, variance = store.buffer.data, self.variance
        if data in variance.own:
            return
        place = variance.control[store] | variance.of(store.buffer, *store.indices)
        place = place | {"threadIdx.x"} if store in self.of_whole_warps else place
        for axis in self.plural:
            is_per_block = axis in BLOCK_AXES and data in self.scopes
            if axis not in place and not is_per_block:
                if axis in loops:
                    _require_no_shared_update(store, loops[axis])
                self.elected.add(data)
                yield self.indices[axis] < 1


def _require_unused(outer: For, user: Stmt, part: Node, lets: Mapping[Var, Node]) -> None:
    if outer.loop_var in set(walk(substitute(part, lets), Var)):
        raise _not_common(outer, user, outer.loop_var.name)


def _not_common(outer: For, user: Stmt, name: str) -> InvalidValueError:
    return InvalidValueError(
        f"a loop inside {outer.loop_var.name!r} is bound to {axis_of(outer)} too, so all threads "
        f"do its work together, but that work depends on {name!r}, which is each thread's own",
        hint='to fetch together, give the buffer the scope "shared" before compute_at',
        at=user.span or outer.span,
    )


def _stores_of_each_thread(stmt: Stmt, axis: str) -> Iterator[BufferStore]:
    if isinstance(stmt, BufferStore):
        yield stmt
    elif not (is_bound(stmt) and axis_of(stmt) == axis):
        for child in (child for child in stmt.children() if isinstance(child, Stmt)):
            yield from _stores_of_each_thread(child, axis)


def _require_no_shared_update(store: BufferStore, loop: For) -> None:
    """All iterations of `loop` make this store to one element."""
    loaded = {access_key(load) for load in walk(store.value, BufferLoad)}
    if access_key(store) in loaded and loop.loop_var in set(walk(store.value, Var)):
        raise InvalidValueError(
            f"all along {axis_of(loop)} update one element of {store.buffer.name!r} at once",
            hint="write it as a block with a reduction axis, which threads can share",
            at=store.span or loop.span,
        )


def _under(guards: Sequence[PrimExpr], stmt: Stmt) -> Stmt:
    return IfThenElse(op.all(*guards), stmt) if guards else stmt


def _with_pragmas(loop: For, body: Stmt) -> Stmt:
    for key, value in loop.annotations.items():
        if key.startswith("pragma_") and isinstance(value, int | str | PrimExpr):
            body = AttrStmt(None, key, op.convert(value), body, span=loop.span)
    return body
