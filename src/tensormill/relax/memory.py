"""Laying tensors out in one arena, so that those alive at the same time do not overlap.

Sizes are polynomials in the open dimensions. Tensors whose sizes are multiples of the same
polynomial share a zone, in which offsets are plain integers times that unit.
"""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from tensormill.base.dtype import INT64
from tensormill.runtime.abi import ALIGNMENT
from tensormill.runtime.graph_abi import WORD
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer, Poly


@dataclass(frozen=True, eq=False)
class Lifetime:
    owner: Hashable
    size: PrimExpr  # in bytes
    first: int  # the steps at which it is written, and last read
    last: int


@dataclass
class Zone:
    unit: PrimExpr
    height: int = 0  # in units
    offsets: dict[Hashable, int] = field(default_factory=dict)
    tensors: list[Lifetime] = field(default_factory=list)
    _alive: list[tuple[int, int, int]] = field(
        default_factory=list
    )  # a heap: last step, start, end
    _gaps: list[tuple[int, float]] = field(default_factory=lambda: [(0, math.inf)])  # in order

    def place(self, tensor: Lifetime, units: int) -> None:
        """Take the lowest gap. Tensors must come in the order in which they are written."""
        while self._alive and self._alive[0][0] < tensor.first:
            self._free(*heapq.heappop(self._alive)[1:])
        at = next(at for at, (start, end) in enumerate(self._gaps) if end - start >= units)
        start, end = self._gaps[at]
        if units:
            self._gaps[at : at + 1] = [(start + units, end)] if start + units < end else []
            heapq.heappush(self._alive, (tensor.last, start, start + units))
        self.offsets[tensor.owner] = start
        self.tensors.append(tensor)
        self.height = max(self.height, start + units)

    def _free(self, start: int, end: float) -> None:
        first = last = bisect.bisect(self._gaps, (start, end))
        if self._gaps[last][0] == end:
            end, last = self._gaps[last][1], last + 1
        if first and self._gaps[first - 1][1] == start:
            start, first = self._gaps[first - 1][0], first - 1
        self._gaps[first:last] = [(start, end)]


def plan_arena(tensors: Iterable[Lifetime]) -> list[Zone]:
    """The zones, which follow one another in the arena. Every offset is aligned."""
    analyzer = Analyzer()
    zones: dict[tuple[Poly, int], Zone] = {}
    for tensor in sorted(tensors, key=lambda tensor: tensor.first):
        size = analyzer.poly(tensor.size)
        if size.constant is not None:
            unit, units = Poly.of(1), -(-size.constant // ALIGNMENT) * ALIGNMENT
        else:
            unit, units = size.divide(Poly.of(size.content))[0], size.content
        # The unit is rounded up by whatever the count of units lacks for alignment.
        rounding = ALIGNMENT // math.gcd(units, ALIGNMENT)
        if (unit, rounding) not in zones:
            zones[unit, rounding] = Zone(op.ceildiv(unit.to_expr(INT64), rounding) * rounding)
        zones[unit, rounding].place(tensor, units)
    return list(zones.values())


def arena_offsets(
    zones: Iterable[Zone], kept: Callable[[PrimExpr], PrimExpr] = lambda end: end
) -> tuple[dict[Hashable, PrimExpr], PrimExpr]:
    """The offset of each tensor, and the arena's size. `kept` may shorten the end of each zone."""
    offsets, start = {}, op.int64(0)
    for zone in zones:
        offsets.update({owner: start + zone.unit * units for owner, units in zone.offsets.items()})
        start = kept(start + zone.unit * zone.height)
    return offsets, start


def pack_by_size(tensors: Iterable[Lifetime]) -> tuple[dict[Hashable, int], int]:
    """The offsets of tensors of constant size, and the bytes that they take together.

    The largest choose first, so that no small one stands in their way. That takes quadratic time,
    which is worth it where every byte counts.
    """
    sizes = {x: -(-(op.const_int(x.size) or 0) // WORD) * WORD for x in tensors}
    starts: dict[Lifetime, int] = {}
    for tensor in sorted(sizes, key=lambda tensor: -sizes[tensor]):
        rivals = (x for x in starts if x.first <= tensor.last and tensor.first <= x.last)
        start = 0
        for other in sorted(rivals, key=starts.__getitem__):
            if starts[other] - start >= sizes[tensor]:
                break
            start = max(start, starts[other] + sizes[other])
        starts[tensor] = start
    height = max((start + sizes[tensor] for tensor, start in starts.items()), default=0)
    return {tensor.owner: start for tensor, start in starts.items()}, height
