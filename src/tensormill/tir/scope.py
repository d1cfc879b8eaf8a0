"""What is known at each point of a function: loop ranges, guards and the values of block axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensormill.base.dtype import HANDLE
from tensormill.ir import Node, walk
from tensormill.tir import builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.definitions import match_thread_launch
from tensormill.tir.expr import Buffer, Call, Let, PrimExpr, Range, Var
from tensormill.tir.stmt import (
    AssertStmt,
    AttrStmt,
    BlockRealize,
    For,
    IfThenElse,
    LetStmt,
    PrimFunc,
    Stmt,
    While,
)


class Scope:
    """The inside of `owner`: a function, loop, block, binding or one side of a branch.

    A scope is cheap to make. Its analyzer, which sees through block axes to the loop variables,
    is built when it is first used.
    """

    __slots__ = ("_analyzer", "holds", "owner", "parent")

    def __init__(self, owner: Node, parent: Scope | None = None, holds: bool = True) -> None:
        self.owner = owner
        self.parent = parent
        self.holds = holds
        self._analyzer: Analyzer | None = None

    def of_child(self, owner: Node, child: Node) -> Scope:
        """The scope of `child`, whose parent node `owner` lies in this scope."""
        match owner:
            case For() | LetStmt() | Let() | While() | AssertStmt() if child is owner.body:
                return Scope(owner, self)
            case AttrStmt() if child is owner.body and (loop := match_thread_launch(owner)):
                return Scope(loop, self)
            case BlockRealize() if child is owner.block:
                return Scope(owner, self)
            case IfThenElse() if child is not owner.condition:
                return self._branch(owner, child, owner.then_case, owner.else_case)
            case Call(op=builtin.IF_THEN_ELSE) if child is not owner.args[0]:
                return self._branch(owner, child, *owner.args[1:])
        return self

    def _branch(self, owner: Node, child: Node, *sides: Node | None) -> Scope:
        # One node on both sides runs whatever the condition.
        return self if sides[0] is sides[1] else Scope(owner, self, child is sides[0])

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    @property
    def loops(self) -> list[For]:
        """The enclosing counted loops, outermost first. A launch of threads is one."""
        return [scope.owner for scope in self.outward() if isinstance(scope.owner, For)][::-1]

    @property
    def realize(self) -> BlockRealize | None:
        """The innermost enclosing block."""
        return next((s.owner for s in self.outward() if isinstance(s.owner, BlockRealize)), None)

    @property
    def guard(self) -> PrimExpr | None:
        """The condition that this scope itself adds."""
        match self.owner:
            case BlockRealize(predicate=condition) | While(condition=condition):
                return condition
            case For(step=PrimExpr() as step):  # its range alone says too much
                return (self.owner.loop_var - self.owner.min) % step == 0
            case IfThenElse(condition=condition) | Call(args=(condition, _, _)):
                return condition if self.holds else op.logical_not(condition)
        return None

    @property
    def analyzer(self) -> Analyzer:
        if self._analyzer is None:
            self._analyzer = self._extend(self.parent.analyzer if self.parent else Analyzer())
        return self._analyzer

    def _extend(self, outer: Analyzer) -> Analyzer:
        owner = self.owner
        if isinstance(owner, IfThenElse | Call | While | AssertStmt):
            return outer.assuming(owner.children()[0], self.holds)  # type: ignore[arg-type]
        inner = outer.fork()
        match owner:
            case For():
                inner.bind(owner.loop_var, Range(owner.min, owner.extent))
            case LetStmt() | Let() if owner.var.dtype is not HANDLE and not outer.is_pure(
                owner.value
            ):
                inner.bind_loaded(owner.var)
            case LetStmt() | Let():
                inner.bind(owner.var, owner.value)
            case BlockRealize():
                inner = inner.assuming(owner.predicate)
                for var, value in owner.bindings.items():
                    inner.bind(var, value)
            case PrimFunc():
                sizes = {var for b in owner.buffers for n in b.shape for var in walk(n, Var)}
                numbers = set(owner.params) - sizes
                inner.is_size = lambda var: var not in numbers
                root = owner.body.block if isinstance(owner.body, BlockRealize) else None
                for buffer in (*owner.buffers, *(root.alloc_buffers if root else ())):
                    for extent in buffer.shape:
                        inner.assume_nonnegative(inner.poly(extent))
        return inner


def scoped_nodes(root: Node, scope: Scope, kind: type = Stmt) -> Iterator[tuple[Any, Scope]]:
    """`root` and the nodes that it reaches through nodes of `kind`, each with its scope.

    They come in program order. An expression that is shared comes once for each scope.
    """
    stack = [(root, scope)]
    seen = set()
    while stack:
        current, scope = stack.pop()
        if (id(current), scope) not in seen:
            seen.add((id(current), scope))
            yield current, scope
            for child in current.children()[::-1]:
                if isinstance(child, kind):
                    stack.append((child, scope.of_child(current, child)))


def rewrite_in_scope(root: Any, scope: Scope, change: Callable[[Any, Any, Scope], Any]) -> Any:
    """Rewrite children before parents. `change(old, new, scope)` returns a replacement or None.

    `new` is `old` with its children rewritten; the scope's analyzer speaks of `old`.
    """
    done: dict[tuple[Node, Scope], Node] = {}

    def visit(old: Node, scope: Scope) -> Node:
        if isinstance(old, Buffer):
            return old
        new = done.get((old, scope))
        if new is None:
            new = old.map_children(lambda child: visit(child, scope.of_child(old, child)))
            replacement = change(old, new, scope)
            new = done[old, scope] = new if replacement is None else replacement
        return new

    return visit(root, scope)
