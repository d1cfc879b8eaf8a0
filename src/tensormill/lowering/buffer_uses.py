"""How a function uses its buffers, and moving those that allow it to another layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tensormill.base.dtype import HANDLE
from tensormill.ir import Node, rewrite, rule, walk
from tensormill.tir import builtin, op
from tensormill.tir.access import Access, by_buffer, find_accesses
from tensormill.tir.expr import (
    Buffer,
    BufferLoad,
    Call,
    Cast,
    Let,
    PrimExpr,
    Ramp,
    Range,
    Select,
    Var,
)
from tensormill.tir.layout import is_dense
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    NO_OP,
    Block,
    BufferRegion,
    BufferStore,
    DeclBuffer,
    LetStmt,
    PrimFunc,
    Stmt,
    serial_loop,
    walk_statements,
)

S = TypeVar("S", bound=Stmt)


Reindex = Callable[[Sequence[PrimExpr]], Sequence[PrimExpr]]


def escaping_data(root: Node, by_views: bool = True) -> set[Var]:
    """The addresses that are used otherwise than to load and store through a buffer."""
    escaping = set()
    for current in walk(root, Node):
        match current:
            case Call(op=builtin.ADDRESS_OF, args=(BufferLoad(buffer=buffer),)):
                escaping.add(buffer.data)
            case BufferRegion(buffer=buffer) if by_views:
                escaping.add(buffer.data)
            case Call() | LetStmt() | Let() | Select() | BufferStore() | Cast():
                handles = (c for c in current.children() if isinstance(c, Var))
                escaping.update(var for var in handles if var.dtype is HANDLE)
    return escaping


def allocated_buffers(func: PrimFunc) -> list[Buffer]:
    return [buffer for block in walk_statements(func.body, Block) for buffer in block.alloc_buffers]


def movable_buffers(func: PrimFunc) -> list[Buffer]:
    """The dense buffers that blocks allocate, and of which `find_accesses` sees every use."""
    allocated = allocated_buffers(func)
    if not allocated:
        return []
    pinned, names = escaping_data(func.body, by_views=False), Counter[Var]()
    kinds: tuple[type[Node], ...] = (Buffer, BufferLoad, BufferStore, DeclBuffer)
    for current in walk(func.body, kinds):
        match current:
            case Buffer():
                names[current.data] += 1
            case DeclBuffer():
                pinned.add(current.buffer.data)
            case BufferLoad(indices=(*_, last)) | BufferStore(indices=(*_, last)):
                if last.dtype.lanes > 1 and not isinstance(last, Ramp):
                    pinned.add(current.buffer.data)
    views = [view for block in walk_statements(func.body, Block) for view in block.match_buffers]
    for view in reversed(views):  # an alias of a view is one of its source
        if names[view.buffer.data] > 1:
            names[view.source.buffer.data] += 1
    return [b for b in allocated if b.data not in pinned and names[b.data] == 1 and is_dense(b)]


def scalar_accesses(func: PrimFunc) -> dict[Buffer, list[Access]]:
    """The accesses to each buffer. One by a ramp is given as a loop over its lanes."""

    def by_lane(access: Access) -> Access:
        *leading, ramp = access.node.indices or [None]
        if not isinstance(ramp, Ramp) or access.node.buffer is not access.buffer:
            return access
        lane = Var("lane", ramp.base.dtype)
        element = access.buffer[[*leading, ramp.base + ramp.stride * lane]]
        node = BufferStore(element.buffer, element, element.indices) if access.is_write else element
        scope = Scope(serial_loop(lane, op.const(ramp.lanes), NO_OP), access.scope)
        return Access(node, scope, access.statement, element)

    return by_buffer(map(by_lane, find_accesses(func.body, Scope(func))))


def relayout(body: S, layouts: Mapping[Buffer, tuple[Buffer, Reindex]]) -> S:
    """Replace buffers by others, changing the indices of each access to match."""

    @rule
    def move_access(access: BufferLoad | BufferStore) -> Node | None:
        if access.buffer not in layouts:
            return None
        buffer, reindex = layouts[access.buffer]
        return access.replace(buffer=buffer, indices=reindex(access.indices))

    @rule
    def move_region(part: BufferRegion) -> BufferRegion | None:
        if part.buffer not in layouts:
            return None
        buffer, reindex = layouts[part.buffer]
        starts, extents = reindex([r.min for r in part.region]), [r.extent for r in part.region]
        extents = [*[op.const(1)] * (len(starts) - len(extents)), *extents]
        return BufferRegion(buffer, tuple(map(Range.from_min_extent, starts, extents)))

    @rule
    def move_storage(block: Block) -> Block:
        buffers = [layouts[b][0] if b in layouts else b for b in block.alloc_buffers]
        return block.replace(alloc_buffers=buffers)

    return rewrite(body, [move_access, move_region, move_storage]) if layouts else body
