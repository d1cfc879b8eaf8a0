"""Strategies that learn nothing from what is measured."""

from __future__ import annotations

from itertools import islice
from typing import Any

from tensormill.meta_schedule.candidate import SketchCandidate
from tensormill.meta_schedule.search_strategy.base import SketchSearch
from tensormill.meta_schedule.utils import require_count


class ReplayTrace(SketchSearch):
    """Random search."""

    def __init__(self, max_fail_count: int = 100) -> None:
        require_count("max_fail_count", max_fail_count)
        self.max_fail_count = max_fail_count

    def propose(self, count: int) -> list[SketchCandidate]:
        return [self._take(each) for each in islice(self._draws(), count)]


class ReplayFunc(ReplayTrace):
    """Random search too: a sketch runs its schedule function anew for each candidate anyway."""


class GridSearch(SketchSearch):
    """Every candidate in order, sketch by sketch; or those from number `start` up to `stop`."""

    def __init__(self, start: int = 0, stop: int | None = None) -> None:
        require_count("start", start, least=0)
        require_count("stop", start if stop is None else stop, least=start)
        self.start, self.stop = start, stop

    def pre_tuning(self, *args: Any, **options: Any) -> None:
        super().pre_tuning(*args, **options)
        grid = ((sketch, decisions) for sketch in self.sketches for decisions in sketch)
        self._rest = (self._candidate(*each) for each in islice(grid, self.start, self.stop))

    def propose(self, count: int) -> list[SketchCandidate]:
        worthy = filter(self._is_worth_trying, self._rest)
        return [self._take(each) for each in islice(worthy, count)]
