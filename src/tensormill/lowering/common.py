"""What several lowering passes need."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tensormill.ir import Node, rewrite, rule, walk
from tensormill.ir.transform import Pass, each_function
from tensormill.tir import (
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    Call,
    PrimExpr,
    PrimFunc,
    Stmt,
    Var,
)

Reindex = Callable[[Sequence[PrimExpr]], Sequence[PrimExpr]]


def function_pass(name: str, change: Callable[[PrimFunc], PrimFunc]) -> Pass:
    return each_function(PrimFunc, f"tir.{name}", change)


def movable_buffers(func: PrimFunc) -> list[Buffer]:
    """The buffers that blocks allocate, and that only their own scalar accesses can reach."""
    calls = walk(func.body, Call)
    pinned = {arg for call in calls for arg in call.args if isinstance(arg, Var)}
    kinds: tuple[type[BufferLoad | BufferStore], ...] = (BufferLoad, BufferStore)
    for access in walk(func.body, kinds):
        if any(index.dtype.lanes > 1 for index in access.indices):
            pinned.add(access.buffer.data)
    buffers = list(walk(func.body, Buffer))
    return [
        buffer
        for block in walk(func.body, Block)
        for buffer in block.alloc_buffers
        if buffer.data not in pinned and sum(other.data is buffer.data for other in buffers) == 1
    ]


def relayout(body: Stmt, layouts: Mapping[Buffer, tuple[Buffer, Reindex]]) -> Stmt:
    """Replace buffers by others, changing the indices of each access to match."""

    @rule
    def move_access(access: BufferLoad | BufferStore) -> Node | None:
        if access.buffer not in layouts:
            return None
        buffer, reindex = layouts[access.buffer]
        return access.replace(buffer=buffer, indices=reindex(access.indices))

    @rule
    def move_storage(block: Block) -> Block:
        buffers = [layouts[b][0] if b in layouts else b for b in block.alloc_buffers]
        return block.replace(alloc_buffers=buffers)

    return rewrite(body, [move_access, move_storage]) if layouts else body
