"""The register tiles that are worth trying in a nest. Their sides need not divide its extents."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from random import Random

from tensormill.meta_schedule.choice import Categorical
from tensormill.meta_schedule.cpu_space.estimate import Cpu, tile_cycles, vectors_in
from tensormill.meta_schedule.cpu_space.nest import Nest
from tensormill.meta_schedule.cpu_space.plan import Tile

MOST_OPERATIONS = 400  # that are written out in one loop, or LLVM would take seconds
_TILES_FOR_AN_AXIS = 40
_MOST_ROWS = 12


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
    most = max(min(most, int(MOST_OPERATIONS // 4 // max(nest.step.cost, 1))), 2)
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
    if 4 * extent <= lanes:
        widths.append(1 << (extent - 1).bit_length())
    return [width for width in widths if width > 1 or axis < nest.rank] or [2]


def _heights(nest: Nest, axis: int, along: int, width: int, room: int) -> list[int]:
    """Above 1. Of those that need as many tiles, only the least is of use."""
    extent = nest.extents[axis]
    if not nest.reduces:
        is_across = any(x.strides[axis] == 1 and x.uses(along) for x in nest.step.operands)
        square = [width] if is_across and 4 <= width <= min(16, extent) else []
        return sorted({*square, *(n for n in (2, 4) if n <= min(room, extent))})
    heights = range(2, min(room, extent, _MOST_ROWS) + 1)
    return [n for n in heights if even_share(extent, n) == n]


def even_share(count: int, most: int) -> int:
    """The least share of `count` that needs no more takers than `most` does."""
    return -(-count // -(-count // most))
