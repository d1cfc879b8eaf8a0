"""Steps that split one operation in two. Each gives the new one, and the old one redefined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensormill.classic.te_schedule import relations
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.stage import Stage
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.te import ComputeOp, ExternOp, Operation, Tensor, reduce_axis
from tensormill.te.reduction import Reduce
from tensormill.tir import IterVar, PrimExpr, ProducerLoad, Range, Var, op
from tensormill.tir.arith import Analyzer, Poly


def redirected(operation: Operation, sources: Mapping[Tensor, Tensor]) -> Operation:
    """`operation`, reading the values of `sources` in place of its keys."""

    @rule
    def redirect(load: ProducerLoad) -> PrimExpr | None:
        return load.replace(producer=sources[load.producer]) if load.producer in sources else None

    if isinstance(operation, ExternOp):
        inputs = tuple(sources.get(tensor, tensor) for tensor in operation.inputs)
        return replace(operation, inputs=inputs, body=rewrite(operation.body, [redirect]))
    if not isinstance(operation, ComputeOp):
        raise refusal(f"{operation.name!r} cannot read through a cache", "name its update instead")
    return replace(operation, body=rewritten(operation.body, [redirect]))


def rewritten(body: Sequence[PrimExpr], rules: Any, values: Any = None) -> tuple[PrimExpr, ...]:
    """The formulas of a compute. The parts of one reduction stay that."""
    first = rewrite(body[0], rules, values)
    if isinstance(first, Reduce):
        return _parts_like(first, body)
    return (first, *(rewrite(formula, rules, values) for formula in body[1:]))


def _parts_like(whole: Reduce, body: Sequence[Any]) -> tuple[PrimExpr, ...]:
    return tuple(whole.replace(value_index=part.value_index) for part in body)


class _LoopsAsAxes:
    """Some loops of a stage, as the axes of a new compute."""

    def __init__(self, stage: Stage, of_reduction: bool, action: str) -> None:
        self.analyzer = analyzer = Analyzer()
        roots = stage.roots_in(stage.op)
        for axis in stage.op.axis:
            analyzer.assume_nonnegative(analyzer.poly(axis.dom.extent))
        if any(axis.is_reduction for axis in stage.spatial_axes()):
            raise refusal(f"cannot {action} {stage.name!r}: a reduction is fused with an axis")
        declared = {axis: analyzer.poly(now.dom.extent) for axis, now in roots.items()}
        self.extents = relations.extents_of(declared, stage.relations, analyzer)
        self.vars = {leaf: leaf.var.replace() for leaf in stage.leaf_iter_vars}
        loops = {leaf: Poly.of(var) for leaf, var in self.vars.items()}
        offsets = relations.values_of(loops, self.extents, stage.relations, analyzer)
        self.loops = [leaf for leaf in stage.leaf_iter_vars if leaf.is_reduction == of_reduction]
        self.values: dict[Var, PrimExpr] = {}
        for axis in (axis for axis in roots if axis.is_reduction == of_reduction):
            start = substitute(roots[axis].dom.min, self.values)
            self.values[axis.var] = start + offsets[axis].to_expr(axis.dtype)
        self.guards = [
            offsets[axis].to_expr(axis.dtype) < self.extent(axis)
            for axis in relations.uneven_axes(self.extents, stage.relations)
            if axis.is_reduction == of_reduction
        ]

    def extent(self, axis: IterVar) -> PrimExpr:
        return substitute(self.extents[axis].to_expr(axis.dtype), self.values)

    def axis(self, loop: IterVar, kind: int) -> IterVar:
        return IterVar(Range.of(self.extent(loop)), self.vars[loop], kind)

    def guarded(self, value: PrimExpr) -> PrimExpr:
        """`value`, which is not evaluated in the spare iterations of an uneven split."""
        if value.dtype.is_bool and self.analyzer.is_pure(value):
            return op.all(*self.guards, value)
        return op.if_then_else(op.all(*self.guards), value, op.const(0, value.dtype))


def with_write_cache(stage: Stage, scope: str) -> tuple[ComputeOp, ComputeOp]:
    """The cache has a dimension for each spatial loop, so earlier splits choose its layout."""
    compute: ComputeOp = stage.op
    layout = _LoopsAsAxes(stage, of_reduction=False, action="cache")
    if compute.is_ragged and layout.guards:
        raise refusal(f"cannot cache {stage.name!r} after an uneven split", "cache_write it first")
    body = rewritten(compute.body, (), layout.values)
    if isinstance(whole := body[0], Reduce):
        init = tuple(map(layout.guarded, whole.init))
        body = _parts_like(
            whole.replace(condition=layout.guarded(whole.condition), init=init), body
        )
    else:
        body = tuple(map(layout.guarded, body))
    axes = tuple(layout.axis(loop, IterVar.DataPar) for loop in layout.loops)
    cache = replace(compute, name=f"{compute.name}.{scope}", axis=axes, body=body, requirements=[])
    roots = {axis: Poly.of(axis.var) for axis in stage.roots_in(compute)}
    places = relations.positions_of(roots, layout.extents, stage.relations, layout.analyzer)
    index = [places[loop].to_expr(loop.dtype) for loop in layout.loops]
    return cache, replace(compute, body=tuple(tensor(*index) for tensor in cache.outputs))


def with_partial_results(stage: Stage, loop: IterVar, place: int) -> tuple[ComputeOp, ComputeOp]:
    """One partial result for each iteration of `loop`, along a new dimension at `place`."""
    compute: ComputeOp = stage.op
    stage.position(loop, "rfactor")
    whole = compute.reduction
    if whole is None or not loop.is_reduction:
        raise refusal(f"cannot rfactor {loop.var.name!r}: it is not a reduction axis")
    rank = len(compute.axis)
    if not isinstance(place, int) or not -rank - 1 <= place <= rank:
        raise refusal(f"factor_axis must be from {-rank - 1} to {rank}, not {place!r}")
    place %= rank + 1
    layout = _LoopsAsAxes(stage, of_reduction=True, action="rfactor")
    factored = layout.axis(loop, IterVar.DataPar)
    varying = {*layout.vars.values(), *(axis.var for axis in compute.axis)}
    if any(isinstance(n, ProducerLoad) or n in varying for n in walk(factored.dom, PrimExpr)):
        raise refusal(
            f"cannot rfactor {loop.var.name!r}: its extent differs from element to element",
            "split it by a factor, and rfactor the inner loop",
        )

    def with_new(items: Sequence[Any], new: Any) -> tuple[Any, ...]:
        return (*items[:place], new, *items[place:])

    part = whole.replace(
        source=[substitute(source, layout.values) for source in whole.source],
        axis=[layout.axis(each, IterVar.CommReduce) for each in layout.loops if each is not loop],
        condition=layout.guarded(substitute(whole.condition, layout.values)),
        init=(),
    )
    parts = tuple(part.replace(value_index=at) for at in range(len(whole.source)))
    partial = ComputeOp(f"{compute.name}.rf", with_new(compute.axis, factored), parts)
    across = reduce_axis(factored.dom, f"{loop.var.name}.v")
    index = with_new(compute.axis, across)
    sources = [tensor(*index) for tensor in partial.outputs]
    total = whole.replace(source=sources, axis=[across], condition=op.const(True))
    return partial, replace(compute, body=_parts_like(total, compute.body))
