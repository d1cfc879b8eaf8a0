"""A rough count of the cycles that a plan takes, and the quantities behind it.

It has only to put good plans near the top. The cost model learns the rest from these quantities.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from tensormill.meta_schedule.cpu_space.nest import Formula, Nest, Operand
from tensormill.meta_schedule.cpu_space.plan import Copy, Plan, Tile
from tensormill.target import Target
from tensormill.target.tiling import CACHE_LINE

_FIRST_CACHE = 32 * 1024
_PAGE = 4096  # addresses that differ by a multiple of it compete for the same sets of a cache
_BYTES_PER_CYCLE = (32, 10)  # into the first cache, and into the second
_CODE_CACHE = 4000  # instructions; a longer loop is a little slower, and much slower to compile
_STREAM_COST = 0.02  # what each further run that a tile follows at once adds to the time of memory
_RUN_BYTES = 96  # what it costs to start on a run of adjacent elements, before any prefetch
# In cycles.
_LATENCY = 4.75
_LOOP = 12
_TASK = 120
_WAKING = 4000


class Cpu(NamedTuple):
    """What an estimate needs of a target, which is dear to ask so often."""

    cores: int
    registers: int
    units: int
    cache_bytes: int

    @staticmethod
    def of(target: Target) -> Cpu:
        units = target.multiply_add_units
        return Cpu(target.cores, target.vectors.registers, units, target.cache_bytes)


class Estimate(NamedTuple):
    cycles: float  # of the core that finishes last
    arithmetic: float
    memory: float
    copying: float
    step: float  # cycles for each useful element of a tile's step
    sums: int  # in registers
    loads: float  # for each of them
    waste: float  # what the tails add to the work, as a factor
    first_misses: float  # bytes
    second_misses: float
    tile_bytes: float
    task_bytes: float
    tasks: int
    imbalance: float


def vectors_in(width: int, nest: Nest) -> int:
    return -(-width // nest.lanes)


def tile_cycles(nest: Nest, tile: Tile, cpu: Cpu) -> float:
    """For the whole nest, if memory kept up and all that can be were copied into order."""
    whole = nest.extents[: nest.rank]
    copied = [
        x.read is not None and nest.reduces and not all(map(x.uses, range(nest.rank)))
        for x in nest.step.operands
    ]
    tiles = math.prod(-(-extent // side) for extent, side in zip(whole, tile.sides))
    return tiles * _tile_work(nest, tile, tuple(copied), 0, 1, cpu)[0]


@functools.lru_cache(maxsize=1 << 12)
def _tile_work(
    nest: Nest, tile: Tile, copied: tuple[bool, ...], blocks: int, unrolled: int, cpu: Cpu
) -> tuple[float, float, int, float]:
    """The cycles of a tile and of one of its steps, its sums, and its loads in a step."""
    counts = [*tile.sides, *[1] * (len(nest.extents) - nest.rank)]
    counts[tile.axis] = vectors_in(tile.width, nest)
    sums = math.prod(counts)
    operations, loads = _instructions(nest, nest.step, tile, counts, copied)
    if not nest.reduces:
        stores = sums * _access_cost(nest, nest.result, tile, False)
        cycles = max(operations / 3, sum(loads) / 2, stores, (operations + sum(loads) + 3) / 3.5)
        return cycles, cycles, sums, sum(loads)
    held = sum(loads) - max(loads, default=0) + 1 + (nest.step.cost > 1)
    spilled = min(max(sums + held - cpu.registers, 0), sums)
    moves = sum(loads) + 2 * spilled
    arithmetic = operations / cpu.units
    step = max(arithmetic, moves / 2, _LATENCY) + (moves + 3 / unrolled) / 24 + spilled
    step *= 1 + (operations + moves) * unrolled / _CODE_CACHE
    steps = math.prod(nest.extents[nest.rank :])
    if tile.reduces:
        steps = steps // nest.extents[tile.axis] * -(-nest.extents[tile.axis] // tile.width)
        ending = sums + math.prod(tile.sides) * (nest.lanes + nest.epilogue.cost)
    else:
        operations, reads = _instructions(nest, nest.epilogue, tile, counts, ())
        ending = sums * _access_cost(nest, nest.result, tile, False) + (operations + sum(reads)) / 2
    starts = (_LOOP + 2 * sums) * blocks + _LOOP + ending
    return steps * step + starts, step, sums, sum(loads)


def _instructions(
    nest: Nest, formula: Formula, tile: Tile, counts: Sequence[int], copied: Sequence[bool]
) -> tuple[float, list[float]]:
    """What does not vary along an axis is loaded, or computed, once for a tile's whole side."""
    operations = sum(cost * math.prod(counts[a] for a in axes) for axes, cost in formula.operations)
    loads = [
        operand.count
        * math.prod(count for axis, count in enumerate(counts) if operand.uses(axis))
        * _access_cost(nest, operand, tile, at < len(copied) and copied[at])
        for at, operand in enumerate(formula.operands)
    ]
    return operations, loads


def _access_cost(nest: Nest, operand: Operand, tile: Tile, is_copied: bool) -> float:
    """For one vector, in plain loads."""
    stride, extent = operand.strides[tile.axis], nest.extents[tile.axis]
    if stride == 0 or is_copied:
        return 1
    lanes = min(tile.width, nest.lanes)
    if stride == 1:
        has_tail = extent % tile.width and nest.reduces
        return 1 + 2 / -(-extent // nest.lanes) if has_tail else 1
    if stride == 2 and extent % tile.width == 0 and operand is not nest.result:
        return 4
    is_square = not nest.reduces and any(
        side == tile.width and operand.strides[axis] == 1 for axis, side in enumerate(tile.sides)
    )
    return 5 if is_square and operand is not nest.result else 2 * lanes


@functools.lru_cache(maxsize=1 << 14)
def estimate(nest: Nest, plan: Plan, runs: int, nearby: frozenset[int], cpu: Cpu) -> Estimate:
    """`runs` is the number of tasks, its own or its host's. The nests `nearby` share them."""
    tile, copied = plan.tile, tuple(copy is not Copy.NEVER for copy in plan.copies)
    blocks = -(-nest.extents[plan.steps[0]] // plan.depth) if plan.depth else 0
    work, step, sums, loads = _tile_work(nest, tile, copied, blocks, plan.unrolled, cpu)
    if plan.depth and (nest.is_open[plan.steps[0]] or nest.extents[plan.steps[0]] % plan.depth):
        work *= 1.5
    if plan.host is not None and tile.width.bit_count() > 1 and not tile.reduces:
        work *= 1 if plan.region[tile.axis] == nest.extents[tile.axis] else 2
    results = math.prod(nest.extents[: nest.rank])
    if plan.host is None:
        tiles = math.prod(-(-extent // side) for extent, side in zip(nest.extents, tile.sides))
    else:
        tiles = runs * math.prod(plan.tiles)
    rows = runs * math.prod(sorted(plan.tiles)[:-1])
    arithmetic = tiles * work + rows * _LOOP + runs * _TASK

    traffic = _Traffic(nest, plan, runs, nearby)
    misses = [traffic.misses(size) for size in (_FIRST_CACHE, cpu.cache_bytes * 3 // 4)]
    memory = sum(count / rate for count, rate in zip(misses, _BYTES_PER_CYCLE))
    rows_at_once = max(
        math.prod(n for at, n in enumerate(tile.sides) if at != tile.axis and operand.uses(at))
        for operand in (nest.result, *nest.operands)
    )
    memory *= 1 + (rows_at_once - 1) * _STREAM_COST
    shared, own = traffic.copying()
    imbalance = _imbalance(runs, cpu.cores)
    total = max(arithmetic, memory) + min(arithmetic, memory) / 4 + own
    waking = _WAKING * ((runs > 1 and plan.host is None) + (shared > _WAKING))
    cycles = (total * imbalance + shared) / cpu.cores + waking
    useful = math.prod(tile.sides) * (tile.width if tile.reduces else 1)
    return Estimate(
        cycles, arithmetic, memory, shared + own, step / useful, sums, loads / sums,
        tiles * math.prod(tile.sides) / results, misses[0], misses[1],
        traffic.held[traffic.tile_level], traffic.held[traffic.task_level], runs, imbalance,
    )  # fmt: skip


def _imbalance(tasks: int, cores: int) -> float:
    """A little of a task more than the even share, since no two cores keep in step."""
    return cores if tasks == 1 else (-(-tasks // cores) + 0.15) * cores / tasks


class _Traffic:
    """What a nest touches at each level of its loops, from one step of a tile outward."""

    def __init__(self, nest: Nest, plan: Plan, runs: int, nearby: Set[int]) -> None:
        self.nest, self.plan, self.runs = nest, plan, runs
        box = [*plan.tile.sides, *[1] * len(plan.steps)]
        box[plan.tile.axis] = plan.tile.width
        self.boxes, self.trips = [tuple(box)], [1]
        self.tile_level, self.block_level, self.task_level, _ = self._grow(box)
        copies = [*plan.copies, *[Copy.NEVER] * len(nest.epilogue.operands)]
        # Each with whether it is dense, and whether it lives for just one task.
        self.parts = [
            (operand, copy is not Copy.NEVER, copy > Copy.AT_ROOT or operand.producer in nearby)
            for operand, copy in zip(nest.operands, copies)
        ]
        self.parts.append((nest.result, bool(plan.depth), plan.host is not None))
        self.sizes = [
            [_footprint(operand, box, is_dense) for operand, is_dense, _ in self.parts]
            for box in self.boxes
        ]
        self.held = [sum(held for held, _ in level) for level in self.sizes]

    def _grow(self, box: list[int]) -> Iterator[int]:
        """Add a box for each loop. Gives the levels of a tile, a block, a task, and the whole."""
        plan, extents = self.plan, self.nest.extents
        steps = {axis: extents[axis] for axis in plan.steps}
        cut = {plan.steps[0]: plan.depth} if plan.depth else {}
        tiles = {axis: plan.region[axis] for axis in plan.order}
        tasks = {axis: extents[axis] for axis in plan.sweep} if plan.host is None else {}
        for loops in ({**steps, **cut}, tiles, steps, tasks):
            for axis, extent in reversed(loops.items()):
                if extent > box[axis]:
                    count, box[axis] = -(-extent // box[axis]), extent
                    self.trips = [*(trips * count for trips in self.trips), 1]
                    self.boxes.append(tuple(box))
            yield len(self.boxes) - 1

    def misses(self, capacity: int) -> float:
        """A loop finds in the cache what its last iteration left, if all of that fits."""
        top = len(self.boxes) - 1
        level = next((at for at, held in enumerate(self.held) if held > capacity), top)
        task_fits = self.held[self.task_level] <= capacity
        moved = sum(
            size
            for (_, size), (_, _, is_local) in zip(self.sizes[level], self.parts)
            if not (is_local and task_fits)
        )
        return moved * self.trips[level] * self._repeats

    @property
    def _repeats(self) -> int:
        return 1 if self.plan.host is None else self.runs

    def copying(self) -> tuple[float, float]:
        """The cycles that copies take before the tasks, and in them."""
        shared = own = 0.0
        for operand, copy in zip(self.nest.step.operands, self.plan.copies):
            if copy is Copy.NEVER:
                continue
            level = self.block_level - (copy is Copy.IN_PANEL)
            box = self.nest.extents if copy is Copy.AT_ROOT else self.boxes[level]
            dense, source = (_footprint(operand, box, x)[1] for x in (True, False))
            along = (
                self.plan.tile.axis if operand.uses(self.plan.tile.axis) else self.plan.steps[-1]
            )
            is_wide = box[along] >= self.nest.lanes and 1 in operand.strides
            each = 1 if not is_wide else (1 if operand.strides[along] == 1 else 4) / self.nest.lanes
            cycles = dense / operand.itemsize * each + source / _BYTES_PER_CYCLE[1]
            if copy is Copy.AT_ROOT:
                shared += cycles + 2 * dense / _BYTES_PER_CYCLE[1]
            else:
                own += cycles * self.trips[level] * self._repeats
        return shared, own


@functools.lru_cache(maxsize=1 << 16)
def _footprint(operand: Operand, box: tuple[int, ...], is_dense: bool) -> tuple[float, float]:
    """The bytes of cache that a box of iterations occupies, and those that it is worth to fetch."""
    moving = [(stride, n) for stride, n in zip(operand.strides, box) if stride != 0 and n > 1]
    if is_dense:
        size = math.prod(n for _, n in moving) * operand.itemsize
        return size, size
    # Axes whose steps overlap, as those of a window and of the image do, make one longer run.
    runs = [[operand.itemsize, 1.0]]
    for step, n in sorted((abs(stride or 1) * operand.itemsize, n) for stride, n in moving):
        stride, length = runs[-1]
        if step <= max(stride * length, CACHE_LINE):
            runs[-1][1] += (n - 1) * step / stride
        else:
            runs.append([step, n])
    first, count = runs[0][0] * runs[0][1], math.prod(n for _, n in runs[1:])
    spacing = math.gcd(_PAGE, *(int(stride) for stride, _ in runs[1:])) if count > 4 else 0
    return count * max(first, CACHE_LINE, spacing), count * (max(first, CACHE_LINE) + _RUN_BYTES)
