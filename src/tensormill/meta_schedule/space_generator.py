"""Where the sketches of a kernel come from: its structure, rules, or a user's function."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from random import Random
from types import SimpleNamespace
from typing import Any, Self

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.codegen.backends import backend_for
from tensormill.ir import IRModule, walk
from tensormill.meta_schedule.cpu_space import cpu_sketches
from tensormill.meta_schedule.gpu_space import gpu_sketches
from tensormill.meta_schedule.postproc import Postproc, blocks_in_post_order
from tensormill.meta_schedule.schedule_rule.base import CUSTOM_RULE, ApplyCustomRule, ScheduleRule
from tensormill.meta_schedule.sketch import (
    Decisions,
    Features,
    SampledSketch,
    ScheduleFunction,
    Sketch,
)
from tensormill.schedule import BlockRV, Schedule, ScheduleError, Trace
from tensormill.schedule.database import kernel_of
from tensormill.target import Target
from tensormill.tir import Block, PrimFunc

__all__ = [
    "PostOrderApply", "PySpaceGenerator", "ScheduleFn", "SpaceGenerator", "SpaceGeneratorUnion",
]  # fmt: skip

Sizes = Mapping[str, int]
Rules = Sequence[ScheduleRule] | str | None
Postprocs = Sequence[Postproc] | str | None
BlockFilter = Callable[[Block], bool]

_FROM_TARGET = "from-target"
_MOST_BRANCHES = 64  # rules that branch at every block of a long kernel would never end


@internal("default_rules sketches")
class SpaceGenerator:
    """A space of schedules. A subclass gives `sketches`, or else `generate_design_space`.

    `sch_rules` and `postprocs` are lists, or "from-target", or the name of a kind of target.
    """

    default_rules = True  # whether the default schedule is the one to beat, or the naive loops
    sch_rules: Rules = _FROM_TARGET
    postprocs: Postprocs = _FROM_TARGET
    mutator_probs: Any = None
    _context: Any = None

    def __init__(
        self,
        sch_rules: Rules = _FROM_TARGET,
        postprocs: Postprocs = _FROM_TARGET,
        mutator_probs: Any = _FROM_TARGET,
    ) -> None:
        self.sch_rules = _checked(sch_rules, ScheduleRule, "sch_rules")
        self.postprocs = _checked(postprocs, Postproc, "postprocs")
        self.mutator_probs = None if isinstance(mutator_probs, str) else mutator_probs

    @staticmethod
    def create(kind: Any = "post-order-apply", *args: Any, **options: Any) -> SpaceGenerator:
        """From a generator, a schedule function, "post-order-apply" or "union"."""
        if isinstance(kind, SpaceGenerator):
            return kind
        if callable(kind):
            return ScheduleFn(kind, *args, **options)
        if kind == "post-order-apply":
            return PostOrderApply(*args, **options)
        if kind == "union":
            return SpaceGeneratorUnion(*args, **options)
        raise InvalidValueError(
            f"{kind!r} is not a space",
            hint='give "post-order-apply", a SpaceGenerator, or a function of a Schedule',
        )

    def _initialize_with_tune_context(self, context: Any) -> None:
        self._context = context

    def clone(self) -> Self:
        return copy.copy(self)

    def sketches(self, func: PrimFunc, target: Target, sizes: Sizes | None = None) -> list[Sketch]:
        """The structures to search, with the open dimensions of `func` at `sizes`."""
        return self._finished(self._drafts(func, target, sizes or {}), target)

    def _drafts(self, func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
        """The sketches, without the postprocessors."""
        if type(self).generate_design_space is SpaceGenerator.generate_design_space:
            raise InvalidTypeError(f"{type(self).__name__} must define generate_design_space")
        traces = (sch.trace for sch in self.generate_design_space(IRModule({"main": func})))
        return [SampledSketch.of_trace(f"design{at}", x, func) for at, x in enumerate(traces)]

    def generate_design_space(self, mod: IRModule | PrimFunc) -> list[Schedule]:
        """One schedule of each sketch, before the postprocessors."""
        func, rng = kernel_of(mod), Random(0)
        target = getattr(self._context, "target", None) or Target.current() or Target("llvm")
        drafts = self._drafts(func, target, getattr(self._context, "sizes", None) or {})
        return [x.apply(func, [*x.seeds(), x.sample(rng)][0]) for x in drafts]

    def _finished(self, drafts: Sequence[Sketch], target: Target) -> list[Sketch]:
        """The usual postprocessors are for sampled sketches: the others come out finished."""
        steps = self._ready(self.postprocs, Postproc, target)
        return [
            _Postprocessed(draft, steps)
            if steps and (self.postprocs != _FROM_TARGET or isinstance(draft, SampledSketch))
            else draft
            for draft in drafts
        ]

    def _ready(self, given: Any, family: Any, target: Target) -> list[Any]:
        """Rules or postprocessors of their own, that know the target."""
        if isinstance(given, str):
            usual = "llvm" if target.gpu is None else "cuda"
            given = family.create(usual if given == _FROM_TARGET else given)
        parts = [part.clone() for part in given or ()]
        for part in parts:
            part._initialize_with_tune_context(self._context or SimpleNamespace(target=target))
        return parts


class PySpaceGenerator(SpaceGenerator):
    """The base of a user's space, whose `generate_design_space` gives schedules that sample."""


class ScheduleFn(SpaceGenerator):
    """The space of `sch_fn(sch)`, which changes `sch`, or returns one schedule or several."""

    def __init__(self, sch_fn: ScheduleFunction, *args: Any, **options: Any) -> None:
        if not callable(sch_fn):
            raise InvalidTypeError(f"sch_fn must be a function of a Schedule, not {sch_fn!r}")
        super().__init__(*args, **options)
        self.sch_fn = sch_fn

    def _drafts(self, func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
        return SampledSketch.all_of("function", self.sch_fn, func)


class SpaceGeneratorUnion(SpaceGenerator):
    """All the sketches of several spaces. Each is finished by its own, unless `postprocs` says."""

    def __init__(
        self, space_generators: Sequence[SpaceGenerator], *args: Any, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self.space_generators = list(map(SpaceGenerator.create, space_generators))
        self.default_rules = any(space.default_rules for space in self.space_generators)

    def _drafts(self, func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
        drafts: list[Sketch] = []
        for at, space in enumerate(each.clone() for each in self.space_generators):
            if self._context is not None:
                space._initialize_with_tune_context(self._context)
            own = space.sketches if self.postprocs == _FROM_TARGET else space._drafts
            drafts += [_Postprocessed(x, [], f"{at}.{x.name}") for x in own(func, target, sizes)]
        return drafts


class PostOrderApply(SpaceGenerator):
    """With no arguments, the default space: the sketches that follow from a kernel's structure,
    and those of the default rules unless `default_rules` is off.

    With `sch_rules`, each rule in turn is applied to each block that `f_block_filter` accepts,
    consumers first. The usual rules do so for a kernel whose blocks name rules of their own.
    """

    def __init__(
        self,
        f_block_filter: BlockFilter | None = None,
        sch_rules: Rules = _FROM_TARGET,
        postprocs: Postprocs = _FROM_TARGET,
        mutator_probs: Any = _FROM_TARGET,
        *,
        default_rules: bool = True,
    ) -> None:
        super().__init__(sch_rules, postprocs, mutator_probs)
        self.f_block_filter, self.default_rules = f_block_filter, default_rules

    def _drafts(self, func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
        names_rules = any(CUSTOM_RULE in block.annotations for block in walk(func, Block))
        if self.sch_rules != _FROM_TARGET or self.f_block_filter or names_rules:
            return self._by_rules(func, target)
        structural = _structural_sketches(func, target, sizes) or self._by_rules(func, target)
        return [
            *(sketches_of_default_rules(func, target) if self.default_rules else ()),
            *structural,
        ]

    def _by_rules(self, func: PrimFunc, target: Target) -> list[Sketch]:
        if all(block.name_hint != "root" for block in walk(func, Block)):
            return []  # plain loops, in which a rule has no block to take
        rules = self._ready(self.sch_rules, ScheduleRule, target)
        follow = functools.partial(_apply_rules, rules, self.f_block_filter)
        return [
            SampledSketch(f"rules{at}", functools.partial(_along, follow, path), func)
            for at, path in enumerate(follow(Schedule(func, seed=0), None))
        ]


def _structural_sketches(func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
    return (cpu_sketches if target.gpu is None else gpu_sketches)(func, target, sizes)


def sketches_of_default_rules(func: PrimFunc, target: Target) -> list[Sketch]:
    """The sketches of the first rule that takes the kernel, if it has anything to decide."""
    for rule in backend_for(target).rules:
        try:
            function = functools.partial(_apply_default_rule, rule, target)
            found = SampledSketch.all_of(type(rule).__name__, function, func)
        except ScheduleError:  # then the default schedule is the next rule's, too
            continue
        if found:
            return [_Postprocessed(sketch, []) for sketch in found if sketch.count > 1]
    return []


def _apply_default_rule(rule: Any, target: Target, sch: Schedule) -> Schedule | list[Schedule]:
    return rule.apply(sch.func, target, True) or []


Path = tuple[int, ...]  # the branch that was taken at each application of a rule


def _apply_rules(
    rules: Sequence[ScheduleRule], wanted: BlockFilter | None, start: Schedule, only: Path | None
) -> dict[Path, Schedule]:
    """The schedules that the rules branch into; or just the one at the end of the path `only`."""
    blocks = list(blocks_in_post_order(start, start.get_block("root")))
    blocks = [block for block in blocks if wanted is None or wanted(start.get(block))]
    found: dict[Path, Schedule] = {(): start}
    for rule in rules:
        for block in reversed(blocks):
            branches = [
                ((*path, at), branch)
                for path, sch in found.items()
                for at, branch in enumerate(_apply_rule(rule, sch, block))
                if only is None or at == only[len(path)]
            ]
            found = dict(branches[:_MOST_BRANCHES])
    return found


def _along(follow: Callable[..., dict[Path, Schedule]], path: Path, sch: Schedule) -> Any:
    return list(follow(sch, path).values())


def _apply_rule(rule: ScheduleRule, sch: Schedule, block: BlockRV) -> Sequence[Schedule]:
    node = next((each for each in walk(sch.func, Block) if each.uid == block.key), None)
    if node is None or (CUSTOM_RULE in node.annotations and not isinstance(rule, ApplyCustomRule)):
        return [sch]
    branches = rule.apply(sch, block)
    if not isinstance(branches, Sequence) or not all(isinstance(x, Schedule) for x in branches):
        name = type(rule).__name__
        raise InvalidTypeError(f"{name}.apply must return a list of schedules, not {branches!r}")
    return branches


def _checked(given: Any, family: type, name: str) -> Any:
    if given is None or isinstance(given, str):
        return given
    if not isinstance(given, Sequence) or not all(isinstance(part, family) for part in given):
        raise InvalidTypeError(f"{name} must be a list of {family.__name__} objects: {given!r}")
    return list(given)


class _Postprocessed(Sketch):
    def __init__(self, draft: Sketch, steps: Sequence[Postproc], name: str | None = None) -> None:
        self.draft, self.steps = draft, steps
        self.name, self.choices = name or draft.name, draft.choices

    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        sch = self.draft.apply(func, decisions)
        if self.steps:
            sch.enter_postproc()
        for step in self.steps:
            if not step.apply(sch):
                raise ScheduleError("{step} turned the schedule down", step=type(step).__name__)
        return sch

    def features(self, decisions: Decisions) -> Features:
        return self.draft.features(decisions)

    def prior(self, decisions: Decisions) -> float:
        return self.draft.prior(decisions)

    def seeds(self) -> Sequence[Decisions]:
        return self.draft.seeds()

    def sample(self, rng: Random) -> Decisions:
        return self.draft.sample(rng)

    def canonical(self, decisions: Decisions) -> Decisions:
        return self.draft.canonical(decisions)

    def trace_of(self, decisions: Decisions) -> Trace:
        return self.draft.trace_of(decisions)

    def decisions_of(self, trace: Trace) -> Decisions | None:
        return self.draft.decisions_of(trace)
