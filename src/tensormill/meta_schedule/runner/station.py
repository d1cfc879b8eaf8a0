"""One machine's measuring: a process that may be lost, and what must be remembered for the next."""

from __future__ import annotations

import math
import signal
import statistics
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill.driver.processes import JobFailed, Pool, Worker, WorkerLost
from tensormill.meta_schedule.runner.bench import Bench, Outcome, Truth, on_bench, set_up
from tensormill.meta_schedule.runner.race import RaceResult, judge, run_rounds
from tensormill.meta_schedule.runner.runner import CannotMeasure, RunnerResult
from tensormill.meta_schedule.surroundings import PRELOADED, Surroundings

_HOPELESS = 10  # so many times slower than the best, a candidate is stopped
_PAUSE = 0.25  # seconds that a first call may lose to page faults, or to a busy machine
_DRIVER = 10.0  # seconds in which a GPU's driver compiles a kernel, as it is first called
_REFERENCE = 300.0  # seconds, since plain loops may be a thousand times slower than a candidate
_MOST_KERNELS = 256  # that are remembered


class Setting(NamedTuple):
    """All that the candidates of one kernel share. The bytes are as `bench.set_up` takes them."""

    identity: uuid.UUID | None  # two tunings of one kernel each have their own best time
    surroundings: Surroundings
    subject: bytes
    options: bytes
    has_reference: bool
    is_on_gpu: bool
    stops_the_slow: bool


class RunJob(NamedTuple):
    setting: Setting
    code: bytes
    seconds: float
    cooldown: float


@dataclass
class _Known:
    truth: Truth | None = None
    best: float = math.inf


class Station:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._pool = Pool(PRELOADED)
        self._known: dict[Setting, _Known] = {}
        self._ready: tuple[Worker, Setting] | None = None

    def close(self) -> None:
        self._pool.close()
        self._known.clear()

    def measure(self, job: RunJob, best: float = math.inf) -> RunnerResult:
        """`best` is a time that another machine like this one has measured."""
        time.sleep(job.cooldown)
        setting, known = job.setting, self._recall(job.setting)
        known.best = min(known.best, best)
        limit = _HOPELESS * known.best + (_DRIVER if setting.is_on_gpu else _PAUSE)
        limit = limit if setting.stops_the_slow and limit < job.seconds else 0
        try:
            outcome: Outcome = self._ask(job, Bench.measure, known.best, limit)
        except JobFailed as failure:
            if isinstance(failure, WorkerLost) and failure.code == -signal.SIGALRM:
                text = f"timed out after {limit:.2f} s, over {_HOPELESS} times the best time"
                return RunnerResult(None, f"the run {text}", at_least=limit)
            return RunnerResult(None, _cause(failure))
        known.truth = outcome.truth or known.truth
        if outcome.result is None:
            self._consult_reference(job)
            return self.measure(job)
        if not outcome.result.run_secs:
            self._discard_worker()
        elif setting.has_reference:  # or else the next input may be quite another kernel
            known.best = min(known.best, statistics.fmean(outcome.result.run_secs))
        return outcome.result

    def race(self, jobs: Sequence[RunJob]) -> RaceResult:
        errors: list[str | None] = [None] * len(jobs)

        def attempt(at: int, method: Callable[..., Any]) -> Any:
            try:
                return None if errors[at] else self._ask(jobs[at], method)
            except JobFailed as failure:
                errors[at] = _cause(failure)
                return None

        self._consult_reference(jobs[0])
        for at in range(len(jobs)):
            if difference := attempt(at, Bench.check):
                errors[at] = difference
                self._discard_worker()
        return judge(run_rounds(lambda at: attempt(at, Bench.sample), len(jobs)), errors)

    def _recall(self, setting: Setting) -> _Known:
        known = self._known[setting] = self._known.pop(setting, _Known())
        if len(self._known) > _MOST_KERNELS:
            del self._known[next(iter(self._known))]
        return known

    def _ask(self, job: RunJob, method: Callable[..., Any], *args: Any) -> Any:
        with self._pool.worker() as worker:
            self._prepare(worker, job)
            try:
                return worker.call(on_bench, method, job.code, *args, seconds=job.seconds)
            except JobFailed:
                worker.kill()
                raise

    def _discard_worker(self) -> None:
        """A wrong candidate may have written anywhere."""
        with self._pool.worker() as worker:
            worker.kill()

    def _prepare(self, worker: Worker, job: RunJob) -> None:
        setting, known = job.setting, self._recall(job.setting)
        if self._ready != (worker, setting):
            self._ready = None
            parts = setting.surroundings, setting.subject, setting.options, known.truth
            known.truth = _for_all_candidates(worker, job, set_up, *parts) or known.truth
            self._ready = worker, setting

    def _consult_reference(self, job: RunJob) -> None:
        known = self._recall(job.setting)
        with self._pool.worker() as worker:
            self._prepare(worker, job)
            if job.setting.has_reference and not (known.truth and known.truth.is_certain):
                known.truth = _for_all_candidates(worker, job, on_bench, Bench.consult_reference)


def _for_all_candidates(worker: Worker, job: RunJob, *call: Any) -> Any:
    try:
        return worker.call(*call, seconds=max(_REFERENCE, 10 * job.seconds))
    except JobFailed as failure:
        worker.kill()
        cause = f"as it is written, it {failure}" if isinstance(failure, WorkerLost) else failure
        raise CannotMeasure(f"this kernel cannot be measured: {cause}") from None


def _cause(failure: JobFailed) -> str:
    return f"the run {failure}" if isinstance(failure, WorkerLost) else str(failure)
