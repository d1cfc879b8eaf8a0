"""Checking and timing in a worker process, one candidate at a time."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.files import reading
from tensormill.meta_schedule.builder.builder import Artifact, ArtifactPath
from tensormill.meta_schedule.builder.local_builder import require_positive
from tensormill.meta_schedule.runner.bench import Options, Subject
from tensormill.meta_schedule.runner.race import RaceResult
from tensormill.meta_schedule.runner.runner import (
    EvaluatorConfig,
    KernelCall,
    Runner,
    RunnerFuture,
    RunnerInput,
    futures_of,
)
from tensormill.meta_schedule.runner.station import RunJob, Setting, Station
from tensormill.meta_schedule.surroundings import Surroundings, hook, pickled
from tensormill.runtime.abi import CPU
from tensormill.runtime.devices import Device


class WorkerRunner(Runner):
    """Without an `evaluator_config`, a candidate gets as many calls as it deserves.

    `timeout_sec` is for one candidate, and `alloc_repeat` is only a hint. As in TVM,
    `f_alloc_argument(device, args_info, alloc_repeat)` gives lists of arguments, and
    `f_run_evaluator(module, device, evaluator_config, those_lists)` gives times.
    """

    def __init__(
        self,
        timeout_sec: float = 30,
        evaluator_config: EvaluatorConfig | None = None,
        cooldown_sec: float = 0.0,
        alloc_repeat: int = 1,
        f_alloc_argument: str | Callable[..., Any] | None = None,
        f_run_evaluator: str | Callable[..., Any] | None = None,
        f_cleanup: str | Callable[[], object] | None = None,
        initializer: Callable[[], object] | None = None,
    ) -> None:
        require_positive("timeout_sec", timeout_sec)
        if evaluator_config is not None:
            if not isinstance(evaluator_config, EvaluatorConfig):
                raise InvalidTypeError(f"expected an EvaluatorConfig, not {evaluator_config!r}")
            require_positive("number", evaluator_config.number)
            require_positive("repeat", evaluator_config.repeat)
        self.timeout_sec, self.cooldown_sec = timeout_sec, cooldown_sec
        self.evaluator_config, self.initializer = evaluator_config, initializer
        self._hooks = [hook(each) for each in (f_alloc_argument, f_run_evaluator, f_cleanup)]
        self._settings: weakref.WeakKeyDictionary[KernelCall, Setting] = weakref.WeakKeyDictionary()

    def _job(self, given: RunnerInput) -> RunJob:
        call = given.call
        if call is not None and call not in self._settings:
            self._settings[call] = self._setting(given)
        setting = self._setting(given) if call is None else self._settings[call]
        code = pickled(_code_of(given.artifact), "the code")
        return RunJob(setting, code, self.timeout_sec, self.cooldown_sec)

    def _setting(self, given: RunnerInput) -> Setting:
        call = given.call
        mod, target = (call.mod, call.target) if call else (None, None)
        device = Device(target.kind.default_device_type if target else given.device_type)
        return Setting(
            uuid.uuid4() if call else None,
            Surroundings.of(mod, target, self.initializer),
            pickled(Subject(device, given.args_info, call), "the kernel"),
            pickled(Options(self.evaluator_config, *self._hooks), "a function of the runner"),
            has_reference=call is not None,
            is_on_gpu=device.device_type != CPU,
            stops_the_slow=self.evaluator_config is None,
        )

    def _race_jobs(self, default: RunnerInput, challengers: Sequence[RunnerInput]) -> list[RunJob]:
        if any(each.call is not default.call for each in challengers):
            raise InvalidValueError("the entrants of a race must share one KernelCall")
        return [self._job(each) for each in (default, *challengers)]


def _code_of(artifact: Artifact | str) -> object:
    if isinstance(artifact, Artifact | ArtifactPath):
        return replace(artifact.code, source=None)
    with reading(artifact) as file:
        return Path(artifact).suffix, file.read()


class LocalRunner(WorkerRunner):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._station = Station()

    def run(self, runner_inputs: Sequence[RunnerInput]) -> list[RunnerFuture]:
        jobs = [self._job(each) for each in runner_inputs]
        return futures_of(
            ((at, self._station.measure(job)) for at, job in enumerate(jobs)), len(jobs)
        )

    def race(self, default: RunnerInput, challengers: Sequence[RunnerInput]) -> RaceResult:
        return self._station.race(self._race_jobs(default, challengers))

    def close(self) -> None:
        self._station.close()
