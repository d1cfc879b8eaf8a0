"""Lowering a model for a machine with no heap: one module, and one arena of a known size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensormill import dlight, tir
from tensormill.base.errors import UnsupportedError
from tensormill.driver import tuned
from tensormill.driver.kernels import with_callees
from tensormill.driver.lowering import lower_for
from tensormill.ir import IRModule, rewrite, rule, walk
from tensormill.lowering.effects import callee_name
from tensormill.lowering.plan_scratch import ON_HEAP
from tensormill.relax.host.static import lower_to_static_host, unbounded
from tensormill.runtime import TensorSpec
from tensormill.target import Target
from tensormill.tir import PrimFunc, builtin, op
from tensormill.tir.arith import Analyzer

MAIN = "main"
_PACKED_CALL = "tensormill_call_packed"
_NEEDS_A_SYSTEM = (builtin.CALL_NESTED, builtin.ALLOCATE_OUTPUT, builtin.CALL_EXTERN)


@dataclass(frozen=True)
class StaticProgram:
    """Lowered functions. `MAIN` takes the arena, the inputs, the outputs, and then the weights."""

    mod: IRModule
    weights: dict[tir.Var, np.ndarray]
    arena_size: int
    output_offsets: list[int]  # where in the arena a caller may put each output


def require_fixed_shapes(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    for side, specs in (("input", inputs), ("output", outputs)):
        for spec in specs:
            if spec.tensor_count > 1:
                raise UnsupportedError(f"the C API passes only tensors, and not {spec}")
            if not all(isinstance(extent, int) for extent in spec.shape):
                unbounded(f"the {side} {spec} has an open dimension")


def lower_static(fused: IRModule, target: Target) -> StaticProgram:
    kernels = {name: _lowered(fused, name, target) for name in fused.functions_of(PrimFunc)}
    scratch = {name: _scratch_size(unit[name]) for name, unit in kernels.items()}
    failing = {name for name, unit in kernels.items() if len(unit) > 1 or _can_fail(unit[name])}
    host = lower_to_static_host(fused, scratch, failing)
    mod = IRModule({})
    for name in host.kernels:
        for each, func in reversed(kernels[name].items()):  # callees come first
            mod[_symbol(each)] = rewrite(_taking_scratch(each, func), [_call_by_symbol])
    mod[MAIN] = rewrite(lower_for(IRModule({MAIN: host.func}), target)[MAIN], [_call_by_symbol])
    return StaticProgram(mod, host.weights, host.arena_size, host.output_offsets)


def _symbol(name: str) -> str:
    """With a prefix, a kernel called `exp` does not hide the C library's."""
    return f"kernel_{name}"


@rule
def _call_by_symbol(call: tir.Call) -> tir.Call | None:
    if call.op is not builtin.CALL_KERNEL:
        return None
    return call.replace(args=(tir.StringImm(_symbol(callee_name(call))), *call.args[1:]))


def _lowered(fused: IRModule, name: str, target: Target) -> dict[str, PrimFunc]:
    unit = dlight.ApplyDefaultSchedule(*dlight.CPU_RULES, target=target)(
        tuned.with_records(with_callees(fused, [name]), target)
    )
    private = {n: f.without_attr("global_symbol") for n, f in unit.functions_of(PrimFunc).items()}
    return lower_for(IRModule(private), target).functions_of(PrimFunc)


def _reservation(func: PrimFunc) -> tir.Call | None:
    return next((x for x in walk(func.body, tir.Call) if x.op is builtin.RESERVE_SCRATCH), None)


def _scratch_size(func: PrimFunc) -> int | None:
    """None if it is known only when the kernel runs."""
    if any(ON_HEAP in each.annotations for each in walk(func.body, tir.Allocate)):
        return None
    reservation = _reservation(func)
    return 0 if reservation is None else op.const_int(Analyzer().simplify(reservation.args[0]))


def _can_fail(func: PrimFunc) -> bool:
    checks = (x for x in walk(func.body, tir.Call) if x.op is builtin.CHECKED)
    return any(True for _ in walk(func.body, tir.AssertStmt)) or any(True for _ in checks)


def _taking_scratch(name: str, func: PrimFunc) -> PrimFunc:
    for call in walk(func.body, tir.Call):
        is_packed = call.op is builtin.CALL_KERNEL and callee_name(call) == _PACKED_CALL
        if is_packed or call.op in _NEEDS_A_SYSTEM:
            raise UnsupportedError(
                f"the kernel {name!r} calls a function that needs an operating system",
                hint="use a target that has one, such as llvm", at=call.span,
            )  # fmt: skip
    if (reservation := _reservation(func)) is None:
        return func
    scratch = tir.Var("scratch", reservation.dtype)

    @rule
    def take(call: tir.Call) -> tir.Var | None:
        return scratch if call is reservation else None

    params = (*func.params, *func.shape_vars, scratch)
    return func.replace(params=params, body=rewrite(func.body, [take]))
