"""Tuning TensorIR functions, and scheduling one by what was found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.files import PathLike
from tensormill.driver.tuned import BY_DEFAULT_RULES
from tensormill.ir import IRModule
from tensormill.meta_schedule.arg_info import Sizes, as_module
from tensormill.meta_schedule.budget import PATIENCE
from tensormill.meta_schedule.builder import DefaultSchedule
from tensormill.meta_schedule.progress import Progress
from tensormill.meta_schedule.tune import tune_tasks
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.meta_schedule.utils import fork_seed
from tensormill.schedule import Schedule
from tensormill.schedule.database import Database, TuningRecord, Workload, kernel_of
from tensormill.target import Target
from tensormill.tir import PrimFunc


def tune_tir(
    mod: IRModule | PrimFunc,
    target: Any,
    work_dir: PathLike | None,
    max_trials_global: int | None = None,
    *,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 64,
    builder: Any = "local",
    runner: Any = "local",
    database: Any = "json",
    cost_model: Any = "xgb",
    measure_callbacks: Any = "default",
    task_scheduler: Any = "gradient",
    space: Any = "post-order-apply",
    strategy: Any = "evolutionary",
    num_tuning_cores: int | str = "physical",
    seed: int | None = None,
    module_equality: str = "structural",
    special_space: Mapping[str, Any] | None = None,
    task_name: str | None = None,
    sizes: Sizes | None = None,
    max_seconds: float | None = None,
    early_stopping: int | None = PATIENCE,
    cluster: Any = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Database:
    """Tune each PrimFunc of `mod`, as `tune_tasks` does.

    `special_space` gives a function, by its name, a space of its own; or None, to leave it out.
    `task_name` is what reports call the only function. `sizes` has the values at which open
    dimensions are timed.
    """
    kernels, special = as_module(mod).functions_of(PrimFunc), special_space or {}
    if not kernels:
        raise InvalidValueError("the module has no PrimFunc", hint="for a graph, use tune_relax")
    if strays := [name for name in special if name not in kernels]:
        hint = did_you_mean(strays[0], kernels)
        raise InvalidValueError(f"special_space names {strays[0]!r}, which is absent", hint=hint)
    tasks: dict[Workload, TuneContext] = {}
    weights: Counter[Workload] = Counter()
    for name, rand_state in zip(sorted(kernels), fork_seed(seed, len(kernels))):
        if special.get(name, space) is None:
            continue
        context = TuneContext(
            kernels[name],
            target=Target(target),
            space_generator=special.get(name, space),
            search_strategy=strategy,
            task_name=task_name if task_name and len(kernels) == 1 else name,
            rand_state=rand_state,
            num_threads=num_tuning_cores,
            sizes=sizes,
        )
        weights[context.workload] += 1
        if context.workload not in tasks or name in special:  # equal kernels share their records
            tasks[context.workload] = context.clone()
    return tune_tasks(
        tasks=list(tasks.values()),
        task_weights=list(weights.values()),
        work_dir=work_dir,
        max_trials_global=max_trials_global,
        max_trials_per_task=max_trials_per_task,
        num_trials_per_iter=num_trials_per_iter,
        builder=builder,
        runner=runner,
        database=database,
        cost_model=cost_model,
        measure_callbacks=measure_callbacks,
        task_scheduler=task_scheduler,
        module_equality=module_equality,
        max_seconds=max_seconds,
        early_stopping=early_stopping,
        cluster=cluster,
        on_progress=on_progress,
    )


def compile_tir(database: Database, mod: IRModule | PrimFunc, target: Any) -> Schedule | None:
    """The schedule that the database has chosen for a kernel, or None if it has none."""
    if not isinstance(database, Database):
        raise InvalidTypeError(f"expected a Database, not a {type(database).__name__}")
    record = database.query_tuning_record(mod, Target(target))
    return None if record is None else schedule_of(record, mod)


def schedule_of(record: TuningRecord, mod: IRModule | PrimFunc) -> Schedule:
    """A record of the default stands for what the default rules make today."""
    if record.notes.get("sketch") == BY_DEFAULT_RULES and record.target is not None:
        return DefaultSchedule(record.target).apply(kernel_of(mod))
    return record.schedule(mod)
