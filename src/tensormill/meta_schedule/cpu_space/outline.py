"""The steps that come before any tiling: which stages are inlined, and what axes the rest have."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.dlight.inlining import readers, top_blocks
from tensormill.dlight.product import epilogue_of
from tensormill.ir import walk
from tensormill.schedule import BlockRV, Schedule, ScheduleError
from tensormill.schedule.structure import Element, Stage, match_stages
from tensormill.tir import IterVar, PrimExpr, PrimFunc, op

Groups = tuple[tuple[int, ...], ...]  # for each new axis of a block, the old ones that it merges
Size = Callable[[PrimExpr], int]  # the value of an extent, at the sizes that are tuned for

_MOST_INLINED_LOADS = 64
_FREE_STAGES = 3  # so many may be inlined or not in every combination
_LONG_REDUCTION = 1 << 16


class Outline(NamedTuple):
    """Stages go by their positions in the kernel."""

    inlined: tuple[int, ...]
    chunks: tuple[tuple[int, int], ...] = ()  # a reduction, and its steps for each partial result

    @property
    def name(self) -> str:
        inlined = (f"inline{at}" for at in self.inlined)
        return " ".join([*inlined, *(f"chunk{at}" for at, _ in self.chunks)])

    def schedule(self, func: PrimFunc) -> Schedule:
        sch = _in_order_of_axes(func)
        blocks = top_blocks(sch)
        for at in reversed(self.inlined):
            sch.compute_inline(blocks[at])
        for at, steps in self.chunks:
            _keep_partial_results(sch, blocks[at], steps)
        return sch


class Form(NamedTuple):
    """How a stage gets one loop for each of its axes, with the spatial ones first."""

    position: int  # among the stages that an outline leaves
    groups: Groups
    epilogue: int | None  # the position of the stage that is applied as a reduction is stored

    def impose(self, sch: Schedule, blocks: Sequence[BlockRV], order: Sequence[int]) -> BlockRV:
        """Put the axes in `order`. A reduction then sums in a buffer of its own, laid out so.

        Returns the block that stores the stage's result.
        """
        block = blocks[self.position]
        _regroup(sch, block, tuple(self.groups[axis] for axis in order))
        if sch.get(block).init is None:
            return block
        store = sch.reindex(block, ("write", 0))
        if self.epilogue is not None:
            sch.reverse_compute_inline(blocks[self.epilogue])
        return store


def outlines_of(func: PrimFunc, size: Size, cores: int) -> Iterator[Outline]:
    """None at all, unless the kernel is a sequence of stages that are not empty."""
    try:
        sch = _in_order_of_axes(func)
    except ScheduleError:
        return
    stages = match_stages(sch.func)
    if not stages or any(size(axis.dom.extent) <= 0 for stage in stages for axis in stage.axes):
        return
    sure, open_ = _inlinable(sch)
    lengths = ((at, _chunk_length(stage, size, cores)) for at, stage in enumerate(stages))
    chunks = tuple((at, steps) for at, steps in lengths if steps)
    for subset in _subsets(open_):
        inlined = tuple(sorted([*sure, *subset]))
        if _most_loads(stages, inlined) <= max(_MOST_INLINED_LOADS, _most_loads(stages, sure)):
            yield from dict.fromkeys([Outline(inlined), Outline(inlined, chunks)])


def forms_of(sch: Schedule) -> list[Form]:
    blocks, forms = top_blocks(sch), list[Form]()
    for at, block in enumerate(blocks):
        if any(form.epilogue == at for form in forms):
            continue
        stage = Stage(sch.get(block))
        epilogue = epilogue_of(sch, block) if stage.is_reduction else None
        last = Stage(sch.get(epilogue or block))
        # A merged axis would hide which part of another stage goes with a tile of this one.
        is_alone = last.store.buffer in sch.func.buffers and all(
            each == block for x in {block, epilogue or block} for each in sch.get_producers(x)
        )
        spatial = stage.plain_axes(stage.store) or []
        runs = _runs(spatial, _merges_in(stage, last) if is_alone else lambda *_: False)
        groups = _positions(stage, [*runs, *_reduction_runs(stage)])
        forms.append(Form(at, groups, blocks.index(epilogue) if epilogue else None))
    return forms


def _in_order_of_axes(func: PrimFunc) -> Schedule:
    sch = Schedule(func)
    if any(axis.var.dtype is not INT64 for axis in walk(func, IterVar)):
        sch.widen_indices()  # a cast would hide an axis
    realizes = {each.block.uid: each for each in walk(sch.func, tir.BlockRealize)}
    for block in top_blocks(sch):
        loops = {sch.get(loop).loop_var: loop for loop in sch.get_loops(block)}
        values = realizes[sch.get(block).uid].iter_values
        ordered = [loops[value] for value in values if value in loops]
        if set(ordered) == set(loops.values()) and ordered != list(loops.values()):
            sch.reorder(*ordered)
    return sch


def _inlinable(sch: Schedule) -> tuple[list[int], list[int]]:
    """The stages that are not worth a buffer, and those that may be."""
    sure, open_ = list[int](), list[int]()
    for at, block in enumerate(top_blocks(sch)):
        stage = Stage(sch.get(block))
        if stage.is_reduction or stage.store.buffer in sch.func.buffers:
            continue
        reads = readers(sch, block)
        is_read_once = len(reads) == 1 and reads[0][0].reads_once(reads[0][1])
        (sure if is_read_once or not stage.loads or not reads else open_).append(at)
    return sure, open_


def _subsets(stages: Sequence[int]) -> Iterator[Sequence[int]]:
    if len(stages) > _FREE_STAGES:
        yield from ((), stages, stages[::2], stages[1::2])
        return
    for count in range(len(stages) + 1):
        yield from itertools.combinations(stages, count)


def _most_loads(stages: Sequence[Stage], inlined: Sequence[int]) -> int:
    """In any one stage. Stencils that are inlined in each other multiply theirs."""
    counts: dict[tir.Buffer, int] = {}
    most = 0
    for at, stage in enumerate(stages):
        count = sum(counts.get(load.buffer, 1) for load in stage.loads)
        most = max(most, count)
        if at in inlined:
            counts[stage.store.buffer] = count
    return most


def _chunk_length(stage: Stage, size: Size, cores: int) -> int:
    """The steps for one core at a time, if a reduction is long for its results; or else 0."""
    runs = _reduction_runs(stage)
    if not runs or cores == 1:
        return 0
    results, steps = (math.prod(size(a.dom.extent) for a in x) for x in (stage.spatial, runs[0]))
    work = math.prod(size(axis.dom.extent) for axis in stage.axes)
    if work < _LONG_REDUCTION or work < results * results or steps < 4 * cores:
        return 0
    counts = (n for n in range(2 * cores, 16 * cores + 1, cores) if steps % n == 0)
    uneven = -(-steps // (4 * cores))
    return steps // next(counts, 1) % steps or (uneven if uneven < 64 else -(-uneven // 64) * 64)


def _keep_partial_results(sch: Schedule, block: BlockRV, steps: int) -> None:
    stage = Stage(sch.get(block))
    spatial = [[axis] for axis in stage.spatial]
    _regroup(sch, block, _positions(stage, [*spatial, *_reduction_runs(stage)]))
    chunks, _ = sch.split(sch.get_loops(block)[len(spatial)], [None, steps])
    sch.rfactor(chunks, factor_axis=0)
    *results, partials = sch.get_loops(block)
    sch.reorder(partials, *results)


def _reduction_runs(stage: Stage) -> list[list[IterVar]]:
    axes = [axis for axis in stage.axes if axis.is_reduction]
    axes = axes or [axis for axis in stage.block.iter_vars if axis.is_reduction][:1]
    return _runs(axes, lambda outer, inner: stage.can_merge(outer, inner, stage.loads))


def _merges_in(stage: Stage, last: Stage) -> Callable[[IterVar, IterVar], bool]:
    """Whether two axes are as good as one, in a stage and in its epilogue `last`."""
    result = next((x for x in last.loads if x.buffer is stage.store.buffer), stage.store)
    twins = dict(zip(stage.plain_axes(stage.store) or (), last.plain_axes(result) or ()))

    def elements(of: Stage) -> list[Element]:
        return [of.store, *of.loads]

    return lambda outer, inner: (
        stage.can_merge(outer, inner, elements(stage))
        and last.can_merge(twins[outer], twins[inner], elements(last))
    )


def _runs(axes: Sequence[IterVar], merges: Callable[..., bool]) -> list[list[IterVar]]:
    runs: list[list[IterVar]] = []
    for axis in axes:
        if runs and op.const_int(axis.dom.extent) and merges(runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _positions(stage: Stage, runs: Sequence[Sequence[IterVar]]) -> Groups:
    return tuple(tuple(map(stage.block.iter_vars.index, run)) for run in runs)


def _regroup(sch: Schedule, block: BlockRV, groups: Groups) -> None:
    extents = [op.const_int(axis.dom.extent) for axis in sch.get(block).iter_vars]
    if not groups or groups == tuple((at,) for at in range(len(extents))):
        return

    def merged(indices: Sequence[PrimExpr], group: Sequence[int]) -> PrimExpr:
        index = indices[group[0]]
        for at in group[1:]:
            index = index * extents[at] + indices[at]
        return index

    sch.transform_block_layout(block, lambda *indices: [merged(indices, x) for x in groups])
