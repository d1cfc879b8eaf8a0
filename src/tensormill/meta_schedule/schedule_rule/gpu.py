"""Rules that give loops to the threads of a GPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.meta_schedule.schedule_rule.base import ScheduleRule
from tensormill.meta_schedule.schedule_rule.tiling import is_untouched
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.block_axes import driving_vars, match_reduction
from tensormill.target import Target
from tensormill.target.gpus import Gpu
from tensormill.tir import BlockRealize, For, ForKind, op
from tensormill.tir.stmt import walk_statements


@dataclass
class AutoBind(ScheduleRule):
    """A thread for each result of a block that has none yet, in blocks of one of `thread_extents`.

    Beyond `max_threadblocks`, a thread takes several. -1 leaves the threads' limit to the target.
    """

    max_threadblocks: int = 256
    thread_extents: Sequence[int] | None = None
    max_threads_per_block: int = -1

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        most = gpu_of(self._aim, self).max_threads
        most = most if self.max_threads_per_block == -1 else min(most, self.max_threads_per_block)
        extents = self.thread_extents or (32, 64, 128, 256, 512, 1024)
        bind_results(
            sch, block, self.max_threadblocks, lambda n: _one_of(sch, extents, int(min(n, most)))
        )
        return [sch]


@dataclass
class CrossThreadReduction(ScheduleRule):
    """Also try a block of threads for each result, which share the steps of its reduction."""

    thread_extents: Sequence[int]

    def __post_init__(self) -> None:
        if min(self.thread_extents, default=0) < 1:
            raise InvalidValueError(f"thread_extents must be positive: {list(self.thread_extents)}")

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        node, most = sch.get(block), gpu_of(self._aim, self).max_threads
        if node.init is None or match_reduction(node) is None or not is_untouched(sch, block):
            return [sch]
        team = sch.copy()
        pairs = list(zip(team.get_loops(block), node.iter_vars))
        results, steps = ([x for x, a in pairs if a.is_reduction == r] for r in (False, True))
        team.reorder(*results, *steps)
        row = team.fuse(*results) if results else team.add_unit_loop(steps[0])
        fused = team.fuse(*steps)
        most = min(most, op.const_int(team.get(fused).extent) or most)
        _, members = team.split(fused, [None, _one_of(team, self.thread_extents, most)])
        team.bind(row, "blockIdx.x")
        team.bind(members, "threadIdx.x")
        return [team, sch]


def gpu_of(target: Target, user: object) -> Gpu:
    if target.gpu is None:
        raise InvalidValueError(f"{type(user).__name__} is for a GPU, and the target is `{target}`")
    return target.gpu


def _one_of(sch: Schedule, extents: Sequence[int], most: int) -> Any:
    fitting = [extent for extent in extents if extent <= most] or [most]
    return sch.sample_categorical(fitting, [1 / len(fitting)] * len(fitting))


def bind_results(
    sch: Schedule, block: BlockRV, most_blocks: int, threads_for: Callable[[float], Any]
) -> None:
    """Bind the outer loops of `block`, unless its nest has threads or it is not a leaf."""
    loops = sch.get_loops(block)
    if sch.get_child_blocks(block) or (loops and bound_extents(sch.get(loops[0]))):
        return
    free = list(itertools.takewhile(lambda loop: _is_spatial(sch.get(loop)), loops))
    depth = next(
        (at for at, x in enumerate(free) if not isinstance(sch.get(x).body, For)), len(free)
    )
    fused = sch.fuse(*free[: depth + 1]) if free else sch.add_unit_loop([*loops, block][0])
    count = op.const_int(sch.get(fused).extent)
    threads = threads_for(count or float("inf"))
    size = threads if isinstance(threads, int) else sch.get(threads)
    if count is not None and count > most_blocks * size:
        rounds, blocks, members = sch.split(fused, [None, most_blocks, threads])
        sch.reorder(blocks, members, rounds)
    else:
        blocks, members = sch.split(fused, [None, threads])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(members, "threadIdx.x")


def _is_spatial(loop: For) -> bool:
    reducing = (driving_vars(block, True) for block in walk_statements(loop, BlockRealize))
    return loop.kind is ForKind.SERIAL and not any(loop.loop_var in each for each in reducing)


def bound_extents(nest: For) -> dict[str, int | None]:
    """The length of the first loop that is bound to each axis."""
    extents: dict[str, int | None] = {}
    for loop in walk_statements(nest, For):
        if loop.thread_binding is not None:
            extents.setdefault(loop.thread_binding.thread_tag, op.const_int(loop.extent))
    return extents


def fetch_together(sch: Schedule, loops: Sequence[LoopRV], threads: int, lanes: int = 1) -> None:
    """Share a copy among the threads of a block. Neighbours take neighbouring vectors."""
    fused = sch.fuse(*loops)
    _, thread, lane = sch.split(fused, [None, threads, lanes])
    sch.bind(thread, "threadIdx.x")
    if lanes > 1:
        sch.vectorize(lane)
