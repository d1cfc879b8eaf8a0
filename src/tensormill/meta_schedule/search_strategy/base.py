"""What a search strategy is, and what all those that move among sketches share."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.surface import internal
from tensormill.meta_schedule.candidate import MeasureCandidate, SketchCandidate
from tensormill.meta_schedule.cost_model import CostModel, seconds_of
from tensormill.meta_schedule.runner import RunnerResult
from tensormill.meta_schedule.sketch import Decisions, SampledSketch, Sketch
from tensormill.meta_schedule.utils import create_kind, random_from
from tensormill.schedule import Schedule
from tensormill.schedule.database import Database

if TYPE_CHECKING:
    from tensormill.meta_schedule.tune_context import TuneContext

_LISTABLE = 20_000  # a sketch no larger is listed, when drawing finds nothing new in it


class SearchStrategy:
    def _initialize_with_tune_context(self, context: TuneContext) -> None:
        self.context = context

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int,
        design_spaces: Sequence[Any],
        database: Database | None = None,
        cost_model: CostModel | None = None,
    ) -> None:
        pass

    def generate_measure_candidates(self) -> Sequence[MeasureCandidate] | None:
        """The next batch, or None at the end."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_measure_candidates")

    def notify_runner_results(
        self, measure_candidates: Sequence[MeasureCandidate], results: Sequence[RunnerResult]
    ) -> None:
        pass

    def post_tuning(self) -> None:
        pass

    def clone(self) -> SearchStrategy:
        return copy.copy(self)

    @staticmethod
    def create(kind: Any = "evolutionary", *args: Any, **options: Any) -> SearchStrategy:
        from tensormill.meta_schedule import search_strategy  # it holds the subclasses

        kinds: dict[str, Any] = {
            "evolutionary": search_strategy.EvolutionarySearch,
            "replay-trace": search_strategy.ReplayTrace,
            "replay-func": search_strategy.ReplayFunc,
            "grid": search_strategy.GridSearch,
        }
        return create_kind(SearchStrategy, kinds, kind, *args, **options)


class PySearchStrategy(SearchStrategy):
    """The base of a user's own strategy, which is given the space as schedules."""


@internal("batch_size measured propose rng sketches")
class SketchSearch(SearchStrategy):
    """A strategy that offers no candidate twice, nor one that the database has measured."""

    max_fail_count = 100  # draws in a row that give nothing new, before a sketch is listed
    _is_tuning = False

    def propose(self, count: int) -> list[SketchCandidate]:
        """Up to `count` candidates, each passed through `_take`. None are left if it gives none."""
        raise NotImplementedError

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int,
        design_spaces: Sequence[Schedule | Sketch],
        database: Database | None = None,
        cost_model: CostModel | None = None,
    ) -> None:
        if not hasattr(self, "context"):
            raise InvalidValueError("this search strategy belongs to no TuneContext yet")
        func = self.context.func
        self.sketches = [
            each if isinstance(each, Sketch) else SampledSketch.of_trace(f"{at}", each.trace, func)
            for at, each in enumerate(design_spaces)
        ]
        names = [sketch.name for sketch in self.sketches]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InvalidValueError(f"two sketches of one kernel are called {twice[0]!r}")
        self.batch_size, self.cost_model = num_trials_per_iter, cost_model
        self.rng = random_from(self.context.rand_state)
        self.measured: list[tuple[float, SketchCandidate]] = []  # those that ran, fastest first
        self._trials_left, self._is_tuning = max_trials, True
        self._taken: set[tuple[str, Decisions]] = set()
        self._leftovers: dict[str, list[SketchCandidate]] = {}
        if database is not None:
            self._resume(database)

    def _resume(self, database: Database) -> None:
        candidates, results = [], []
        for record in self.context.trials_in(database):
            known = SketchCandidate.from_origin(record.origin, self.context.func, self.sketches)
            if known is not None and self._is_new(known):
                candidates.append(self._take(known))
                results.append(RunnerResult(record.run_secs, record.error))
        self.notify_runner_results(candidates, results)
        if candidates and self.cost_model is not None:
            self.cost_model.update(self.context, candidates, results)

    def generate_measure_candidates(self) -> list[SketchCandidate] | None:
        if not self._is_tuning:
            raise InvalidValueError("call pre_tuning before asking for candidates")
        count = min(self.batch_size, self._trials_left)
        batch = self.propose(count) if count > 0 else []
        self._trials_left -= len(batch)
        return batch or None

    def notify_runner_results(
        self, measure_candidates: Sequence[MeasureCandidate], results: Sequence[RunnerResult]
    ) -> None:
        for candidate, result in zip(measure_candidates, results, strict=True):
            if isinstance(candidate, SketchCandidate) and result.run_secs and not result.error_msg:
                self.measured.append((seconds_of(result), candidate))
        self.measured.sort(key=lambda pair: pair[0])

    def post_tuning(self) -> None:
        self._is_tuning = False

    def _candidate(self, sketch: Sketch, decisions: Decisions) -> SketchCandidate:
        return SketchCandidate(self.context.func, sketch, sketch.canonical(decisions))

    def _is_new(self, candidate: SketchCandidate) -> bool:
        return candidate.key not in self._taken

    def _is_worth_trying(self, candidate: SketchCandidate) -> bool:
        return self._is_new(candidate) and candidate.prior > 0

    def _take(self, candidate: SketchCandidate) -> SketchCandidate:
        self._taken.add(candidate.key)
        return candidate

    def _draws(self) -> Iterator[SketchCandidate]:
        """Random candidates that are worth trying, from sketches at random, until none is left."""
        sketches = list(self.sketches)
        while sketches:
            sketch = self.rng.choice(sketches)
            if candidate := self._draw(sketch):
                yield candidate
            else:
                sketches.remove(sketch)

    def _draw(self, sketch: Sketch) -> SketchCandidate | None:
        if sketch.name not in self._leftovers:
            tries = self.max_fail_count * (1 if sketch.count <= _LISTABLE else 20)
            for _ in range(tries):
                if self._is_worth_trying(drawn := self._candidate(sketch, sketch.sample(self.rng))):
                    return drawn
            listed = sketch if sketch.count <= _LISTABLE else ()
            self._leftovers[sketch.name] = [self._candidate(sketch, each) for each in listed]
        leftovers = self._leftovers[sketch.name]
        while leftovers:
            at = self.rng.randrange(len(leftovers))
            if self._is_worth_trying(leftovers[at]):
                return leftovers[at]
            del leftovers[at]
        return None
