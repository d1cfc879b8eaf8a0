"""One version of a function under scheduling: where its loops and blocks are, and how to edit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tensormill.base.memo import cached_property
from tensormill.ir import Node, walk
from tensormill.ir.printer import unused_name
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import Hazards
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
from tensormill.tir.stmt import (
    Allocate,
    AssertStmt,
    AttrStmt,
    Block,
    DeclBuffer,
    LetStmt,
    SeqStmt,
    is_no_op,
    root_block,
    sequence,
    statements,
)

# Statements that run their body exactly once.
WRAPPERS = (LetStmt, Allocate, DeclBuffer, AttrStmt, AssertStmt)


class Tree:
    def __init__(self, func: PrimFunc, outer: Tree | None = None) -> None:
        self.func = func
        self._outer = outer  # the whole function, if this is the inside of one of its blocks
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
    def root(self) -> BlockRealize | None:
        body = self.func.body
        return body if isinstance(body, BlockRealize) and not body.iter_values else None

    @property
    def body(self) -> Stmt:
        return self.root.block.body if self.root else self.func.body

    @property
    def analyzer(self) -> Analyzer:
        """Knows what holds everywhere in the function."""
        return self._top.analyzer

    @cached_property
    def constants(self) -> set[Var]:
        """The variables that have one value throughout the function."""
        found, stmt = {*self.func.params, *self.func.shape_vars}, self.body
        for buffer in self.func.buffers:
            found.update(walk(buffer, Var))
        while isinstance(stmt, WRAPPERS) and stmt.body is not None:
            found.update([stmt.var] if isinstance(stmt, LetStmt) else [])
            stmt = stmt.body
        return found

    @cached_property
    def _parents(self) -> dict[Node, Stmt]:
        return {child: stmt for stmt in self._scopes for child in stmt.children()}

    def ancestors(self, stmt: Stmt) -> Iterator[Stmt]:
        """The statements round `stmt`, innermost first."""
        while stmt is not self.func.body:
            stmt = self._parents[stmt]
            yield stmt

    def holds(self, outer: Stmt, stmt: Stmt) -> bool:
        return outer is stmt or outer in self.ancestors(stmt)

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

    @cached_property
    def hazards(self) -> Hazards:
        return self._outer.hazards if self._outer else Hazards(self.func)

    def uses(self, buffer: Buffer) -> list[Access]:
        """Every access to `buffer`. It refuses a buffer that is also reached in other ways."""
        if reason := self.hazards.reason(buffer):
            raise ScheduleError("cannot follow the uses of {buffer}: " + reason, buffer=buffer)
        return self.accesses.get(buffer, [])

    def writes(self, buffer: Buffer) -> list[Access]:
        return [access for access in self.uses(buffer) if access.is_write]

    def reads(self, buffer: Buffer) -> list[Access]:
        return [access for access in self.uses(buffer) if not access.is_write]

    def is_scratch(self, buffer: Buffer) -> bool:
        """Whether the function allocates `buffer`, so that no caller sees it."""
        return any(buffer in realize.block.alloc_buffers for realize in self.blocks.values())

    def count(self, extent: PrimExpr) -> PrimExpr:
        """How often a loop of this extent runs: unlike the extent, a valid size for a buffer."""
        return extent if self.analyzer.can_prove(extent >= 0) else op.max(extent, 0)

    def unused_block_name(self, wanted: str) -> str:
        if self._outer:
            return self._outer.unused_block_name(wanted)
        return unused_name(wanted, {realize.block.name_hint for realize in self.blocks.values()})

    def within(self, realize: BlockRealize) -> Tree:
        """The body of a block as a function of its own, whose scalar arguments are the axes."""
        axes, analyzer = realize.block.iter_vars, self.inside(realize).analyzer
        blocks = (stmt for stmt in self.ancestors(realize.block) if isinstance(stmt, BlockRealize))
        params = [var for outer in blocks for var in outer.bindings]
        body = BlockRealize((), op.const(True), realize.block.replace(iter_vars=()))
        inner = Tree(self.func.replace(params=(*self.func.params, *params), body=body), self)
        for axis in axes:
            offset = analyzer.poly(axis.var - axis.dom.min)
            if analyzer.is_below(offset, analyzer.poly(axis.dom.extent)):
                inner.analyzer.bind(axis.var, axis.dom)
        return inner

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
            sizes = (var for buffer in added for n in buffer.shape for var in walk(n, Var))
            defined = {var for buffer in self.func.buffers for var in walk(buffer, Var)}
            if not defined.union(self.func.params).issuperset(sizes):
                raise ScheduleError("the size of {buffer} is not known on entry", buffer=added[0])
            body = body if self.root else root_block(body)
            root = body.block.replace(alloc_buffers=(*body.block.alloc_buffers, *added))
            body = body.replace(block=root)
        return self.func.with_body(body)


def within_block(step: Callable[..., Any]) -> Callable[..., Any]:
    """Make a step on the inside of a block see that block as the whole function.

    What it builds then speaks of the block's axes, and not of the loops outside it.
    """

    @functools.wraps(step)
    def scoped(tree: Tree, *args: Any, **options: Any) -> Any:
        subjects = [arg for arg in (*args, *options.values()) if isinstance(arg, Stmt)]
        home, *others = {tree.around(stmt).realize for stmt in subjects} or [None]
        if others:
            raise ScheduleError(
                "{first} and {last} do not lie directly in the same block",
                first=subjects[0], last=subjects[-1],
            )  # fmt: skip
        if home is None or home is tree.root:
            return step(tree, *args, **options)
        outcome = step(tree.within(home), *args, **options)
        func, found = outcome if isinstance(outcome, tuple) else (outcome, None)
        block = func.body.block.replace(iter_vars=home.block.iter_vars)
        return tree.edit({home.block: block}), found

    return scoped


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
