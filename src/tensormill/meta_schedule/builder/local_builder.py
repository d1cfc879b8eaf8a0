"""Building in worker processes, on every core."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.host import usable_cores
from tensormill.driver.processes import JobFailed, Pool
from tensormill.meta_schedule.arg_info import as_module
from tensormill.meta_schedule.builder.builder import Builder, BuilderInput, BuilderResult
from tensormill.meta_schedule.builder.compiling import BuildJob, Built, build_job
from tensormill.meta_schedule.surroundings import PRELOADED, Surroundings, hook, pickled
from tensormill.schedule.database.records import target_as_json
from tensormill.schedule.trace import Trace
from tensormill.target import Target


def require_positive(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < float("inf"):
        raise InvalidValueError(f"{name} must be a number above 0, not {value!r}")


class WorkerBuilder(Builder):
    """`f_build(mod, target, params)` gives a module, `f_export(module)` the path of its file, and
    `initializer()` runs once in each process. `timeout_sec` is for one candidate.
    """

    def __init__(
        self,
        *,
        timeout_sec: float = 30.0,
        f_build: str | Callable[..., Any] | None = None,
        f_export: str | Callable[..., Any] | None = None,
        initializer: Callable[[], object] | None = None,
    ) -> None:
        require_positive("timeout_sec", timeout_sec)
        self.timeout_sec = timeout_sec
        self.f_build, self.f_export = hook(f_build), hook(f_export)
        self.initializer = initializer

    def build(self, build_inputs: Sequence[BuilderInput]) -> list[BuilderResult]:
        shared: dict[object, tuple[Surroundings, bytes]] = {}
        jobs = []
        for each in build_inputs:
            key = id(each.given), each.target, id(each.params), id(each.sketch)
            if key not in shared:
                shared[key] = self._shared_by(each)
            jobs.append(BuildJob(*shared[key], pickled(each.decisions, "a decision")))
        return [
            BuilderResult(artifact, error, None if trace is None else Trace.from_json(trace))
            for artifact, error, trace in self._build_all(jobs)
        ]

    def _shared_by(self, given: BuilderInput) -> tuple[Surroundings, bytes]:
        target = Target(target_as_json(given.target))  # a worker may have other cores
        parts = given.given, target, given.params, given.sketch, self.f_build, self.f_export
        surroundings = Surroundings.of(as_module(given.given), target, self.initializer)
        return surroundings, pickled(parts, "the kernel's schedule function")

    def _build_all(self, jobs: Sequence[BuildJob]) -> list[Built]:
        raise NotImplementedError


def build_in(pool: Pool, seconds: float, job: BuildJob) -> Built:
    with pool.worker() as worker:
        try:
            return worker.call(build_job, job, seconds=seconds)
        except JobFailed as failure:
            return Built(None, str(failure) if worker.is_alive else f"the build {failure}")


class LocalBuilder(WorkerBuilder):
    def __init__(self, *, max_workers: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.max_workers = usable_cores() if max_workers is None else max_workers
        require_positive("max_workers", self.max_workers)
        self._pool = Pool(PRELOADED)

    def _build_all(self, jobs: Sequence[BuildJob]) -> list[Built]:
        threads = ThreadPoolExecutor(self.max_workers)
        try:
            return list(threads.map(partial(build_in, self._pool, self.timeout_sec), jobs))
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            self.close()
            threads.shutdown()
            self.close()  # a thread that was between two jobs has opened it again
            raise
        finally:
            threads.shutdown()

    def close(self) -> None:
        self._pool.close()
