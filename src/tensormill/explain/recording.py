"""An instrument that notes what a build does, so that a report needs no pipeline of its own."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensormill.explain.graph import Graph
from tensormill.explain.passes import PassLog
from tensormill.ir import IRModule
from tensormill.ir.instrument import PassInstrument
from tensormill.ir.pass_context import PassInfo
from tensormill.relax.host.body import Body
from tensormill.relax.memory import Zone
from tensormill.schedule import Schedule
from tensormill.tir import PrimFunc

IMPORTED, REWRITTEN, FUSED = "Imported", "Before fusion", "After fusion"  # the stages of a graph

_GRAPH_PIPELINE, _LEGALIZING = "graph", "LegalizeByDefinition"
_SCHEDULING, _LOWERING = "ApplyDefaultSchedule", "tir.lower"


class Scheduling(NamedTuple):
    before: PrimFunc
    schedule: Schedule
    author: object  # a rule, or a tuning record


class PassRun(NamedTuple):
    name: str
    seconds: float
    result: IRModule


@dataclass
class KernelBuild:
    """A kernel, with those that it calls, on its way to a back end."""

    given: IRModule
    runs: list[PassRun]  # the first schedules it, and the others lower it


@dataclass
class Build:
    passes: PassLog = field(default_factory=PassLog)  # of the graph
    graphs: dict[str, Graph] = field(default_factory=dict)
    schedulings: list[Scheduling] = field(default_factory=list)
    symbols: Mapping[str, str] = field(default_factory=dict)  # equal kernels share one
    kernels: dict[str, KernelBuild] = field(default_factory=dict)  # by symbol
    plans: list[tuple[Body, Sequence[Zone]]] = field(default_factory=list)  # of each entry point


class _Open(NamedTuple):
    name: str
    given: IRModule
    started: float


class Recorder(PassInstrument):
    """It fills in `build`."""

    def __init__(self) -> None:
        self.build = Build()
        self._open: list[_Open] = []
        self._kernel: KernelBuild | None = None  # that is scheduled, and not yet lowered

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        outer = [each.name for each in self._open]
        if not outer and info.name == _GRAPH_PIPELINE:
            self.build = Build(graphs={IMPORTED: Graph(mod)})  # of several tries, the last counts
            self.build.passes.add("the graph as imported", 0, mod)
        elif outer == [_GRAPH_PIPELINE] and info.name == _LEGALIZING:
            self.build.graphs[REWRITTEN] = Graph(mod)
        self._open.append(_Open(info.name, mod, time.perf_counter()))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        ended = time.perf_counter()
        while (current := self._open.pop()).name != info.name:
            pass  # that one has failed, and its caller has gone on
        run = PassRun(info.name, ended - current.started, mod)
        path = [*(each.name for each in self._open), info.name]
        if path == [_GRAPH_PIPELINE]:
            self.build.graphs[FUSED] = Graph(mod)
        elif path[:-1] == [_GRAPH_PIPELINE]:
            self.build.passes.add(*run)  # at once, since a module would keep its weights alive
        elif path == [_SCHEDULING]:
            self._kernel = KernelBuild(current.given, [run])
        elif self._kernel and path[:-1] == [_LOWERING]:
            self._kernel.runs.append(run)
        elif self._kernel and path == [_LOWERING]:
            self.build.kernels[next(iter(self._kernel.given))] = self._kernel
            self._kernel = None

    def run_after_schedule(self, before: PrimFunc, schedule: Schedule, author: object) -> None:
        self.build.schedulings.append(Scheduling(before, schedule, author))

    def run_after_memory_plan(self, body: Body, zones: Sequence[Zone]) -> None:
        if not self._open:  # a pass may build a graph of its own, to fold it
            self.build.plans.append((body, zones))

    def run_before_kernels(self, symbols: Mapping[str, str]) -> None:
        if not self._open:
            self.build.symbols = symbols
