"""The search for a kernel whose default is good already, and which gets few trials.

Most changes to such a schedule lose, so two at once nearly always do. One choice moves at a time,
and the kernels of a model tell each other which moves have paid.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from tensormill.driver.tuned import is_default
from tensormill.meta_schedule.arg_info import Sizes
from tensormill.meta_schedule.candidate import MeasureCandidate, SketchCandidate
from tensormill.meta_schedule.cost_model import seconds_of
from tensormill.meta_schedule.runner import RunnerResult
from tensormill.meta_schedule.search_strategy import EvolutionarySearch
from tensormill.meta_schedule.sketch import Categorical, Sketch
from tensormill.meta_schedule.space_generator import PostOrderApply, sketches_of_default_rules
from tensormill.schedule.database import Database
from tensormill.target import Target
from tensormill.tir import PrimFunc

_STEPS = (1, -1, 2, -2)  # along the values of a choice
_HOPE = 0.03  # the gain to expect of a step that no kernel has tried
_WORTH_JOINING = 0.01


class DefaultRuleSpace(PostOrderApply):
    """Only the parameters of the default rule, if it has any."""

    def _drafts(self, func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
        return sketches_of_default_rules(func, target) or super()._drafts(func, target, sizes)


class StepwiseSearch(EvolutionarySearch):
    """Steps from the fastest candidate, and evolution once none is left. Clones share `gains`."""

    def __init__(self) -> None:
        super().__init__()
        self.gains: dict[Hashable, list[float]] = defaultdict(list)  # by move, as logarithms

    def _resume(self, database: Database) -> None:
        """The first seed is the default, which has been timed already."""
        self._moves: dict[Hashable, tuple[Hashable, float]] = {}  # and the time before each
        super()._resume(database)
        default = next(filter(is_default, self.context.trials_in(database)), None)
        seed = next((self._candidate(x, d) for x in self.sketches[:1] for d in x.seeds()), None)
        if default and default.run_secs and seed and self._is_new(seed):
            self.notify_runner_results([self._take(seed)], [RunnerResult(default.run_secs, None)])

    def propose(self, count: int) -> list[SketchCandidate]:
        batch: list[SketchCandidate] = []
        for candidate in (self._joined(), *self._steps()) if self.measured else ():
            if len(batch) < count and self._is_worth_trying(candidate):
                batch.append(self._take(candidate))
        return batch + (super().propose(count - len(batch)) if len(batch) < count else [])

    def _joined(self) -> SketchCandidate:
        """The fastest, with every single change that has paid on some other candidate."""
        best = self.measured[0][1]
        own = [(seconds, x.decisions) for seconds, x in self.measured if x.sketch is best.sketch]
        decisions = list(best.decisions)
        for rank, (seconds, faster) in enumerate(own):
            for more, slower in own[rank + 1 :]:
                differing = [at for at, (a, b) in enumerate(zip(faster, slower)) if a != b]
                has_paid = len(differing) == 1 and seconds < more * (1 - _WORTH_JOINING)
                if has_paid and decisions[at := differing[0]] == best.decisions[at] == slower[at]:
                    decisions[at] = faster[at]
        return self._candidate(best.sketch, tuple(decisions))

    def _steps(self) -> list[SketchCandidate]:
        seconds, best = self.measured[0]
        promises = {}
        for move, step, candidate in self._neighbours(best):
            self._moves[candidate.key] = move, seconds
            gains = self.gains[move]
            won = sum(max(gain, 0) for gain in gains) + _HOPE / step**2
            lost = sum(min(-gain / _HOPE, 3) for gain in gains if gain < 0)
            promises[candidate] = won / (1 + len(gains) + lost) * self.rng.uniform(0.8, 1)
        return sorted(promises, key=promises.__getitem__, reverse=True)

    def _neighbours(self, best: SketchCandidate) -> Iterator[tuple[Hashable, int, SketchCandidate]]:
        sketch, decisions = best.sketch, best.decisions
        for at, choice in enumerate(sketch.choices):
            values = list(choice) if isinstance(choice, Categorical) else []
            for step in _STEPS if decisions[at] in values else ():
                if 0 <= (place := values.index(decisions[at]) + step) < len(values):
                    moved = (*decisions[:at], values[place], *decisions[at + 1 :])
                    move = sketch.name, len(decisions), at, step
                    yield move, step, self._candidate(sketch, moved)

    def notify_runner_results(
        self, measure_candidates: Sequence[MeasureCandidate], results: Sequence[RunnerResult]
    ) -> None:
        super().notify_runner_results(measure_candidates, results)
        for candidate, result in zip(measure_candidates, results):
            if isinstance(candidate, SketchCandidate) and candidate.key in self._moves:
                move, before = self._moves[candidate.key]
                has_run = result.run_secs and not result.error_msg
                self.gains[move].append(math.log(before / seconds_of(result)) if has_run else -1)
