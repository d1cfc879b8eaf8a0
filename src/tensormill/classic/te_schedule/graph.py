"""The stages that get loops: what each computes once others are inlined, and where."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from tensormill.classic.te_schedule.dataflow import rewritten
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.recurrence import ScanOp
from tensormill.classic.te_schedule.stage import Attachment, Placed, Stage
from tensormill.classic.te_schedule.stages import Stages
from tensormill.ir import rule, substitute
from tensormill.te import ComputeOp, Operation, PlaceholderOp, Tensor
from tensormill.tir import PrimExpr, ProducerLoad, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.wrapping import still_wrapping


class Graph:
    """`operations` has each stage that is neither an input nor inlined, producers first."""

    def __init__(self, schedule: Stages) -> None:
        self.schedule = schedule
        self.operations: dict[Stage, Operation] = {}
        self.consumers: dict[Stage, list[Stage]] = {stage: [] for stage in schedule.stages}
        self.states: dict[Tensor, Tensor] = {}  # a scan's parts lie in its outputs
        self.scan_of: dict[Stage, Stage] = {}  # for the stages that run at each step
        self.init_of: dict[Stage, Stage] = {}
        self._inlined: dict[Stage, ComputeOp] = {}
        for stage in schedule.stages:
            if stage.is_inlined:
                self._inlined[stage] = self._with_inlined_inputs(stage.op)
            elif not isinstance(stage.op, PlaceholderOp):
                self._add(stage)

    def _with_inlined_inputs(self, compute: ComputeOp) -> ComputeOp:
        @rule
        def inline(load: ProducerLoad) -> PrimExpr:
            tensor = self.schedule.original(load.producer)
            source = self._inlined.get(self.schedule[tensor])
            if source is None:
                return load if tensor is load.producer else load.replace(producer=tensor)
            values = {a.var: op.cast(at, a.dtype) for a, at in zip(source.axis, load.indices)}
            return substitute(source.body[tensor.value_index], values)

        inside = Analyzer()
        for axis in (*compute.axis, *compute.reduce_axis):
            inside.bind(axis.var, axis.dom)
        rules = [inline, still_wrapping(compute.body, inside)]
        return replace(compute, body=rewritten(compute.body, rules))

    def _add(self, stage: Stage) -> None:
        is_compute = isinstance(stage.op, ComputeOp)
        operation = self._with_inlined_inputs(stage.op) if is_compute else stage.op
        self.operations[stage] = operation
        for producer in dict.fromkeys(self.schedule[each] for each in operation.input_tensors):
            if producer.is_inlined:
                raise refusal(
                    f"cannot inline {producer.name!r}: {stage.name!r} needs it in memory",
                    at=producer.inlined_at,
                )
            self.consumers[producer].append(stage)
        if isinstance(operation, ScanOp):
            self._add_scan(stage, operation)

    def _add_scan(self, stage: Stage, scan: ScanOp) -> None:
        find = self.schedule.stage_map.get
        for output, *parts in zip(scan.outputs, scan.init, scan.update, scan.state_placeholder):
            for part in parts:
                if self.states.setdefault(part, output) is not output:
                    raise refusal(f"{part.name!r} is a part of two scans", "give each its own")
        sources = {find(tensor.op) for tensor in (*scan.state_placeholder, *scan.update)}
        for member in self._between(sources, stage):
            self.scan_of.setdefault(member, stage)
        for tensor in scan.init:
            if self.scan_of.get(self.schedule[tensor]) is stage:
                raise refusal(f"the init {tensor.name!r} of {stage.name!r} reads its own state")
            self.init_of[self.schedule[tensor]] = stage

    def _between(self, sources: Set[Stage | None], last: Stage) -> list[Stage]:
        """The stages before `last` that it needs, and that are or depend on `sources`."""
        needed, after = {last}, set(sources)
        for stage in reversed(self.operations):
            if not needed.isdisjoint(self.consumers[stage]):
                needed.add(stage)
        for stage, operation in self.operations.items():
            if any(self.schedule[tensor] in after for tensor in operation.input_tensors):
                after.add(stage)
        return [stage for stage in self.operations if stage in needed & after and stage is not last]

    def is_update(self, stage: Stage) -> bool:
        scan = self.scan_of.get(stage)
        return scan is not None and any(self.schedule[part] is stage for part in scan.op.update)

    def attachment(self, stage: Stage) -> Attachment | None:
        """Where the stage is computed; None at the top of the function."""
        if stage in self.init_of or self.is_update(stage):
            if stage.attachment is not None and stage.attachment.parent is not self.scan_of.get(
                stage
            ):
                raise refusal(
                    f"cannot move {stage.name!r}: it is computed where its scan is",
                    at=stage.attachment.span,
                )
            if stage in self.init_of:
                return self.attachment(self.init_of[stage])
        else:
            placed: Placed | None = stage
            while placed is not None and placed.attachment is None:
                placed = placed.group
            if placed is not None:
                return placed.attachment
        scan = self.scan_of.get(stage)
        return None if scan is None else Attachment(scan, scan.leaf_iter_vars[-1])
