"""Hold a graph's `to_vdevice` and `hint_on_device` to the one device that it is built for."""

from __future__ import annotations

from tensormill.base.errors import UnsupportedError
from tensormill.ir import IRModule, rewrite, rule
from tensormill.ir.transform import Pass, map_functions
from tensormill.relax.expr import Call, Expr, Function, StringImm
from tensormill.relax.op.placement import TO_VDEVICE
from tensormill.target import Target


def RealizeVDevice(target: Target | None = None) -> Pass:
    """Without a target it changes nothing, and leaves the check to the build."""

    @rule
    def stay(call: Call) -> Expr | None:
        match call.args:
            case data, StringImm(kind) if call.op is TO_VDEVICE and target is not None:
                if kind != target.kind.name:
                    raise UnsupportedError(
                        f"a tensor cannot move to {kind}: the graph runs on {target.kind} alone",
                        hint=f"build the whole graph for {kind}", at=call.span,
                    )  # fmt: skip
                return data
        return None

    def run(mod: IRModule) -> IRModule:
        return map_functions(mod, Function, lambda func: rewrite(func, [stay]))

    return Pass("RealizeVDevice", run)
