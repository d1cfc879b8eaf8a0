"""The builder and the runner whose jobs go to a cluster."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.meta_schedule.builder.compiling import BuildJob, Built
from tensormill.meta_schedule.builder.local_builder import WorkerBuilder
from tensormill.meta_schedule.cluster import duties
from tensormill.meta_schedule.cluster.dispatch import Cluster, ClusterError
from tensormill.meta_schedule.runner import RaceResult, RunnerFuture, RunnerInput, RunnerResult
from tensormill.meta_schedule.runner.local_runner import WorkerRunner
from tensormill.meta_schedule.runner.runner import futures_of
from tensormill.meta_schedule.runner.station import Setting
from tensormill.target import Target

_DEADLY = "each cluster worker that was given it was lost"


def on_cluster(cluster: Any) -> tuple[ClusterBuilder, ClusterRunner]:
    """`cluster` is a scheduler's address, or a Dask `Client`, which is left open."""
    shared = Cluster(cluster)
    return ClusterBuilder(shared), ClusterRunner(shared)


class ClusterBuilder(WorkerBuilder):
    """Any worker builds, for any target, as many candidates at once as it has threads."""

    def __init__(self, cluster: Any, **options: Any) -> None:
        super().__init__(**options)
        if self.f_export is not None:
            raise UnsupportedError("f_export would leave its file on another machine")
        self.cluster = cluster if isinstance(cluster, Cluster) else Cluster(cluster)

    @property
    def max_workers(self) -> int:
        return max(1, sum(self.cluster.threads_by_worker().values()))

    def _build_all(self, jobs: Sequence[BuildJob]) -> list[Built]:
        built = dict(self.cluster.share([(duties.build, job, self.timeout_sec) for job in jobs]))
        return [built[at] or Built(None, _DEADLY) for at in range(len(jobs))]

    def close(self) -> None:
        self.cluster.close()


class ClusterRunner(WorkerRunner):
    """Only workers that match the target measure, and all of those are of one kind."""

    def __init__(self, cluster: Any, **options: Any) -> None:
        super().__init__(**options)
        self.cluster = cluster if isinstance(cluster, Cluster) else Cluster(cluster)
        self._best: dict[Setting, float] = {}  # a worker knows only what it has measured

    def run(self, runner_inputs: Sequence[RunnerInput]) -> list[RunnerFuture]:
        return futures_of(self._measure_all(list(runner_inputs)), len(runner_inputs))

    def _measure_all(self, inputs: list[RunnerInput]) -> Iterator[tuple[int, RunnerResult]]:
        for target in dict.fromkeys(map(_target_of, inputs)):
            places = [at for at, each in enumerate(inputs) if _target_of(each) == target]
            jobs = [self._job(inputs[at]) for at in places]
            calls = [(duties.measure, job, self._best.get(job.setting, math.inf)) for job in jobs]
            for at, result in self.cluster.share(calls, target):
                if result and result.run_secs and (setting := jobs[at].setting).has_reference:
                    seconds = statistics.fmean(result.run_secs)
                    self._best[setting] = min(self._best.get(setting, math.inf), seconds)
                yield places[at], result or RunnerResult(None, _DEADLY)

    def race(self, default: RunnerInput, challengers: Sequence[RunnerInput]) -> RaceResult:
        call = duties.race, self._race_jobs(default, challengers)
        ((_, result),) = self.cluster.share([call], _target_of(default))
        if result is None:
            raise ClusterError(f"a race could not be finished: {_DEADLY}")
        return result

    def close(self) -> None:
        self.cluster.close()


def _target_of(given: RunnerInput) -> Target:
    if given.call is None:
        raise InvalidValueError(
            "a cluster must know the target, to choose a worker that matches it",
            hint="make the input with RunnerInput.of(built, KernelCall(mod, target))",
        )
    return given.call.target
