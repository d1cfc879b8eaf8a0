"""Replacing what a pattern matches, or moving it into a function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.classic.relay import expr as e
from tensormill.classic.relay.dataflow_pattern import patterns as p
from tensormill.classic.relay.rewriting import is_group, outlined, rewritten
from tensormill.classic.relay.scopes import parts
from tensormill.classic.relay.transform.infer_type import typed
from tensormill.ir import IRModule, Op, structural_equal
from tensormill.ir.rewriting import children_first

_MOST_ROUNDS = 100
_STRUCTURES = (
    p.CallPattern,
    p.TuplePattern,
    p.TupleGetItemPattern,
    p.IfPattern,
    p.LetPattern,
    p.FunctionPattern,
)


class DFPatternCallback:
    """A subclass sets `self.pattern` and overrides `callback`. Types are there when asked for."""

    pattern: p.DFPattern
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def rewrite(self, expr: Any) -> Any:
        return rewrite(self, expr)

    def callback(self, pre: Any, post: Any, node_map: Mapping[p.DFPattern, Sequence[Any]]) -> Any:
        """`post` is `pre` with its operands rewritten, and `node_map` is of the parts of `post`."""
        raise InvalidTypeError(
            f"{type(self).__name__} needs a method callback(pre, post, node_map)"
        )


class _Match(NamedTuple):
    found: p.Matches
    members: list[Any]  # parts first


def _members(found: p.Matches) -> list[Any]:
    paths = {each.path for each in found if isinstance(each, p.DominatorPattern)}
    inner = (each for each in found if isinstance(each, _STRUCTURES) or each in paths)
    return list(dict.fromkeys(expr for each in inner for expr in found[each]))


def _matches(
    pattern: p.DFPattern, root: Any, overlaps: bool, check: Any = None
) -> dict[Any, _Match]:
    """From the result backward. Unless it `overlaps`, only its result is used outside a match."""
    order = list(children_first(root, lambda x: () if x is not root and is_group(x) else parts(x)))
    users, taken, matches = defaultdict(set), set(), {}
    for expr in order:
        for part in parts(expr):
            users[part].add(expr)
    for expr in reversed(order):
        for found in () if expr in taken else pattern.ways(expr, {}):
            members = _members(found)
            is_whole = all(users[x].issubset(members) for x in members if x is not expr)
            if (overlaps or is_whole) and (check is None or check(expr)):
                matches[expr] = _Match(found, members)
                taken.update(members)
                break
    return matches


def rewrite(callbacks: Any, expr: Any, mod: IRModule | None = None) -> Any:
    """Apply the callbacks in turn until nothing changes."""
    todo = [callbacks] if isinstance(callbacks, DFPatternCallback) else list(callbacks)
    expr = e.Expr.coerce(expr)
    for _ in range(_MOST_ROUNDS):
        before = expr
        for callback in list(todo):
            if callback.require_type and isinstance(expr, e.Function):
                expr = typed(IRModule.from_expr(expr, mod.functions if mod else None))["main"]
            old, expr = expr, _rewritten_once(callback, expr)
            if callback.rewrite_once and expr is not old:
                todo.remove(callback)
        if structural_equal(before, expr):
            return expr
    hint = "a callback whose result matches its own pattern needs rewrite_once=True"
    raise InvalidValueError(f"the graph still changes after {_MOST_ROUNDS} rounds", hint=hint)


def _rewritten_once(callback: DFPatternCallback, root: Any) -> Any:
    matches = _matches(callback.pattern, root, overlaps=True)
    done: dict[Any, Any] = {}

    def replaced(post: Any, pre: Any) -> Any:
        if pre not in matches:
            return None
        done[pre] = post
        found = matches[pre].found
        node_map = {each: [done.get(x, x) for x in exprs] for each, exprs in found.items()}
        return callback.callback(pre, post, node_map)

    return rewritten(root, replaced, done)


def partition(
    pattern: p.DFPattern,
    expr: Any,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Any], bool] | None = None,
) -> Any:
    """Put a call of a new function, which has `attrs`, in the place of each match."""
    root = e.Expr.coerce(expr)
    done: dict[Any, Any] = {}
    matches = _matches(pattern, root, False, check)
    numbers = {result: number for number, result in enumerate(matches)}

    def moved(new: Any, old: Any) -> Any:
        if old not in matches or not matches[old].members:
            return None
        found, members = matches[old]
        # A constant that the pattern asks for stays inside.
        fixed = (x for x in found if isinstance(x, p.ConstantPattern | p.ExprPattern))
        inside = {
            *members,
            *(x for each in fixed for x in found[each] if isinstance(x, e.Constant)),
        }
        used = dict.fromkeys(children_first(old, lambda x: parts(x) if x in inside else ()))
        inputs = [x for x in used if x not in inside]
        origin = {"PartitionedFromPattern": "".join(f"{_label(x)}_" for x in members)}
        name = f"FunctionVar_{numbers[old]}_{{}}"
        func = outlined(old, inputs, name, {**origin, **(attrs or {})})
        return e.Call(func, tuple(done.get(x, x) for x in inputs), span=old.span)

    return rewritten(root, moved, done)


def _label(expr: Any) -> str:
    if isinstance(expr, e.Call):
        return expr.op.name if isinstance(expr.op, Op) else "FunctionCall"
    return type(expr).__name__ + str(getattr(expr, "index", ""))
