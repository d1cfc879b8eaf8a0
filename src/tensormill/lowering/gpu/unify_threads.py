"""Move the bound loops of each kernel to its top, one for each axis."""

from __future__ import annotations

from tensormill.ir import rewrite, rule, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.threads import (
    axis_of,
    bound_loop,
    is_bound,
    kernel_pass,
    launch_extents,
)
from tensormill.tir import For, IfThenElse, Stmt, Var, op
from tensormill.tir.scope import Scope


def UnifyThreadBinding() -> Pass:
    return kernel_pass("UnifyThreadBinding", _unify)


def _unify(kernel: For, scope: Scope) -> Stmt:
    extents = launch_extents(kernel, scope)
    indices = {axis: Var(axis.replace(".", "_"), "int64") for axis in extents}

    @rule
    def dissolve(loop: For) -> Stmt | None:
        if not is_bound(loop):
            return None
        index = op.cast(indices[axis_of(loop)], loop.loop_var.dtype)
        return IfThenElse(index < loop.extent, substitute(loop.body, {loop.loop_var: index}))

    body: Stmt = rewrite(kernel, [dissolve])
    for axis, extent in reversed(extents.items()):
        body = bound_loop(indices[axis], extent.to_expr(indices[axis].dtype), axis, body)
    return body
