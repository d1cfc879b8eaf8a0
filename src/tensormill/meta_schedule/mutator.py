"""The small changes by which an evolutionary search gets from one candidate to the next."""

from __future__ import annotations

import copy
from random import Random
from typing import TYPE_CHECKING, Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.surface import internal
from tensormill.meta_schedule.sketch import (
    Categorical,
    Choice,
    ComputeLocation,
    Decisions,
    SampledSketch,
    Sketch,
    Tiling,
)
from tensormill.meta_schedule.utils import random_from
from tensormill.schedule import Trace

if TYPE_CHECKING:
    from tensormill.meta_schedule.tune_context import TuneContext

__all__ = [
    "MutateCategorical", "MutateComputeLocation", "MutateParallel", "MutateThreadBinding",
    "MutateTileSize", "MutateUnroll", "Mutator", "PyMutator", "create",
]  # fmt: skip


@internal("mutate takes")
class Mutator:
    """Changes one decision, of any kind."""

    _context: TuneContext | None = None

    def takes(self, choice: Choice) -> bool:
        return True

    def mutate(self, sketch: Sketch, decisions: Decisions, rng: Random) -> Decisions | None:
        """None if the sketch has nothing that this mutator changes."""
        choices = sketch.choices
        places = [at for at, each in enumerate(choices) if each.count > 1 and self.takes(each)]
        if not places:
            return None
        (at,) = rng.choices(places, [choices[at].count.bit_length() for at in places])
        return (*decisions[:at], choices[at].mutate(decisions[at], rng), *decisions[at + 1 :])

    def apply(self, trace: Trace) -> Trace | None:
        """The same for a trace of the context's function."""
        if self._context is None:
            raise InvalidValueError("this mutator belongs to no TuneContext yet")
        sketch = SampledSketch.of_trace("trace", trace, self._context.func)
        seeds = sketch.seeds()
        mutated = self.mutate(sketch, seeds[0], self._rng) if seeds else None
        return None if mutated is None else sketch.trace_of(mutated)

    def _initialize_with_tune_context(self, context: TuneContext) -> None:
        self._context, self._rng = context, random_from(context.rand_state)

    def clone(self) -> Mutator:
        return copy.copy(self)

    @staticmethod
    def create(kind: Any = "llvm") -> dict[Mutator, float]:
        """The default mutators, with their chances. They are the same for every kind of target."""
        return {Mutator(): 1.0}


class MutateTileSize(Mutator):
    def takes(self, choice: Choice) -> bool:
        return isinstance(choice, Tiling)


class MutateComputeLocation(Mutator):
    def takes(self, choice: Choice) -> bool:
        return isinstance(choice, ComputeLocation)


class MutateCategorical(Mutator):
    """Changes a plain choice among values: how far to unroll, how many tasks or threads."""

    def takes(self, choice: Choice) -> bool:
        return isinstance(choice, Categorical) and not isinstance(choice, ComputeLocation)


class MutateUnroll(MutateCategorical):
    pass


class MutateThreadBinding(MutateCategorical):
    pass


class MutateParallel(MutateCategorical):
    def __init__(self, max_jobs_per_core: int = 16) -> None:
        self.max_jobs_per_core = max_jobs_per_core  # a hint: the space sets the limit


class PyMutator(Mutator):
    """The base of a user's own mutator, whose `apply` changes the decisions of a trace."""

    def apply(self, trace: Trace) -> Trace | None:
        raise NotImplementedError(f"{type(self).__name__} must define apply")

    def mutate(self, sketch: Sketch, decisions: Decisions, rng: Random) -> Decisions | None:
        mutated = self.apply(sketch.trace_of(decisions))
        return None if mutated is None else sketch.decisions_of(mutated)


create = Mutator.create
