"""What stands inside the loops of a compute: its block, and that of a reduction's init."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.nest import Loop, Nest
from tensormill.ir import rewrite, rule, substitute
from tensormill.te import ComputeOp, Tensor
from tensormill.te.prim_func import Formulas, block_of
from tensormill.tir import BlockRealize, Buffer, PrimExpr, ProducerLoad, Stmt, op

Buffers = Mapping[Tensor, Buffer]


@dataclass(frozen=True)
class Leaves:
    """`main` stands in `loops`. Before the reduction, `init` has the spatial `init_loops`."""

    main: Stmt
    loops: Sequence[Loop]
    init: Stmt | None = None
    init_loops: Sequence[Loop] = ()


def over_buffers(expr: PrimExpr, buffers: Buffers) -> PrimExpr:
    @rule
    def load_from_buffer(load: ProducerLoad) -> PrimExpr:
        return buffers[load.producer][load.indices]

    return rewrite(expr, [load_from_buffer])


def formula_leaves(nest: Nest, buffers: Buffers) -> Leaves:
    compute = nest.op
    assert isinstance(compute, ComputeOp)
    formulas, reduction = Formulas(compute, buffers), compute.reduction
    guards = list(nest.guards)
    if reduction is None:
        store = formulas.store(_outputs(nest, buffers), [*map(formulas.value, compute.body)])
        return Leaves(_realized(nest, buffers, formulas, store, guards), nest.loops)
    totals = _totals(nest, buffers)
    guards += nest.step_guards
    if nest.is_across_threads:  # the lowering takes that apart, and needs it whole
        if compute.is_ragged:
            raise refusal(
                f"threads cannot share the reduction of {compute.name!r}, whose length varies",
                "split it, rfactor the inner loop, and bind that",
            )
        init = formulas.store(totals, [*map(formulas.value, reduction.start)])
        update = formulas.update(totals, reduction)
        return Leaves(_realized(nest, buffers, formulas, update, guards, init), nest.loops)
    if nest.outer.is_pure(reduction.condition):  # as a guard it costs whole tiles nothing
        guards.append(substitute(reduction.condition, nest.values))
        reduction = reduction.replace(condition=op.const(True))
    update = _realized(nest, buffers, formulas, formulas.update(totals, reduction), guards)
    return Leaves(update, nest.loops, init_block(nest, buffers), nest.loops)


def init_block(nest: Nest, buffers: Buffers) -> Stmt:
    compute: Any = nest.op
    spatial = replace(compute, name=f"{compute.name}_init", body=compute.reduction.start)
    formulas = Formulas(spatial, buffers)
    store = formulas.store(_totals(nest, buffers), [*map(formulas.value, spatial.body)])
    block = block_of(spatial, formulas.spatial, spatial.name, store)
    values = tuple(nest.values[axis.var] for axis in compute.axis)
    return BlockRealize(values, op.all(*nest.guards), block)


def _outputs(nest: Nest, buffers: Buffers) -> list[Buffer]:
    return [buffers[tensor] for tensor in nest.stage.origin_op.outputs]


def _totals(nest: Nest, buffers: Buffers) -> list[Buffer]:
    """The outputs, in the order of the reduction's values."""
    order = [part.value_index for part in nest.op.body]  # type: ignore[attr-defined]
    return [_outputs(nest, buffers)[order.index(at)] for at in range(len(order))]


def _realized(
    nest: Nest,
    buffers: Buffers,
    formulas: Formulas,
    body: Stmt,
    guards: Sequence[PrimExpr],
    init: Stmt | None = None,
) -> Stmt:
    compute: Any = nest.op
    axes = [*formulas.spatial, *formulas.reduced]
    values = [over_buffers(value, buffers) for value in nest.values.values()]
    if compute.is_ragged:  # a block's domain is a box
        rank = len(formulas.spatial)
        body = substitute(
            body, {axis.var: value for axis, value in zip(axes[rank:], values[rank:])}
        )
        axes, values = axes[:rank], values[:rank]
    block = block_of(compute, axes, compute.name, body, init)
    if nest.stage.alignments:
        asked = [
            (at, *nest.stage.alignments[a])
            for at, a in enumerate(compute.axis)
            if a in nest.stage.alignments
        ]
        entries = [(output, *each) for output in range(compute.num_outputs) for each in asked]
        block = block.replace(annotations={**block.annotations, "buffer_dim_align": entries})
    return BlockRealize(tuple(values), over_buffers(op.all(*guards), buffers), block)
