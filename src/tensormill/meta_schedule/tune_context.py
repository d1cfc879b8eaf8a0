"""One kernel to tune, with its target, its space and its search."""

from __future__ import annotations

import copy
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.ir import IRModule
from tensormill.meta_schedule.arg_info import Sizes
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.cost_model import CostModel
from tensormill.meta_schedule.mutator import Mutator
from tensormill.meta_schedule.runner import KernelCall, RunnerResult
from tensormill.meta_schedule.search_strategy.base import SearchStrategy, SketchSearch
from tensormill.meta_schedule.sketch import Sketch
from tensormill.meta_schedule.space_generator import SpaceGenerator
from tensormill.meta_schedule.utils import core_count, fork_seed, require_count
from tensormill.schedule import Schedule
from tensormill.schedule.database import Database, TuningRecord, Workload, kernel_of
from tensormill.target import Target
from tensormill.tir import PrimFunc


@internal("has_sizes_of require trials_in")
class TuneContext:
    """A task. `space_generator` may also be a list of sketches.

    `sizes` has the values at which open dimensions are timed. A `call` says more of how the kernel
    is used, and has its own sizes. Without `try_default`, only the space's candidates are measured.
    """

    def __init__(
        self,
        mod: IRModule | PrimFunc | None = None,
        *,
        target: Any = None,
        space_generator: Any = None,
        search_strategy: Any = None,
        task_name: str = "main",
        rand_state: int | None = -1,
        num_threads: int | str = "physical",
        logger: logging.Logger | None = None,
        sizes: Sizes | None = None,
        call: KernelCall | None = None,
        try_default: bool = True,
    ) -> None:
        self.mod = None if mod is None else IRModule({"main": kernel_of(mod)})
        self.target = None if target is None else Target(target)
        self.task_name, self.try_default = task_name, try_default
        self.rand_state = fork_seed(None, 1)[0] if rand_state in (None, -1) else rand_state
        self.num_threads = core_count(num_threads)
        self.logger = logger or logging.getLogger("tensormill.meta_schedule")
        self.sizes = dict(call.sizes if call is not None else sizes or {})
        self._call = call
        if isinstance(space_generator, list | tuple):
            space_generator = _GivenSketches(space_generator)
        self._adopt(space_generator, search_strategy)

    def _adopt(self, space: Any, strategy: Any) -> None:
        self.space_generator = None if space is None else SpaceGenerator.create(space)
        self.search_strategy = None if strategy is None else SearchStrategy.create(strategy)
        for part in filter(None, (self.space_generator, self.search_strategy)):
            part._initialize_with_tune_context(self)  # type: ignore[attr-defined]

    def clone(self) -> TuneContext:
        """With a space and a strategy of its own."""
        other = copy.copy(self)
        parts = self.space_generator, self.search_strategy
        other._adopt(*(part and part.clone() for part in parts))
        return other

    def require(self, name: str) -> Any:
        if (part := getattr(self, name)) is None:
            raise InvalidValueError(f"the TuneContext {self.task_name!r} was given no `{name}`")
        return part

    @cached_property
    def func(self) -> PrimFunc:
        return kernel_of(self.require("mod"))

    @cached_property
    def workload(self) -> Workload:
        return Workload(self.func)

    @cached_property
    def call(self) -> KernelCall:
        return self._call or KernelCall(self.func, self.require("target"), self.sizes)

    @property
    def mutator_probs(self) -> dict[Mutator, float]:
        given = getattr(self.space_generator, "mutator_probs", None) or Mutator.create()
        if not (
            isinstance(given, Mapping)
            and all(isinstance(each, Mutator) and chance >= 0 for each, chance in given.items())
            and sum(given.values()) > 0
        ):
            raise InvalidValueError(f"mutator_probs must map mutators to chances, not {given!r}")
        chances = {mutator.clone(): chance for mutator, chance in given.items()}
        for mutator in chances:
            mutator._initialize_with_tune_context(self)
        return chances

    def has_sizes_of(self, record: TuningRecord) -> bool:
        return record.notes.get("sizes", {}) == self.sizes

    def trials_in(self, database: Database) -> list[TuningRecord]:
        """What earlier runs measured at these sizes. Of one candidate, only the last word."""
        trials = {}
        for at, record in enumerate(database.records(self.workload, self.target)):
            if record.role == "trial" and self.has_sizes_of(record):
                notes = record.notes
                name = (notes["sketch"], notes.get("decisions")) if "sketch" in notes else at
                trials[json.dumps(name)] = record
        return list(trials.values())

    def generate_design_space(self) -> list[Schedule]:
        return self.require("space_generator").generate_design_space(self.require("mod"))

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int = 64,
        design_spaces: Sequence[Schedule | Sketch] | None = None,
        database: Database | None = None,
        cost_model: CostModel | None = None,
    ) -> None:
        require_count("num_trials_per_iter", num_trials_per_iter)
        strategy = self.require("search_strategy")
        if design_spaces is None and isinstance(strategy, SketchSearch):
            space, target = self.require("space_generator"), self.require("target")
            design_spaces = space.sketches(self.func, target, self.sizes)
        elif design_spaces is None:
            design_spaces = self.generate_design_space()
        strategy.pre_tuning(max_trials, num_trials_per_iter, design_spaces, database, cost_model)

    def generate_measure_candidates(self) -> Sequence[MeasureCandidate] | None:
        return self.require("search_strategy").generate_measure_candidates()

    def notify_runner_results(
        self, measure_candidates: Sequence[MeasureCandidate], results: Sequence[RunnerResult]
    ) -> None:
        self.require("search_strategy").notify_runner_results(measure_candidates, results)

    def post_tuning(self) -> None:
        self.require("search_strategy").post_tuning()


class _GivenSketches(SpaceGenerator):
    def __init__(self, sketches: Sequence[Sketch]) -> None:
        if not all(isinstance(each, Sketch) for each in sketches):
            raise InvalidValueError(f"a list that is a space must hold sketches: {sketches!r}")
        super().__init__()
        self._sketches = list(sketches)

    def _drafts(self, func: PrimFunc, target: Target, sizes: Sizes) -> Sequence[Sketch]:
        return self._sketches
