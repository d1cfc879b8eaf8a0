"""Skip the steps of a sum that would add 0, as those do that `rfactor` puts past the end.

    total += if_then_else(k < n, A[k] * B[k], 0)     ->     if k < n: total += A[k] * B[k]

A tile of sums then tests once for each step, and its products become fused multiply-adds.
"""

from __future__ import annotations

from tensormill import tir
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.schedule.block_axes import has_reduction, match_reduction
from tensormill.tir import BlockRealize, BufferStore, For, ForKind, PrimFunc, builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import walk_statements


def SkipIdleSteps() -> Pass:
    return function_pass("SkipIdleSteps", _skip_idle_steps)


def _skip_idle_steps(func: PrimFunc) -> PrimFunc:
    loops = walk_statements(func.body, For)
    lanes = {loop.loop_var for loop in loops if loop.kind is ForKind.VECTORIZED}

    @rule
    def guard_step(realize: BlockRealize) -> BlockRealize | None:
        block, store = realize.block, realize.block.body
        reduction = match_reduction(block) if has_reduction(block) and not block.init else None
        if reduction is None or reduction.combiner is not tir.Add:
            return None
        match reduction.source:
            case tir.Call(op=builtin.IF_THEN_ELSE, args=(test, term, tir.FloatImm(value=0))):
                guard = substitute(test, realize.bindings)
            case _:
                return None
        if not Analyzer().is_pure(guard) or not lanes.isdisjoint(walk(guard, tir.Var)):
            return None
        assert isinstance(store, BufferStore)
        step = block.replace(body=store.replace(value=store.buffer[store.indices] + term))
        return realize.replace(predicate=op.all(realize.predicate, guard), block=step)

    return rewrite(func, [guard_step])
