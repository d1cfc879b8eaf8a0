"""Visitors and mutators as classes: define `visit_for_`, `visit_buffer_load_` and so on.

A method that a class does not define goes on into the node's parts, and `super()` can ask for that.
"""

from __future__ import annotations

import re
from typing import Any, TypeVar

from tensormill.base.errors import InvalidTypeError, did_you_mean
from tensormill.ir.nodes import NODE_CLASSES
from tensormill.tir.expr import PrimExpr
from tensormill.tir.stmt import Stmt
from tensormill.tir.stmt_functor import map_parts, parts, replacement_for

__all__ = ["PyStmtExprMutator", "PyStmtExprVisitor", "mutator", "visitor"]

C = TypeVar("C", bound=type)


def _method_name(kind: type) -> str:
    return f"visit_{re.sub('(?<=[a-z])(?=[A-Z])', '_', kind.__name__).lower()}_"


_METHODS = {
    _method_name(kind) for kind in NODE_CLASSES.values() if issubclass(kind, Stmt | PrimExpr)
}


class _Functor:
    def _dispatch(self, node: Any) -> Any:
        # A SizeVar is a Var, so the most specific method that the class itself defines wins.
        for kind in type(node).__mro__:
            method = getattr(type(self), _method_name(kind), _descend)
            if method is not _descend:
                return method(self, node)
        return _descend(self, node)

    def _visit_part(self, part: Any) -> Any:
        return self.visit_stmt(part) if isinstance(part, Stmt) else self.visit_expr(part)

    def _visit_parts(self, node: Any) -> Any:
        for part in parts(node):
            self._visit_part(part)

    def visit_stmt(self, stmt: Stmt) -> Any:
        return self._dispatch(stmt)

    def visit_expr(self, expr: PrimExpr) -> Any:
        return self._dispatch(expr)


def _descend(functor: _Functor, node: Any) -> Any:
    return functor._visit_parts(node)


for _name in _METHODS:
    setattr(_Functor, _name, _descend)


class PyStmtExprVisitor(_Functor):
    """Looks at a tree."""


class PyStmtExprMutator(_Functor):
    """Rebuilds a tree. Each method returns what replaces its node."""

    def _dispatch(self, node: Any) -> Any:
        return replacement_for(node, _Functor._dispatch(self, node))

    def _visit_parts(self, node: Any) -> Any:
        return map_parts(node, self._visit_part)


def visitor(cls: C) -> C:
    """Check that each `visit_..._` method of a class is for a node that exists."""
    if not issubclass(cls, _Functor):
        raise InvalidTypeError(
            f"{cls.__name__} must derive from PyStmtExprVisitor or PyStmtExprMutator"
        )
    for name in vars(cls):
        if re.fullmatch(r"visit_\w+_", name) and name not in _METHODS:
            raise InvalidTypeError(
                f"{cls.__name__}.{name} would never be called", hint=did_you_mean(name, _METHODS)
            )
    return cls


mutator = visitor
