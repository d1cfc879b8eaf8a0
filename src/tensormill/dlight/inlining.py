"""The first step of every rule: inline the stages that are not worth a buffer."""

from __future__ import annotations

from tensormill.base.dtype import INT64
from tensormill.dlight.knobs import TunableSchedule
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.pure_blocks import axis_of_each_index
from tensormill.schedule.structure import Stage, match_contraction, match_stages
from tensormill.tir import BufferLoad, Cast, PrimExpr, PrimFunc, op


def staged_schedule(func: PrimFunc, tunable: bool = False) -> Schedule | None:
    """None unless `func` is a sequence of stages, none of them empty."""
    stages = match_stages(func)
    if not stages or any(op.is_const(a.dom.extent, 0) for stage in stages for a in stage.axes):
        return None
    sch = TunableSchedule(func) if tunable else Schedule(func)
    if any(axis.var.dtype is not INT64 for stage in stages for axis in stage.block.iter_vars):
        sch.widen_indices()  # a cast would hide an axis
    return sch


def inlined_schedule(
    func: PrimFunc, tunable: bool = False, may_convert: bool = False
) -> Schedule | None:
    """A `staged_schedule` with that done. With `may_convert`, a product widens as it reads."""
    sch = staged_schedule(func, tunable)
    if sch is None:
        return None
    # Going backward, the two paths of a diamond have merged by the time its source is reached.
    for block in reversed(top_blocks(sch)):
        if _should_inline(sch, block, may_convert):
            sch.compute_inline(block)
    return sch


def top_blocks(sch: Schedule) -> list[BlockRV]:
    return sch.get_child_blocks(sch.get_block("root"))


def loops_below(sch: Schedule, block: BlockRV, outer: LoopRV) -> list[LoopRV]:
    loops = sch.get_loops(block)
    return loops[loops.index(outer) + 1 :]


def readers(sch: Schedule, block: BlockRV) -> list[tuple[Stage, BufferLoad]]:
    """Each distinct way in which the result of `block` is read, with the stage that does so."""
    buffer = Stage(sch.get(block)).store.buffer
    consumers = [Stage(sch.get(consumer)) for consumer in sch.get_consumers(block)]
    return [(stage, load) for stage in consumers for load in stage.loads if load.buffer is buffer]


def matching_axes(stage: Stage, load: BufferLoad) -> int:
    """How many of the leading indices of `load` are the leading axes of `stage`."""
    indices = [i for i, n in zip(load.indices, load.buffer.shape) if not op.is_const(n, 1)]
    return [*(index is axis.var for index, axis in zip(indices, stage.spatial)), False].index(False)


def _should_inline(sch: Schedule, block: BlockRV, may_convert: bool) -> bool:
    stage = Stage(sch.get(block))
    store = stage.store
    if (
        stage.is_reduction
        or store.buffer in sch.func.buffers
        or axis_of_each_index(stage.block, store) is None
    ):
        return False
    reads = readers(sch, block)
    if stage.is_copy:  # a transform reads each element several times, and needs them adjacent
        is_adjacent = not stage.axes or stage.stride(stage.loads[0], stage.axes[-1]) == 1
        return is_adjacent or not any(reader.switch for reader, _ in reads)
    if any(
        reader.is_padding and reader.store.buffer not in sch.func.buffers for reader, _ in reads
    ):
        return False
    if stage.switch and any(reader.is_reduction or not reader.reads_once(x) for reader, x in reads):
        return False
    # A contraction reads each element many times, in its innermost loop.
    if any(match_contraction(reader, may_convert) for reader, _ in reads):
        return may_convert and _only_converts(store.value)
    return stage.is_padding or not stage.loads or (len(reads) == 1 and not _repeats(*reads[0]))


def _only_converts(value: PrimExpr) -> bool:
    return isinstance(value, Cast) and isinstance(value.value, BufferLoad)


def _repeats(stage: Stage, load: BufferLoad) -> bool:
    """Whether the stage comes back to elements of `load`, by broadcasting or through a window."""
    reduced = {axis.var for axis in stage.axes if axis.is_reduction}
    indices = (stage.analyzer.poly(index).variables for index in load.indices)
    spatial = {axis.var for axis in stage.spatial}
    slides = any(variables & reduced and variables & spatial for variables in indices)
    return slides or not all(stage.uses(load, axis) for axis in stage.axes)
