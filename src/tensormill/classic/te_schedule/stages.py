"""The stages of a schedule, and the steps that add one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import te
from tensormill.classic.te_schedule import dataflow
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.stage import Placed, Stage
from tensormill.te import ComputeOp, Operation, Tensor
from tensormill.te.tensor import producers_first
from tensormill.tir import IterVar

Operations = Tensor | Operation | Sequence[Tensor | Operation]


class Stages:
    """`stages` come after those that they read. `stage_map` knows every version of an operation."""

    def __init__(self, ops: Operations) -> None:
        self.outputs = _operations(ops)
        if not self.outputs:
            raise refusal("a schedule needs at least one operation")
        order = producers_first(operation.output(0) for operation in self.outputs)
        self.stages = [Stage(operation, operation in self.outputs) for operation in order]
        self.stage_map = {stage.origin_op: stage for stage in self.stages}
        self.groups: list[Placed] = []

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        operation = key.op if isinstance(key, Tensor) else key
        if not isinstance(operation, Operation):
            raise refusal(f"a stage is named by a tensor or its op, not by {key!r}")
        if operation not in self.stage_map:
            outputs = ", ".join(output.name for output in self.outputs)
            raise refusal(
                f"{operation.name!r} is not in this schedule", f"it computes only: {outputs}"
            )
        return self.stage_map[operation]

    def original(self, tensor: Tensor) -> Tensor:
        """The one name of a tensor, whichever version of its operation gave it."""
        return self[tensor].origin_op.output(tensor.value_index)

    def _insert(self, operation: Operation, beside: Stage, is_after: bool, scope: str = "") -> None:
        stage = self.stage_map[operation] = Stage(operation)
        stage.set_scope(scope)
        stage.group = beside.group
        self.stages.insert(self.stages.index(beside) + is_after, stage)

    def cache_read(self, tensor: Tensor, scope: str, readers: Operations) -> Tensor:
        """A copy of `tensor` in `scope`, which `readers` read in its place."""
        if not isinstance(tensor, Tensor):
            raise refusal(f"cache_read takes a tensor, not {tensor!r}")
        source = self.original(tensor)
        names = [f"ax{at}" for at in range(source.ndim)]
        cache = te.compute(source.shape, source, f"{source.name}.{scope}", varargs_names=names)
        changed = {}
        for reader in (self[operation] for operation in _operations(readers)):
            read = [each for each in reader.op.input_tensors if self.original(each) is source]
            if not read:
                inputs = ", ".join(each.name for each in reader.op.input_tensors)
                raise refusal(
                    f"cannot cache {source.name!r} for {reader.name!r}, which does not read it",
                    f"it reads: {inputs or 'nothing'}",
                )
            changed[reader] = dataflow.redirected(reader.op, dict.fromkeys(read, cache))
        self._insert(cache.op, self[source], is_after=True, scope=scope)
        for reader, operation in changed.items():
            reader.op, self.stage_map[operation] = operation, reader
        return cache

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A tensor in `scope` that takes over the computation; `tensor` becomes a copy of it.

        The stage of `tensor` starts afresh with plain loops.
        """
        stage = self._compute_stage(tensor, "cache")
        outputs = self._divide(stage, *dataflow.with_write_cache(stage, scope), scope)
        return outputs[tensor.value_index] if isinstance(tensor, Tensor) else outputs

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """A tensor of partial results, in which the reduction loop `axis` is a dimension.

        The stage of `tensor` starts afresh, and combines them.
        """
        stage = self._compute_stage(tensor, "rfactor")
        outputs = self._divide(stage, *dataflow.with_partial_results(stage, axis, factor_axis))
        return outputs[0] if len(outputs) == 1 else outputs

    def _compute_stage(self, tensors: Operations, action: str) -> Stage:
        stages = {self[operation] for operation in _operations(tensors)}
        if len(stages) != 1 or not isinstance((stage := min(stages, key=id)).op, ComputeOp):
            raise refusal(f"cannot {action} {tensors!r}: that takes the results of one compute")
        return stage

    def _divide(self, stage: Stage, first: ComputeOp, rest: ComputeOp, scope: str = "") -> Any:
        self._insert(first, stage, is_after=False, scope=scope)
        stage.redefine(rest)
        self.stage_map[rest] = stage
        return list(first.outputs)

    def create_group(
        self, outputs: Operations, inputs: Operations, include_inputs: bool = False
    ) -> Placed:
        """The stages on the way from `inputs` to `outputs`, which `compute_at` moves together."""
        sources = {self[operation] for operation in _operations(inputs)}
        after = set(sources)
        for stage in self.stages:
            if any(self[tensor] in after for tensor in stage.op.input_tensors):
                after.add(stage)
        members = {self[operation] for operation in _operations(outputs)}
        for stage in reversed(self.stages):
            if stage in members - sources:
                members.update(self[tensor] for tensor in stage.op.input_tensors)
        group = Placed(f"group {len(self.groups)}")
        for stage in members & after if include_inputs else members & after - sources:
            group.group, stage.group = stage.group, group
        self.groups.append(group)
        return group


def _operations(given: Operations) -> list[Operation]:
    items = given if isinstance(given, Sequence) else [given]
    operations = [item.op if isinstance(item, Tensor) else item for item in items]
    if not all(isinstance(operation, Operation) for operation in operations):
        raise refusal(f"expected tensors or their ops, not {given!r}")
    return list(dict.fromkeys(operations))
