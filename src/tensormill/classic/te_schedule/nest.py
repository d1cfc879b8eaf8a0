"""The loops of one stage, once it is known which part of its tensor they compute."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from tensormill.classic.te_schedule import relations
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.relations import Interval
from tensormill.classic.te_schedule.stage import IterVarAttr, Stage
from tensormill.ir import substitute, walk
from tensormill.te import Operation
from tensormill.tir import IterVar, PrimExpr, Range, Var, op
from tensormill.tir.arith import Analyzer, Poly


@dataclass(frozen=True, eq=False)
class Loop:
    """It counts from 0. An axis may serve several stages, so a loop has its own variable."""

    axis: IterVar
    var: Var
    extent: PrimExpr
    attr: IterVarAttr

    @property
    def thread_tag(self) -> str:
        return "" if self.attr.bind_thread is None else self.attr.bind_thread.thread_tag


@dataclass(frozen=True)
class Stretch:
    """The loops of an axis run over `first + [0, extent)`, and work only inside all `limits`."""

    first: Poly
    extent: Poly
    limits: tuple[Interval, ...] = ()


def inside(loops: Iterable[Loop], outer: Analyzer) -> Analyzer:
    analyzer = outer.fork()
    for loop in loops:
        analyzer.bind(loop.var, Range.of(loop.extent))
    return analyzer


class Nest:
    """`path` has the loops round the stage, and `outer` knows their ranges.

    `values` gives the variable of each axis of the operation in terms of the loops. An element
    is computed where `guards` hold, and a step of its reduction where `step_guards` do too.
    """

    def __init__(
        self,
        stage: Stage,
        operation: Operation,
        scope: str,
        path: Sequence[Loop],
        outer: Analyzer,
        stretches: Mapping[IterVar, Stretch],
    ) -> None:
        self.stage, self.op, self.scope, self.path, self.outer = (
            stage,
            operation,
            scope,
            path,
            outer,
        )
        self.axes = stage.roots_in(operation)
        self.stretches = {
            axis: stretches.get(now) or Stretch(outer.poly(now.dom.min), outer.poly(now.dom.extent))
            for axis, now in self.axes.items()
        }
        declared = {axis: stretch.extent for axis, stretch in self.stretches.items()}
        self.extents = relations.extents_of(declared, stage.relations, outer)
        self.spatial = stage.spatial_axes()
        variables = {axis: axis.var.replace() for axis in stage.leaf_iter_vars}
        self.values: dict[Var, PrimExpr] = {}
        # A reduction may be empty, so nothing about the element may rest on its loops.
        analyzer = inside(
            (self._loop(a, v) for a, v in variables.items() if a in self.spatial), outer
        )
        counters = {axis: Poly.of(var) for axis, var in variables.items()}
        offsets = relations.values_of(counters, self.extents, stage.relations, analyzer)
        for axis, stretch in self.stretches.items():
            self.values[axis.var] = self._written(stretch.first + offsets[axis], axis)
        self.guards: list[PrimExpr] = []
        self.step_guards: list[PrimExpr] = []
        for axis in relations.uneven_axes(self.extents, stage.relations):
            guard = self._written(offsets[axis], axis) < self._written(self.extents[axis], axis)
            (self.guards if axis in self.spatial else self.step_guards).append(guard)
        self._add_limits(analyzer.assuming(op.all(*self.guards)))
        self.loops: list[Loop] = []
        for axis, var in variables.items():
            self.loops.append(self._checked(self._loop(axis, var), {*variables.values()}))

    def _written(self, poly: Poly, axis: IterVar) -> PrimExpr:
        """The range of a reduction may be in terms of the axes before it."""
        return substitute(poly.to_expr(axis.dtype), self.values)

    def _loop(self, axis: IterVar, var: Var) -> Loop:
        attr = self.stage.iter_var_attrs.get(axis) or IterVarAttr()
        return Loop(axis, var, self._written(self.extents[axis], axis), attr)

    def _add_limits(self, analyzer: Analyzer) -> None:
        for axis, stretch in self.stretches.items():
            value = self.values[axis.var]
            for first, last in stretch.limits:
                low, high = first.to_expr(axis.dtype), (last + 1).to_expr(axis.dtype)
                for guard in (low <= value, value < high):
                    if not analyzer.can_prove(guard):
                        self.guards.append(guard)
                        analyzer = analyzer.assuming(guard)

    def add_store_predicate(self, threads: Set[Var]) -> None:
        """But for its tests of `threads` that share an element: the lowering lets one store."""
        if self.stage.store_predicate is None:
            return
        loops = [*self.path, *(loop for loop in self.loops if loop.axis in self.spatial)]
        element = (self.values[axis.var] for axis in self.axes if axis in self.spatial)
        choosing = {var for value in element for var in walk(value, Var)}
        values: dict[Var, PrimExpr] = {loop.axis.var: loop.var for loop in loops} | self.values
        for loop in loops:
            if (thread := loop.attr.bind_thread) is not None and loop.var in choosing:
                values[thread.var] = op.cast(loop.var, thread.dtype)
        tests = (substitute(test, values) for test in op.conjuncts(self.stage.store_predicate))
        self.guards += [test for test in tests if threads.isdisjoint(walk(test, Var))]

    def _checked(self, loop: Loop, own: Set[Var]) -> Loop:
        """An extent that is read from a tensor is read only for real elements."""
        later = own - {outer.var for outer in self.loops}
        for var in (var for var in walk(loop.extent, Var) if var in later):
            raise refusal(
                f"the extent of {loop.var.name!r} in {self.stage.name!r} depends on {var.name!r}, "
                "so it must come inside that loop"
            )
        extent = loop.extent
        if not self.outer.is_pure(extent):
            for guard in reversed([*self.guards, *self.step_guards]):
                if later.isdisjoint(walk(guard, Var)):
                    extent = op.if_then_else(guard, extent, op.const(0, extent.dtype))
        return Loop(loop.axis, loop.var, extent, loop.attr)

    @property
    def first_step(self) -> int:
        """How many loops lie outside the reduction."""
        steps = (at for at, loop in enumerate(self.loops) if loop.axis.is_reduction)
        return next(steps, len(self.loops))

    @property
    def is_across_threads(self) -> bool:
        return any(loop.thread_tag and loop.axis.is_reduction for loop in self.loops)

    def intervals(self, held: Sequence[Loop], analyzer: Analyzer) -> dict[IterVar, Interval]:
        """What each axis of the operation covers, while all loops but `held` run."""
        points = {loop.axis: analyzer.poly(loop.var) for loop in held}
        found = relations.intervals_of(points, self.extents, self.stage.relations, analyzer)
        return {
            self.axes[axis]: (stretch.first + found[axis][0], stretch.first + found[axis][1])
            for axis, stretch in self.stretches.items()
        }
