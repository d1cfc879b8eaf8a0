"""Reductions: sum, product, minimum and maximum over reduction axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidValueError
from tensormill.ir import Binds, node
from tensormill.schedule.stage import Reduction
from tensormill.tir import IterVar, PrimExpr, Range, Var, op


@node
class Reduce(PrimExpr):
    """`source` combined over every point of `axis`. It must be the whole body of a compute."""

    combiner: type
    source: PrimExpr
    axis: Binds[tuple[IterVar, ...]]

    def result_type(self) -> DataType:
        return self.source.dtype

    @property
    def identity(self) -> PrimExpr:
        return Reduction(self.combiner, self.source).identity


def reduce_axis(dom: tuple[Any, Any], name: str = "rv") -> IterVar:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`."""
    start, stop = op.matched(*dom)
    return IterVar(Range(start, stop - start), Var(name, start.dtype), IterVar.CommReduce)


def _reducer(combiner: type[tir.BinaryOp]) -> Callable[..., PrimExpr]:
    def reduce(expr: Any, axis: IterVar | Sequence[IterVar]) -> PrimExpr:
        axes = tuple(axis) if isinstance(axis, Iterable) else (axis,)
        if not all(isinstance(each, IterVar) and each.is_reduction for each in axes):
            raise InvalidValueError("a reduction runs over axes that reduce_axis made")
        if len({each.var for each in axes}) != len(axes):
            raise InvalidValueError("a reduction names one of its axes twice")
        return Reduce(combiner, op.convert(expr), axes) if axes else op.convert(expr)

    return reduce


sum = _reducer(tir.Add)
prod = _reducer(tir.Mul)
min = _reducer(tir.Min)
max = _reducer(tir.Max)
