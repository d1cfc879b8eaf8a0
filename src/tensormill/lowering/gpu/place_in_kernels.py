"""Decide who owns each scratch buffer: the host function, each block, or each thread.

It follows `PlanAndUpdateBufferAllocationLocation`, and moves into a kernel what that could not.
There a "shared" buffer is the block's. Any other is each thread's, unless values are seen to pass
from one thread to another; then it gets the scope `PROMOTED`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Node, rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import Reindex, movable_buffers, relayout, scalar_accesses
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.crossing import Writer, lie_apart
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    axis_of,
    bound_loops,
    is_bound,
    is_shared,
    kernels_in,
    launch_extents,
    own_parts,
    thread_index,
)
from tensormill.tir import Buffer, Var, op
from tensormill.tir.access import Access, common_loops, determined_vars
from tensormill.tir.dependence import private_loop, reduction_vars
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import (
    Allocate,
    Block,
    BlockRealize,
    DeclBuffer,
    For,
    PrimFunc,
    Stmt,
    walk_statements,
)

PROMOTED = "shared.promoted"  # in shared memory if there is room, and else in device memory
_PLAIN_SCOPES = ("global", "shared", "local", "warp")  # the others hold fragments of matrices


def PlaceInKernels() -> Pass:
    def place(func: PrimFunc) -> PrimFunc:
        return _choose_owners(_sink_allocations(_sink_block_buffers(func)))

    return function_pass("PlaceInKernels", place)


def _homes(func: PrimFunc) -> dict[Buffer, Scope]:
    stmts = scoped_nodes(func.body, Scope(func))
    return {b: scope for s, scope in stmts if isinstance(s, Block) for b in s.alloc_buffers}


def _mentions(root: Node, data: Var) -> bool:
    return any(var is data for var in walk(root, Var))


def _kernels_using(data: Var, root: Stmt, scope: Scope) -> list[tuple[For, Scope]]:
    return [(k, around) for k, around in kernels_in(root, scope) if _mentions(k, data)]


def _is_used_by_host(data: Var, stmt: Stmt) -> bool:
    if is_bound(stmt):
        return False
    parts = stmt.match_buffers if isinstance(stmt, Block) else own_parts(stmt)
    inner = (child for child in stmt.children() if isinstance(child, Stmt))
    return any(_mentions(p, data) for p in parts) or any(_is_used_by_host(data, s) for s in inner)


def _lasts_one_launch(name: str, storage_scope: str, place: Node) -> InvalidValueError:
    return InvalidValueError(
        f"{name!r} has the scope {storage_scope!r}, which lasts for one launch, "
        "but it is used in several",
        hint='compute it under the loops of its consumer, or give it the scope "global"',
        at=place.span,
    )


def _sink_block_buffers(func: PrimFunc) -> PrimFunc:
    homes = _homes(func)
    outside = {b: home for b, home in homes.items() if not bound_loops(home) or _is_fragment(b)}
    if not outside:
        return func
    accesses, residents = scalar_accesses(func), dict[Var, list[Buffer]]()
    for buffer, home in outside.items():
        loop = _new_home(buffer, home, accesses.get(buffer, []), func)
        if loop is not None:
            residents.setdefault(loop.loop_var, []).append(buffer)
    moved = {buffer for buffers in residents.values() for buffer in buffers}

    @rule
    def give_up(block: Block) -> Block:
        return block.replace(alloc_buffers=[b for b in block.alloc_buffers if b not in moved])

    @rule
    def take_in(loop: For) -> For | None:
        if loop.loop_var not in residents:
            return None
        holder = Block((), (), (), "", loop.body, alloc_buffers=tuple(residents[loop.loop_var]))
        return loop.replace(body=BlockRealize((), op.const(True), holder))

    return rewrite(func, [give_up, take_in]) if moved else func


def _is_fragment(buffer: Buffer) -> bool:
    return buffer.scope().partition(".")[0] not in _PLAIN_SCOPES


def _new_home(buffer: Buffer, home: Scope, uses: Sequence[Access], func: PrimFunc) -> For | None:
    users = _kernels_using(buffer.data, func.body, Scope(func))
    if not users or _is_used_by_host(buffer.data, func.body):
        return None
    (kernel, around), writes = users[0], [access for access in uses if access.is_write]
    repeats = {loop.loop_var for loop in around.loops[len(home.loops) :]}
    if buffer.scope() == "global":
        is_common = all(_tells_apart(w, loop) for w in writes for loop in filter(is_bound, w.loops))
        return None if len(users) > 1 or repeats or is_common else kernel
    reducing = set[Var]().union(*(reduction_vars(write.scope) for write in writes))
    if len(users) > 1 or repeats & reducing:
        raise _lasts_one_launch(buffer.name, buffer.scope(), buffer)
    if not _is_fragment(buffer) or not uses:
        return kernel
    # Only intrinsics fill a fragment, so no proof can show where it starts afresh.
    loops = common_loops(uses)[len(home.loops) :]
    count = next((at for at, loop in enumerate(loops) if loop.loop_var in reducing), len(loops))
    return loops[count - 1] if count else None


def _sink_allocations(func: PrimFunc) -> PrimFunc:
    """An `Allocate` of memory on the chip may stand before the launch of the threads."""

    def visit(stmt: Any) -> Node:
        if not isinstance(stmt, Stmt) or is_bound(stmt):
            return stmt
        stmt = stmt.map_children(visit)
        if not isinstance(stmt, Allocate) or stmt.storage_scope == "global":
            return stmt
        users = _kernels_using(stmt.buffer_var, stmt.body, Scope(stmt))
        if len(users) > 1:
            raise _lasts_one_launch(stmt.buffer_var.name, stmt.storage_scope, stmt)
        return _moved_into(users[0][0], stmt) if users else stmt

    return func.replace(body=visit(func.body))


def _moved_into(kernel: For, allocation: Allocate) -> Stmt:
    declared = walk_statements(allocation.body, DeclBuffer)
    views = [each.buffer for each in declared if each.buffer.data is allocation.buffer_var]

    @rule
    def undeclare(stmt: DeclBuffer) -> Stmt | None:
        return stmt.body if stmt.buffer in views else None

    body = rewrite(kernel.body, [undeclare])
    for buffer in views:
        body = DeclBuffer(buffer, body)
    moved = kernel.replace(body=allocation.replace(body=body))
    return rewrite(allocation.body, [undeclare], {kernel: moved})


def _tells_apart(write: Access, loop: For) -> bool:
    """Whether, in one run of `loop`, no two of its iterations write the same element."""
    if write.scope.analyzer.poly(loop.extent) == 1:
        return True
    unknowns = write.vars_below(write.loops.index(loop))
    return loop.loop_var in determined_vars(write.indices, unknowns, write.scope)


def _choose_owners(func: PrimFunc) -> PrimFunc:
    homes = {buffer: home for buffer, home in _homes(func).items() if bound_loops(home)}
    if not homes:
        return func
    accesses, layouts = scalar_accesses(func), dict[Buffer, tuple[Buffer, Reindex]]()
    for buffer in homes.keys() & movable_buffers(func) & accesses.keys():
        uses, home = accesses[buffer], homes[buffer]
        if is_shared(buffer.scope()):
            needs_copies = _has_overlapping_updates(uses, home)
        else:
            needs_copies = not _is_fragment(buffer) and _passes_between_threads(uses, home)
        if needs_copies:
            layouts[buffer] = _promoted(buffer, uses, home)
    return func.with_body(relayout(func.body, layouts))


def _thread_loops(access: Access) -> dict[str, For]:
    return {a: loop for a, loop in bound_loops(access.scope).items() if a not in BLOCK_AXES}


def _passes_between_threads(uses: Sequence[Access], home: Scope) -> bool:
    fixed = {loop.loop_var for loop in home.loops}
    writes: dict[str, list[tuple[Access, For]]] = {}
    for write in (access for access in uses if access.is_write):
        for axis, loop in _thread_loops(write).items():
            if loop.loop_var not in fixed:
                writes.setdefault(axis, []).append((write, loop))
    for axis, found in writes.items():
        if not all(_tells_apart(write, loop) for write, loop in found):
            continue  # threads use the same elements, so each must be meant to have its own
        for write, _ in found:
            writer = Writer(write, fixed, BLOCK_AXES)
            reads = (read for read in uses if not read.is_write and not lie_apart(write, read))
            if any(writer.may_cross(read, axis) for read in reads):
                return True
    return False


def _promoted(buffer: Buffer, uses: Sequence[Access], home: Scope) -> tuple[Buffer, Reindex]:
    """It gets a dimension for each axis along which threads still need their own copies."""
    kernel = next(scope for scope in reversed(list(home.outward())) if is_bound(scope.owner))
    assert isinstance(kernel.owner, For) and kernel.parent is not None
    extents = launch_extents(kernel.owner, kernel.parent)
    bound = [(w, loop) for w in uses if w.is_write for loop in _thread_loops(w).values()]
    dividing = {axis_of(o) for w, o in bound if o not in home.loops and _tells_apart(w, o)}
    axes = sorted({axis_of(loop) for _, loop in bound} - dividing)
    shape = [*(extents[axis].constant for axis in axes), *buffer.shape]
    promoted = buffer.replace(shape=shape, storage_scope=PROMOTED)
    return promoted, lambda indices: [*map(thread_index, axes), *indices]


def _has_overlapping_updates(uses: Sequence[Access], home: Scope) -> bool:
    """Whether each thread computes all that it reads, in steps that another's would disturb."""
    updates = {access.statement for access in uses if not access.is_write}
    for write in (access for access in uses if access.is_write and access.statement in updates):
        guards = (scope.guard for scope in write.scope.outward() if scope.guard is not None)
        used = {var for guard in guards for var in walk(guard, Var)}
        used.update(*(index.variables for index in write.indices))
        for loop in set(_thread_loops(write).values()).intersection(home.loops):
            if loop.loop_var in used and not _tells_apart(write, loop):
                return private_loop(uses) is not None
    return False
