"""Random choices that a trace records. Each returns its values and its decision."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random
from typing import Any, SupportsFloat, SupportsIndex

from tensormill.base.stored import require_type
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.handles import Location
from tensormill.schedule.trace import Trace
from tensormill.schedule.tree import Tree
from tensormill.tir import BlockRealize, For, op
from tensormill.tir.access import common_loops
from tensormill.tir.dependence import reduction_vars

Tiling = list[int | None]

# Gives the decision of a step, from the trace so far, the step's name, and its arguments.
Decider = Callable[[Trace, str, Tree, Mapping[str, Any]], Any]
DECIDER: ContextVar[Decider | None] = ContextVar("decider", default=None)


@contextmanager
def decided_by(decider: Decider) -> Iterator[None]:
    """Let `decider` decide every sampling step in the body, on whichever schedule."""
    token = DECIDER.set(decider)
    try:
        yield
    finally:
        DECIDER.reset(token)


def sample_categorical(
    tree: Tree,
    rng: Random,
    candidates: Sequence[int],
    probs: Sequence[float],
    decision: int | None = None,
) -> tuple[int, int]:
    """One of `candidates`, with the chances `probs`. The decision is its position."""
    require_type(candidates, Sequence[SupportsIndex], "sample_categorical: candidates")
    require_type(probs, Sequence[SupportsFloat], "sample_categorical: probs")
    if len(candidates) != len(probs) or min(probs, default=-1) < 0 or not 0 < sum(probs) < math.inf:
        raise ScheduleError("each candidate needs a probability, and one of them must be positive")
    if decision is None:
        (decision,) = rng.choices(range(len(candidates)), probs)
    if not isinstance(decision, int) or decision not in range(len(candidates)):
        raise ScheduleError("there is no candidate {decision}", decision=decision)
    return int(candidates[decision]), decision


def sample_perfect_tile(
    tree: Tree,
    rng: Random,
    loop: For,
    n: int,
    max_innermost_factor: int = 16,
    decision: Sequence[int] | None = None,
) -> tuple[Tiling, list[int]]:
    """`n` factors whose product is the extent of `loop`.

    Of a decision that no longer fits, each factor is kept from the innermost on, as far as it
    divides. If the extent is open, the first factor is None, for `split` to infer.
    """
    extent = _tiled_extent(loop, n, decision)
    if decision is None:
        decision = perfect_tiling(rng, extent or 1, n, max_innermost_factor)
    return _fitted(extent, decision)


def sample_partitioned_tile(
    tree: Tree,
    rng: Random,
    loop: For,
    n: int,
    partition_pos: int = 0,
    innerpart_factor: int = 1,
    decision: Sequence[int] | None = None,
) -> tuple[Tiling, list[int]]:
    """A perfect tiling whose factors from `partition_pos` on give a multiple of the last one."""
    extent = _tiled_extent(loop, n, decision)
    if partition_pos not in range(n) or innerpart_factor < 1:
        raise ScheduleError(
            "partition_pos must be below n, and innerpart_factor positive", loop=loop
        )
    if extent is not None and extent % innerpart_factor:
        raise ScheduleError("{factor} does not divide {loop}", factor=innerpart_factor, loop=loop)
    if decision is None:
        whole = extent or innerpart_factor
        decision = partitioned_tiling(rng, whole, n, partition_pos, innerpart_factor)
    return _fitted(extent, decision)


def sample_compute_location(
    tree: Tree, rng: Random, block: BlockRealize, decision: int | None = None
) -> tuple[For | Location, int]:
    """A place for `compute_at`: inline (-2), where it is (-1), or a loop of the first consumer."""
    places = compute_locations(tree, block)
    if decision is None:
        decision = rng.choice(sorted(places))
    if not isinstance(decision, int) or decision < min(Location):
        raise ScheduleError("{decision} is not a place for {block}", decision=decision, block=block)
    decision = max((at for at in places if at <= decision), default=Location.ROOT.value)
    return places[decision], decision


def compute_locations(tree: Tree, block: BlockRealize) -> dict[int, For | Location]:
    """The places that `sample_compute_location` offers, by their decisions."""
    results = [region.buffer for region in block.block.writes]
    reads = [r for b in results for r in tree.reads(b) if not tree.holds(block, r.statement)]
    places: dict[int, For | Location] = {Location.ROOT.value: Location.ROOT}
    if all(map(tree.is_scratch, results)):
        if not any(axis.is_reduction for axis in block.block.iter_vars):
            places[Location.INLINE.value] = Location.INLINE
        for at, loop in enumerate(common_loops(reads)):
            if loop not in tree.loops_of(block):
                places[at] = loop
            if loop.loop_var in reduction_vars(reads[0].scope):
                break  # further in, it would only be computed again and again
    return places


def perfect_tiling(rng: Random, extent: int, n: int, max_innermost: int) -> list[int]:
    if n == 1:
        return [extent]
    last = rng.choice([d for d in divisors(extent) if not 0 < max_innermost < d])
    return [*_scatter(rng, extent // last, n - 1), last]


def partitioned_tiling(rng: Random, extent: int, n: int, position: int, multiple: int) -> list[int]:
    rest = _scatter(rng, extent // multiple, n)
    inner = [1] * position + _scatter(rng, multiple, n - position)
    return [a * b for a, b in zip(rest, inner)]


def _tiled_extent(loop: For, n: int, decision: Any) -> int | None:
    if not isinstance(n, int) or n < 1:
        raise ScheduleError("cannot tile {loop}: n must be a positive integer", loop=loop)
    if decision is not None and not (
        isinstance(decision, list | tuple)
        and len(decision) == n
        and isinstance(decision[0], int)
        and all(isinstance(factor, int) and factor > 0 for factor in decision[1:])
    ):
        raise ScheduleError("a tiling of {loop} must be {n} positive integers", loop=loop, n=n)
    extent = op.const_int(loop.extent)
    return extent if extent is not None and extent > 0 else None


def _fitted(extent: int | None, decision: Sequence[int]) -> tuple[Tiling, list[int]]:
    inner = list(decision[1:])
    if extent is None:
        return [None, *inner], [-1, *inner]
    for at in reversed(range(len(inner))):
        inner[at] = inner[at] if extent % inner[at] == 0 else extent
        extent //= inner[at]
    return [extent, *inner], [extent, *inner]


@functools.cache
def divisors(number: int) -> tuple[int, ...]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return tuple(sorted({*small, *(number // d for d in small)}))


def _scatter(rng: Random, number: int, count: int) -> list[int]:
    """`count` factors of `number`; each way to choose them is as likely as any other."""
    factors = [1] * count
    for prime in divisors(number)[1:] if count else ():
        power = 0
        while number % prime == 0:
            number, power = number // prime, power + 1
        bars = sorted(rng.sample(range(power + count - 1), count - 1))
        for at, (left, right) in enumerate(zip([-1, *bars], [*bars, power + count - 1])):
            factors[at] *= prime ** (right - left - 1)
    return factors
