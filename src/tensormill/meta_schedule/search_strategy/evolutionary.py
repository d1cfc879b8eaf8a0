"""Evolution over the decisions of all of a kernel's sketches, under a cost model.

A batch is made of the sketches' seeds, while they last; of close relatives of the fastest so far,
since a model cannot see beyond its data; of the best that evolution under the model finds; and of
a few random candidates. Until there is a model, the sketches' priors stand in for it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.meta_schedule.candidate import SketchCandidate
from tensormill.meta_schedule.search_strategy.base import SketchSearch
from tensormill.meta_schedule.utils import require_count, require_share

_WARM_UP = 12  # so many must have run before their relatives are better bets than strangers
_ELITE = 4


class EvolutionarySearch(SketchSearch):
    """Without a cost model this is a genetic algorithm, whose every child is measured."""

    def __init__(
        self,
        *,
        population_size: int = 192,
        init_measured_ratio: float = 0.2,
        init_min_unmeasured: int = 50,
        max_fail_count: int = 100,
        genetic_num_iters: int = 3,
        genetic_mutate_prob: float = 0.85,
        genetic_max_fail_count: int = 10,
        eps_greedy: float = 0.05,
    ) -> None:
        require_count("population_size", population_size)
        require_share("init_measured_ratio", init_measured_ratio)
        require_count("init_min_unmeasured", init_min_unmeasured, least=0)
        require_count("max_fail_count", max_fail_count)
        require_count("genetic_num_iters", genetic_num_iters, least=0)
        require_share("genetic_mutate_prob", genetic_mutate_prob)
        require_count("genetic_max_fail_count", genetic_max_fail_count)
        require_share("eps_greedy", eps_greedy)
        self.population_size, self.init_measured_ratio = population_size, init_measured_ratio
        self.init_min_unmeasured, self.max_fail_count = init_min_unmeasured, max_fail_count
        self.genetic_num_iters, self.genetic_mutate_prob = genetic_num_iters, genetic_mutate_prob
        self.genetic_max_fail_count, self.eps_greedy = genetic_max_fail_count, eps_greedy

    def pre_tuning(self, *args: Any, **options: Any) -> None:
        super().pre_tuning(*args, **options)
        chances = self.context.mutator_probs
        self._mutators, self._chances = list(chances), list(chances.values())
        seeds = [
            (rank, self._candidate(sketch, decisions))
            for sketch in self.sketches
            for rank, decisions in enumerate(sketch.seeds())
        ]
        seeds.sort(key=lambda pair: (pair[0], -pair[1].prior))
        self._seeds = filter(self._is_worth_trying, (seed for _, seed in seeds))

    def propose(self, count: int) -> list[SketchCandidate]:
        is_warm = len(self.measured) >= _WARM_UP
        model = self.cost_model
        has_model = bool(self.measured) and model is not None and model.is_ready(self.context)
        seeds = islice(self._seeds, self._share(count, 0.25 if is_warm else 0.75))
        batch = [self._take(each) for each in seeds]
        guided = max(count - self._share(count, self.eps_greedy), len(batch))
        near = min(self._share(count, 0.25 if has_model or not is_warm else 1), guided - len(batch))
        if near and self.measured:
            relatives = self._relatives(near * (12 if has_model else 3))
            scores = self._predicted(relatives) if has_model else self._guessed(relatives)
            batch += self._pick(relatives, scores, near, discount=1)
        if len(batch) < guided and has_model:
            batch += self._pick(*self._evolve(), guided - len(batch), discount=0.98)
        elif len(batch) < guided:
            strangers = list(islice(self._draws(), self.population_size))
            batch += self._pick(strangers, self._guessed(strangers), guided - len(batch), 0.8)
        return batch + [self._take(each) for each in islice(self._draws(), count - len(batch))]

    def _share(self, count: int, share: float) -> int:
        """Rounded at random, so that a small share of a small batch is not always nothing."""
        return int(count * share + self.rng.random())

    def _guessed(self, candidates: Sequence[SketchCandidate]) -> list[float]:
        return [each.prior * self.rng.uniform(0.6, 1) for each in candidates]

    def _predicted(self, candidates: Sequence[SketchCandidate]) -> list[float]:
        if not candidates or self.cost_model is None:
            return []
        scores = np.asarray(self.cost_model.predict(self.context, candidates), "float64")
        if scores.shape != (len(candidates),):
            raise InvalidValueError(
                f"the cost model gave {len(candidates)} candidates {scores.shape} scores"
            )
        return np.nan_to_num(scores).tolist()

    def _relatives(self, count: int) -> list[SketchCandidate]:
        elite = [candidate for _, candidate in self.measured[: 2 * _ELITE]]
        return self._children(elite, count, {})

    def _evolve(self) -> tuple[list[SketchCandidate], list[float]]:
        """Every candidate that the generations held, with its score."""
        veterans = self.measured[: int(self.population_size * self.init_measured_ratio)]
        population = [candidate for _, candidate in veterans]
        strangers = max(self.population_size - len(population), self.init_min_unmeasured)
        population += islice(self._draws(), strangers)
        met = {candidate.key: candidate for candidate in population}
        scores = self._predicted(list(met.values()))
        for _ in range(self.genetic_num_iters):
            everyone = list(met.values())
            ranks = np.argsort(-np.array(scores), kind="stable")[: self.population_size // 4 + 1]
            children = self._children([everyone[at] for at in ranks], self.population_size, met)
            scores += self._predicted(children)
        return list(met.values()), scores

    def _children(
        self, ranked: Sequence[SketchCandidate], count: int, met: dict[Any, SketchCandidate]
    ) -> list[SketchCandidate]:
        """Up to `count` that are not in `met`, which gains them. The first parents have most."""
        children: list[SketchCandidate] = []
        failures = 0
        while ranked and len(children) < count and failures < 3 * self.genetic_max_fail_count:
            parent, mate = (ranked[int(len(ranked) * self.rng.random() ** 2)] for _ in range(2))
            child = self._child(parent, mate)
            if child.key in met or not self._is_worth_trying(child):
                failures += 1
                continue
            met[child.key], failures = child, 0
            children.append(child)
        return children

    def _child(self, parent: SketchCandidate, mate: SketchCandidate) -> SketchCandidate:
        sketch, decisions, rng = parent.sketch, parent.decisions, self.rng
        if rng.random() >= self.genetic_mutate_prob:
            # The mate may be of another sketch, whose choices of the same names are then tried.
            offered = mate.sketch.named(mate.decisions)
            mixed = (
                offered[each.name]
                if each.name in offered and rng.random() < 0.5 and offered[each.name] in each
                else value
                for each, value in zip(sketch.choices, decisions)
            )
            return self._candidate(sketch, tuple(mixed))
        for mutator in rng.choices(self._mutators, self._chances, k=rng.choice((1, 1, 2, 3))):
            decisions = mutator.mutate(sketch, decisions, rng) or decisions
        return self._candidate(sketch, decisions)

    def _pick(
        self,
        candidates: Iterable[SketchCandidate],
        scores: Sequence[float],
        count: int,
        discount: float,
    ) -> list[SketchCandidate]:
        """The best by their scores, but not all alike.

        Each pick from a sketch discounts its others. Those that tie with a pick come last: what
        the model cannot tell apart is likely to teach it the same.
        """
        floor = min([0.0, *scores])
        ranked = sorted(zip(scores, candidates), key=lambda pair: -pair[0])
        from_sketch: Counter[str] = Counter()
        ties: Counter[tuple[str, float]] = Counter()
        merits = {}
        for score, candidate in ranked:
            name = candidate.sketch.name
            if self._is_worth_trying(candidate) and candidate.key not in merits:
                merit = (score - floor) * discount ** from_sketch[name] * 0.9 ** ties[name, score]
                merits[candidate.key] = merit, candidate
                from_sketch[name] += 1
                ties[name, score] += 1
        best = sorted(merits.values(), key=lambda pair: -pair[0])[:count]
        return [self._take(candidate) for _, candidate in best]
