"""The choices that a nest offers, and the plan that their values stand for."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from tensormill.meta_schedule.choice import Categorical, Choice
from tensormill.meta_schedule.cpu_space.estimate import Cpu, tile_cycles, vectors_in
from tensormill.meta_schedule.cpu_space.nest import Nest
from tensormill.meta_schedule.cpu_space.plan import Copy, Order, Plan, Tile

_TILES_FOR_AN_AXIS = 40
_MOST_ROWS = 12
_MOST_OPERATIONS = 400  # that are written out in one loop, or LLVM would take seconds
_DEPTHS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
_UNROLLED = (1, 2, 4, 8, 16, 32)


class TileChoice(Categorical):
    """Values are (axis, width, sides...), the most promising first."""

    def mutate(self, value: tuple[int, ...], rng: Random) -> tuple[int, ...]:
        def distance(other: tuple[int, ...]) -> float:
            ratios = (abs(math.log(a / b)) for a, b in zip(value[1:], other[1:]))
            return sum(ratios) + (other[0] != value[0])

        drawn = (other for other in rng.choices(self.values, self.weights, k=4) if other != value)
        return min(drawn, key=distance, default=super().mutate(value, rng))


def tiles_by_axis(nest: Nest, cpu: Cpu) -> dict[int, dict[Tile, float]]:
    """For each axis that vectors could run along, the best tiles and their cycles, best first."""
    found = {}
    for axis in range(len(nest.extents)):
        is_adjacent = any(operand.strides[axis] == 1 for operand in nest.step.operands)
        if axis < nest.rank or is_adjacent or not nest.rank:
            costs = {tile: tile_cycles(nest, tile, cpu) for tile in _tiles(nest, axis, cpu)}
            best = sorted(costs, key=costs.__getitem__)[:_TILES_FOR_AN_AXIS]
            found[axis] = {tile: costs[tile] for tile in best}
    return found


def _tiles(nest: Nest, axis: int, cpu: Cpu) -> Iterator[Tile]:
    most = cpu.registers - 2 if nest.reduces else 8
    most = max(min(most, int(_MOST_OPERATIONS // 4 // max(nest.step.cost, 1))), 2)
    others = [each for each in range(nest.rank) if each != axis]
    for width in _widths(nest, axis):
        room = most // vectors_in(width, nest)
        if not room and width > nest.lanes:
            continue
        shapes: list[dict[int, int]] = [{}]
        for count in (1, 2) if nest.reduces else (1,):
            for axes in itertools.combinations(others, count):
                lengths = (_heights(nest, each, axis, width, max(room, 1)) for each in axes)
                every = (dict(zip(axes, sides)) for sides in itertools.product(*lengths))
                shapes += [x for x in every if not nest.reduces or math.prod(x.values()) <= room]
        for shape in shapes:
            sides = tuple({**shape, axis: width}.get(each, 1) for each in range(nest.rank))
            yield Tile(axis, width, sides)


def _widths(nest: Nest, axis: int) -> list[int]:
    lanes, extent = nest.lanes, nest.extents[axis]
    counts = (1, 2, 3, 4, 5, 6, 7, 8, 12) if nest.reduces and axis < nest.rank else (1, 2, 4, 8)
    widths = [lanes // 2] if lanes >= 4 and (extent % lanes or not nest.reduces) else []
    for count in counts:
        width = count * lanes
        # An uneven row of vectors pays for a branch, unless all its tiles are alike.
        is_regular = not nest.is_open[axis] and (extent % width == 0 or extent < width)
        if width - lanes < extent and (count.bit_count() == 1 or is_regular):
            widths.append(width)
    return [1 << (extent - 1).bit_length(), *widths] if 2 * extent <= lanes // 2 else widths


def _heights(nest: Nest, axis: int, along: int, width: int, room: int) -> list[int]:
    """Above 1. Of those that need as many tiles, only the least is of use."""
    extent = nest.extents[axis]
    if not nest.reduces:
        is_across = any(x.strides[axis] == 1 and x.uses(along) for x in nest.step.operands)
        square = [width] if is_across and 4 <= width <= min(16, extent) else []
        return sorted({*square, *(n for n in (2, 4) if n <= min(room, extent))})
    heights = range(2, min(room, extent, _MOST_ROWS) + 1)
    return [n for n in heights if _even_share(extent, n) == n]


def _even_share(count: int, most: int) -> int:
    return -(-count // -(-count // most))


def _orders(axes: Sequence[int]) -> list[Order]:
    """The axes as they are, and with any one moved to either end."""
    rests = [(axis, [other for other in axes if other != axis]) for axis in axes]
    moved = [x for axis, rest in rests for x in ((axis, *rest), (*rest, axis))]
    return list(dict.fromkeys([tuple(axes), *moved]))


def _ladder(most: int) -> list[int]:
    rungs = sorted(n << power for n in (2, 3) for power in range(most.bit_length()))
    return [n for n in (1, *rungs) if n < most] + [most]


class Options:
    """The decisions of one nest: its tile, whether it is attached, its orders, its depth and its
    unrolling, then its tiles in a task along each axis, and then where each operand is copied."""

    def __init__(self, name: str, nest: Nest, tiles: dict[Tile, float]) -> None:
        self.nest = nest
        spatial, reducing = range(nest.rank), range(nest.rank, len(nest.extents))
        self._orders, self._step_orders = _orders(spatial), _orders(reducing)
        ranked = sorted(tiles, key=tiles.__getitem__) or [Tile(0, 1, ())]
        weights = [(tiles[ranked[0]] / tiles[tile]) ** 4 for tile in ranked] if tiles else None
        longest = max(nest.extents[nest.rank :], default=0)
        depths = [depth for depth in _DEPTHS if depth < longest and nest.rank]
        least = [min(tile.sides[axis] for tile in ranked) for axis in spatial]
        self._ladders = [_ladder(-(-nest.extents[axis] // least[axis])) for axis in spatial]
        self.choices: list[Choice] = [
            TileChoice(f"{name}.tile", [(x.axis, x.width, *x.sides) for x in ranked], weights),
            Categorical(f"{name}.attached", [0] if nest.is_output else [0, 1]),
            Categorical(f"{name}.sweep", range(len(self._orders)), ordered=False),
            Categorical(f"{name}.order", range(len(self._orders)), ordered=False),
            Categorical(f"{name}.steps", range(len(self._step_orders)), ordered=False),
            Categorical(f"{name}.depth", [0, *depths], [len(depths) + 1] + [1] * len(depths)),
            Categorical(f"{name}.unrolled", _UNROLLED if nest.reduces else [1]),
            *(Categorical(f"{name}.tiles{axis}", self._ladders[axis]) for axis in spatial),
            *(
                Categorical(f"{name}.copy{at}", map(int, self._copies(at)), ordered=False)
                for at in range(len(nest.step.operands))
            ),
        ]

    def _copies(self, at: int) -> list[Copy]:
        nest, operand = self.nest, self.nest.step.operands[at]
        is_reused = not all(map(operand.uses, range(nest.rank)))
        is_worth_it = nest.reduces and is_reused and any(operand.strides)
        return list(Copy) if is_worth_it and operand.read is not None else [Copy.NEVER]

    @functools.lru_cache(maxsize=1 << 14)  # noqa: B019
    def fit(
        self, values: tuple[Any, ...], host: int | None, needed: tuple[int, ...] | None
    ) -> tuple[Plan, tuple[Any, ...]]:
        """The plan, and the first values that give it. With a `host`, it computes `needed`."""
        nest, tile = self.nest, Tile.of(values[0])
        sweep, order, steps, depth, unrolled = values[2:7]
        whole = needed or nest.extents[: nest.rank]
        counts = [-(-extent // side) for extent, side in zip(whole, tile.sides)]
        if host is None:
            fitted = [self._share(a, counts[a], values[7 + a], tile) for a in range(nest.rank)]
        else:
            fitted = [(count, 1) for count in counts]
        tiles = tuple(share for share, _ in fitted)
        tasks = tuple(-(-count // share) for count, share in zip(counts, tiles))
        region = tuple(min(n * side, all_) for n, side, all_ in zip(tiles, tile.sides, whole))
        sweep, order = self._first_like(sweep, tasks), self._first_like(order, tiles)
        if tile.reduces:
            steps = [each[-1] for each in self._step_orders].index(tile.axis)
        cut = self._depth(self._step_orders[steps], depth) if host is None else 0
        cut = 0 if tile.reduces or math.prod(tiles) == 1 else cut
        sums = math.prod(tile.sides) * (tile.width if tile.reduces else 1) / nest.lanes
        size = sums * max(nest.step.cost, 1, *(self._gathers(tile, values[7 + nest.rank :])))
        while unrolled > 1 and unrolled * size > _MOST_OPERATIONS:
            unrolled //= 2
        has_panels = sum(count > 1 for count in tiles) > 1
        copies = tuple(
            Copy.IN_TASK if copy == Copy.IN_PANEL and not has_panels else Copy(copy)
            for copy in values[7 + nest.rank :]
        )
        orders = self._orders[sweep], self._orders[order], self._step_orders[steps]
        plan = Plan(tile, host, region, tiles, tasks, *orders, cut, unrolled, copies)
        first = values[0], int(host is not None), sweep, order, steps, cut and depth, unrolled
        return plan, (*first, *(rung for _, rung in fitted), *map(int, copies))

    def _gathers(self, tile: Tile, copies: Sequence[int]) -> Iterator[float]:
        """For each of a tile's sums, the instructions that load vectors in pieces."""
        for operand, copy in zip(self.nest.step.operands, copies):
            if not copy and operand.uses(tile.axis):
                sharing = math.prod(n for at, n in enumerate(tile.sides) if not operand.uses(at))
                has_tail = self.nest.is_open[tile.axis] or self.nest.extents[tile.axis] % tile.width
                is_apart = operand.strides[tile.axis] not in (1, 2)
                yield (2 * self.nest.lanes if is_apart else 1) / sharing + 3 * bool(has_tail)

    def _share(self, axis: int, count: int, rung: int, tile: Tile) -> tuple[int, int]:
        """The tiles that a task takes of `count`, and the lowest rung that comes to as many."""
        if self.nest.is_open[axis]:
            rung = next(n for n in self._ladders[axis] if n >= min(rung, count))
            return rung, rung
        share = _even_share(count, rung)
        if axis == tile.axis and tile.width.bit_count() > 1:  # which can have no spare tile
            share = next(n for n in range(share, 0, -1) if count % n == 0)
        return share, next(n for n in self._ladders[axis] if n >= share)

    def _first_like(self, number: int, counts: Sequence[int]) -> int:
        """Loops that run once may stand anywhere."""
        if number == 0:
            return 0
        orders = ([axis for axis in order if counts[axis] > 1] for order in self._orders)
        wanted = [axis for axis in self._orders[number] if counts[axis] > 1]
        return next(at for at, order in enumerate(orders) if order == wanted)

    def _depth(self, steps: Order, most: int) -> int:
        """A length that divides the reduction, if one is near: a last block has to be guarded."""
        if not most or most >= (extent := self.nest.extents[steps[0]]):
            return 0
        return next((n for n in range(most, most // 2, -1) if extent % n == 0), most)
