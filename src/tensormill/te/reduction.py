"""Reductions: the built-in ones, and those that `comm_reducer` makes from a combining function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.ir import Binds, Node, node, structural_equal, substitute
from tensormill.ir.printer import Printer, Text, expression
from tensormill.schedule.block_axes import Reduction
from tensormill.tir import IterVar, PrimExpr, Range, Var, op
from tensormill.tir.arith import Analyzer

_BUILT_IN = (tir.Add, tir.Mul, tir.Min, tir.Max, tir.And, tir.Or)


@internal("built_in")
@node
class CommReducer(Node):
    """How two tuples of values combine into one, and the tuple that changes nothing."""

    lhs: Binds[tuple[Var, ...]]
    rhs: Binds[tuple[Var, ...]]
    result: tuple[PrimExpr, ...]
    identity_element: tuple[PrimExpr, ...]

    def __call__(self, a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> list[PrimExpr]:
        operands = dict(zip((*self.lhs, *self.rhs), (*a, *b)))
        return [substitute(each, operands) for each in self.result]

    @property
    def built_in(self) -> type[tir.BinaryOp] | None:
        """The node class, if this is no more than a sum, a product, a minimum or the like."""
        result = self.result[0]
        if len(self.result) > 1 or not isinstance(result, _BUILT_IN):
            return None
        is_plain = result.a is self.lhs[0] and result.b is self.rhs[0]
        neutral = Reduction(type(result), result).identity
        is_neutral = structural_equal(neutral, self.identity_element[0])
        return type(result) if is_plain and is_neutral else None


@expression.register
def _(combiner: CommReducer, p: Printer) -> str:
    with p.scope():
        names = ", ".join(p.name(var, var.name) for var in (*combiner.lhs, *combiner.rhs))
        function = Text(f"lambda {names}: {p.text(list(combiner.result))}")
    return p.call("T.comm_reducer", function, list(combiner.identity_element))


@internal("start step")
@node
class Reduce(PrimExpr):
    """Item `value_index` of `source`, combined over the points of `axis` where `condition` holds.

    It must be the whole body of a compute.
    """

    combiner: CommReducer
    source: tuple[PrimExpr, ...]
    axis: Binds[tuple[IterVar, ...]]
    condition: PrimExpr
    value_index: int = 0
    init: tuple[PrimExpr, ...] = ()

    def result_type(self) -> DataType:
        return self.source[self.value_index].dtype

    @property
    def start(self) -> tuple[PrimExpr, ...]:
        """The totals before the first step."""
        return self.init or self.combiner.identity_element

    def step(self, totals: Sequence[PrimExpr]) -> list[PrimExpr]:
        """The totals after one more point."""
        if self.combiner.built_in:  # this form stays a reduction that a schedule can factor
            term = op.if_then_else(self.condition, self.source[0], *self.combiner.identity_element)
            return self.combiner(totals, [term])
        combined = self.combiner(totals, self.source)
        return [op.if_then_else(self.condition, new, old) for new, old in zip(combined, totals)]


def reduce_axis(dom: Sequence[Any] | Range, name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`. These may depend on other axes."""
    span = _as_range(dom, name)
    return IterVar(span, Var(name, span.extent.dtype), IterVar.CommReduce)


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """The index of a thread, such as "threadIdx.x". Its extent may be left until it is bound."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if not tag:
        raise InvalidValueError('a thread axis needs a tag, such as "threadIdx.x"')
    span = _as_range((0, 0) if dom is None else dom, tag)
    return IterVar(span, Var(name or tag, span.extent.dtype), IterVar.ThreadIndex, tag)


def _as_range(dom: Any, name: str) -> Range:
    if isinstance(dom, Range):
        return dom
    if not isinstance(dom, Sequence) or len(dom) != 2:
        raise InvalidTypeError(f"the range of {name!r} must be a pair (start, stop)")
    start, stop = op.matched(*dom)
    if not start.dtype.is_integer:
        raise InvalidTypeError(f"the range of {name!r} must be integers, not {start.dtype}")
    return Range(start, stop if op.is_const(start, 0) else Analyzer().simplify(stop - start))


class Reducer:
    """`reducer(expr, axis, where, init)` reduces; `reducer(a, b, ...)` combines its operands."""

    def __init__(self, fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str):
        self._fcombine, self._fidentity, self.__name__ = fcombine, fidentity, name
        self._combiner = functools.cache(self._make_combiner)

    def __call__(self, expr: Any, *more: Any, **named: Any) -> Any:
        if named or not more or isinstance(more[0], IterVar | list | tuple):
            return self._reduce(expr, *more, **named)
        return functools.reduce(self._fcombine, more, expr)

    def _reduce(self, expr: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
        axes = tuple(axis) if isinstance(axis, Iterable) else (axis,)
        if not all(isinstance(each, IterVar) and each.is_reduction for each in axes):
            raise InvalidValueError(f"{self.__name__} runs over axes that reduce_axis made")
        if len({each.var for each in axes}) != len(axes):
            raise InvalidValueError(f"{self.__name__} names one of its axes twice")
        is_tuple = isinstance(expr, list | tuple)
        source = tuple(map(op.convert, expr if is_tuple else [expr]))
        dtypes = tuple(each.dtype for each in source)
        condition = op.convert(True if where is None else where)
        if not condition.dtype.is_bool:
            raise InvalidTypeError(f"`where` must be a condition, not {condition.dtype}")
        start = () if init is None else self._of_dtypes(init, dtypes, "`init`")
        results = source
        if axes or start or where is not None:
            first = Reduce(self._combiner(dtypes, is_tuple), source, axes, condition, 0, start)
            results = (first, *(first.replace(value_index=at) for at in range(1, len(source))))
        return results if is_tuple else results[0]

    def _make_combiner(self, dtypes: tuple[DataType, ...], is_tuple: bool) -> CommReducer:
        lhs, rhs = (
            tuple(Var(f"{side}_{at}", dtype) for at, dtype in enumerate(dtypes)) for side in "xy"
        )
        result = self._fcombine(lhs, rhs) if is_tuple else self._fcombine(lhs[0], rhs[0])
        return CommReducer(
            lhs,
            rhs,
            self._of_dtypes(result, dtypes, "the result"),
            self._of_dtypes(self._fidentity(*dtypes), dtypes, "the identity"),
        )

    def _of_dtypes(self, given: Any, dtypes: Sequence[DataType], what: str) -> tuple[PrimExpr, ...]:
        items = given if isinstance(given, list | tuple) else [given]
        if len(items) == len(dtypes):
            values = tuple(map(_as_total, items, dtypes))
            if all(value.dtype is dtype for value, dtype in zip(values, dtypes)):
                return values
        found = ", ".join(op.convert(item).dtype for item in items)
        raise InvalidTypeError(
            f"{what} of {self.__name__} must be ({', '.join(dtypes)}), not ({found})"
        )


def _as_total(value: Any, dtype: DataType) -> PrimExpr:
    """`value` as an expression; a Python number takes `dtype` if it can."""
    is_number = type(value) in (int, float)
    return op.matched(Var("total", dtype), value)[1] if is_number else op.convert(value)


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reducer from a commutative, associative `fcombine(x, y)` and `fidentity(*dtypes)`.

    To reduce several values together, both functions work on tuples.
    """
    return Reducer(fcombine, fidentity, name)


def _built_in(kind: type[tir.BinaryOp], combine: Callable[..., PrimExpr], name: str) -> Reducer:
    def identity(dtype: DataType) -> PrimExpr:
        return Reduction(kind, Var("term", dtype)).identity

    return Reducer(combine, identity, name)


sum = _built_in(tir.Add, op.add, "sum")
prod = _built_in(tir.Mul, op.multiply, "prod")
min = _built_in(tir.Min, op.min, "min")
max = _built_in(tir.Max, op.max, "max")
every = _built_in(tir.And, op.all, "all")
some = _built_in(tir.Or, op.any, "any")
