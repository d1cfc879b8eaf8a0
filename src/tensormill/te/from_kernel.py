"""From a kernel that is a sequence of stages back to tensor expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.ir import rewrite, rule, substitute
from tensormill.schedule.block_axes import match_reduction
from tensormill.schedule.structure import Stage, match_stages
from tensormill.te import reduction
from tensormill.te.tensor import Tensor, compute
from tensormill.tir import Buffer, PrimExpr, PrimFunc, Var, op
from tensormill.tir.index_dtype import with_index_dtype

_REDUCERS: dict[type, reduction.Reducer] = {
    tir.Add: reduction.sum,
    tir.Mul: reduction.prod,
    tir.Min: reduction.min,
    tir.Max: reduction.max,
    tir.And: reduction.every,
    tir.Or: reduction.some,
}


def specialized_stages(
    kernel: PrimFunc, values: Mapping[Var, PrimExpr]
) -> tuple[Sequence[Buffer], list[Stage]]:
    """The buffers and stages of `kernel` with int64 indices, where its variables have `values`."""
    wide = with_index_dtype(kernel, INT64)
    pairs = zip((*kernel.params, *kernel.shape_vars), (*wide.params, *wide.shape_vars))
    given = {new: op.cast(values[old], new.dtype) for old, new in pairs if old in values}
    tensors_only = wide.replace(params=[p for p in wide.params if p in wide.buffer_map])
    special = substitute(tensors_only, given)
    return special.buffers, match_stages(special) or []


def stage_tensor(stage: Stage, tensors: Mapping[Buffer, Tensor]) -> Tensor:
    """The tensor that `stage` writes, given those that it reads."""
    block, store = stage.block, stage.store

    @rule
    def load_from_tensor(load: tir.BufferLoad) -> PrimExpr:
        return tensors[load.buffer][load.indices]

    def element(*at: PrimExpr) -> PrimExpr:
        axes: dict[Any, PrimExpr] = {axis.var: op.int64(0) for axis in block.iter_vars}
        axes.update((index, new) for index, new in zip(store.indices, at) if isinstance(index, Var))
        if not stage.is_reduction:
            return rewrite(store.value, [load_from_tensor], axes)
        found, first = match_reduction(block), block.init
        assert found is not None and isinstance(first, tir.BufferStore)
        steps = {
            axis.var: reduction.reduce_axis(axis.dom, axis.var.name.removeprefix("v_"))
            for axis in block.iter_vars
            if axis.is_reduction
        }
        axes.update((old, step.var) for old, step in steps.items())
        term, init = (rewrite(x, [load_from_tensor], axes) for x in (found.source, first.value))
        start = None if stage.starts_from(found.identity) else init
        return _REDUCERS[found.combiner](term, list(steps.values()), init=start)

    return compute(store.buffer.shape, element, store.buffer.name)


def kernel_results(
    kernel: PrimFunc, inputs: Sequence[Tensor], values: Mapping[Var, PrimExpr]
) -> list[Tensor]:
    """What a kernel of stages writes to its buffers after the first, which are `inputs`."""
    buffers, stages = specialized_stages(kernel, values)
    tensors = dict(zip(buffers, inputs))
    for stage in stages:
        tensors[stage.store.buffer] = stage_tensor(stage, tensors)
    return [tensors[buffer] for buffer in buffers[len(inputs) :]]
