"""Runners: checking and timing what a builder has made."""

from tensormill.base.surface import publish
from tensormill.meta_schedule.runner.local_runner import LocalRunner
from tensormill.meta_schedule.runner.race import RaceResult
from tensormill.meta_schedule.runner.runner import (
    CannotMeasure,
    EvaluatorConfig,
    KernelCall,
    PyRunner,
    PyRunnerFuture,
    RPCConfig,
    RPCRunner,
    Runner,
    RunnerFuture,
    RunnerInput,
    RunnerResult,
)

create = Runner.create

__getattr__, __dir__ = publish(__name__, internal="CannotMeasure KernelCall RaceResult")
