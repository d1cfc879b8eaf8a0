"""Count in 64 bits where a schedule has made loops whose length a 32-bit integer may not hold.

for i in range(m * n): A[i] = 0     ->     for i in range(T.int64(m) * T.int64(n)): A[i] = 0

Each open dimension is checked to fit its variable, but their product need not, nor a length that
is rounded up to whole tiles.
"""

from __future__ import annotations

from tensormill.base.dtype import INT32, INT64
from tensormill.ir import walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import Add, For, Mul, PrimFunc, Var
from tensormill.tir.index_dtype import with_index_dtype
from tensormill.tir.stmt import walk_statements


def WidenOpenLoops() -> Pass:
    return function_pass("WidenOpenLoops", _widen_open_loops)


def _widen_open_loops(func: PrimFunc) -> PrimFunc:
    loops = list(walk_statements(func.body, For))
    counters = {loop.loop_var for loop in loops}
    extents = (loop.extent for loop in loops if loop.loop_var.dtype is INT32)
    growing = (part for extent in extents for part in walk(extent, (Add, Mul)))
    if all(counters.issuperset(walk(part, Var)) for part in growing):
        return func
    return with_index_dtype(func, INT64, keeps_signature=True)
