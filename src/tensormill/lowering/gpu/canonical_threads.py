"""Give every thread axis one form: a bound loop that starts at 0. Parallel loops become serial.

tx = T.launch_thread("threadIdx.x", 32)     ->     for tx in T.thread_binding(32, "threadIdx.x"):
"""

from __future__ import annotations

from tensormill.ir import rewrite, rule, structural_equal
from tensormill.ir.transform import Pass
from tensormill.lowering.canonical_loops import count_in_ones
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.threads import bind_from_zero
from tensormill.tir import AttrStmt, PrimFunc, Stmt
from tensormill.tir.definitions import match_thread_launch


def CanonicalizeThreads() -> Pass:
    return function_pass("CanonicalizeThreads", _canonicalize)


def _canonicalize(func: PrimFunc) -> PrimFunc:
    return rewrite(rewrite(func, [count_in_ones, launch_once]), [bind_from_zero])


@rule
def launch_once(outer: AttrStmt) -> Stmt | None:
    """Code that TVM has lowered launches an axis again where all threads fetch together."""
    launch = match_thread_launch(outer)
    if launch is None:
        return None

    @rule
    def dissolve(inner: AttrStmt) -> Stmt | None:
        again = match_thread_launch(inner)
        is_same = again is not None and again.loop_var is launch.loop_var
        return inner.body if is_same and structural_equal(inner.value, outer.value) else None

    return outer.replace(body=rewrite(outer.body, [dissolve]))
