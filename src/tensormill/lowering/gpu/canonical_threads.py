"""Give every thread axis one form: a bound loop that starts at 0. Parallel loops become serial.

tx = T.launch_thread("threadIdx.x", 32)     ->     for tx in T.thread_binding(32, "threadIdx.x"):
"""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.ir import rewrite, rule, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.canonical_loops import count_in_ones
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.threads import AXES, axis_of, is_bound
from tensormill.tir import AttrStmt, For, ForKind, PrimFunc, Stmt, op
from tensormill.tir.definitions import match_thread_launch


def CanonicalizeThreads() -> Pass:
    return function_pass("CanonicalizeThreads", _canonicalize)


def _canonicalize(func: PrimFunc) -> PrimFunc:
    return rewrite(rewrite(func, [count_in_ones]), [bind_from_zero])


@rule
def bind_from_zero(stmt: For | AttrStmt) -> Stmt | None:
    loop = match_thread_launch(stmt) or stmt
    if isinstance(loop, For) and loop.kind is ForKind.PARALLEL:
        return loop.replace(kind=ForKind.SERIAL)
    if not is_bound(loop):
        return None
    var, axis = loop.loop_var, axis_of(loop)
    if axis not in AXES:
        raise InvalidValueError(
            f"{var.name!r} is bound to {axis!r}, which is not a thread axis",
            hint=did_you_mean(axis, AXES), at=loop.span,
        )  # fmt: skip
    if loop is stmt and op.is_const(loop.min, 0):
        return None
    index = var.replace()  # an axis of `T.env_thread` may be launched many times
    body = substitute(loop.body, {var: index + loop.min})
    binding = loop.thread_binding.replace(var=var.replace(name=axis))  # type: ignore[union-attr]
    return loop.replace(
        loop_var=index, min=op.const(0, var.dtype), body=body, thread_binding=binding
    )
