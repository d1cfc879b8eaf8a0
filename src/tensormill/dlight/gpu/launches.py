"""Launches for code that is not a sequence of stages, such as a sort or a hand-written kernel.

    for t in range(steps):                  for t in range(steps):                  # on the host
        for i in T.parallel(n): ...    ->       for i in blocks × threads: ...
    total[0] = ...                          for _ in one thread: total[0] = ...

A loop goes to threads if its iterations are shown to be independent, or are declared so by
`T.parallel`. No primitive takes such a declaration on trust, so the statements are edited here.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.dlight.gpu.sinking import sunk
from tensormill.dlight.gpu.sizes import WARP, block_size, estimate
from tensormill.ir import Node, rewrite, rule, walk
from tensormill.schedule import ScheduleError
from tensormill.schedule.hazards import has_step
from tensormill.schedule.independence import shared_buffers
from tensormill.schedule.loop_kinds import bound_to
from tensormill.schedule.loops import guarded
from tensormill.schedule.structure import Element
from tensormill.schedule.tree import WRAPPERS, Tree
from tensormill.target import Target
from tensormill.tir import Buffer, For, ForKind, PrimFunc, Stmt, Var, builtin, op
from tensormill.tir.definitions import match_thread_launch
from tensormill.tir.dependence import carrying_loops, reduction_vars, touches_distinct_elements
from tensormill.tir.stmt import sequence, serial_loop, walk_statements

# One thread does about this many steps in the time that a launch takes.
_WORTH_A_LAUNCH = 256
# Even the spare threads of the last block get their own copy of what a thread allocates.
_MUCH_MEMORY, _THREADS_WITH_MUCH_MEMORY = 4096, 16
_ACCESSES: tuple[type[Element], ...] = (tir.BufferLoad, tir.BufferStore)
_HOST_CALLS = (builtin.CALL_FUNCTION, builtin.CALL_EXTERN, builtin.CALL_PACKED, builtin.RET)


def with_launches(func: PrimFunc, target: Target) -> PrimFunc:
    """`func` with each load and store in some thread. What is bound already stays as it is."""
    func = _in_global_memory(func, [s for s in walk_statements(func.body, Stmt) if _is_launch(s)])
    launcher = _Launcher(func, target)
    if (body := launcher.with_deeper_nests(func.body)) is not func.body:
        launcher = _Launcher(func.with_body(body), target)
    return func.with_body(launcher.place(body))


def _in_global_memory(func: PrimFunc, launches: Sequence[Stmt]) -> PrimFunc:
    """`func` without the scopes of buffers that none of `launches` uses.

    A new launch could not pass a local buffer to the next, and its threads must not share one.
    """
    kept = {var for launch in launches for var in walk(launch, Var)}

    @rule
    def of_buffer(buffer: Buffer) -> Buffer | None:
        is_right = buffer.data in kept or buffer.scope() == "global"
        return None if is_right else buffer.replace(storage_scope="global")

    @rule
    def of_storage(stmt: tir.Allocate) -> tir.Allocate | None:
        return None if stmt.buffer_var in kept else stmt.replace(storage_scope="global")

    return rewrite(func, [of_buffer, of_storage])


class _Launcher:
    def __init__(self, func: PrimFunc, target: Target) -> None:
        self._tree, self._target = Tree(func), target
        self._on_host = self._cells_of_the_host()
        self._free: dict[For, list[For]] = {}

    def with_deeper_nests(self, stmt: Stmt) -> Stmt:
        """Where a loop would be kept from its threads only by a binding or a check before it."""
        free = [loop for loop in walk_statements(stmt, For) if self._free_loops(loop)]
        if not free or stmt is free[0] or _is_launch(stmt):
            return stmt
        stmt = stmt.map_children(lambda c: self.with_deeper_nests(c) if isinstance(c, Stmt) else c)
        return sunk(stmt, self._tree.hazards)

    def place(self, stmt: Stmt) -> Stmt:
        if _is_launch(stmt) or not self._touches_tensors(stmt):
            return stmt
        if isinstance(stmt, For) and self._free_loops(stmt) and not self._needs_host(stmt):
            return self._spread(stmt)
        if not self._stays_on_host(stmt):
            return self._launch([], stmt)
        if isinstance(stmt, tir.SeqStmt):  # neighbours that need one thread share a launch
            runs = itertools.groupby(stmt.seq, self._needs_one_thread)
            return sequence(
                self._launch([], sequence(run)) if is_serial else sequence(map(self.place, run))
                for is_serial, run in runs
            )
        return _serial(stmt).map_children(lambda c: self.place(c) if isinstance(c, Stmt) else c)

    def _needs_one_thread(self, stmt: Stmt) -> bool:
        return self._touches_tensors(stmt) and not (
            self._needs_host(stmt) or self._has_threads(stmt)
        )

    def _stays_on_host(self, stmt: Stmt) -> bool:
        is_root = stmt is self._tree.func.body or stmt is getattr(self._tree.root, "block", None)
        if is_root and isinstance(stmt, tir.BlockRealize | tir.Block | tir.SeqStmt):
            return self._is_plain_control(stmt) or self._needs_host(stmt)
        return self._needs_host(stmt) or self._has_threads(stmt)

    def _has_threads(self, stmt: Stmt, repeats: bool = False) -> bool:
        """Whether the host can get from `stmt` to a loop that is worth a launch."""
        if isinstance(stmt, For) and (free := self._free_loops(stmt)):
            is_large = estimate(loop.extent for loop in free) >= _WORTH_A_LAUNCH
            return not repeats or is_large or any(o.kind is ForKind.PARALLEL for o in free)
        repeats |= isinstance(stmt, For) and not op.is_const(stmt.extent, 1)
        inner = (child for child in stmt.children() if isinstance(child, Stmt))
        return self._is_plain_control(stmt) and any(
            self._has_threads(each, repeats) for each in inner
        )

    def _free_loops(self, outermost: For) -> list[For]:
        """Those loops of a nest whose iterations may all run at once, round the others."""
        if outermost not in self._free:
            nest = self._rectangular_nest(outermost)
            free = self._independent(nest) if nest else []
            declared = list(itertools.takewhile(self._is_declared_parallel, nest))
            if not set(declared) <= set(free):
                free = declared
            elif not declared and estimate(loop.extent for loop in free) < WARP:
                inner = (o for o in walk_statements(outermost, For) if o not in free)
                if any(loop.kind is ForKind.PARALLEL for loop in inner):
                    free = []  # the author has found more threads further in
            self._free[outermost] = [loop for loop in free if not op.is_const(loop.extent, 1)]
        return self._free[outermost]

    def _independent(self, nest: Sequence[For]) -> list[For]:
        tree, blocks = self._tree, walk_statements(nest[-1], tir.BlockRealize)
        tied = set().union(*(reduction_vars(tree.inside(block)) for block in blocks))
        try:
            shared = shared_buffers(tree, nest[-1], "bind")
        except ScheduleError:  # it has effects that cannot be followed
            return []
        for uses in shared.values():
            tied.update(loop.loop_var for loop in carrying_loops(uses, nest))
        return [loop for loop in nest if loop.loop_var not in tied]

    def _is_declared_parallel(self, loop: For) -> bool:
        """Not if it alone uses a scratch buffer, which may be meant as one for each iteration."""
        return loop.kind is ForKind.PARALLEL and all(
            touches_distinct_elements(uses, loop, set())
            for buffer, uses in self._tree.accesses.items()
            if self._tree.is_scratch(buffer)
            and all(use.is_under(loop) for use in uses)
            and not any(buffer in b.alloc_buffers for b in walk_statements(loop, tir.Block))
        )

    def _spread(self, outermost: For) -> Stmt:
        nest, free = self._rectangular_nest(outermost), self._free_loops(outermost)
        body = nest[-1].body
        for loop in reversed(nest):
            body = body if loop in free else loop.replace(body=body)
        return self._launch(free, body)

    def _launch(self, loops: Sequence[For], body: Stmt) -> Stmt:
        """`body` in one thread for each iteration of `loops`."""
        analyzer = (self._tree.around(loops[0]) if loops else self._tree).analyzer
        extents = [analyzer.simplify(op.max(op.int64(loop.extent), 0)) for loop in loops]
        count = analyzer.simplify(op.product(extents))
        threads = block_size(self._target, count)
        if any(walk_statements(body, tir.While)):
            # In a block of one, llvmpipe's spare lanes cannot be told apart, and may never leave.
            threads = max(threads, block_size(self._target, 2))
        sizes = (op.product(each.extents) for each in walk_statements(body, tir.Allocate))
        if any((op.const_int(size) or _MUCH_MEMORY) >= _MUCH_MEMORY for size in sizes):
            threads = min(threads, _THREADS_WITH_MUCH_MEMORY)
        block, thread = Var("block", INT64), Var("thread", INT64)
        number = block * threads + thread
        # An extent of 0 launches nothing, but must not be left as a divisor.
        places = op.unflatten_index(
            number, [op.int64(1) if op.is_const(n, 0) else n for n in extents]
        )
        values = {o.loop_var: op.cast(at, o.loop_var.dtype) + o.min for o, at in zip(loops, places)}
        body = rewrite(body, [_without_parallel], values)
        if not analyzer.can_prove(count % threads == 0):
            body = guarded(body, number < count)
        body = bound_to(serial_loop(thread, op.int64(threads), body), "threadIdx.x")
        blocks = analyzer.simplify(op.ceildiv(count, threads))
        return bound_to(serial_loop(block, blocks, body), "blockIdx.x")

    def _rectangular_nest(self, stmt: Stmt) -> list[For]:
        """The directly nested loops from `stmt` on whose ranges the host can work out."""
        nest: list[For] = []
        while isinstance(stmt, For) and self._is_plain_control(stmt) and not has_step(stmt):
            bounds = {*walk(stmt.min, Var), *walk(stmt.extent, Var)}
            if any(outer.loop_var in bounds for outer in nest):
                break
            nest.append(stmt)
            stmt = stmt.body
        return nest

    def _is_plain_control(self, stmt: Stmt) -> bool:
        """Whether it only leads to the statements inside it, and reads no tensor to do so."""
        kinds = (*WRAPPERS, For, tir.SeqStmt, tir.IfThenElse, tir.BlockRealize, tir.Block)
        if not isinstance(stmt, kinds) or (isinstance(stmt, tir.Block) and stmt.init is not None):
            return False
        return not any(self._touches_tensors(c) for c in stmt.children() if not isinstance(c, Stmt))

    def _touches_tensors(self, root: Node) -> bool:
        return any(each.buffer.data not in self._on_host for each in walk(root, _ACCESSES))

    def _needs_host(self, root: Stmt) -> bool:
        """Whether it has a launch, or something that no thread can do."""
        return any(each.buffer.data in self._on_host for each in walk(root, _ACCESSES)) or any(
            _is_launch(stmt)
            or (isinstance(stmt, tir.Evaluate) and getattr(stmt.value, "op", None) in _HOST_CALLS)
            for stmt in walk_statements(root, Stmt)
        )

    def _cells_of_the_host(self) -> set[Var]:
        """What the function allocates and, outside any loop, hands to a C function."""
        own = {stmt.buffer_var for stmt in walk_statements(self._tree.body, tir.Allocate)}
        uses = (use for uses in self._tree.accesses.values() for use in uses if use.is_by_address)
        return own & {
            use.buffer.data
            for use in uses
            if not self._tree.loops_of(use.statement)
            and any(call.op is builtin.CALL_EXTERN for call in walk(use.statement, tir.Call))
        }


@rule
def _without_parallel(loop: For) -> For | None:
    return loop.replace(kind=ForKind.SERIAL) if loop.kind is ForKind.PARALLEL else None


def _serial(stmt: Stmt) -> Stmt:
    return stmt.replace(kind=ForKind.SERIAL) if isinstance(stmt, For) else stmt


def _is_launch(stmt: Stmt) -> bool:
    if isinstance(stmt, tir.AttrStmt):
        return match_thread_launch(stmt) is not None
    return isinstance(stmt, For) and stmt.kind is ForKind.THREAD_BINDING
