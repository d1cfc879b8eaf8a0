"""How much memory the host functions of a module take for their intermediate tensors."""

from __future__ import annotations

from dataclasses import dataclass

from tensormill.base.errors import UnsupportedError
from tensormill.ir import IRModule
from tensormill.ir.transform import Pass
from tensormill.lowering.placement import Placement
from tensormill.relax.expr import Function
from tensormill.relax.host.functions import Entry
from tensormill.relax.host.program import public_graphs
from tensormill.relax.host.tables import Tables
from tensormill.relax.memory import plan_arena
from tensormill.relax.transform import LambdaLift, LegalizeOps
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer

ARENA_BYTES = "arena_bytes"


@dataclass(frozen=True)
class Usage:
    """Of the tensors that lie in one function's arena. A size that is open is a formula."""

    tensors: int
    apart: int | str  # their bytes, if none shared any
    arena: int | str


def memory_usage(mod: IRModule) -> dict[str, Usage | UnsupportedError]:
    """For each public graph with its kernels as they stand, the usage, or why there is no plan."""
    lowered = LegalizeOps()(LambdaLift()(mod))
    usages: dict[str, Usage | UnsupportedError] = {}
    for name in public_graphs(mod):
        entry = Entry(Tables(lowered, Placement()), name)
        try:
            entry.lower()
        except UnsupportedError as refusal:  # the passes of a build may yet get round it
            usages[name] = refusal
            continue
        tensors = entry.frame.lifetimes()
        zones = [zone.unit * zone.height for zone in plan_arena(tensors)]
        usages[name] = Usage(len(tensors), _total([x.size for x in tensors]), _total(zones))
    return usages


def _total(sizes: list[PrimExpr]) -> int | str:
    analyzer, total = Analyzer(), op.int64(0)
    for size in sizes:
        total = analyzer.simplify(total + size)
    return str(total) if (known := op.const_int(total)) is None else known


def StaticPlanBlockMemory() -> Pass:
    """Note as `arena_bytes` what each public graph needs. A build fuses, and plans anew."""

    def transform(mod: IRModule) -> IRModule:
        result = mod.clone()
        for name, usage in memory_usage(mod).items():
            if isinstance(usage, Usage):
                result[name] = mod[name].with_attr(ARENA_BYTES, usage.arena)
        return result

    return Pass("StaticPlanBlockMemory", transform)


def estimate_memory_usage(mod: IRModule | Function) -> str:
    """A report on each public graph. Results, and tensors that cross a call, are not counted."""
    usages = memory_usage(IRModule.from_expr(mod) if isinstance(mod, Function) else mod)
    lines = ["Memory usage estimation:"]
    for name, usage in usages.items():
        lines.append(f"- Function {name}:")
        if isinstance(usage, Usage):
            lines += [
                f" * Without memory planning, {usage.tensors} tensor(s) take {usage.apart} bytes.",
                f" * With memory planning, they share an arena of {usage.arena} bytes.",
            ]
        else:
            lines.append(f" * It has no plan yet: {usage.message}.")
    return "\n".join(lines)
