"""A sketch for each outline of a kernel, and each way to turn its heaviest nest into vectors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random

from tensormill.meta_schedule.cpu_space.estimate import Cpu, Estimate, estimate
from tensormill.meta_schedule.cpu_space.nest import Nest, nests_of
from tensormill.meta_schedule.cpu_space.options import Options, Place
from tensormill.meta_schedule.cpu_space.outline import Outline, outlines_of
from tensormill.meta_schedule.cpu_space.plan import Copy, Plan, Tile
from tensormill.meta_schedule.cpu_space.steps import carry_out
from tensormill.meta_schedule.cpu_space.tiles import TileChoice, tiles_by_axis
from tensormill.meta_schedule.sketch import Decisions, Features, Sketch, size_at
from tensormill.schedule import Schedule, ScheduleError
from tensormill.target import Target
from tensormill.tir import PrimFunc

_MOST_SKETCHES = 6
_HOPELESS = 4  # times the cycles of the best: too many for an error of the estimate
_SEED_TILES = 8


def cpu_sketches(func: PrimFunc, target: Target, sizes: Mapping[str, int]) -> list[Sketch]:
    """The most promising first. There are none unless `func` is a sequence of plain stages."""
    size = functools.partial(size_at, sizes=sizes)
    cpu, found = Cpu.of(target), list[TiledSketch]()
    for outline in outlines_of(func, size, cpu.cores):
        try:
            nests = nests_of(outline.schedule(func), target, size)
        except ScheduleError:
            continue
        found += _sketches_of(outline, nests, cpu)
    found = sorted(found, key=lambda sketch: sketch.least_cycles)[:_MOST_SKETCHES]
    for sketch in found:
        sketch.look_further()
    found.sort(key=lambda sketch: sketch.least_cycles)
    for sketch in found:
        sketch.best_cycles = found[0].least_cycles
    return [sketch for sketch in found if sketch.least_cycles <= _HOPELESS * sketch.best_cycles]


def _sketches_of(outline: Outline, nests: Sequence[Nest], cpu: Cpu) -> Iterator[TiledSketch]:
    by_axis = [tiles_by_axis(nest, cpu) for nest in nests]
    tiles = [{x: cost for each in axes.values() for x, cost in each.items()} for axes in by_axis]
    least = [min(each.values(), default=0) for each in tiles]
    heaviest = least.index(max(least))
    for axis, own in by_axis[heaviest].items():
        if min(own.values()) <= _HOPELESS * least[heaviest]:
            tiles[heaviest] = own
            yield TiledSketch(f"{outline.name} vectors{axis}".strip(), outline, nests, tiles, cpu)


class TiledSketch(Sketch):
    def __init__(
        self,
        name: str,
        outline: Outline,
        nests: Sequence[Nest],
        tiles: Sequence[dict[Tile, float]],
        cpu: Cpu,
    ) -> None:
        self.name, self.outline, self.nests, self.cpu = name, outline, nests, cpu
        # Counted from the end, nests have the same names in outlines that inline more or less.
        names = [f"nest{at}" for at in reversed(range(len(nests)))]
        self._names, self._options = names, list(map(Options, names, nests, tiles))
        self.choices = [choice for options in self._options for choice in options.choices]
        ends = itertools.accumulate((len(each.choices) for each in self._options), initial=0)
        self._parts = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._readers = [
            [
                (reader, number)
                for reader, nest in enumerate(nests)
                for number, operand in enumerate(nest.operands)
                if operand.producer == at
            ]
            for at in range(len(nests))
        ]
        self._last: tuple[Decisions, list[Plan], Decisions] | None = None
        self._seeds = [self._descend(self._middling(Copy.IN_PANEL), tiles=2)]
        self.best_cycles = self.least_cycles  # of any sketch of the kernel

    @property
    def least_cycles(self) -> float:
        return self._cycles(self._seeds[0])

    def look_further(self) -> None:
        """Find better seeds, and more, for a sketch that is worth the time."""
        others = dict.fromkeys(map(self._middling, (Copy.IN_TASK, Copy.AT_ROOT)))
        roughly = [*self._seeds, *(self._descend(start, tiles=2) for start in others)]
        found = dict.fromkeys(self._descend(x, _SEED_TILES) for x in dict.fromkeys(roughly))
        self._seeds = sorted(found, key=self._cycles)

    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        sch = self.outline.schedule(func)
        carry_out(sch, self.nests, self._fit(decisions)[0])
        return sch

    def canonical(self, decisions: Decisions) -> Decisions:
        return self._fit(decisions)[1]

    def sample(self, rng: Random) -> Decisions:
        return self.canonical(super().sample(rng))

    def seeds(self) -> Sequence[Decisions]:
        return self._seeds

    def prior(self, decisions: Decisions) -> float:
        return min(self.best_cycles / self._cycles(decisions), 1.0)

    def features(self, decisions: Decisions) -> Features:
        features = super().features(decisions)
        plans = self._fit(decisions)[0]
        for name, plan, found in zip(self._names, plans, self._estimates(plans)):
            features.update((f"{name}.{key}", x) for key, x in zip(Estimate._fields, found))
            features.update((f"{name}.region{axis}", n) for axis, n in enumerate(plan.region))
        return features

    def _cycles(self, decisions: Decisions) -> float:
        return sum(found.cycles for found in self._estimates(self._fit(decisions)[0]))

    def _estimates(self, plans: Sequence[Plan]) -> Iterator[Estimate]:
        attached = frozenset(at for at, plan in enumerate(plans) if plan.host is not None)
        for nest, plan in zip(self.nests, plans):
            runs = math.prod((plan if plan.host is None else plans[plan.host]).tasks)
            yield estimate(nest, plan, runs, attached, self.cpu)

    def _fit(self, decisions: Decisions) -> tuple[list[Plan], Decisions]:
        """The plans, and the canonical decisions. Consumers come first, since they are hosts."""
        if self._last is None or self._last[0] != decisions:
            plans: dict[int, Plan] = {}
            fitted: Decisions = ()
            for at in reversed(range(len(self.nests))):
                values = decisions[self._parts[at]]
                plans[at], own = self._options[at].fit(values, self._place(at, plans))
                fitted = own + fitted
            self._last = decisions, list(reversed(plans.values())), fitted
        return self._last[1:]

    def _place(self, at: int, plans: dict[int, Plan]) -> Place | None:
        """The nest whose tasks hold all the readers of this one, and what a task needs of it."""
        nest, hosts = self.nests[at], set()
        needed = [1] * nest.rank
        for reader, number in self._readers[at]:
            plan, consumer = plans[reader], self.nests[reader]
            if plan.copies[number : number + 1] == (Copy.AT_ROOT,) or not consumer.extents:
                return None
            hosts.add(reader if plan.host is None else plan.host)
            box = (*plan.region, *consumer.extents[consumer.rank :])
            for axis, reach in enumerate(consumer.operands[number].reaches[: nest.rank]):
                length = reach.least + sum(slope * (n - 1) for slope, n in zip(reach.slopes, box))
                needed[axis] = min(max(needed[axis], length), nest.extents[axis])
        return (hosts.pop(), tuple(needed)) if len(hosts) == 1 and nest.extents else None

    def _middling(self, copy: Copy) -> Decisions:
        return tuple(value for options in self._options for value in options.middling(copy))

    def _descend(self, start: Decisions, tiles: int) -> Decisions:
        """Change one decision at a time while the estimate falls, among the best few `tiles`."""
        best, least = start, self._cycles(start)
        places = [at for part in reversed(self._parts) for at in range(part.start, part.stop)]
        # The sizes of tasks settle before it is asked what to copy or attach.
        sizes = [choice for options in self._options for choice in options.sizes]
        places.sort(key=lambda at: self.choices[at] not in sizes)
        for at in places:
            is_tile = isinstance(self.choices[at], TileChoice)
            for value in itertools.islice(self.choices[at], tiles if is_tile else None):
                other = (*best[:at], value, *best[at + 1 :])
                if value != best[at] and (cycles := self._cycles(other)) < least:
                    best, least = other, cycles
        return self.canonical(best)
