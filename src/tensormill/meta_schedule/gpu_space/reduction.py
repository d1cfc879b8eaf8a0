"""A reduction as plain numbers, from which a sketch can judge decisions without scheduling."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensormill.dlight.gpu.product import is_inlinable
from tensormill.dlight.gpu.stages import schedule_stages
from tensormill.dlight.inlining import readers, staged_schedule, top_blocks
from tensormill.dlight.product import epilogue_of
from tensormill.ir import walk
from tensormill.meta_schedule.sketch import Decisions, Sketch, size_at
from tensormill.schedule import BlockRV, Schedule, ScheduleError
from tensormill.schedule.structure import Stage
from tensormill.target import Target
from tensormill.tir import BufferLoad, Call, PrimExpr, PrimFunc, builtin
from tensormill.tir.arith.polynomial import Leaf

BUSY_THREADS = 1 << 13  # with fewer, much of a device is idle

Index = dict[int, int]  # how far it moves with a step along each axis that it uses


class Operand(NamedTuple):
    indices: list[Index]
    itemsize: int
    is_window: bool  # a tile of it is a box in its buffer; or else it is gathered, axis by axis

    @property
    def axes(self) -> set[int]:
        return {axis for index in self.indices for axis in index}

    def footprint(self, tile: Sequence[int]) -> int:
        """The elements that hold what a tile of so many steps along each axis reads."""
        if not self.is_window:
            return math.prod(tile[axis] for axis in self.axes)
        spans = (sum(n * (tile[axis] - 1) for axis, n in x.items()) for x in self.indices)
        return math.prod(span + 1 for span in spans)


class Reduction(NamedTuple):
    """Axes are numbered as in `Stage.axes`, and operands as in `Stage.loads`."""

    position: int  # among the stages that are left after inlining
    extents: list[int]
    spatial: list[int]
    reduced: list[int]
    operands: dict[int, Operand]  # those that several results read, and that a block can share
    itemsize: int

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)


def heaviest_reduction(func: PrimFunc, sizes: Mapping[str, int]) -> Reduction | None:
    sch = _with_operands_apart(func)
    stages = [Stage(sch.get(block)) for block in top_blocks(sch)] if sch else []
    found = (_described(at, stage, sizes) for at, stage in enumerate(stages))
    return max((x for x in found if x.reduced), key=lambda x: math.prod(x.extents), default=None)


def _with_operands_apart(func: PrimFunc) -> Schedule | None:
    """Inline all but what reductions read, such as padding: a fetch may yet compute that."""
    if (sch := staged_schedule(func)) is not None:
        for block in reversed(top_blocks(sch)):
            is_operand = any(stage.is_reduction for stage, _ in readers(sch, block))
            if is_inlinable(sch, block) and (not is_operand or Stage(sch.get(block)).is_copy):
                sch.compute_inline(block)
    return sch


def _described(position: int, stage: Stage, sizes: Mapping[str, int]) -> Reduction:
    extents = [max(size_at(axis.dom.extent, sizes), 1) for axis in stage.axes]
    reduced = [at for at, axis in enumerate(stage.axes) if axis.is_reduction]
    spatial = [at for at in range(len(extents)) if at not in reduced]
    operands = {
        at: operand
        for at, load in enumerate(stage.loads)
        if (operand := _operand(stage, load)) and operand.footprint(extents) < math.prod(extents)
    }
    itemsize = stage.store.buffer.dtype.itemsize
    return Reduction(position, extents, spatial, reduced, operands, itemsize)


def _operand(stage: Stage, load: BufferLoad) -> Operand | None:
    """None for a read that is not always made, or whose place is itself read."""
    is_guarded = any(call.op is builtin.IF_THEN_ELSE for call in walk(stage.store, Call))
    if load.buffer is stage.store.buffer or not stage.offset(load).is_pure or is_guarded:
        return None
    indices = [_steps(stage, index) for index in load.indices]
    is_alone = sum(other.buffer is load.buffer for other in stage.loads) == 1
    is_window = is_alone and all(step for index in indices for step in index.values())
    operand = Operand(indices, max(load.dtype.itemsize, 4), is_window)
    return operand if any(stage.axes[axis].is_reduction for axis in operand.axes) else None


def _steps(stage: Stage, index: PrimExpr) -> Index:
    """A step that is not constant is 0."""
    poly, steps = stage.analyzer.poly(index), {}
    for at, axis in enumerate(stage.axes):
        if axis.var in poly.variables:
            step, rest = poly.split(Leaf.of_var(axis.var))
            steps[at] = 0 if axis.var in rest.variables else abs(step.constant or 0)
    return steps


class ReductionSketch(Sketch):
    def __init__(self, reduction: Reduction, target: Target) -> None:
        self.reduction, self.target = reduction, target

    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        sch = _with_operands_apart(func)
        if sch is None:
            raise ScheduleError("the sketch {name} is for another kernel", name=self.name)
        stages = top_blocks(sch)
        block = stages[self.reduction.position]
        epilogue = epilogue_of(sch, block)
        store = sch.cache_write(block, 0, "local")
        if epilogue is not None:
            sch.reverse_compute_inline(epilogue)
        self._schedule(sch, block, store, self.named(decisions))
        others = [each for each in top_blocks(sch) if each in stages and each != block]
        schedule_stages(sch, others, self.target)
        return sch

    @abstractmethod
    def _schedule(
        self, sch: Schedule, block: BlockRV, store: BlockRV, chosen: Mapping[str, Any]
    ) -> None:
        """Put `block`, which sums in registers, and `store`, which ends its work, in one launch."""
