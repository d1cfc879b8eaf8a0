"""Where the buffers of code that was written for one thread lie, once it runs in many."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

from tensormill.ir import rewrite, rule, walk
from tensormill.lowering.common import escaping_data, relayout
from tensormill.tir import Block, Buffer, PrimExpr, PrimFunc, Stmt, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.definitions import defined_in
from tensormill.tir.layout import is_dense
from tensormill.tir.stmt import Allocate, DeclBuffer, allocate, walk_statements

_MOST_PRIVATE_BYTES = 1024


def is_small(buffer: Buffer) -> bool:
    """Whether each thread can keep a copy in its private memory."""
    size = op.const_int(op.product(buffer.shape))
    return size is not None and size * buffer.dtype.itemsize <= _MOST_PRIVATE_BYTES


def in_global_memory(func: PrimFunc, launches: Sequence[Stmt]) -> PrimFunc:
    """`func` without the scopes of buffers that none of `launches` uses.

    A new launch could not pass a local buffer to the next, and its threads must not share one.
    """
    kept = {var for launch in launches for var in walk(launch, Var)}

    @rule
    def of_buffer(buffer: Buffer) -> Buffer | None:
        is_right = buffer.data in kept or buffer.scope() == "global"
        return None if is_right else buffer.replace(storage_scope="global")

    @rule
    def of_storage(stmt: Allocate) -> Allocate | None:
        return None if stmt.buffer_var in kept else stmt.replace(storage_scope="global")

    return rewrite(func, [of_buffer, of_storage])


def with_own_slices(
    body: Stmt, number: PrimExpr, count: PrimExpr, varying: Set[Var], launch: Callable[[Stmt], Stmt]
) -> Stmt:
    """`launch(body)`, where thread `number` of `count` has a slice of each large buffer in `body`.

    for i in threads:               order = alloc(count, n)
        order = alloc(n)     ->     for i in threads: ... order[i, :] ...
    """
    pinned, inner = escaping_data(body), defined_in(body) | varying
    owned = {b.data for block in walk_statements(body, Block) for b in block.alloc_buffers}
    owned |= {stmt.buffer_var for stmt in walk_statements(body, Allocate)}
    buffers = list(walk(body, Buffer))
    wide = {
        buffer: buffer.replace(shape=(count, *buffer.shape))
        for buffer in buffers
        if buffer.data in owned - pinned
        and not is_small(buffer)
        and is_dense(buffer)
        and sum(other.data is buffer.data for other in buffers) == 1
        and all(Analyzer().is_pure(n) and inner.isdisjoint(walk(n, Var)) for n in buffer.shape)
    }
    moved = {buffer.data for buffer in wide}

    @rule
    def give_up(stmt: Allocate | DeclBuffer | Block) -> Stmt | None:
        if isinstance(stmt, Block):
            return stmt.replace(alloc_buffers=[b for b in stmt.alloc_buffers if b not in wide])
        data = stmt.buffer_var if isinstance(stmt, Allocate) else stmt.buffer.data
        return stmt.body if data in moved else None

    layouts = {old: (new, lambda indices: [number, *indices]) for old, new in wide.items()}
    result = launch(relayout(rewrite(body, [give_up]), layouts))
    for buffer in wide.values():
        result = allocate(buffer, result)
    return result
