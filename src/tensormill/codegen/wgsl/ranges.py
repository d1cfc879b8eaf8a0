"""How large an integer of a kernel can be: in any launch, and in terms of the launch's sizes."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.runtime.gpu.webgpu_abi import Polynomial

_SMALL = 1 << 16  # a range within this says more than a polynomial would
_MOST_TERMS = 32
_RING: dict[type, Callable[[int, int], int]] = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
}


class Range(NamedTuple):
    low: int
    high: int
    size: Polynomial | None = None  # the magnitude is at most this

    def is_within(self, dtype: DataType) -> bool:
        return dtype.limits[0] <= self.low and self.high <= dtype.limits[1]

    def held_in(self, dtype: DataType) -> Range:
        """After wrapping, which enlarges only a negative number that loses its sign."""
        if not self.is_within(dtype):
            size = self.size if dtype.is_signed or self.low >= 0 else None
            return Range(*dtype.limits, size).held_in(dtype)
        magnitude = max(-self.low, self.high)
        is_plain = self.size is None or (magnitude < _SMALL and set(self.size) != {()})
        return self._replace(size={(): magnitude}) if is_plain else self


def either(a: Range, b: Range) -> Range:
    return Range(min(a.low, b.low), max(a.high, b.high), above_both(a.size, b.size))


def combined(kind: type, a: Range, b: Range) -> Range | None:
    """The range of an operation's result, before it wraps."""
    if kind in _RING:
        corners = [_RING[kind](x, y) for x in a[:2] for y in b[:2]]  # type: ignore[arg-type]
        size = (_product if kind is tir.Mul else _sum)(a.size, b.size)
        return Range(min(corners), max(corners), size)
    if kind is tir.Div:
        divisor, most = max(b.low, 1), max(-a.low, a.high)
        size = _product(a.size, {(): 1 / divisor})
        if b.low < 0:
            return Range(-most, most, size)
        return Range(min(a.low // divisor, 0), max(a.high // divisor, 0), size)
    if kind is tir.Mod:
        most = max(-b.low, b.high, 1) - 1
        return Range(max(min(a.low, 0), -most), min(max(a.high, 0), most), _least(a.size, b.size))
    if kind is tir.Min:
        size = _least(a.size, b.size) if min(a.low, b.low) >= 0 else either(a, b).size
        return Range(min(a.low, b.low), min(a.high, b.high), size)
    if kind is tir.Max:
        return Range(max(a.low, b.low), max(a.high, b.high), either(a, b).size)
    return None


def above_both(a: Polynomial | None, b: Polynomial | None) -> Polynomial | None:
    if a is None or b is None:
        return None
    return {term: max(a.get(term, 0), b.get(term, 0)) for term in {**a, **b}}


def _least(a: Polynomial | None, b: Polynomial | None) -> Polynomial | None:
    """Both are bounds. This guesses which is the closer one."""
    known = [size for size in (a, b) if size is not None]
    return min(known, key=lambda p: sum(f * 256 ** len(t) for t, f in p.items()), default=None)


def _sum(a: Polynomial | None, b: Polynomial | None) -> Polynomial | None:
    if a is None or b is None:
        return None
    return {term: a.get(term, 0) + b.get(term, 0) for term in {**a, **b}}


def _product(a: Polynomial | None, b: Polynomial | None) -> Polynomial | None:
    if a is None or b is None or len(a) * len(b) > _MOST_TERMS:
        return None
    total: dict[tuple[int, ...], float] = defaultdict(float)
    for (left, x), (right, y) in itertools.product(a.items(), b.items()):
        total[tuple(sorted(left + right))] += x * y
    return dict(total) if max(total.values()) < 2.0**64 else None
