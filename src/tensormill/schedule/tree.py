"""One version of a function under scheduling: where its loops and blocks are, and how to edit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from tensormill.ir import Node, walk
from tensormill.ir.printer import unused_name
from tensormill.schedule.error import ScheduleError
from tensormill.tir import (
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    PrimExpr,
    PrimFunc,
    Stmt,
    Var,
    op,
)
from tensormill.tir.access import Access, by_buffer, own_accesses
from tensormill.tir.arith import Analyzer
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import Block, SeqStmt, is_no_op, sequence, statements


class Tree:
    def __init__(self, func: PrimFunc) -> None:
        self.func = func
        self.loops: dict[Var, For] = {}
        self.blocks: dict[int, BlockRealize] = {}
        self._scopes: dict[Stmt, Scope] = {}
        self._top = Scope(func)
        for stmt, scope in scoped_nodes(func.body, self._top):
            self._scopes[stmt] = scope
            if isinstance(stmt, For):
                self.loops[stmt.loop_var] = stmt
            elif isinstance(stmt, BlockRealize):
                self.blocks[stmt.block.uid] = stmt

    def around(self, stmt: Stmt) -> Scope:
        """The scope in which `stmt` stands."""
        return self._scopes[stmt]

    def inside(self, stmt: For | BlockRealize) -> Scope:
        return self._scopes[stmt.body if isinstance(stmt, For) else stmt.block]

    def loops_of(self, stmt: Stmt) -> list[For]:
        return self.around(stmt).loops

    @cached_property
    def _positions(self) -> dict[Stmt, int]:
        return {stmt: position for position, stmt in enumerate(self._scopes)}

    def precedes(self, first: Stmt, second: Stmt) -> bool:
        """Whether `first` starts before `second` in the text."""
        return self._positions[first] < self._positions[second]

    @cached_property
    def accesses(self) -> dict[Buffer, list[Access]]:
        # Going through our own scopes shares their analyzers with every other question.
        return by_buffer(
            a for stmt, scope in self._scopes.items() for a in own_accesses(stmt, scope)
        )

    def writes(self, buffer: Buffer) -> list[Access]:
        return [access for access in self.accesses.get(buffer, ()) if access.is_write]

    def reads(self, buffer: Buffer) -> list[Access]:
        return [access for access in self.accesses.get(buffer, ()) if not access.is_write]

    def is_scratch(self, buffer: Buffer) -> bool:
        """Whether the function allocates `buffer`, so that no caller sees it."""
        return any(buffer in realize.block.alloc_buffers for realize in self.blocks.values())

    def count(self, extent: PrimExpr) -> PrimExpr:
        """How often a loop of this extent runs: unlike the extent, a valid size for a buffer."""
        analyzer = self._top.analyzer
        return extent if analyzer.can_prove(extent >= 0) else op.max(extent, 0)

    def unused_block_name(self, wanted: str) -> str:
        return unused_name(wanted, {realize.block.name_hint for realize in self.blocks.values()})

    def own_loops(self, realize: BlockRealize) -> list[For]:
        """The innermost loops round a block that hold nothing else."""
        own: list[For] = []
        for loop in reversed(self.loops_of(realize)):
            if loop.body is not (own[0] if own else realize):
                break
            own.insert(0, loop)
        return own

    def own_nest(self, realize: BlockRealize) -> Stmt:
        return next(iter(self.own_loops(realize)), realize)

    def edit(
        self,
        changes: Mapping[Any, Stmt],
        allocate: Iterable[Buffer] = (),
        free: Iterable[Buffer] = (),
    ) -> PrimFunc:
        """The function with statements replaced. What is left empty goes away."""
        freed = set(free)

        def visit(old: Node) -> Node:
            if not isinstance(old, Stmt):
                return old
            new = changes.get(old) or old.map_children(visit)
            if isinstance(new, Block) and not freed.isdisjoint(new.alloc_buffers):
                return new.replace(alloc_buffers=[b for b in new.alloc_buffers if b not in freed])
            if isinstance(new, For) and is_no_op(new.body):
                return new.body
            return sequence(new.seq) if isinstance(new, SeqStmt) and new is not old else new

        body: Any = visit(self.func.body)
        if added := tuple(allocate):
            if not isinstance(body, BlockRealize):
                raise ScheduleError("a function needs a root block to hold new buffers")
            root = body.block.replace(alloc_buffers=(*body.block.alloc_buffers, *added))
            body = body.replace(block=root)
        return self.func.with_body(body)


def distinct_loads(block: Block) -> list[BufferLoad]:
    """A block's loads from buffers that it does not write, one for each way of indexing."""
    written = {store.buffer for store in walk(block, BufferStore)}
    parts = (walk(part, BufferLoad) for part in (block.body, block.init) if part is not None)
    loads = (load for part in parts for load in part if load.buffer not in written)
    return list({access_key(load): load for load in loads}.values())


def access_key(access: BufferLoad | BufferStore) -> tuple[object, ...]:
    """Equal for two accesses in one scope only if they touch the same element."""
    return access.buffer, *map(Analyzer().poly, access.indices)


def child_index(loop: For, stmt: Stmt) -> int:
    """Which statement of the loop's body holds `stmt`."""
    parts = enumerate(statements(loop.body))
    return next(at for at, part in parts if any(s is stmt for s in walk(part, type(stmt))))
