"""Tuning a list of tasks, with every part given by its name or as an object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.files import PathLike
from tensormill.meta_schedule.budget import PATIENCE, now
from tensormill.meta_schedule.builder import Builder
from tensormill.meta_schedule.cost_model import CostModel
from tensormill.meta_schedule.measure_callback import MeasureCallback
from tensormill.meta_schedule.progress import Progress
from tensormill.meta_schedule.runner import Runner
from tensormill.meta_schedule.task_scheduler import TaskScheduler, Terms
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.schedule.database import Database


def tune_tasks(
    *,
    tasks: Sequence[TuneContext],
    task_weights: Sequence[float],
    work_dir: PathLike | None = None,
    max_trials_global: int | None = None,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 64,
    builder: Any = "local",
    runner: Any = "local",
    database: Any = "json",
    cost_model: Any = "xgb",
    measure_callbacks: Any = "default",
    task_scheduler: Any = "gradient",
    module_equality: str = "structural",
    max_seconds: float | None = None,
    early_stopping: int | None = PATIENCE,
    cluster: Any = None,
    confirm: bool = True,
    on_progress: Callable[[Progress], object] | None = None,
) -> Database:
    """Tune until a limit is reached, going on from what the database holds.

    A weight is the number of a kernel's calls. `num_trials_per_iter` is the most in one batch. A
    task ends after `early_stopping` trials in a row without a gain. `cluster` is a Dask client or
    its scheduler's address. Without `confirm`, no trial is raced, and so none is chosen.
    """
    terms = Terms(max_seconds, early_stopping, confirm, on_progress, started=now())
    database = opened_database(database, work_dir, module_equality)
    scheduler, model = TaskScheduler.create(task_scheduler), CostModel.create(cost_model)
    callbacks, scheduler.terms = MeasureCallback.create(measure_callbacks), terms
    if cluster is not None:
        from tensormill.meta_schedule.cluster import on_cluster

        if (builder, runner) != ("local", "local"):
            raise InvalidValueError("a cluster builds and measures: give it no builder or runner")
        builder, runner = on_cluster(cluster)
    elif builder == "local" and tasks and isinstance(tasks[0], TuneContext):
        builder = Builder.create(builder, max_workers=tasks[0].num_threads)
    with Builder.create(builder) as builder, Runner.create(runner) as runner:
        scheduler.tune(
            tasks,
            task_weights,
            max_trials_global,
            max_trials_per_task,
            num_trials_per_iter,
            builder,
            runner,
            callbacks,
            database,
            model,
        )
    return database


def opened_database(database: Any, work_dir: PathLike | None, module_equality: str) -> Database:
    if isinstance(database, Database):
        return database
    if not isinstance(database, str):
        raise InvalidTypeError(f'database must be a Database, "json" or "memory": {database!r}')
    place = {"work_dir": work_dir} if database == "json" else {}
    return Database.create(database, module_equality=module_equality, **place)
