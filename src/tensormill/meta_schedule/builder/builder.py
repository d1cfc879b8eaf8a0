"""What a builder is given and gives back."""

from __future__ import annotations

import atexit
import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol, Self

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.base.temporary import temporary_folder
from tensormill.codegen import backend_for
from tensormill.dlight.base import first_schedule
from tensormill.driver.processes import describe
from tensormill.ir import IRModule
from tensormill.meta_schedule.arg_info import as_module, entry_name
from tensormill.runtime import Module
from tensormill.runtime.native_code import NativeCode
from tensormill.schedule import Schedule
from tensormill.schedule.trace import Trace
from tensormill.target import Target
from tensormill.tir import PrimFunc


class Scheduler(Protocol):
    """All that a builder needs of a sketch."""

    def apply(self, func: PrimFunc, decisions: Any) -> Schedule: ...


@dataclass(frozen=True)
class DefaultSchedule:
    """As the `sketch` of a `BuilderInput`, what the kernel gets when it is not tuned.

    Its trace may not say all: on a GPU, loops that are not stages get threads by no primitive.
    """

    target: Target

    def apply(self, func: PrimFunc, decisions: Any = None) -> Schedule:
        return first_schedule(func, backend_for(self.target).rules, self.target) or Schedule(func)


@internal("given scheduled")
class BuilderInput:
    """A kernel as it is written, or as `sketch.apply(kernel, decisions)` will schedule it."""

    def __init__(
        self,
        mod: IRModule | PrimFunc,
        target: Any,
        params: Mapping[str, Any] | None = None,
        *,
        sketch: Scheduler | None = None,
        decisions: Any = None,
    ) -> None:
        self.given = mod
        self.target = Target(target)
        self.params = params
        self.sketch = sketch
        self.decisions = decisions
        as_module(mod)

    @cached_property
    def scheduled(self) -> tuple[IRModule, Trace | None]:
        mod = as_module(self.given).clone()
        if self.sketch is None:
            return mod, None
        name = entry_name(mod)
        with self.target:
            sch = self.sketch.apply(mod[name], self.decisions)
        mod[name] = sch.func
        return mod, sch.trace

    @property
    def mod(self) -> IRModule:
        return self.scheduled[0]


@dataclass(frozen=True, eq=False)
class Artifact:
    """A built kernel. It lies in memory, and in a file only if someone asks for its `path`."""

    code: NativeCode

    @cached_property
    def digest(self) -> str:
        """The same for two schedules that come to the same code."""
        source = self.code.device.source if self.code.device else ""
        return hashlib.sha256(b"".join([*self.code.objects, source.encode()])).hexdigest()

    @cached_property
    def path(self) -> ArtifactPath:
        """A library for `load_module`, which is removed when this process ends."""
        folder = tempfile.mkdtemp(dir=_folder_of(os.getpid()))
        Module(self.code).export_library(path := Path(folder) / "kernel.tar")
        known = ArtifactPath(path)
        known.code = self.code
        return known


@cache
def _folder_of(process: int) -> Path:
    """The temporary folder of this process. A fork of it has its own."""
    stack = ExitStack()

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:
            stack.close()

    return stack.enter_context(temporary_folder())


class ArtifactPath(str):
    """It spares a runner the linker that the file would need."""

    code: NativeCode


@internal("artifact")
class BuilderResult:
    """An artifact or an error; and the trace, if a sketch was applied and did not fail."""

    def __init__(
        self,
        artifact_path: str | Artifact | None,
        error_msg: str | None,
        trace: Trace | None = None,
    ) -> None:
        self.artifact = artifact_path
        self.error_msg = error_msg
        self.trace = trace

    @property
    def artifact_path(self) -> str | None:
        return self.artifact.path if isinstance(self.artifact, Artifact) else self.artifact


@internal("build_candidates")
class Builder:
    """A context. One that has been closed starts again when it is next used."""

    def build(self, build_inputs: Sequence[BuilderInput]) -> list[BuilderResult]:
        """One result for each input. A candidate's failure is a result, and is not raised."""
        raise NotImplementedError

    def build_candidates(self, candidates: Sequence[BuilderInput]) -> list[BuilderResult]:
        """What a tuner calls: `build`, with the trace of each candidate that has a sketch."""
        return self.build(candidates)

    def close(self) -> None:
        """End its processes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def create(kind: Any = "local", *args: Any, **options: Any) -> Builder:
        from tensormill.meta_schedule.builder.local_builder import LocalBuilder

        if isinstance(kind, Builder):
            return kind
        if kind != "local":
            raise InvalidValueError(f"unknown builder {kind!r}", hint='the only name is "local"')
        return LocalBuilder(*args, **options)


class PyBuilder(Builder):
    """The base of a user's builder, whose `build` is given only what could be scheduled."""

    def build(self, build_inputs: Sequence[BuilderInput]) -> list[BuilderResult]:
        raise UnsupportedError(f"the builder {type(self).__name__} must define `build`")

    def build_candidates(self, candidates: Sequence[BuilderInput]) -> list[BuilderResult]:
        results, traces = {}, {}
        for at, candidate in enumerate(candidates):
            try:
                traces[at] = candidate.scheduled[1]
            except Exception as error:
                results[at] = BuilderResult(None, describe(error))
        built = self.build([candidates[at] for at in traces])
        if len(built) != len(traces):
            raise InvalidValueError(
                f"the builder {type(self).__name__} gave {len(built)} results "
                f"for {len(traces)} inputs"
            )
        for at, result in zip(traces, built):
            results[at] = BuilderResult(result.artifact, result.error_msg, traces[at])
        return [results[at] for at in range(len(candidates))]
