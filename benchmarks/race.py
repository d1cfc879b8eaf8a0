"""Engines take turns, round by round, so that a machine's moods fall on all of them alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.engines import Feeds
from benchmarks.worker import Loader, Worker, run_for, run_once

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Race:
    times: dict[str, list[float]]  # for each engine, one for each round; ours comes first
    error: float  # our largest, relative to the second engine

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def speed(self, peer: str | None = None) -> float:
        """The median of the rounds' ratios of a peer's time to ours; by default the faster's."""
        ours, *peers = self.times
        if peer is None:
            return min(map(self.speed, peers))
        return float(statistics.median(np.divide(self.times[peer], self.times[ours])))


@contextmanager
def started(loaders: dict[str, Loader], cache: Path | None = None) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(Worker(load, cache=cache)) for name, load in loaders.items()
        }


def rotations(names: Iterable[str], rounds: int) -> Iterator[list[str]]:
    """The order of each round."""
    order = list(names)
    for _ in range(rounds):
        yield order
        order = [*order[1:], order[0]]


def take_turns(trials: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """For trials that measure themselves: what each has given in each round."""
    results: dict[str, list[float]] = {name: [] for name in trials}
    for order in rotations(trials, rounds):
        for name in order:
            results[name].append(trials[name]())
    return results


def race(
    workers: dict[str, Worker],
    feeds: Feeds,
    rounds: int,
    seconds: float,
    tolerance: float = TOLERANCE,
) -> Race:
    """Time the engines in rotating order. All must agree with the second in every round."""
    ours, reference, *_ = workers
    times: dict[str, list[float]] = {name: [] for name in workers}
    worst_error = 0.0
    for worker in workers.values():
        worker.call(run_once, feeds)
    for order in rotations(workers, rounds):
        outputs = {}
        for name in order:
            runs, outputs[name] = workers[name].call(run_for, feeds, seconds)
            times[name].append(statistics.median(runs))
        worst_error = max(worst_error, require_agreement(outputs, reference, tolerance)[ours])
    return Race(times, worst_error)


def require_agreement(
    outputs: dict[str, list[np.ndarray]], reference: str, tolerance: float = TOLERANCE
) -> dict[str, float]:
    """Each engine's relative error."""
    errors = {name: relative_error(each, outputs[reference]) for name, each in outputs.items()}
    for name, error in errors.items():
        if not error < tolerance:
            raise SystemExit(f"{name} differs from {reference} by {error:.1e}")
    return errors


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return np.inf
    # Not np.linalg.norm: it would leave BLAS's threads spinning while the next engine is timed.
    squares = [np.square(a - e).sum() / np.square(e).sum() for a, e in zip(actual, expected)]
    return float(np.sqrt(np.max(squares)))
