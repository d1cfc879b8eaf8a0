"""How a tuning database meets a module whose author has made kernels already.

A build takes such kernels apart, to choose layouts, pack weights and fuse anew, which gains more
than a schedule does. So what is tuned, and what gets a record, is the kernels that come out of it.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from tensormill.driver import tuned
from tensormill.driver.pipeline import graph_pipeline
from tensormill.ir import IRModule
from tensormill.relax import Constant, Function
from tensormill.relax.expr import Binding
from tensormill.relax.kernel_call import KernelCall
from tensormill.relax.mutator import all_bindings
from tensormill.relax.op.nn.windows import Windowed
from tensormill.relax.transform.raise_kernels import operators_in
from tensormill.schedule.database import Database, Workload
from tensormill.target import Target
from tensormill.tir import PrimFunc


def fuse_graph(mod: IRModule, target: Target) -> IRModule:
    """`graph_pipeline`, which leaves whole those of the module's own kernels that have records.

    That is so for every record that was written by hand. A measured one must not cost its kernel
    a layout or packed weights, and is not needed early if the build arrives at the same kernel.
    """
    if Database.current() is None:
        return graph_pipeline(target)(mod)
    mod, measured = mod.clone(), {}
    for name in dict.fromkeys(call.name for _, call in kernel_calls(mod)):
        if record := tuned.record_for(name, mod[name], target):
            if record.role == "given":
                mod[name] = tuned.replay_or_warn(name, mod[name], record)
            else:
                measured[name] = record
    fused = graph_pipeline(target)(mod)
    if not measured:
        return fused
    final = {workload_key(fused[call.name]) for _, call in kernel_calls(fused)}
    lost = {name for name, record in measured.items() if record.workload.key not in final}
    rearranged = {call.name for _, call in kernel_calls(mod) if _is_rearranged(call, mod, target)}
    for name in sorted(lost & rearranged):
        tuned.warn(
            f"the tuned schedule of {name!r} is left out, since it would cost the kernel its "
            "layout or its packed weights; tune_relax tunes the kernel that the build makes of it"
        )
    for name in lost - rearranged:
        mod[name] = tuned.replay_or_warn(name, mod[name], measured[name])
    return graph_pipeline(target)(mod) if lost - rearranged else fused


def _is_rearranged(call: KernelCall, mod: IRModule, target: Target) -> bool:
    operators = operators_in(call, mod[call.name])
    has_weights = any(isinstance(x, Constant) and x.struct_info.ndim > 1 for x in call.args)
    is_packed = bool(operators) and has_weights and target.gpu is None
    return is_packed or any(isinstance(each, Windowed) for each in operators)


def warn_of_late_weights(mod: IRModule, graph: Function, names: Container[str]) -> None:
    """These parameters are being bound, and a kernel that is scheduled can no longer pack them."""
    late = {
        x for x in graph.params if x.name_hint in names and getattr(x.struct_info, "ndim", 0) > 1
    }
    for call in filter(None, (KernelCall.match(each.value) for each in all_bindings(graph))):
        if tuned.TUNED_AS in mod[call.name].attrs and not late.isdisjoint(call.args):
            return tuned.warn(
                f"{call.name!r} was tuned before its weights were bound, so they are not packed, "
                "and it may be slower than untuned; bind them first, with BindParams"
            )
    return None


def workload_key(kernel: PrimFunc) -> str:
    return kernel.attrs.get(tuned.TUNED_AS) or Workload(kernel).key


def kernel_calls(mod: IRModule) -> Iterator[tuple[Binding, KernelCall]]:
    kernels = mod.functions_of(PrimFunc)
    for func in mod.functions_of(Function).values():
        for binding in all_bindings(func):
            if (call := KernelCall.match(binding.value)) and call.name in kernels:
                yield binding, call
