"""The tasks of a network. A kernel's default rule is its template, and has the knobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.classic.autotvm.task.space import ConfigEntity, ConfigSpace
from tensormill.classic.autotvm.task.task import Task
from tensormill.classic.tuning.networks import has_reduction, kernels_of
from tensormill.meta_schedule.extracted_task import ExtractedTask
from tensormill.meta_schedule.sketch import Decisions, Sketch
from tensormill.meta_schedule.space_generator import sketches_of_default_rules
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.schedule.database import TuningRecord, Workload
from tensormill.tir import op
from tensormill.tir.analysis import estimate_tir_flops

# What a kernel's name holds, if a Relay operator whose name has the key went into it.
_NAMED_AFTER = {
    "conv": ("conv", "winograd"),
    "dense": ("matmul", "linear"),
    "matmul": ("matmul", "linear"),
    "pool": ("pool",),
}


class KernelTask(Task):
    kind, confirms = "kernel", True

    def __init__(self, kernel: ExtractedTask, sketch: Sketch) -> None:
        buffers = kernel.func.buffers
        args = [("TENSOR", list(map(op.const_int, each.shape)), each.dtype) for each in buffers]
        super().__init__(kernel.task_name, args, kernel.target)
        self._kernel, self._sketch, self.config_space = kernel, sketch, ConfigSpace()
        self.flop = estimate_tir_flops(kernel.func)
        for choice in sketch.choices:
            self.config_space.define_knob(choice.name, list(choice))

    def context(self, strategy: Any) -> TuneContext:
        return TuneContext(
            self._kernel.func,
            target=self.target,
            space_generator=[self._sketch],
            search_strategy=strategy,
            task_name=self.name,
            call=self._kernel.call(),
        )

    def config_of(self, record: TuningRecord) -> ConfigEntity:
        choices, space = self._sketch.choices, self.config_space
        usual = next(iter(self._sketch.seeds()), None) or self._sketch.decide({})
        decisions = record.origin["decisions"] or usual
        return space.get(space.knob2point([[*c].index(x) for c, x in zip(choices, decisions)]))

    def decisions_of(self, config: ConfigEntity) -> Decisions:
        return tuple(each.val for each in config.values.values())


def extract_from_program(
    mod: Any, params: Any, target: Any, target_host: Any = None, ops: Any = None
) -> list[Task]:
    """A task for each kernel with a reduction; with `ops`, only for those of these operators."""
    return extract_from_multiple_program([mod], [params], target, target_host, ops)


def extract_from_multiple_program(
    mods: Sequence[Any],
    params: Sequence[Any],
    target: Any,
    target_host: Any = None,
    ops: Any = None,
) -> list[Task]:
    if len(mods) != len(params):
        raise InvalidValueError(f"{len(mods)} modules need as many dicts of parameters")
    words = None if ops is None else [word for each in ops for word in _words_for(each)]
    tasks: dict[Workload, Task] = {}
    for mod, own_params in zip(mods, params):
        for kernel in kernels_of(mod, own_params, target, target_host):
            if (
                has_reduction(kernel)
                if words is None
                else any(w in kernel.task_name for w in words)
            ):
                for sketch in sketches_of_default_rules(kernel.func, kernel.target)[:1]:
                    tasks.setdefault(Workload(kernel.func), KernelTask(kernel, sketch))
    return list(tasks.values())


def _words_for(operator: Any) -> Sequence[str]:
    name = getattr(operator, "name", operator).rpartition(".")[2]
    return next((words for key, words in _NAMED_AFTER.items() if key in name), (name,))
