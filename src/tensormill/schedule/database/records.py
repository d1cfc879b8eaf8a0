"""A kernel as a database knows it, and one measured schedule of that kernel."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import statistics
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, get_args

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.base.stored import parse_json, require_type
from tensormill.base.surface import internal
from tensormill.ir import IRModule, digest, load_json, save_json, walk
from tensormill.ir.transform import PassContext
from tensormill.schedule.schedule import Schedule
from tensormill.schedule.trace import Trace
from tensormill.target import Target
from tensormill.tir import Block, Buffer, PrimFunc, verify_well_formed

# A user gave the record; a search measured it; or the search has confirmed it as the one to use.
Role = Literal["given", "trial", "chosen"]


def kernel_of(mod: IRModule | PrimFunc | Schedule) -> PrimFunc:
    """The function `main` of `mod`, or its only one."""
    mod = mod.mod if isinstance(mod, Schedule) else mod
    if isinstance(mod, PrimFunc):
        return mod
    if not isinstance(mod, IRModule):
        raise InvalidTypeError(f"expected a PrimFunc or an IRModule, not a {type(mod).__name__}")
    kernels = mod.functions_of(PrimFunc)
    if "main" not in kernels and len(kernels) != 1:
        raise InvalidValueError(
            f"a workload is one PrimFunc, and the module has {len(kernels)}",
            hint="give the one that you mean, as mod[name]",
        )
    return kernels["main"] if "main" in kernels else next(iter(kernels.values()))


def machine_of(target: Target) -> Hashable:
    """What two targets must share for a time on one to hold on the other."""
    processor = target.gpu or (target.triple, target.mcpu, target.features, target.cores)
    return target.kind.name, target.device_name, processor


def describe_machine(target: Target) -> str:
    return f"`{target}`" if target.gpu else f"`{target}` with {target.cores} cores"


def target_as_json(target: Target) -> dict[str, Any]:
    """With its cores spelled out, since the machine that reads it may have others."""
    return target.export() | ({} if target.gpu else {"num-cores": target.cores})


@internal("from_packed key packed spelling")
class Workload:
    """A kernel. Two that differ only in names and attributes have the same `key`."""

    def __init__(self, mod: IRModule | PrimFunc) -> None:
        self.func = kernel_of(mod)
        self.key = digest(self.func.replace(attrs={}))

    @property
    def mod(self) -> IRModule:
        return IRModule({"main": self.func})

    @cached_property
    def spelling(self) -> str:
        """A key that also covers the names by which a trace finds blocks and buffers."""
        blocks = [block.name_hint for block in walk(self.func, Block)]
        buffers = [buffer.name for buffer in walk(self.func, Buffer)]
        return hashlib.sha256(repr((self.key, blocks, buffers)).encode()).hexdigest()[:32]

    def as_json(self) -> Any:
        plain = {k: v for k, v in self.func.attrs.items() if isinstance(v, int | str)}
        document = json.loads(save_json(self.func.replace(attrs=plain)))
        for row in document["nodes"]:
            row.pop("span", None)
        return document

    @staticmethod
    def from_json(json_obj: Any) -> Workload:
        workload = Workload(load_json(json.dumps(json_obj)))
        verify_well_formed(workload.func)
        return workload

    @cached_property
    def packed(self) -> str:
        """Its JSON, short enough to be repeated in each line of a log."""
        return base64.b64encode(zlib.compress(json.dumps(self.as_json()).encode())).decode()

    @staticmethod
    @lru_cache(maxsize=256)
    def from_packed(text: str) -> Workload:
        try:
            return Workload.from_json(parse_json(zlib.decompress(base64.b64decode(text))))
        except zlib.error:
            raise InvalidValueError("its kernel is damaged") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)


class Seconds(float):
    value = property(float)  # in TVM a time is a FloatImm


@internal("is_for trace_json")
class TuningRecord:
    """A trace for a workload, and the seconds that its runs took on `target`.

    A candidate that failed has an `error`, and may lack a trace. `origin` is any JSON, by which
    a search knows the candidate again. The trace may be given as its JSON, which is read only
    if it is needed: of the thousands of records in a database, a compile uses a few.
    """

    def __init__(
        self,
        trace: Trace | list[Any] | None,
        workload: Workload,
        run_secs: Iterable[float] | None = None,
        target: Any = None,
        args_info: Sequence[Any] | None = None,
        *,
        role: Role = "given",
        error: str | None = None,
        origin: Any = None,
    ) -> None:
        if not isinstance(trace, Trace | list | None) or not isinstance(workload, Workload):
            raise InvalidTypeError("a tuning record takes a Trace, and then a Workload")
        if role not in get_args(Role):
            raise InvalidValueError(f"a record's role is one of {get_args(Role)}, not {role!r}")
        self._trace, self.workload, self.args_info = trace, workload, args_info
        self.run_secs: list[float] | None = (
            None if run_secs is None else list(map(Seconds, run_secs))
        )
        if not all(0 <= each < math.inf for each in self.run_secs or ()):
            raise InvalidValueError(f"these are not times in seconds: {self.run_secs}")
        self.target = Target.canon_target(target)
        self.role, self.error, self.origin = role, error, origin

    @cached_property
    def trace(self) -> Trace:
        if isinstance(self._trace, list):
            return Trace.from_json(self._trace)
        return self._trace or Trace()

    @property
    def trace_json(self) -> list[Any] | None:
        return self._trace.as_json() if isinstance(self._trace, Trace) else self._trace

    @property
    def seconds(self) -> float:
        """The mean of its times, or infinity if it has none."""
        return statistics.fmean(self.run_secs) if self.run_secs else math.inf

    @property
    def notes(self) -> Mapping[str, Any]:
        """What a search wrote in `origin`. A record that a user gave may have nothing."""
        return self.origin if isinstance(self.origin, dict) else {}

    def is_for(self, target: Target | None) -> bool:
        """A record or a question that names no target stands for any."""
        if self.target is None or target is None:
            return True
        return machine_of(self.target) == machine_of(target)

    def schedule(self, mod: IRModule | PrimFunc | None = None) -> Schedule:
        """Replay the trace on `mod`, which has the workload's key, and keep its attributes."""
        asked = self.workload if mod is None else Workload(mod)
        if asked != self.workload:
            raise InvalidValueError("this tuning record is for another kernel")
        is_spelled_alike = asked.spelling == self.workload.spelling
        func = asked.func if is_spelled_alike else self.workload.func
        sch = Schedule(start := func.replace(attrs=asked.func.attrs))
        self.trace.apply_to_schedule(sch)
        PassContext.current().notify("run_after_schedule", start, sch, self)
        return sch

    def as_json(self) -> dict[str, Any]:
        """All but the workload and `args_info`, which follows from it."""
        return {
            "role": self.role,
            "run_secs": self.run_secs,
            "error": self.error,
            "origin": self.origin,
            "target": self.target and target_as_json(self.target),
            "trace": self.trace_json,
        }

    @staticmethod
    def from_json(json_obj: Any, workload: Workload) -> TuningRecord:
        try:
            require_type(json_obj["error"], str | None, "error")
            require_type(json_obj["run_secs"], list[float] | None, "run_secs")
            fields = {key: json_obj[key] for key in ("role", "error", "origin", "run_secs")}
            return TuningRecord(json_obj["trace"], workload, target=json_obj["target"], **fields)
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidValueError(f"this is not the JSON of a tuning record: {error}") from None
