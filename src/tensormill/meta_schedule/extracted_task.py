"""The kernels that a build makes of a graph, as tasks to tune."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensormill import tir
from tensormill.base.surface import internal
from tensormill.dlight.base import IS_SCHEDULED
from tensormill.driver.kernels import with_callees
from tensormill.driver.tuned import TUNED_AS
from tensormill.driver.tuned_graph import kernel_calls, workload_key
from tensormill.ir import IRModule, substitute, walk
from tensormill.ir.printer import unused_name
from tensormill.meta_schedule.arg_info import Sizes, value_at
from tensormill.meta_schedule.runner import KernelCall as MeasuredCall
from tensormill.relax import Constant, Expr, Function
from tensormill.relax.kernel_call import KernelCall
from tensormill.schedule.database import Workload, kernel_of
from tensormill.target import Target
from tensormill.tir import PrimFunc, op


@internal("call open_dimensions")
@dataclass(eq=False)
class ExtractedTask:
    """A kernel, which the graph calls `weight` times.

    `sizes` has its open dimensions, as far as they are known, and `weights` the positions of the
    arguments that are the same in every run.
    """

    task_name: str
    mod: IRModule
    target: Target
    dispatched: Sequence[IRModule]
    weight: float
    sizes: Sizes = field(default_factory=dict)
    weights: Sequence[int] = ()

    @property
    def func(self) -> PrimFunc:
        return kernel_of(self.dispatched[0])

    @property
    def open_dimensions(self) -> list[str]:
        """Those that have no size."""
        used = (x for buffer in self.func.buffers for n in buffer.shape for x in walk(n, tir.Var))
        return [name for name in dict.fromkeys(x.name for x in used) if name not in self.sizes]

    def call(self, bytes_between: int | None = None, threads: int | None = None) -> MeasuredCall:
        """Weights are timed cold, since the rest of a model drives them out of the caches."""
        options = {"bytes_between": bytes_between, "threads": threads}
        return MeasuredCall(self.func, self.target, self.sizes, cold=self.weights, **options)


def tasks_in(
    fused: IRModule, asked: Mapping[str, Workload], target: Target, sizes: Sizes
) -> dict[str, ExtractedTask]:
    """By the keys of their workloads. `asked` has the kernels that the pipeline has scheduled."""
    tasks: dict[str, ExtractedTask] = {}
    parameters = set(_weight_parameters(fused))
    for _, call in kernel_calls(fused):
        kernel = fused[call.name]
        if (key := workload_key(kernel)) in tasks:
            tasks[key].weight += 1
            continue
        func = asked[key].func if key in asked and TUNED_AS in kernel.attrs else kernel
        if not _is_tunable(func) or len(list(with_callees(fused, [call.name]))) > 1:
            continue
        weights = [x for x in call.args if isinstance(x, Constant) or x in parameters]
        if func is kernel:
            places = [at for at, arg in enumerate(call.args) if arg in weights]
            func, own = _with_sizes(func, call, sizes)
        else:  # it takes windows by now, and other arguments than its workload
            places, own = _shaped_like(weights, func), {x.name: 0 for x in func.shape_vars}
            own = {name: sizes[name] for name in own if name in sizes}
        mod = IRModule({"main": func})
        cold = [at for at in places if func.params[at] in func.buffer_map]
        tasks[key] = ExtractedTask(call.name, mod, target, [mod], 1, own, cold)
    return tasks


def _is_tunable(func: PrimFunc) -> bool:
    has_blocks = any(block.iter_vars for block in walk(func.body, tir.Block))
    return has_blocks and not func.attrs.get(IS_SCHEDULED)


def _weight_parameters(mod: IRModule) -> Iterator[Expr]:
    for func in mod.functions_of(Function).values():
        yield from func.params[int(func.attrs.get("num_input", len(func.params))) :]


def _with_sizes(func: PrimFunc, call: KernelCall, sizes: Sizes) -> tuple[PrimFunc, Sizes]:
    """`func` with a name of its own for each open dimension, and the sizes that `call` gives."""
    own: dict[str, int] = {}
    renamed: dict[tir.Var, tir.Var] = {}
    for var, value in call.symbolic_values(func).items():
        name = unused_name(var.name, {each.name for each in renamed.values()})
        renamed[var] = var if name == var.name else var.replace(name=name)
        if var.dtype.is_integer and all(each.name in sizes for each in walk(value, tir.Var)):
            own[name] = value_at(value, sizes)
    return substitute(func, renamed), own


def _shaped_like(weights: Sequence[Expr], func: PrimFunc) -> list[int]:
    shapes = {tuple(x.struct_info.static_shape or ()) for x in weights}
    own = (tuple(map(op.const_int, buffer.shape)) for buffer in func.buffers[:-1])
    return [at for at, shape in enumerate(own) if shape in shapes]
