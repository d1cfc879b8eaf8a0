"""The tasks of a network, and one budget shared among them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike, writing
from tensormill.base.surface import internal
from tensormill.classic.auto_scheduler.measure import TuningOptions
from tensormill.classic.auto_scheduler.search_policy import (
    PreloadMeasuredStates,
    RandomModel,
    SketchPolicy,
    XGBModel,
    require_options,
    search,
)
from tensormill.classic.auto_scheduler.search_task import SearchTask
from tensormill.classic.auto_scheduler.workload_registry import ComputeDAG
from tensormill.classic.tuning.networks import has_reduction, kernels_of
from tensormill.ir.transform import PassContext
from tensormill.meta_schedule.progress import Progress

__all__ = [
    "LogEstimatedLatency", "PrintTableInfo", "TaskScheduler", "TaskSchedulerCallback",
    "extract_tasks",
]  # fmt: skip

_MODELS = {"default": XGBModel, "sketch.xgb": XGBModel, "sketch.random": RandomModel}


def extract_tasks(
    mod: Any,
    params: Any,
    target: Any,
    target_host: Any = None,
    hardware_params: Any = None,
    include_simple_tasks: bool = False,
    *,
    opt_level: int = 3,
) -> tuple[list[SearchTask], list[int]]:
    """The tasks, and how often each runs. A simple one has no reduction."""
    with PassContext(opt_level):
        kernels = kernels_of(mod, params, target, target_host)
    kernels = [each for each in kernels if include_simple_tasks or has_reduction(each)]
    tasks = []
    for kernel in kernels:
        dag = ComputeDAG(kernel.func)
        tasks.append(SearchTask(compute_dag=dag, target=kernel.target, desc=kernel.task_name))
        tasks[-1].call = kernel.call()
    return tasks, [int(kernel.weight) for kernel in kernels]


class TaskSchedulerCallback:
    """Both are called once a task has had a round: which task is next is not known before."""

    def pre_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        pass

    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        pass


class PrintTableInfo(TaskSchedulerCallback):
    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        print(task_scheduler.progress)


class LogEstimatedLatency(TaskSchedulerCallback):
    """Starts `log_file` anew, and adds a row of tab-separated values after each round."""

    def __init__(self, log_file: PathLike) -> None:
        self.log_file, self._rows = log_file, ""

    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        assert task_scheduler.progress is not None
        is_known = max(task_scheduler.best_costs) < 1e10
        latency = f"{task_scheduler.cur_score * 1e3:.3f}" if is_known else "N/A"
        self._rows += (
            f"ElapsedTime(s)\t{task_scheduler.progress.elapsed:.0f}\t"
            f"EstimatedLatency(ms)\t{latency}\tTrials\t{task_scheduler.ct}\n"
        )
        with writing(self.log_file) as file:
            file.write(self._rows.encode())


@internal("progress")
class TaskScheduler:
    """Minimises the weighted sum of the tasks' times. `alpha` and those after it are hints."""

    def __init__(
        self,
        tasks: Sequence[SearchTask],
        task_weights: Sequence[float] | None = None,
        objective_func: Any = None,
        strategy: str = "gradient",
        load_model_file: PathLike | None = None,
        load_log_file: PathLike | None = None,
        alpha: float = 0.2,
        beta: float = 2,
        gamma: float = 0.5,
        backward_window_size: int = 3,
        callbacks: Sequence[Any] | None = None,
    ) -> None:
        if objective_func is not None or load_model_file is not None:
            raise UnsupportedError(
                "a TaskScheduler takes no objective_func and no load_model_file here",
                hint="give task_weights, and load_log_file, from which the model learns",
            )
        if not tasks:
            raise InvalidValueError("a TaskScheduler needs at least one task")
        self.tasks, self.strategy = list(tasks), strategy
        self.task_weights = [1] * len(tasks) if task_weights is None else list(task_weights)
        if len(self.task_weights) != len(tasks):
            raise InvalidValueError(f"{len(tasks)} tasks need as many task_weights")
        self.load_log_file, self.callbacks = load_log_file, callbacks
        self.progress: Progress | None = None
        self.best_costs, self.ct = [1e10] * len(tasks), 0

    @property
    def cur_score(self) -> float:
        return sum(cost * weight for cost, weight in zip(self.best_costs, self.task_weights))

    def tune(
        self,
        tune_option: TuningOptions,
        search_policy: str | Sequence[SketchPolicy] = "default",
        search_policy_params: Any = None,
        adaptive_training: bool = False,
        per_task_early_stopping: int | None = None,
    ) -> None:
        require_options(tune_option)
        if isinstance(search_policy, str):
            search_policy = self._policies(search_policy)
        usual = [PrintTableInfo()] if tune_option.verbose else []
        callbacks = usual if self.callbacks is None else self.callbacks

        def note(progress: Progress) -> None:
            before = self.progress or progress
            self.progress, self.ct = progress, progress.trials
            self.best_costs = [min(task.best_seconds, 1e10) for task in progress.tasks]
            for at, (old, new) in enumerate(zip(before.tasks, progress.tasks)):
                for each in callbacks if new.trials > max(old.trials, 1) else ():
                    each.pre_tune(self, at)
                    each.post_tune(self, at)

        more = {"early_stopping": per_task_early_stopping} if per_task_early_stopping else {}
        search(
            search_policy,
            self.task_weights,
            tune_option,
            note,
            task_scheduler=self.strategy,
            **more,
        )

    def _policies(self, name: str) -> list[SketchPolicy]:
        if name not in _MODELS:
            raise InvalidValueError(f"search_policy is one of {', '.join(_MODELS)}, not {name!r}")
        model = _MODELS[name]()
        preloads = [PreloadMeasuredStates(self.load_log_file)] if self.load_log_file else []
        first = SketchPolicy(self.tasks[0], model, init_search_callbacks=preloads)
        return [first, *(SketchPolicy(task, model) for task in self.tasks[1:])]
