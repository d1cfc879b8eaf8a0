"""Give a limit to each loop of an open extent that is bound to threadIdx.

    for t in threadIdx.x(n):     ->     assert n <= 256
                                        for t in threadIdx.x(min(n, 256)):

A kernel is compiled for one size of block, so it gets all the threads that the target has left.
"""

from __future__ import annotations

import math

from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.threads import THREAD_AXES, axis_of, current_gpu, is_bound, kernel_pass
from tensormill.tir import AssertStmt, BufferLoad, For, PrimExpr, Stmt, Var, op
from tensormill.tir.definitions import defined_in
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import sequence


def LimitOpenThreads() -> Pass:
    return kernel_pass("LimitOpenThreads", _limited)


def _limited(kernel: For, scope: Scope) -> Stmt:
    longest: dict[str, int] = {}
    unlimited: dict[Var, For] = {}
    for loop, around in scoped_nodes(kernel, scope):
        if is_bound(loop) and (axis := axis_of(loop)) in THREAD_AXES:
            most = around.analyzer.interval(around.analyzer.poly(loop.extent))[1]
            if isinstance(most, int):
                longest[axis] = max(longest.get(axis, 1), most)
            elif _is_known_to_host(loop.extent, kernel):
                unlimited[loop.loop_var] = loop
    if not (axes := set(map(axis_of, unlimited.values()))):
        return kernel
    taken = math.prod(most for axis, most in longest.items() if axis not in axes)
    room = max(current_gpu().max_threads // taken, 1)
    share = 1 << (room.bit_length() - 1) // len(axes)

    @rule
    def limit(loop: For) -> For | None:
        if unlimited.pop(loop.loop_var, None) is None:  # the rule meets its own result too
            return None
        return loop.replace(extent=op.min(loop.extent, share))

    checks = [_fits(loop, share) for loop in unlimited.values()]
    return sequence([*checks, rewrite(kernel, [limit])])


def _is_known_to_host(extent: PrimExpr, kernel: For) -> bool:
    is_loaded = next(iter(walk(extent, BufferLoad)), None) is not None
    return not is_loaded and defined_in(kernel).isdisjoint(walk(extent, Var))


def _fits(loop: For, share: int) -> Stmt:
    message = f"a loop of {{0}} iterations is bound to {axis_of(loop)}, which has room for {share}"
    return AssertStmt(loop.extent <= share, message, shown=(loop.extent,), span=loop.span)
