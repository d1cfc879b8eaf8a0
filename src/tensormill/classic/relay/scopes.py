"""The order in which a graph is computed, and the branch or body in which each part is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tensormill.classic.relay.expr import Call, Expr, Function, If, Let, Var
from tensormill.ir import Node
from tensormill.ir.rewriting import children_first

# A function and 0, an If and the place of a branch among its parts, or None for the outermost.
Scope = tuple[Expr, int] | None


def parts(expr: Any) -> Sequence[Any]:
    """The expressions directly below `expr`, without types, attributes and operators."""
    if isinstance(expr, Call):
        return (expr.op, *expr.args) if isinstance(expr.op, Node) else expr.args
    if isinstance(expr, Function):
        return *expr.params, expr.body
    return () if isinstance(expr, Var) else expr.children()


def post_order(root: Any) -> Iterator[Any]:
    """Each distinct expression at or below `root`, after its parts."""
    return children_first(root, parts)


class Placement:
    """Each expression goes in the innermost scope that holds all of its uses.

    The variable of a `Let` comes just after its value, and `lets` leads from it to the `Let`.
    What `is_given` counts as a leaf.
    """

    def __init__(self, root: Any, is_given: Any = lambda expr: False) -> None:
        self._is_given = is_given
        self.lets: dict[Any, Let] = {}
        self._outer: dict[Scope, Scope] = {}
        self._depth: dict[Scope, int] = {None: 0}
        needs: dict[int, Sequence[Any]] = {}
        self.order: list[Any] = list(
            children_first(root, lambda x: needs.setdefault(id(x), self._needs(x)))
        )
        homes: dict[int, Scope] = {id(root): None}
        self._members: dict[Scope, list[Any]] = defaultdict(list)
        for expr in reversed(self.order):
            self._members[home := homes[id(expr)]].append(expr)
            for position, part in enumerate(needs[id(expr)]):
                scope = home
                if isinstance(expr, Function) or (isinstance(expr, If) and position):
                    scope = expr, position
                    self._outer[scope], self._depth[scope] = home, self._depth[home] + 1
                homes[id(part)] = self._common(scope, homes.get(id(part), scope))

    def members(self, scope: Scope) -> Sequence[Any]:
        return self._members[scope][::-1]

    def _needs(self, expr: Any) -> Sequence[Any]:
        if self._is_given(expr):
            return ()
        if isinstance(expr, Let):
            self.lets[expr.var] = expr
            return expr.var, expr.body
        if isinstance(expr, Var):
            return (self.lets[expr].value,) if expr in self.lets else ()
        return (expr.body,) if isinstance(expr, Function) else parts(expr)

    def _common(self, a: Scope, b: Scope) -> Scope:
        while a != b:
            a, b = (self._outer[a], b) if self._depth[a] > self._depth[b] else (a, self._outer[b])
        return a
