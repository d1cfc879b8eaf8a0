"""What `te.create_schedule` gives, and `lower` and `build` take."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

from tensormill import dlight, te
from tensormill.base.surface import internal
from tensormill.classic.te_schedule.bounds import Bounds
from tensormill.classic.te_schedule.emit import ScheduleOps
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.function import (
    Argument,
    Binds,
    SchedulePostProcToPrimFunc,
    checked_arguments,
    require_inputs,
)
from tensormill.classic.te_schedule.recurrence import ScanOp
from tensormill.classic.te_schedule.stage import Stage
from tensormill.classic.te_schedule.stages import Operations, Stages
from tensormill.codegen import backend_for
from tensormill.ir import walk
from tensormill.target import Target
from tensormill.te import ComputeOp, PlaceholderOp, Tensor
from tensormill.te.prim_func import require_known_variables
from tensormill.tir import PrimFunc, ProducerLoad, Var


@internal("is_untouched original")
class Schedule(Stages):
    """`s[tensor]` is a stage. The steps are only recorded; `lower` and `build` carry them out."""

    def normalize(self) -> Self:
        """Every loop starts from 0 already."""
        return self

    def as_prim_func(self, args: Sequence[Argument], binds: Binds = None) -> PrimFunc:
        """The scheduled function of `args`, which still has its blocks."""
        args = [self._named_once(each) for each in checked_arguments(args)]
        binds = {self._named_once(tensor): buffer for tensor, buffer in (binds or {}).items()}
        tensors = [each for each in (*args, *binds) if isinstance(each, Tensor)]
        bounds = Bounds(self, set(tensors))
        for tensor in tensors:
            self._require_written(tensor, bounds)
        func = SchedulePostProcToPrimFunc(args, ScheduleOps(self, bounds), binds)
        inputs = [s.op.output(0) for s in self.stages if isinstance(s.op, PlaceholderOp)]
        require_inputs(func, inputs, binds)
        require_known_variables(func, [output.output(0) for output in self.outputs])
        return func

    def _named_once(self, argument: Any) -> Any:
        is_ours = isinstance(argument, Tensor) and argument.op in self.stage_map
        return self.original(argument) if is_ours else argument

    def _require_written(self, tensor: Tensor, bounds: Bounds) -> None:
        if tensor in bounds.graph.states:
            raise refusal(f"{tensor.name!r} lies in the result of its scan, so it is no argument")
        is_computed = tensor.op in self.stage_map and not self[tensor].is_inlined
        if not is_computed and not isinstance(tensor.op, PlaceholderOp):
            reason = "is inlined" if tensor.op in self.stage_map else "is not in the schedule"
            warnings.warn(
                f"the argument {tensor.name!r} {reason}, so it is never written", stacklevel=4
            )

    @property
    def is_untouched(self) -> bool:
        """Whether no step has been recorded, other than inlining."""
        is_plain = all(s.is_untouched and s.op is s.origin_op for s in self.stages)
        return is_plain and all(group.attachment is None for group in self.groups)


def create_schedule(ops: Operations) -> Schedule:
    """A schedule of plain loops for these operations, and all that they are computed from."""
    return Schedule(ops)


class _DefaultSchedule(Schedule):
    def __init__(self, ops: Operations, target: Target | None) -> None:
        super().__init__(ops)
        self._target = target

    def as_prim_func(self, args: Sequence[Argument], binds: Binds = None) -> PrimFunc:
        args = checked_arguments(args)
        is_plain = not binds and all(isinstance(each, Tensor | Var) for each in args)
        has_scan = any(isinstance(stage.op, ScanOp) for stage in self.stages)
        if not self.is_untouched or not is_plain or has_scan:
            return super().as_prim_func(args, binds)
        target = Target.current() or self._target or Target("llvm")
        func = te.create_prim_func(args).without_attr("global_symbol")  # type: ignore[arg-type]
        return dlight.base.schedule_by_rules(func, backend_for(target).rules, target)


def default_schedule(outs: Operations, target: Target | None = None) -> Schedule:
    """A schedule that the default rules complete, unless the user goes on to schedule it.

    They are the rules of the target that it is built for. `target` serves if it is only lowered.
    """
    return _DefaultSchedule(outs, Target.current() or target)


class _Prescheduled(Schedule):
    def __init__(self, func: PrimFunc, tensors: Sequence[Tensor]) -> None:
        read = {each for tensor in tensors for each in tensor.op.input_tensors}
        computed = [each for each in tensors if not isinstance(each.op, PlaceholderOp)]
        super().__init__([each for each in computed if each not in read])
        self._func, self._params = func, dict(zip(tensors, func.params, strict=True))

    def as_prim_func(self, args: Sequence[Argument], binds: Binds = None) -> PrimFunc:
        if not self.is_untouched or binds:
            raise refusal(
                "this schedule is complete, and takes no further steps and no `binds`",
                "go on with tir.Schedule(s.as_prim_func(args)), or begin with te.create_schedule",
            )
        if set(checked_arguments(args)) != self._params.keys():
            names = ", ".join(tensor.name for tensor in self._params)
            raise refusal(f"this schedule was made for the arguments {names}")
        func = self._func.replace(params=[self._params[each] for each in args])  # type: ignore[index]
        return func.without_attr("global_symbol")


def prescheduled(func: PrimFunc, tensors: Sequence[Tensor]) -> Schedule:
    """A schedule that stands for `func`, whose parameters are `tensors`."""
    return _Prescheduled(func, tensors)


def AutoInlineInjective(schedule: Schedule) -> None:
    """Inline each plain formula that is no output, and has not been scheduled."""
    for stage in _inlinable(schedule):
        stage.compute_inline()


def AutoInlineElemWise(schedule: Schedule) -> None:
    """The same, for just the formulas that read each tensor at their own index."""
    for stage in _inlinable(schedule):
        own = [id(axis.var) for axis in stage.op.axis]
        loads = (load for formula in stage.op.body for load in walk(formula, ProducerLoad))
        if all([*map(id, load.indices)] == own for load in loads):
            stage.compute_inline()


def _inlinable(schedule: Schedule) -> Iterator[Stage]:
    needed = {
        schedule[tensor]
        for stage in schedule.stages
        if not isinstance(stage.op, ComputeOp)
        for tensor in stage.op.input_tensors
    }
    needed |= {stage.attachment.parent for stage in schedule.stages if stage.attachment}
    for stage in schedule.stages:
        is_formula = isinstance(stage.op, ComputeOp) and stage.op.reduction is None
        if is_formula and stage.is_untouched and not stage.is_output and stage not in needed:
            yield stage
