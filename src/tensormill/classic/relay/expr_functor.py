"""Visitors and mutators for users to subclass. Each expression is visited once."""

from __future__ import annotations

import sys
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.classic.relay import expr as e
from tensormill.ir import GlobalVar, Op

_METHODS = {
    e.Call: "visit_call",
    e.Var: "visit_var",
    e.Constant: "visit_constant",
    e.Tuple: "visit_tuple",
    e.TupleGetItem: "visit_tuple_getitem",
    e.Function: "visit_function",
    e.Let: "visit_let",
    e.If: "visit_if",
    GlobalVar: "visit_global_var",
}
# A user's methods recurse along the graph, so each level that is entered lends Python's limit the
# frames that it may take. Beyond the last level a visitor is taken to be in an endless loop.
_FRAMES_PER_LEVEL, _LAST_LEVEL = 8, 20_000


class ExprFunctor:
    _level = 0

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        expr = expr if isinstance(expr, Op) else e.Expr.coerce(expr)
        if not hasattr(self, "memo_map"):
            raise InvalidTypeError(f"{type(self).__name__}.__init__ must call super().__init__()")
        if expr not in self.memo_map:
            lent = _FRAMES_PER_LEVEL * (self._level < _LAST_LEVEL)
            self._level += 1
            sys.setrecursionlimit(sys.getrecursionlimit() + lent)
            try:
                self.memo_map[expr] = getattr(self, _METHODS.get(type(expr), "visit_op"))(expr)
            finally:
                self._level -= 1
                sys.setrecursionlimit(sys.getrecursionlimit() - lent)
        return self.memo_map[expr]

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.values() or name == "visit_op":
            raise NotImplementedError(f"{type(self).__name__} has no {name}")
        raise AttributeError(f"{type(self).__name__} has no {name!r}")


class ExprVisitor(ExprFunctor):
    """Each method visits the parts of its expression."""

    def _visit_each(self, *parts: Any) -> None:
        for part in parts:
            self.visit(part)

    def visit_call(self, call: e.Call) -> None:
        self._visit_each(call.op, *call.args)

    def visit_tuple(self, tup: e.Tuple) -> None:
        self._visit_each(*tup.fields)

    def visit_tuple_getitem(self, t: e.TupleGetItem) -> None:
        self.visit(t.tuple_value)

    def visit_function(self, fn: e.Function) -> None:
        self._visit_each(*fn.params, fn.body)

    def visit_let(self, let: e.Let) -> None:
        self._visit_each(let.var, let.value, let.body)

    def visit_if(self, i: e.If) -> None:
        self._visit_each(i.cond, i.true_branch, i.false_branch)

    def visit_var(self, leaf: Any) -> None:
        pass

    visit_constant = visit_global_var = visit_op = visit_var


class ExprMutator(ExprFunctor):
    """Each method gives its expression with the parts visited; itself, if none changed."""

    def _with_parts(self, expr: Any, **parts: Any) -> Any:
        changes = {}
        for name, old in parts.items():
            new = tuple([self.visit(x) for x in old]) if type(old) is tuple else self.visit(old)
            if new != old:
                changes[name] = new
        return expr.replace(**changes) if changes else expr

    def visit_call(self, call: e.Call) -> Any:
        return self._with_parts(call, op=call.op, args=call.args)

    def visit_tuple(self, tup: e.Tuple) -> Any:
        return self._with_parts(tup, fields=tup.fields)

    def visit_tuple_getitem(self, op: e.TupleGetItem) -> Any:
        return self._with_parts(op, tuple_value=op.tuple_value)

    def visit_function(self, fn: e.Function) -> Any:
        return self._with_parts(fn, params=fn.params, body=fn.body)

    def visit_let(self, let: e.Let) -> Any:
        return self._with_parts(let, var=let.var, value=let.value, body=let.body)

    def visit_if(self, ite: e.If) -> Any:
        branches = {"true_branch": ite.true_branch, "false_branch": ite.false_branch}
        return self._with_parts(ite, cond=ite.cond, **branches)

    def visit_var(self, leaf: Any) -> Any:
        return leaf

    visit_constant = visit_global_var = visit_op = visit_var
