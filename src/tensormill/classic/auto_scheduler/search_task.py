"""One computation to schedule for one target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tensormill import driver
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike
from tensormill.base.surface import internal
from tensormill.classic.auto_scheduler.measure import TuningOptions
from tensormill.classic.auto_scheduler.search_policy import (
    SketchPolicy,
    XGBModel,
    require_options,
    search,
)
from tensormill.classic.auto_scheduler.workload_registry import ComputeDAG, make_workload_key
from tensormill.classic.tuning import logs
from tensormill.meta_schedule.progress import Progress
from tensormill.meta_schedule.runner import KernelCall
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.schedule.database import TuningRecord, Workload
from tensormill.target import Target


class LayoutRewriteOption(IntEnum):
    """Only a hint: a kernel keeps the layout of its arguments, and packs them inside if it pays."""

    NO_REWRITE = 0
    INSERT_TRANSFORM_STAGE = 1
    REWRITE_FOR_PRE_TRANSFORMED = 2


@dataclass
class HardwareParams:
    """Only hints: the target describes the machine."""

    num_cores: int | None = None
    vector_unit_bytes: int | None = None
    cache_line_bytes: int | None = None
    max_shared_memory_per_block: int | None = None
    max_local_memory_per_block: int | None = None
    max_threads_per_block: int | None = None
    max_vthread_extent: int | None = None
    warp_size: int | None = None
    target: Any = None
    target_host: Any = None


@internal("call context")
class SearchTask:
    def __init__(
        self,
        func: Any = None,
        args: Any = None,
        compute_dag: ComputeDAG | None = None,
        workload_key: str | None = None,
        target: Any = None,
        target_host: Any = None,
        hardware_params: HardwareParams | None = None,
        layout_rewrite_option: Any = None,
        task_inputs: Any = None,
        task_inputs_overwrite: bool = False,
        task_inputs_save_to_file: bool = False,
        desc: str = "",
    ) -> None:
        if task_inputs:
            raise UnsupportedError(
                "a search makes up its own inputs, and takes no task_inputs",
                hint="give meta_schedule's LocalRunner an f_alloc_argument",
            )
        if func is not None:
            workload_key = make_workload_key(func, args or ())
        if target is None or (workload_key is None and compute_dag is None):
            raise InvalidValueError("a SearchTask needs a target, and func, workload_key or a DAG")
        self.compute_dag = compute_dag or ComputeDAG(workload_key or "")
        self.workload_key = workload_key or self.compute_dag.workload_key()
        self.target, self.hardware_params = Target(target, target_host), hardware_params
        self.desc = desc
        self.call: KernelCall | None = None  # how a network uses the kernel

    def context(self, seed: int | None) -> TuneContext:
        return TuneContext(
            self.compute_dag.func,
            target=self.target,
            space_generator="post-order-apply",
            search_strategy="evolutionary",
            task_name=self.desc or self.workload_key,
            rand_state=seed,
            call=self.call,
        )

    def tune(
        self,
        tuning_options: TuningOptions,
        search_policy: SketchPolicy | None = None,
        adaptive_training: bool = False,
    ) -> None:
        require_options(tuning_options)
        policy = search_policy or SketchPolicy(self, XGBModel())
        search([policy], [1], tuning_options, _trial_printer() if tuning_options.verbose else None)

    def apply_best(
        self,
        log_file: PathLike,
        include_compatible: bool = False,
        layout_rewrite_option: Any = None,
    ) -> tuple[Any, list[Any]]:
        """A schedule and its arguments, for `lower` and `build`."""
        return self.compute_dag.apply_steps_from_state(self._best_in(log_file))

    def print_best(self, log_file: PathLike, print_mode: str = "schedule") -> str:
        """The steps of the best schedule, or with "cuda", the source that it gives."""
        if print_mode == "schedule":
            return self.compute_dag.print_python_code_from_state(self._best_in(log_file))
        if print_mode != "cuda" or self.target.gpu is None:
            raise InvalidValueError('print_mode is "schedule", or for a GPU, "cuda"')
        return driver.build(*self.apply_best(log_file), self.target).imports[0].get_source()

    def _best_in(self, log_file: PathLike) -> TuningRecord:
        workload = Workload(self.compute_dag.func)
        own = [x for x in logs.records_in(log_file) if x.workload == workload and x.trace_json]
        if (best := logs.fastest_for(own, self.target)) is None:
            raise InvalidValueError(
                f"{log_file} has no valid schedule for {self.workload_key} on {self.target.kind}",
                hint="tune this task first, with RecordToFile among the measure_callbacks",
            )
        return best


def _trial_printer() -> Callable[[Progress], None]:
    shown = 0

    def show(progress: Progress) -> None:
        nonlocal shown
        if progress.trials > shown:
            shown, best = progress.trials, progress.tasks[0].best_seconds * 1e3
            print(f"{progress.elapsed:6.1f} s, {shown} trials: the best takes {best:.4g} ms")

    return show
