"""Group operators into primitive functions, by their `OpPattern`.

This is Relay's view of fusion, for passes and back ends that work on it. The build opens the
groups again and fuses by its own rules, which know the target.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tensormill.classic.relay import expr as e
from tensormill.classic.relay.op.table import PATTERN, OpPattern
from tensormill.classic.relay.reader import has_effect
from tensormill.classic.relay.rewriting import is_group, outlined, rewritten
from tensormill.classic.relay.scopes import parts
from tensormill.classic.relay.transform.infer_type import builtin_pass
from tensormill.ir import Op, structural_equal
from tensormill.ir.rewriting import children_first
from tensormill.ir.transform import Pass, PassContext

_ANCHOR = OpPattern.OUT_ELEMWISE_FUSABLE


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """At level 0 each operator is a group of its own. -1 takes the level of the context."""

    def change(func: e.Function) -> e.Function:
        level = PassContext.current().opt_level if fuse_opt_level < 0 else fuse_opt_level
        order = list(children_first(func, lambda x: () if is_group(x) else parts(x)))
        return _with_groups(func, _groups(order, level > 0))

    return builtin_pass("FuseOps", 0, change)


def _pattern(expr: Any) -> Any:
    """None for what is in no group."""
    match expr:
        case e.Call(op=Op() as op) if not has_effect(expr):
            return op.get_attr(PATTERN) if op.has_attr(PATTERN) else OpPattern.OPAQUE
        case e.TupleGetItem(e.Call() as call) if _pattern(call) == OpPattern.INJECTIVE:
            return OpPattern.INJECTIVE
    return OpPattern.TUPLE if isinstance(expr, e.Tuple) else None


def _groups(order: list[Any], fuses: bool) -> dict[Any, list[Any]]:
    """The members of each group, by its result. An operator joins the group of all of its users."""
    patterns = {expr: _pattern(expr) for expr in order}
    users = defaultdict(list)
    follows_anchor: set[Any] = set()
    for expr in order:
        for part in parts(expr):
            users[part].append(expr)
        is_light = patterns[expr] in (OpPattern.ELEMWISE, OpPattern.BROADCAST)
        if patterns[expr] == _ANCHOR or (is_light and follows_anchor.intersection(parts(expr))):
            follows_anchor.add(expr)
    results: dict[Any, Any] = {}
    heaviest: dict[Any, int] = {}  # of the patterns from each member to the result of its group
    anchored = set()
    groups: dict[Any, list[Any]] = defaultdict(list)
    for expr in (x for x in reversed(order) if patterns[x] is not None):
        pattern, (result, *others) = patterns[expr], {results.get(user) for user in users[expr]}
        joins = fuses and result is not None and not others
        later = max(heaviest[user] for user in users[expr]) if joins else OpPattern.ELEMWISE
        if expr in follows_anchor:
            joins &= later <= OpPattern.BROADCAST and _has_one_shape(expr, result)
            joins &= pattern != _ANCHOR or result not in anchored
        elif pattern == OpPattern.TUPLE:
            joins &= later <= OpPattern.INJECTIVE
        else:
            joins &= pattern <= OpPattern.INJECTIVE and later <= OpPattern.COMM_REDUCE
        if joins or pattern != OpPattern.TUPLE:
            results[expr] = result if joins else expr
            own = OpPattern.INJECTIVE if pattern == OpPattern.TUPLE else pattern
            heaviest[expr] = max(own, later) if joins else own
            groups[results[expr]].insert(0, expr)
            anchored.update([results[expr]] * (pattern == _ANCHOR))
    return groups


def _has_one_shape(a: Any, b: Any) -> bool:
    first, second = (getattr(getattr(x, "checked_type", None), "shape", None) for x in (a, b))
    return first is not None and structural_equal(first, second)


def _with_groups(func: e.Function, groups: dict[Any, list[Any]]) -> e.Function:
    done: dict[Any, Any] = {}

    def grouped(new: Any, old: Any) -> Any:
        if old not in groups:
            return None
        used = dict.fromkeys(part for member in groups[old] for part in parts(member))
        inputs = [x for x in used if x not in groups[old] and not _is_number(x)]
        primitive = outlined(old, inputs, "p{}", {"Primitive": 1})
        return e.Call(primitive, tuple(done[x] for x in inputs), span=old.span)

    return rewritten(func, grouped, done, is_group)


def _is_number(expr: Any) -> bool:
    return isinstance(expr, e.Constant) and expr.array.ndim == 0
