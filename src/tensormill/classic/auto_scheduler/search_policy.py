"""A task's search: its cost model, its seed, and the logs that it starts from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.base.files import PathLike
from tensormill.base.surface import internal
from tensormill.classic.absent import absent
from tensormill.classic.auto_scheduler.measure import MeasureInput, MeasureResult, TuningOptions
from tensormill.classic.tuning.logs import records_in
from tensormill.classic.tuning.search import Search
from tensormill.meta_schedule.progress import Progress
from tensormill.schedule.database import TuningRecord

DOOR = "auto_scheduler"


@internal("kind records")
class RandomModel:
    """The search goes by what it has measured, and needs no XGBoost."""

    kind = "none"

    def __init__(self) -> None:
        self.records: list[TuningRecord] = []


class XGBModel(RandomModel):
    """Its arguments are hints."""

    kind = "xgb"

    def __init__(
        self,
        verbose_eval: int = 25,
        num_warmup_sample: int = 100,
        seed: int | None = None,
        adaptive_training: bool = False,
    ) -> None:
        super().__init__()

    def update_from_file(self, file_name: PathLike, n_lines: int | None = None) -> None:
        self.records += records_in(file_name)[:n_lines]

    save = load = absent("XGBModel.save or load", "keep the log, and call update_from_file")


@dataclass
class PreloadMeasuredStates:
    filename: PathLike


@internal("model records")
class SketchPolicy:
    """`params` and `verbose` are hints."""

    def __init__(
        self,
        task: Any,
        program_cost_model: RandomModel | None = None,
        params: Any = None,
        seed: int | None = None,
        verbose: int = 1,
        init_search_callbacks: Sequence[PreloadMeasuredStates] | None = None,
    ) -> None:
        self.search_task, self.seed = task, seed
        self.model = program_cost_model or RandomModel()
        preloads = init_search_callbacks or ()
        if not isinstance(self.model, RandomModel):
            raise InvalidTypeError(
                f"the cost model is an XGBModel or a RandomModel: {self.model!r}"
            )
        if not all(isinstance(each, PreloadMeasuredStates) for each in preloads):
            raise InvalidTypeError("init_search_callbacks can hold only PreloadMeasuredStates")
        self.records = records_in([each.filename for each in preloads])


def require_options(options: object) -> None:
    if not isinstance(options, TuningOptions):
        raise InvalidTypeError(f"tune takes a TuningOptions(...), not {options!r}")


def search(
    policies: Sequence[SketchPolicy],
    weights: Sequence[float],
    options: TuningOptions,
    on_progress: Callable[[Progress], object] | None = None,
    **more: Any,
) -> None:
    """Each policy keeps its task's records, and a later search goes on from them."""
    contexts = [policy.search_task.context(policy.seed) for policy in policies]
    policy_of = {context.workload: policy for context, policy in zip(contexts, policies)}
    callbacks = options.measure_callbacks or ()

    def report(records: list[TuningRecord]) -> None:
        for workload in dict.fromkeys(each.workload for each in records):
            policy, own = policy_of[workload], [x for x in records if x.workload == workload]
            inputs = [MeasureInput(policy.search_task, each) for each in own]
            for each in callbacks:
                each.callback(policy, inputs, list(map(MeasureResult, own)))

    run = Search(lambda record: {DOOR: policy_of[record.workload].search_task.workload_key})
    known = (x for policy in policies for x in (*policy.model.records, *policy.records))
    run.remember(dict.fromkeys(known))
    patience = options.early_stopping
    try:
        run.run(
            contexts,
            weights,
            report,
            callbacks,
            max_trials_global=max(options.num_measure_trials, len(contexts)),
            num_trials_per_iter=options.num_measures_per_round,
            builder=options.builder,
            runner=options.runner,
            cost_model=policies[0].model.kind,
            on_progress=on_progress,
            **{"early_stopping": patience if patience and patience > 0 else None, **more},
        )
    finally:
        for workload, policy in policy_of.items():
            policy.records = run.records(workload)
