"""What a runner is given and gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from tensormill.base.errors import InvalidValueError, TVMError, UnsupportedError
from tensormill.base.host import thread_count
from tensormill.base.surface import internal
from tensormill.ir import IRModule
from tensormill.meta_schedule.arg_info import ArgInfo, Sizes, TensorInfo, as_module
from tensormill.meta_schedule.builder.builder import Artifact, BuilderResult
from tensormill.meta_schedule.runner.race import RaceResult, judge, run_rounds
from tensormill.target import Target
from tensormill.tir import PrimFunc


class EvaluatorConfig(NamedTuple):
    """Fixed counts, in place of a runner's own judgement: `repeat` results, each the mean of
    `number` calls, or of as many more as fill `min_repeat_ms`.
    """

    number: int = 3
    repeat: int = 1
    min_repeat_ms: float = 100
    enable_cpu_cache_flush: bool = False


class KernelCall:
    """A kernel as its user calls it. Make one for each task: a runner remembers it by identity.

    `mod` is not scheduled, and says what is right. `cold` has the positions of the arguments that
    leave a CPU's caches between two calls, as `bytes_between` bytes of other data pass through.
    """

    def __init__(
        self,
        mod: IRModule | PrimFunc,
        target: Any,
        sizes: Sizes | None = None,
        *,
        cold: Iterable[int] = (),
        bytes_between: int | None = None,  # None: more than any cache holds
        threads: int | None = None,
    ) -> None:
        self.mod = as_module(mod)
        self.target = Target(target)
        self.sizes = dict(sizes or {})
        self.args_info = ArgInfo.from_entry_func(self.mod, sizes=self.sizes)
        self.cold = tuple(cold)
        self.bytes_between = bytes_between
        self.threads = None if threads is None else thread_count(threads)
        tensors = [at for at, info in enumerate(self.args_info) if isinstance(info, TensorInfo)]
        if strays := [at for at in self.cold if at not in tensors]:
            raise InvalidValueError(f"argument {strays[0]!r} is not a tensor, so it cannot be cold")


@internal("artifact of")
class RunnerInput:
    """Without a `call` there is no reference, and so the kernel is timed but not checked."""

    def __init__(
        self,
        artifact_path: str | Artifact,
        device_type: str,
        args_info: Sequence[ArgInfo],
        call: KernelCall | None = None,
    ) -> None:
        self.artifact = artifact_path
        self.device_type = device_type
        self.args_info = list(args_info)
        self.call = call

    @staticmethod
    def of(built: BuilderResult, call: KernelCall) -> RunnerInput:
        if built.artifact is None:
            raise InvalidValueError(f"there is nothing to run: {built.error_msg}")
        return RunnerInput(built.artifact, call.target.kind.name, call.args_info, call)

    @property
    def artifact_path(self) -> str:
        return self.artifact.path if isinstance(self.artifact, Artifact) else self.artifact


@dataclass(frozen=True)
class RunnerResult:
    run_secs: list[float] | None
    error_msg: str | None
    at_least: float | None = None  # with an error: it was stopped after so many seconds


class CannotMeasure(TVMError):
    """No candidate of this kernel could be measured, whatever its schedule."""


class RunnerFuture:
    def __init__(
        self,
        f_done: Callable[[], bool] | None = None,
        f_result: Callable[[], RunnerResult] | None = None,
    ) -> None:
        self._f_done, self._f_result = f_done, f_result

    def done(self) -> bool:
        return self._f_done is None or self._f_done()

    def result(self) -> RunnerResult:
        if self._f_result is None:
            raise UnsupportedError(f"the future {type(self).__name__} must define `result`")
        return self._f_result()


class PyRunnerFuture(RunnerFuture):
    """The base of a user's future."""

    _f_done = _f_result = None


def futures_of(results: Iterator[tuple[int, RunnerResult]], count: int) -> list[RunnerFuture]:
    """The work is done as it is asked for, so a caller can keep each result, or stop early."""
    found: dict[int, RunnerResult] = {}

    def result(at: int) -> RunnerResult:
        while at not in found:
            if (pair := next(results, None)) is None:
                raise TVMError("this batch of measurements was interrupted")
            found[pair[0]] = pair[1]
        return found[at]

    def done(at: int) -> bool:
        return result(at) is not None

    return [RunnerFuture(partial(done, at), partial(result, at)) for at in range(count)]


@internal("race")
class Runner:
    """A context. One that has been closed starts again when it is next used."""

    def run(self, runner_inputs: Sequence[RunnerInput]) -> list[RunnerFuture]:
        """A candidate's failure is a result. Only `CannotMeasure` and a lost cluster are raised."""
        raise UnsupportedError(f"the runner {type(self).__name__} must define `run`")

    def race(self, default: RunnerInput, challengers: Sequence[RunnerInput]) -> RaceResult:
        """Time candidates of one kernel again, in turns, and say which truly beats `default`."""
        entrants = [default, *challengers]
        errors: list[str | None] = [None] * len(entrants)

        def sample(at: int) -> float | None:
            result = self.run([entrants[at]])[0].result()
            if result.error_msg or not result.run_secs:
                errors[at] = result.error_msg or "the runner gave no time"
                return None
            return sum(map(float, result.run_secs)) / len(result.run_secs)

        return judge(run_rounds(sample, len(entrants)), errors)

    def close(self) -> None:
        """End its processes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def create(kind: Any = "local", *args: Any, **options: Any) -> Runner:
        from tensormill.meta_schedule.runner.local_runner import LocalRunner

        if isinstance(kind, Runner):
            return kind
        if kind not in ("local", "rpc"):
            raise InvalidValueError(f"unknown runner {kind!r}", hint='the only name is "local"')
        options.pop("max_workers", None)  # one machine times one thing at a time
        return (LocalRunner if kind == "local" else RPCRunner)(*args, **options)


class PyRunner(Runner):
    """The base of a user's runner, which defines `run`."""


class RPCRunner(Runner):
    def __init__(self, *args: Any, **options: Any) -> None:
        raise UnsupportedError(
            "tensormill has no RPC tracker: a Dask cluster measures on other machines",
            hint="run `dask scheduler` and `dask worker`, and tune with cluster=ADDRESS",
        )


RPCConfig = RPCRunner
