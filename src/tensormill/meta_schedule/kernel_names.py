"""Naming the kernels that a build makes after those of the user's module that they came from."""

from __future__ import annotations

from tensormill.driver.tuned_graph import kernel_calls
from tensormill.ir import IRModule, Span, rewrite, rule, walk
from tensormill.ir.span import places_of
from tensormill.ir.transform import map_functions
from tensormill.relax import Call, Function
from tensormill.relax.expr import Binding
from tensormill.relax.kernel_call import KernelCall
from tensormill.tir import IterVar


def labelled(mod: IRModule) -> IRModule:
    """`mod`, where each call's span names its kernel. Passes hand spans on to what they make."""

    @rule
    def label(call: Call) -> Call | None:
        if (found := KernelCall.match(call)) is None:
            return None
        return call.replace(span=Span.join([call.span, Span(_label(found.name))]))

    return map_functions(mod, Function, lambda func: rewrite(func, [label]))


def _label(name: str) -> str:
    return f"kernel {name!r}"


def former_names(mod: IRModule, fused: IRModule) -> dict[str, str]:
    """For each kernel that was made of `labelled(mod)`, the name of one that it came from.

    No name is given twice, and a kernel that sums has the first claim.
    """

    def is_light(site: tuple[Binding, KernelCall]) -> bool:
        return not any(axis.is_reduction for axis in walk(fused[site[1].name], IterVar))

    free, names = list(dict.fromkeys(call.name for _, call in kernel_calls(mod))), {}
    for binding, call in sorted(kernel_calls(fused), key=is_light):
        sources = [name for name in free if _label(name) in places_of(binding.value.span)]
        if sources and call.name not in names:
            names[call.name] = sources[0]
            free.remove(sources[0])
    return names
