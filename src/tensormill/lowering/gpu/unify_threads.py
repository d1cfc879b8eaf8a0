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
from functools import cached_property
from typing import Any

from tensormill.base.dtype import INT32, INT64
from tensormill.base.errors import InvalidValueError
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.crossing import Writer, lie_apart
from tensormill.lowering.gpu.expand_fragments import stores_of_warps
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    THREAD_AXES,
    VIRTUAL_AXES,
    axis_of,
    bound_loop,
    bound_loops,
    is_bound,
    kernel_pass,
    launch_extents,
    open_nest,
    own_parts,
    storage_scopes,
)
from tensormill.lowering.gpu.variance import Variance
from tensormill.schedule.tree import access_key
from tensormill.tir import BufferLoad, Call, PrimExpr, StringImm, Var, builtin, op
from tensormill.tir.access import Access, common_loops, find_accesses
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

# Names device memory through which the threads of a block may pass values, for `ThreadSync`.
EXCHANGED = "passes_between_threads"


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
            if call.op is builtin.THREAD_INDEX and isinstance(axis := call.args[0], StringImm):
                values[call] = op.cast(self.indices.get(axis.value, 0), INT32)
        body = substitute(self._dissolve(self.kernel, {}, set(), {}), values)
        for data in self._exchanged():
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

    def _exchanged(self) -> list[Var]:
        """The iterations of one bound loop are independent, so a plain nest needs no analysis."""
        if not self.elected and not self._bound_in(open_nest(self.kernel)[1]):
            return []
        uses: dict[Var, list[Access]] = {}
        for access in find_accesses(self.kernel, self.scope):
            uses.setdefault(access.buffer.data, []).append(access)
        exchanged = []
        for data, accesses in uses.items():
            if data in self.variance.own or not any(access.is_write for access in accesses):
                continue
            axes = self._irregular_axes(accesses)
            if blocks := [axis for axis in axes if axis in BLOCK_AXES]:
                self._require_within_blocks(accesses, blocks)
            is_irregular = data in self.elected or any(axis in THREAD_AXES for axis in axes)
            if is_irregular and data not in self.scopes:
                exchanged.append(data)
        return exchanged

    def _irregular_axes(self, accesses: Sequence[Access]) -> list[str]:
        """Those for which the accesses do not all lie in one run of one bound loop."""
        regular = set()
        for loop in common_loops(accesses)[len(self.scope.loops) :]:
            if not is_bound(loop) and not op.is_const(loop.extent, 1):
                break
            if all(bound_loops(access.scope).get(axis_of(loop)) is loop for access in accesses):
                regular.add(axis_of(loop))
        return [axis for axis in self.plural if axis not in regular]

    def _require_within_blocks(self, accesses: Sequence[Access], axes: Sequence[str]) -> None:
        """No barrier holds between blocks."""
        is_on_chip = accesses[0].buffer.data in self.scopes
        fixed = {loop.loop_var for loop in self.scope.loops}
        for write in (access for access in accesses if access.is_write):
            writer = Writer(write, fixed, set(BLOCK_AXES) - set(axes))
            for other, axis in ((other, axis) for other in accesses for axis in axes):
                loop, other_loop = writer.loops.get(axis), bound_loops(other.scope).get(axis)
                if is_on_chip and (loop is None or loop is other_loop):
                    continue
                if loop is None and other_loop is None and other.statement is write.statement:
                    continue
                if writer.may_cross(other, axis) and not lie_apart(write, other):
                    raise InvalidValueError(
                        f"{write.buffer.name!r} may pass values between blocks along {axis}, "
                        "which cannot wait for each other",
                        hint=f"bind one loop to {axis}, outside all that touch it",
                        at=write.statement.span or self.kernel.span,
                    )


def _require_unused(outer: For, user: Stmt, part: Node, lets: Mapping[Var, Node]) -> None:
    if outer.loop_var in set(walk(substitute(part, lets), Var)):
        raise InvalidValueError(
            f"a loop inside {outer.loop_var.name!r} is bound to {axis_of(outer)} too, so all "
            f"threads do its work together, but that work depends on {outer.loop_var.name!r}",
            hint='to fetch together, give the buffer the scope "shared" before compute_at',
            at=user.span or outer.span,
        )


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
