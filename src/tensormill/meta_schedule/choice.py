"""The open decisions of a schedule: their values, their neighbours and their features."""

from __future__ import annotations

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.schedule.sampling import divisors, partitioned_tiling, perfect_tiling

Features = dict[str, float]


class Choice(ABC):
    """One open decision. A value is None, a bool, a number, a string, or a tuple of those."""

    name: str

    @property
    @abstractmethod
    def count(self) -> int:
        """How many values there are."""

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def __contains__(self, value: Any) -> bool: ...

    @abstractmethod
    def sample(self, rng: Random) -> Any: ...

    @abstractmethod
    def mutate(self, value: Any, rng: Random) -> Any:
        """A value near `value`: another, if there is one."""

    @abstractmethod
    def features(self, value: Any) -> Features: ...

    def renamed(self, name: str) -> Choice:
        other = copy.copy(self)
        other.name = name
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.count} values)"


class Categorical(Choice):
    """One of `values`, with chances in proportion to `weights`.

    If they are `ordered`, as numbers are by default, a mutation mostly goes to a neighbour.
    """

    def __init__(
        self,
        name: str,
        values: Iterable[Any],
        weights: Sequence[float] | None = None,
        ordered: bool | None = None,
    ) -> None:
        given = list(values)
        chances: dict[Any, float] = {}
        for value, weight in zip(given, weights or [1.0] * len(given), strict=True):
            if weight > 0:
                chances[value] = chances.get(value, 0.0) + weight
        if not chances:
            raise InvalidValueError(f"the choice {name!r} has no value")
        self._is_numeric = all(isinstance(value, int | float) for value in chances)
        self.name, self.ordered = name, self._is_numeric if ordered is None else ordered
        self.values = sorted(chances) if self._is_numeric and self.ordered else list(chances)
        self.weights = [chances[value] for value in self.values]
        self.likeliest = max(chances, key=chances.__getitem__)
        self._places = {value: at for at, value in enumerate(self.values)}

    @property
    def count(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self._places

    def sample(self, rng: Random) -> Any:
        return rng.choices(self.values, self.weights)[0]

    def mutate(self, value: Any, rng: Random) -> Any:
        at, count = self._places[value], self.count
        if count == 1:
            return value
        if self.ordered and rng.random() < 0.7:
            return self.values[rng.choice([to for to in (at - 1, at + 1) if 0 <= to < count])]
        return self.values[(at + rng.randrange(1, count)) % count]

    def features(self, value: Any) -> Features:
        if isinstance(value, tuple) and all(isinstance(item, int | float) for item in value):
            return {f"{self.name}.{at}": item for at, item in enumerate(value)}
        if self._is_numeric or self.ordered:
            return {self.name: value if self._is_numeric else self._places[value]}
        return {f"{self.name}={value}": 1.0}


class ComputeLocation(Categorical):
    """Where a block is computed, as the decision of `sample_compute_location` numbers places."""


class Tiling(Choice):
    """A tuple of `n` factors, outermost first, whose product is `extent`.

    The last is at most `max_innermost`, if that is positive. Those from `partition` on give a
    multiple of `multiple`.
    """

    def __init__(
        self,
        name: str,
        extent: int,
        n: int,
        max_innermost: int = -1,
        partition: int = 0,
        multiple: int = 1,
    ) -> None:
        if extent < 1 or n < 1 or extent % multiple:
            raise InvalidValueError(f"the choice {name!r} cannot cut {extent} into {n} factors")
        self.name, self.extent, self.n = name, extent, n
        self.max_innermost = max_innermost if max_innermost > 0 and n > 1 else extent
        self.partition, self.multiple = partition, multiple

    @cached_property
    def count(self) -> int:
        if self.multiple > 1 or self.n == 1:
            return sum(1 for _ in self)
        lasts = (d for d in divisors(self.extent) if d <= self.max_innermost)
        return sum(_count_tilings(self.extent // last, self.n - 1) for last in lasts)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return (tiling for tiling in _tilings(self.extent, self.n) if tiling in self)

    def __contains__(self, value: Any) -> bool:
        return (
            isinstance(value, tuple)
            and len(value) == self.n
            and all(isinstance(factor, int) and factor > 0 for factor in value)
            and math.prod(value) == self.extent
            and self._keeps_limits(value)
        )

    def _keeps_limits(self, factors: Sequence[int]) -> bool:
        inner = math.prod(factors[self.partition :])
        return factors[-1] <= self.max_innermost and inner % self.multiple == 0

    def sample(self, rng: Random) -> tuple[int, ...]:
        if self.multiple > 1:
            sizes = self.extent, self.n, self.partition, self.multiple
            return tuple(partitioned_tiling(rng, *sizes))
        return tuple(perfect_tiling(rng, self.extent, self.n, self.max_innermost))

    def mutate(self, value: tuple[int, ...], rng: Random) -> tuple[int, ...]:
        """Move a divisor, most often a small one, from one factor to another."""
        givers = [at for at, factor in enumerate(value) if factor > 1]
        for _ in range(8 if givers and self.n > 1 else 0):
            giver = rng.choice(givers)
            taker = (giver + rng.randrange(1, self.n)) % self.n
            moved = min(rng.choices(divisors(value[giver])[1:], k=2))
            factors = list(value)
            factors[giver] //= moved
            factors[taker] *= moved
            if self._keeps_limits(factors):
                return tuple(factors)
        return value

    def features(self, value: tuple[int, ...]) -> Features:
        """Each factor, and the length of the tile that it begins."""
        return dict(_tiling_features(self.name, value))


@functools.lru_cache(maxsize=1 << 14)
def _tiling_features(name: str, factors: tuple[int, ...]) -> Features:
    spans = {f"{name}.{at}:": math.prod(factors[at:]) for at in range(1, len(factors) - 1)}
    return {**{f"{name}.{at}": factor for at, factor in enumerate(factors)}, **spans}


def _tilings(extent: int, n: int) -> Iterator[tuple[int, ...]]:
    if n == 1:
        yield (extent,)
        return
    for last in divisors(extent):
        yield from ((*outer, last) for outer in _tilings(extent // last, n - 1))


@functools.cache
def _count_tilings(extent: int, n: int) -> int:
    return 1 if n == 1 else sum(_count_tilings(extent // d, n - 1) for d in divisors(extent))
