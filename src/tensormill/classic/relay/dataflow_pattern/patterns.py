"""Patterns over Relay's graphs.

A pattern that is used twice must match the same expression twice, and the operands of `add` and
`multiply` match in either order. `ways` yields each way to match, so a later failure backtracks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.base.surface import internal
from tensormill.classic.relay import expr as e
from tensormill.classic.relay.attrs import plain
from tensormill.classic.relay.op.table import is_call_of
from tensormill.classic.relay.scopes import parts
from tensormill.classic.relay.ty import TensorType, Type
from tensormill.ir import Op, structural_equal

# What each pattern has matched, parts first. Only those in a dominator's path match several.
Matches = Mapping["DFPattern", tuple[Any, ...]]


@internal("accepts own_ways ways")
class DFPattern:
    def ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        if self in found:
            yield from [found] * (found[self][-1] == expr)
        else:
            yield from ({**way, self: (expr,)} for way in self.own_ways(expr, found))

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        yield from [found] * self.accepts(expr)

    def accepts(self, expr: Any) -> bool:
        raise NotImplementedError

    def match(self, expr: Any) -> bool:
        return any(True for _ in self.ways(e.Expr.coerce(expr), {}))

    def partition(self, expr: Any, attrs: Any = None, check: Any = None) -> Any:
        return e.later_module("dataflow_pattern.replacing").partition(self, expr, attrs, check)

    def __call__(self, *args: Any) -> CallPattern:
        """`pattern(None)` takes any arguments."""
        return CallPattern(self, None if args == (None,) else args)

    def __or__(self, other: DFPattern) -> AltPattern:
        return AltPattern(self, other)

    def __add__(self, other: DFPattern) -> CallPattern:
        return is_op("add")(self, other)

    def __sub__(self, other: DFPattern) -> CallPattern:
        return is_op("subtract")(self, other)

    def __mul__(self, other: DFPattern) -> CallPattern:
        return is_op("multiply")(self, other)

    def __truediv__(self, other: DFPattern) -> CallPattern:
        return is_op("divide")(self, other)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> AltPattern:
        return self | option_constructor(self)

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> DFPattern:
        return has_type(ttype, self)

    def has_dtype(self, dtype: str) -> DFPattern:
        return has_dtype(dtype, self)

    def has_shape(self, shape: Sequence[Any]) -> DFPattern:
        return has_shape(shape, self)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DominatorPattern:
        return DominatorPattern(parent, path or wildcard(), self)


def _each(
    patterns: Sequence[Any] | None, exprs: Sequence[Any], found: Matches
) -> Iterator[Matches]:
    """None matches any expressions, or any one."""
    if patterns is None or len(patterns) == len(exprs) == 0:
        yield found
    elif len(patterns) == len(exprs):
        if not isinstance(first := patterns[0], DFPattern | None):
            hint = "is_expr(x) matches what is equal to x"
            raise InvalidTypeError(f"a {type(first).__name__} is not a pattern", hint=hint)
        for way in first.ways(exprs[0], found) if first else [found]:
            yield from _each(patterns[1:], exprs[1:], way)


@dataclass(frozen=True, eq=False)
class WildcardPattern(DFPattern):
    def accepts(self, expr: Any) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class ExprPattern(DFPattern):
    expr: Any

    def accepts(self, expr: Any) -> bool:
        return structural_equal(self.expr, expr)


@dataclass(frozen=True, eq=False)
class VarPattern(DFPattern):
    name_hint: str = ""

    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, e.Var) and self.name_hint in ("", expr.name_hint)


@dataclass(frozen=True, eq=False)
class ConstantPattern(DFPattern):
    def accepts(self, expr: Any) -> bool:
        return isinstance(expr, e.Constant)


@dataclass(frozen=True, eq=False)
class CallPattern(DFPattern):
    op: DFPattern
    args: Sequence[DFPattern] | None

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        for way in self.op.ways(expr.op, found) if isinstance(expr, e.Call) else ():
            yield from _each(self.args, expr.args, way)
            if is_call_of(expr, "add", "multiply"):
                yield from _each(self.args, expr.args[::-1], way)


@dataclass(frozen=True, eq=False)
class TuplePattern(DFPattern):
    fields: Sequence[DFPattern] | None

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        if isinstance(expr, e.Tuple):
            yield from _each(self.fields, expr.fields, found)


@dataclass(frozen=True, eq=False)
class TupleGetItemPattern(DFPattern):
    tuple_value: DFPattern
    index: int | None = None

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        if isinstance(expr, e.TupleGetItem) and self.index in (None, -1, expr.index):
            yield from self.tuple_value.ways(expr.tuple_value, found)


@dataclass(frozen=True, eq=False)
class FunctionPattern(DFPattern):
    params: Sequence[DFPattern] | None
    body: DFPattern

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        for way in _each(self.params, expr.params, found) if isinstance(expr, e.Function) else ():
            yield from self.body.ways(expr.body, way)


@dataclass(frozen=True, eq=False)
class IfPattern(DFPattern):
    cond: DFPattern
    true_branch: DFPattern
    false_branch: DFPattern

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        if isinstance(expr, e.If):
            yield from _each((self.cond, self.true_branch, self.false_branch), parts(expr), found)


@dataclass(frozen=True, eq=False)
class LetPattern(DFPattern):
    var: DFPattern
    value: DFPattern
    body: DFPattern

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        if isinstance(expr, e.Let):
            yield from _each((self.var, self.value, self.body), parts(expr), found)


@dataclass(frozen=True, eq=False)
class AltPattern(DFPattern):
    left: DFPattern
    right: DFPattern

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        yield from self.left.ways(expr, found)
        yield from self.right.ways(expr, found)


@dataclass(frozen=True, eq=False)
class AttrPattern(DFPattern):
    """The attributes are those of a call, of a function, or of an operator in the registry."""

    pattern: DFPattern
    attrs: Mapping[str, Any]

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        own = dict(getattr(expr, "attrs", None) or {})
        lookup = expr.get_attr if isinstance(expr, Op) else own.get
        if all(lookup(key) == plain(value) for key, value in self.attrs.items()):
            yield from self.pattern.ways(expr, found)


@dataclass(frozen=True, eq=False)
class TypePattern(DFPattern):
    pattern: DFPattern
    is_wanted: Callable[[Type], bool]

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        for way in self.pattern.ways(expr, found) if isinstance(expr, e.Expr) else ():
            yield from [way] * self.is_wanted(expr.checked_type)


@dataclass(frozen=True, eq=False)
class DominatorPattern(DFPattern):
    """`child`, every path from which leads back through `path` to one `parent`, or to a leaf."""

    parent: DFPattern
    path: DFPattern
    child: DFPattern

    def own_ways(self, expr: Any, found: Matches) -> Iterator[Matches]:
        for way in self.child.ways(expr, found):
            between: dict[Any, None] = {}
            starts, todo = {}, list(parts(expr))
            while todo:
                part = todo.pop()
                if (start := next(self.parent.ways(part, way), None)) is not None:
                    starts[part] = start
                elif part not in between and not isinstance(part, e.Var | e.Constant):
                    between[part] = None
                    todo += parts(part)
                    if not self.path.match(part):
                        return
            if len(starts) == 1:
                yield {**starts.popitem()[1], self.path: tuple(between)[::-1]}


wildcard, is_expr, is_var, is_constant = WildcardPattern, ExprPattern, VarPattern, ConstantPattern
is_tuple, is_tuple_get_item = TuplePattern, TupleGetItemPattern
is_if, is_let, dominates = IfPattern, LetPattern, DominatorPattern


def is_op(op_name: str) -> ExprPattern:
    return ExprPattern(Op.get(op_name))


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> DFPattern:
    return AttrPattern(pattern or wildcard(), attrs)


def has_type(ttype: Type, pattern: DFPattern | None = None) -> DFPattern:
    return TypePattern(pattern or wildcard(), lambda found: found == ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    return TypePattern(pattern or wildcard(), lambda found: getattr(found, "dtype", "") == dtype)


def has_shape(shape: Sequence[Any], pattern: DFPattern | None = None) -> DFPattern:
    def has_it(found: Type) -> bool:
        return isinstance(found, TensorType) and found == TensorType(tuple(shape), found.dtype)

    return TypePattern(pattern or wildcard(), has_it)


def match(pattern: DFPattern, expr: Any) -> bool:
    return pattern.match(expr)
