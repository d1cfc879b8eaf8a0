"""A sketch: one structure of schedule, with its decisions left open.

Scheduling is dear, so the search never schedules. It moves among vectors of decisions, and only a
candidate that is to be measured meets `Sketch.apply`.
"""

from __future__ import annotations

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import substitute, walk
from tensormill.meta_schedule.choice import Categorical, Choice, ComputeLocation, Features, Tiling
from tensormill.schedule import Schedule, ScheduleError, Trace, sampling
from tensormill.schedule.tree import Tree
from tensormill.target.tiling import USUAL_SIDE
from tensormill.tir import PrimExpr, PrimFunc, Var, op
from tensormill.tir.arith import Analyzer

__all__ = [
    "Categorical",
    "Choice",
    "ComputeLocation",
    "Decisions",
    "Features",
    "SampledSketch",
    "Sketch",
    "Tiling",
]

Decisions = tuple[Any, ...]  # a value for each of a sketch's choices, in their order
ScheduleFunction = Callable[[Schedule], Schedule | Sequence[Schedule] | None]

_OPEN_EXTENT = 64  # a loop of unknown length is offered the inner factors of one so long


def size_at(extent: PrimExpr, sizes: Mapping[str, int]) -> int:
    """With the open dimensions at `sizes`, or at a usual size; 0 if that does not settle it."""
    values = {v: op.const(sizes.get(v.name, USUAL_SIDE), v.dtype) for v in walk(extent, Var)}
    return op.const_int(Analyzer().simplify(substitute(extent, values))) or 0


class Sketch(ABC):
    """The schedules of one kernel that differ only in `choices`. It must survive cloudpickle.

    `name` tells it from the kernel's other sketches, from one run to the next.
    """

    name: str
    choices: Sequence[Choice]

    @abstractmethod
    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        """The schedule that `decisions` stand for. It may be refused, with a `ScheduleError`."""

    def features(self, decisions: Decisions) -> Features:
        """What the cost model sees. A name means the same in all of a kernel's sketches."""
        features: Features = {}
        for choice, value in zip(self.choices, decisions):
            features.update(choice.features(value))
        return features

    def prior(self, decisions: Decisions) -> float:
        """A quick guess of the speed, from 1 for the best to 0 for what cannot work."""
        return 0.5

    def seeds(self) -> Sequence[Decisions]:
        """The decisions to try first, best first."""
        return ()

    def sample(self, rng: Random) -> Decisions:
        return tuple(choice.sample(rng) for choice in self.choices)

    def canonical(self, decisions: Decisions) -> Decisions:
        """The one vector that stands for all those that give the same schedule as this."""
        return decisions

    def trace_of(self, decisions: Decisions) -> Trace:
        """For a mutator that works on traces: one with these decisions, made without scheduling."""
        raise UnsupportedError(
            f"the sketch {self.name!r} has no trace of samples for a PyMutator to change",
            hint="use rules or a schedule function as the space",
        )

    def decisions_of(self, trace: Trace) -> Decisions | None:
        """The inverse of `trace_of`; None if the decisions are not among this sketch's."""
        return None

    def named(self, decisions: Decisions) -> dict[str, Any]:
        return {choice.name: value for choice, value in zip(self.choices, decisions)}

    def decide(self, values: Mapping[str, Any]) -> Decisions:
        """The inverse of `named`. A choice that is left out takes its first value."""
        return tuple(values.get(choice.name, next(iter(choice))) for choice in self.choices)

    @property
    def count(self) -> int:
        """How many vectors of decisions there are."""
        return math.prod(choice.count for choice in self.choices)

    def __iter__(self) -> Iterator[Decisions]:
        """Every vector of decisions, with the first choice changing fastest."""
        return (values[::-1] for values in itertools.product(*reversed(self.choices)))

    def __contains__(self, decisions: Decisions) -> bool:
        pairs = zip(self.choices, decisions)
        return len(decisions) == len(self.choices) and all(v in choice for choice, v in pairs)

    def __repr__(self) -> str:
        return f"<sketch {self.name!r} of {self.count} schedules>"


class SampledSketch(Sketch):
    """The sketch of a function that calls `sch.sample_*`, which is run once to find its choices.

    The function changes `sch`, or returns another schedule, or several, of which this is number
    `branch`. The n-th sample in that schedule's trace is the n-th choice; a decision that no
    longer fits is fitted. The decisions that the function gives or favours are the seed.
    """

    def __init__(
        self, name: str, function: ScheduleFunction, func: PrimFunc, branch: int = 0
    ) -> None:
        survey = _Survey(function, func)
        if branch >= len(survey.schedules):
            raise InvalidValueError(f"the function of the sketch {name!r} gave no schedule")
        self._adopt(name, function, survey, branch)

    @classmethod
    def all_of(cls, name: str, function: ScheduleFunction, func: PrimFunc) -> list[SampledSketch]:
        """A sketch for each schedule that `function` gives; none if it returns an empty list."""
        survey = _Survey(function, func)
        sketches = [cls.__new__(cls) for _ in survey.schedules]
        for branch, sketch in enumerate(sketches):
            sketch._adopt(f"{name}.{branch}" if branch else name, function, survey, branch)
        return sketches

    @classmethod
    def of_trace(cls, name: str, trace: Trace, func: PrimFunc) -> SampledSketch:
        """The steps of `trace`, with its decisions opened again."""
        return cls(name, functools.partial(Trace.apply_json_to_schedule, trace.as_json()), func)

    def _adopt(self, name: str, function: ScheduleFunction, survey: _Survey, branch: int) -> None:
        self.name, self.function, self.branch = name, function, branch
        trace = survey.schedules[branch].trace
        asked = [survey.asked[inst] for inst in trace.decisions]
        self.choices = [
            each.renamed(f"{name}.{each.name}{at}") for at, (each, _) in enumerate(asked)
        ]
        self._arguments = [{"candidates": given.get("candidates")} for _, given in asked]
        self._steps = trace.as_json()[0]
        self._is_seeded = any(
            given.get("decision") is not None or len(set(given.get("probs", ()))) > 1
            for _, given in asked
        )
        self._first = self.decisions_of(trace)

    def seeds(self) -> Sequence[Decisions]:
        return [self._first] if self._is_seeded and self._first else []

    def trace_of(self, decisions: Decisions) -> Trace:
        insts = Trace.from_json([self._steps, []]).insts
        samples = (inst for inst in insts if inst.kind.startswith("sample_"))
        decided = map(_as_decision, self.choices, decisions, self._arguments)
        return Trace(insts, dict(zip(samples, decided)))

    def decisions_of(self, trace: Trace) -> Decisions | None:
        decisions = tuple(map(_as_value, self.choices, trace.decisions.values(), self._arguments))
        return decisions if decisions in self else None

    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        def decide(trace: Trace, step: str, tree: Tree, arguments: Mapping[str, Any]) -> Any:
            at = len(trace.decisions)
            offered = _choice_of(step, tree, arguments)
            if at >= len(decisions) or type(offered) is not type(self.choices[at]):
                return _unforeseen(offered, arguments)
            return _as_decision(offered, decisions[at], arguments)

        schedules = _run(self.function, func, decide)
        if self.branch >= len(schedules):
            raise ScheduleError("with these decisions, {name} gives no schedule", name=self.name)
        return schedules[self.branch]


class _Survey:
    """One run of a schedule function, which notes what each sampling step could have decided."""

    def __init__(self, function: ScheduleFunction, func: PrimFunc) -> None:
        asked: list[tuple[Trace, int, tuple[Choice, dict[str, Any]]]] = []

        def note(trace: Trace, step: str, tree: Tree, arguments: Mapping[str, Any]) -> Any:
            offered = _choice_of(step, tree, arguments)
            asked.append((trace, len(trace.insts), (offered, dict(arguments))))
            return _unforeseen(offered, arguments)

        self.schedules = _run(function, func, note)
        self.asked = {trace.insts[at]: rest for trace, at, rest in asked if at < len(trace.insts)}


def _run(function: ScheduleFunction, func: PrimFunc, decider: sampling.Decider) -> list[Schedule]:
    sch = Schedule(func, seed=0)
    with sampling.decided_by(decider):
        result = function(sch)
    schedules = [sch] if result is None else result if isinstance(result, Sequence) else [result]
    if not all(isinstance(each, Schedule) for each in schedules):
        raise InvalidTypeError(
            f"a schedule function must return None, a Schedule or a list of them, not {result!r}"
        )
    return list(schedules)


def _choice_of(step: str, tree: Tree, arguments: Mapping[str, Any]) -> Choice:
    """What a sampling step can decide."""
    rest = {name: value for name, value in arguments.items() if name != "decision"}
    getattr(sampling, step)(tree, Random(0), **rest)  # bad arguments get the step's own refusal
    if step == "sample_categorical":
        return Categorical("value", map(int, rest["candidates"]), list(rest["probs"]))
    if step == "sample_compute_location":
        return ComputeLocation("place", sampling.compute_locations(tree, rest["block"]))
    multiple = rest.get("innerpart_factor", 1)
    extent = op.const_int(rest["loop"].extent) or math.lcm(_OPEN_EXTENT, multiple)
    limit = rest.get("max_innermost_factor", 16) if step == "sample_perfect_tile" else -1
    return Tiling("tile", extent, rest["n"], limit, rest.get("partition_pos", 0), multiple)


def _unforeseen(choice: Choice, arguments: Mapping[str, Any]) -> Any:
    """The decision of a step that the vector does not cover: the same in every process."""
    if arguments.get("decision") is not None:
        return arguments["decision"]
    if type(choice) is Categorical:
        return _as_decision(choice, choice.likeliest, arguments)
    return _as_decision(choice, choice.sample(Random(0)), arguments)


def _as_decision(choice: Choice, value: Any, arguments: Mapping[str, Any]) -> Any:
    """`value`, as a step takes it. The steps themselves fit places and the factors of tilings."""
    if isinstance(choice, Tiling):
        return [*[1] * choice.n, *value][-choice.n :]
    if isinstance(choice, ComputeLocation):
        return value
    nearest = min(choice, key=lambda candidate: abs(candidate - value))
    return [int(candidate) for candidate in arguments["candidates"]].index(nearest)


def _as_value(choice: Choice, decision: Any, arguments: Mapping[str, Any]) -> Any:
    if isinstance(choice, Tiling):
        return (choice.extent // math.prod(decision[1:]), *decision[1:])
    if isinstance(choice, ComputeLocation):
        return decision
    return int(arguments["candidates"][decision])
