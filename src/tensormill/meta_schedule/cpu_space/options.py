"""The choices that a nest offers, and the plan that their values stand for."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensormill.meta_schedule.choice import Categorical, Choice
from tensormill.meta_schedule.cpu_space.nest import Nest
from tensormill.meta_schedule.cpu_space.plan import Copy, Order, Plan, Tile
from tensormill.meta_schedule.cpu_space.tiles import MOST_OPERATIONS, TileChoice, even_share

Place = tuple[int, tuple[int, ...]]  # a host, and the extents of what one of its tasks needs

_DEPTHS = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
_UNROLLED = (1, 2, 4, 8, 16, 32)


class _Picks(NamedTuple):
    """What was decided for the fields of a `Plan`. An order goes by its number."""

    tile: tuple[int, ...]
    is_attached: int
    sweep: int
    order: int
    steps: int
    depth: int
    unrolled: int
    tiles: Sequence[int]
    copies: Sequence[int]

    @property
    def values(self) -> tuple[Any, ...]:
        return (*self[:-2], *self.tiles, *self.copies)


def _orders(axes: Sequence[int]) -> list[Order]:
    """The axes as they are, and with any one moved to either end."""
    rests = [(axis, [other for other in axes if other != axis]) for axis in axes]
    moved = [x for axis, rest in rests for x in ((axis, *rest), (*rest, axis))]
    return list(dict.fromkeys([tuple(axes), *moved]))


def _ladder(most: int) -> list[int]:
    rungs = sorted(n << power for n in (2, 3) for power in range(most.bit_length()))
    return [n for n in (1, *rungs) if n < most] + [most]


class Options:
    """The `choices` of one nest, in the order of `_Picks`."""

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
        self.sizes = [Categorical(f"{name}.tiles{axis}", self._ladders[axis]) for axis in spatial]
        self.choices: list[Choice] = [
            TileChoice(f"{name}.tile", [(x.axis, x.width, *x.sides) for x in ranked], weights),
            Categorical(f"{name}.attached", [0] if nest.is_output else [0, 1]),
            Categorical(f"{name}.sweep", range(len(self._orders)), ordered=False),
            Categorical(f"{name}.order", range(len(self._orders)), ordered=False),
            Categorical(f"{name}.steps", range(len(self._step_orders)), ordered=False),
            Categorical(f"{name}.depth", [0, *depths], [len(depths) + 1] + [1] * len(depths)),
            Categorical(f"{name}.unrolled", _UNROLLED if nest.reduces else [1]),
            *self.sizes,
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

    def middling(self, copy: Copy) -> tuple[Any, ...]:
        """The best tile, attached if it can be, in tasks of a fair size, with such copies."""
        picks = self._picks([next(iter(choice)) for choice in self.choices])
        return picks._replace(
            is_attached=int(not self.nest.is_output),
            tiles=[ladder[len(ladder) * 2 // 3] for ladder in self._ladders],
            copies=[int(copy) * (copy in self._copies(at)) for at in range(len(picks.copies))],
        ).values

    def _picks(self, values: Sequence[Any]) -> _Picks:
        *scalars, _, _ = _Picks._fields
        start, end = len(scalars), len(scalars) + self.nest.rank
        return _Picks._make([*values[:start], values[start:end], values[end:]])

    @functools.lru_cache(maxsize=1 << 14)  # noqa: B019 (a search asks again and again)
    def fit(self, values: tuple[Any, ...], place: Place | None) -> tuple[Plan, tuple[Any, ...]]:
        """The plan, and the first values that give it. `place` is where it could be attached."""
        nest, picks = self.nest, self._picks(values)
        tile = Tile.of(picks.tile)
        host, whole = place if place and picks.is_attached else (None, nest.extents[: nest.rank])
        counts = [-(-extent // side) for extent, side in zip(whole, tile.sides)]
        shares = [
            self._share(axis, count, rung, tile) if host is None else (count, 1)
            for axis, (count, rung) in enumerate(zip(counts, picks.tiles))
        ]
        tiles = tuple(share for share, _ in shares)
        tasks = tuple(-(-count // share) for count, share in zip(counts, tiles))
        region = tuple(min(n * side, most) for n, side, most in zip(tiles, tile.sides, whole))
        lasts = [order[-1:] for order in self._step_orders]
        steps = lasts.index((tile.axis,)) if tile.reduces and nest.reduces else picks.steps
        can_be_cut = host is None and not tile.reduces and math.prod(tiles) > 1
        depth = self._depth(self._step_orders[steps], picks.depth) if can_be_cut else 0
        deepest = Copy.IN_PANEL if sum(count > 1 for count in tiles) > 1 else Copy.IN_TASK
        picks = _Picks(
            picks.tile,
            int(host is not None),
            self._first_like(picks.sweep, tasks),
            self._first_like(picks.order, tiles),
            steps,
            depth and picks.depth,
            self._unrolled(tile, picks),
            [rung for _, rung in shares],
            [min(copy, int(deepest)) for copy in picks.copies],
        )
        orders = self._orders[picks.sweep], self._orders[picks.order], self._step_orders[steps]
        copies = tuple(map(Copy, picks.copies))
        plan = Plan(tile, host, region, tiles, tasks, *orders, depth, picks.unrolled, copies)
        return plan, picks.values

    def _unrolled(self, tile: Tile, picks: _Picks) -> int:
        sums = math.prod(tile.sides) * (tile.width if tile.reduces else 1) / self.nest.lanes
        size = sums * max(self.nest.step.cost, 1, *self._gathers(tile, picks.copies))
        return max(
            n for n in _UNROLLED if n == 1 or n <= min(picks.unrolled, MOST_OPERATIONS / size)
        )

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
        share = even_share(count, rung)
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
