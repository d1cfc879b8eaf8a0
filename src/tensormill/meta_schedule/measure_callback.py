"""What happens after each batch is measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensormill.base.errors import InvalidTypeError
from tensormill.meta_schedule.builder import BuilderResult
from tensormill.meta_schedule.candidate import MeasureCandidate
from tensormill.meta_schedule.runner import RunnerResult

if TYPE_CHECKING:
    from tensormill.meta_schedule.task_scheduler import TaskScheduler

__all__ = [
    "AddToDatabase", "MeasureCallback", "PyMeasureCallback", "RemoveBuildArtifact",
    "UpdateCostModel", "create",
]  # fmt: skip


class MeasureCallback:
    def apply(
        self,
        task_scheduler: TaskScheduler,
        task_id: int,
        measure_candidates: Sequence[MeasureCandidate],
        builder_results: Sequence[BuilderResult],
        runner_results: Sequence[RunnerResult],
    ) -> None:
        """A candidate that failed to build has that error in its runner's result too."""
        raise NotImplementedError(f"{type(self).__name__} must define apply")

    @staticmethod
    def create(kind: Any = "default") -> list[MeasureCallback]:
        """From "default", a callback, or a list of them."""
        if kind == "default":
            return [AddToDatabase(), UpdateCostModel()]
        callbacks = list(kind) if isinstance(kind, list | tuple) else [kind]
        if not all(isinstance(each, MeasureCallback) for each in callbacks):
            raise InvalidTypeError(f'measure_callbacks are "default" or MeasureCallbacks: {kind!r}')
        return callbacks


class PyMeasureCallback(MeasureCallback):
    """The base of a user's own callback."""


class AddToDatabase(MeasureCallback):
    """Commits every trial. What is chosen is committed even without this."""

    def apply(self, task_scheduler: TaskScheduler, task_id: int, *batch: Sequence[Any]) -> None:
        task = task_scheduler.tasks_[task_id]
        for trial in zip(*batch, strict=True):
            task.database.commit_tuning_record(task.record_of(*trial))


class UpdateCostModel(MeasureCallback):
    def apply(self, task_scheduler: TaskScheduler, task_id: int, *batch: Sequence[Any]) -> None:
        candidates, _, results = batch
        if task_scheduler.cost_model_ is not None:
            task_scheduler.cost_model_.update(
                task_scheduler.tasks_[task_id].ctx, candidates, results
            )


class RemoveBuildArtifact(MeasureCallback):
    """It has nothing to do: built code lies in memory, and goes when it is not needed."""

    def apply(self, *_: Any, **__: Any) -> None:
        pass


create = MeasureCallback.create
