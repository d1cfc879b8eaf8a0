"""Telling whether a candidate truly beats the default, on a machine whose speed wanders.

The entrants take turns, and are compared within each round, so a slow spell costs all alike.
"""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MARGIN = 0.02  # a smaller gain may come from where the code and the data happen to lie

_CHANCE = 0.04  # that an equal candidate wins as many rounds; five of five is just enough
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 21
_SECONDS = 0.6  # after which no more than the fewest rounds begin
_ROUT = 3  # so many times slower than the fastest, an entrant need not go on
_LONG, _AGE = 0.1, 2.0  # seconds that no pause of the machine explains twice, and once


@dataclass(frozen=True)
class RaceResult:
    """Entrant 0 is the default, and the challengers follow."""

    run_secs: list[list[float]]  # of each entrant, one for each round; none if it failed
    errors: list[str | None]
    winner: int  # 0, unless a challenger truly wins

    def seconds(self, entrant: int) -> float:
        return statistics.median(self.run_secs[entrant] or [math.inf])


def run_rounds(sample: Callable[[int], float | None], count: int) -> list[list[float]]:
    """The times of each entrant. `sample` gives None for one that has failed."""
    times: list[list[float]] = [[] for _ in range(count)]
    running, started = list(range(count)), time.perf_counter()
    for done in range(1, _MOST_ROUNDS + 1):
        for at in running if done % 2 else running[::-1]:
            seconds = sample(at)
            times[at] = [] if seconds is None else [*times[at], seconds]
        best = {at: min(times[at]) for at in running if times[at]}
        running = [at for at in best if not _is_routed(best[at], min(best.values()), done)]
        is_late = time.perf_counter() - started > _SECONDS
        if done >= _FEWEST_ROUNDS and (is_late or len(running) < 2):
            break
    return times


def _is_routed(seconds: float, fastest: float, rounds: int) -> bool:
    is_no_pause = rounds >= _FEWEST_ROUNDS or seconds - fastest > (_LONG if rounds > 1 else _AGE)
    return seconds > _ROUT * fastest and is_no_pause


def judge(
    times: Sequence[list[float]], errors: Sequence[str | None], margin: float = MARGIN
) -> RaceResult:
    """Of those that beat the default, the fastest wins."""
    winners = [
        at for at in range(1, len(times)) if times[at] and _beats(times[at], times[0], margin)
    ]
    winner = min(winners, key=lambda at: statistics.median(times[at]), default=0)
    return RaceResult(list(times), list(errors), winner)


def _beats(challenger: list[float], default: list[float], margin: float) -> bool:
    if not default or _is_routed(min(default), statistics.median(challenger), len(default)):
        return True
    pairs = list(zip(challenger, default))
    wins = sum(own < other for own, other in pairs)
    luck = sum(math.comb(len(pairs), more) for more in range(wins, len(pairs) + 1))
    gains = sum(own < (1 - margin) * other for own, other in pairs)
    return luck / 2 ** len(pairs) <= _CHANCE and 2 * gains > len(pairs)
