"""Write out the iterations of each unrolled loop.

for i in T.unroll(2): A[i] = 0     ->     A[0] = 0; A[1] = 0
"""

from __future__ import annotations

from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import Allocate, For, ForKind, LetStmt, Stmt, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import sequence


def UnrollLoop() -> Pass:
    return function_pass("UnrollLoop", lambda func: rewrite(func, [unroll_loop]))


@rule
def unroll_loop(loop: For) -> Stmt | None:
    count = op.const_int(loop.extent)
    if loop.kind is not ForKind.UNROLLED or count is None:
        return None
    if not Analyzer().is_pure(loop.min):  # it is read once, and the body may then change it
        return None
    # Each copy defines variables of its own.
    defined = [inner.loop_var for inner in walk(loop.body, For)]
    defined += [let.var for let in walk(loop.body, LetStmt)]
    defined += [allocation.buffer_var for allocation in walk(loop.body, Allocate)]
    return sequence(
        substitute(loop.body, {loop.loop_var: loop.min + at, **{v: v.replace() for v in defined}})
        for at in range(count)
    )
