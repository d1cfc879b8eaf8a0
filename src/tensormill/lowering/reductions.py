"""Passes that need to know which axes of a block reduce."""

from __future__ import annotations

from contextlib import suppress

from tensormill import tir
from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.schedule import ScheduleError
from tensormill.schedule.reduction import decompose_reduction
from tensormill.schedule.stage import has_reduction, match_reduction
from tensormill.schedule.tree import Tree
from tensormill.tir import Block, PrimFunc, op
from tensormill.tir.dependence import LOWERED_INIT, reduction_vars
from tensormill.tir.stmt import sequence


def LowerInitBlock() -> Pass:
    """Make each init an ordinary statement.

        with T.init(): C[i] = 0     ->     if k == 0: C[i] = 0

    A reduction that may have no step at all gets its init before its loops, where that is legal.
    """
    return function_pass("LowerInitBlock", lambda func: rewrite(_hoist_inits(func), [inline_init]))


@rule
def inline_init(block: Block) -> Block | None:
    if block.init is None:
        return None
    is_first = op.all(*(a.var == a.dom.min for a in block.iter_vars if a.is_reduction))
    body = sequence([tir.IfThenElse(is_first, block.init), block.body])
    return block.replace(init=None, body=body, annotations={**block.annotations, LOWERED_INIT: 1})


def _hoist_inits(func: PrimFunc) -> PrimFunc:
    for uid in [block.uid for block in walk(func.body, Block) if block.init is not None]:
        tree = Tree(func)
        realize = tree.blocks[uid]
        reducing = reduction_vars(tree.inside(realize))
        loops = [loop for loop in tree.loops_of(realize) if loop.loop_var in reducing]
        if not all(tree.around(loop).analyzer.can_prove(loop.extent > 0) for loop in loops):
            with suppress(ScheduleError):
                func, _ = decompose_reduction(tree, realize, loops[0])
    return func


def FuseMultiplyAdd() -> Pass:
    """Let a float sum of products round once for each step. Elementwise code never does.

    C[i] = C[i] + A[i, k] * B[k]     ->     C[i] = T.fma(A[i, k], B[k], C[i])
    """
    return function_pass("FuseMultiplyAdd", lambda func: rewrite(func, [fuse_multiply_add]))


@rule
def fuse_multiply_add(block: Block) -> Block | None:
    reduction = match_reduction(block) if has_reduction(block) else None
    if reduction is None or reduction.combiner is not tir.Add:
        return None
    store, product = block.body, reduction.source
    if not (
        isinstance(store, tir.BufferStore)
        and isinstance(product, tir.Mul)
        and product.dtype.is_float
    ):
        return None
    total = op.fma(product.a, product.b, store.buffer[store.indices])
    return block.replace(body=store.replace(value=total))
