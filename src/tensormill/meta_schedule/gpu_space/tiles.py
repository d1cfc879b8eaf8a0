"""Tiles of a reduction at three levels: a block of threads, a thread, and a slice of the steps.

For each slice, the threads of a block fetch together the operands that they are to share. A size
need not divide its extent, so one schedule serves every value of an open dimension.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from tensormill.dlight.gpu.product import inline_all_but
from tensormill.dlight.gpu.sizes import WARP, limits
from tensormill.dlight.inlining import loops_below
from tensormill.dlight.knobs import powers_of_two
from tensormill.dlight.product_plan import size_of
from tensormill.meta_schedule.gpu_space.reduction import BUSY_THREADS, Reduction, ReductionSketch
from tensormill.meta_schedule.schedule_rule.gpu import fetch_together
from tensormill.meta_schedule.sketch import Categorical, Decisions, Features
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.sampling import divisors
from tensormill.schedule.structure import Stage
from tensormill.target import Target

_MOST_SUMS, _MOST_STEPS = 64, 128  # of a thread, and of a slice
_MOST_UNROLLED = 256
_MOST_UNROLLED_GUARDS = 16  # 64 of them between barriers take POCL many seconds to compile
_SHARED_READ, _GLOBAL_READ, _BARRIER = 1, 8, 16  # in steps of the reduction
_SEEDS, _DRAWS_FOR_SEEDS = 4, 200


class TileSketch(ReductionSketch):
    name = "tiles"

    def __init__(self, reduction: Reduction, target: Target) -> None:
        super().__init__(reduction, target)
        self._gpu = limits(target)
        self._levels = {
            "threads": (reduction.spatial, self._gpu.max_threads),
            "sums": (reduction.spatial, _MOST_SUMS),
            "steps": (reduction.reduced, _MOST_STEPS),
        }
        self._sizes = {
            f"{level}{axis}": _sizes(reduction.extents[axis], most)
            for level, (axes, most) in self._levels.items()
            for axis in axes
        }
        self.choices = [
            *(Categorical(name, sizes) for name, sizes in self._sizes.items()),
            *(Categorical(f"shares{at}", (False, True), (1, 3)) for at in reduction.operands),
            # Threads that are neighbours then take neighbouring results, and not runs of them.
            Categorical("interleaves", (False, True)),
            Categorical("unrolls", (False, True)),
        ]

    def sample(self, rng: Random) -> Decisions:
        """Axes that drew their sizes apart would nearly always ask for too much."""
        chosen = self.named(super().sample(rng))
        for level, (axes, room) in self._levels.items():
            for axis in rng.sample(axes, len(axes)):
                taken = chosen[f"threads{axis}"] if level == "sums" else 1
                most = min(room, -(-self.reduction.extents[axis] // taken))
                size = rng.choice([n for n in self._sizes[f"{level}{axis}"] if n <= most])
                chosen[f"{level}{axis}"], room = size, room // size
        return self.decide(chosen)

    def seeds(self) -> Sequence[Decisions]:
        rng = Random(0)
        drawn = dict.fromkeys(self.canonical(self.sample(rng)) for _ in range(_DRAWS_FOR_SEEDS))
        return sorted(filter(self.prior, drawn), key=self.prior, reverse=True)[:_SEEDS]

    def canonical(self, decisions: Decisions) -> Decisions:
        chosen, last = self.named(decisions), self.reduction.spatial[-1]
        chosen["interleaves"] &= min(chosen[f"threads{last}"], chosen[f"sums{last}"]) > 1
        return self.decide(chosen)

    def features(self, decisions: Decisions) -> Features:
        return super().features(decisions) | self._usage(self.named(decisions))

    def prior(self, decisions: Decisions) -> float:
        used = self._usage(self.named(decisions))
        if (
            used["threads"] > self._gpu.max_threads
            or used["shared_bytes"] > self._gpu.max_shared_bytes
            or used["sums"] > _MOST_SUMS
            or used["steps"] > _MOST_STEPS
        ):
            return 0
        busy = min(used["blocks"] * used["threads"] / BUSY_THREADS, 1) ** 0.5
        full = used["threads"] / (-(-used["threads"] // WARP) * WARP)
        return busy * full * used["filled"] / (1 + used["overhead"])

    def _usage(self, chosen: Mapping[str, Any]) -> Features:
        work = self.reduction
        threads, sums, steps = (
            [chosen.get(f"{level}{axis}", 1) for axis in range(len(work.extents))]
            for level in self._levels
        )
        of_thread = [a * b for a, b in zip(sums, steps)]
        of_block = [a * b for a, b in zip(threads, of_thread)]
        counts = [-(-extent // size) for extent, size in zip(work.extents, of_block)]
        shared_bytes, cost = 0, 0.0
        for at, operand in work.operands.items():
            reads = math.prod(of_thread[axis] for axis in operand.axes)
            if chosen[f"shares{at}"]:
                shared_bytes += (held := operand.footprint(of_block)) * operand.itemsize
                fetches = -(-held // math.prod(threads))
                cost += _BARRIER + fetches * _GLOBAL_READ + reads * _SHARED_READ
            else:
                cost += reads * _GLOBAL_READ
        return {
            "threads": math.prod(threads),
            "sums": math.prod(sums),
            "steps": math.prod(steps),
            "blocks": math.prod(counts[axis] for axis in work.spatial),
            "shared_bytes": shared_bytes,
            "filled": math.prod(work.extents) / (math.prod(counts) * math.prod(of_block)),
            "overhead": cost / math.prod(of_thread),
        }

    def _schedule(
        self, sch: Schedule, block: BlockRV, store: BlockRV, chosen: Mapping[str, Any]
    ) -> None:
        work, stage, used = self.reduction, Stage(sch.get(block)), self._usage(chosen)
        fetches = [self._shared(sch, block, at) for at in work.operands if chosen[f"shares{at}"]]
        inline_all_but(sch, [*fetches, block, store])
        loops = dict(zip((axis.var for axis in stage.block.iter_vars), sch.get_loops(block)))
        axes = [loops.pop(axis.var) for axis in stage.axes]
        factors = [[None, 1, chosen[f"threads{a}"], chosen[f"sums{a}"]] for a in work.spatial]
        if chosen["interleaves"]:
            factors[-1][1], factors[-1][3] = factors[-1][3], 1
        blocks, virtual, threads, sums = zip(
            *map(sch.split, (axes[a] for a in work.spatial), factors)
        )
        slices, steps = zip(
            *(sch.split(axes[a], [None, chosen[f"steps{a}"]]) for a in work.reduced)
        )
        sch.reorder(*loops.values(), *blocks, *virtual, *threads, *slices, *steps, *sums)
        sch.bind(sch.fuse(*loops.values(), *blocks, *virtual[:-1]), "blockIdx.x")
        if chosen["interleaves"]:
            sch.bind(virtual[-1], "vthread.x")
        sch.bind(thread := sch.fuse(*threads), "threadIdx.x")
        sch.reverse_compute_at(store, thread, preserve_unit_loops=True)
        for fetch in fetches:
            sch.compute_at(fetch, slices[-1], preserve_unit_loops=True)
            fetch_together(sch, loops_below(sch, fetch, slices[-1]), int(used["threads"]))
        is_whole = used["filled"] == 1 and size_of(stage.axes) is not None
        most = _MOST_UNROLLED if is_whole else _MOST_UNROLLED_GUARDS
        if used["sums"] <= most:  # then they can stay in registers
            is_short = chosen["unrolls"] and used["steps"] * used["sums"] <= most
            for loop in [*(steps if is_short else ()), *sums, *loops_below(sch, store, thread)]:
                sch.unroll(loop)
        sch.decompose_reduction(block, slices[0])

    def _shared(self, sch: Schedule, block: BlockRV, at: int) -> BlockRV:
        if self.reduction.operands[at].is_window:
            return sch.cache_read(block, Stage(sch.get(block)).loads[at].buffer, "shared", [block])
        fetch = sch.reindex(block, ("read", at))
        sch.set_scope(fetch, 0, "shared")
        return fetch


def _sizes(extent: int, most: int) -> list[int]:
    return sorted(n for n in {*divisors(extent), *powers_of_two(1, 2 * extent - 1)} if n <= most)
