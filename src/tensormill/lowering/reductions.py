"""Passes that need to know which axes of a block reduce."""

from __future__ import annotations

from typing import Any

from tensormill import tir
from tensormill.ir import Node, rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import allocated_buffers, escaping_data
from tensormill.lowering.common import function_pass
from tensormill.schedule import ScheduleError
from tensormill.schedule.block_axes import has_reduction, match_reduction
from tensormill.schedule.reduction import decompose_reduction
from tensormill.schedule.tree import Tree
from tensormill.tir import Block, For, PrimFunc, Stmt, op
from tensormill.tir.dependence import LOWERED_INIT, reduction_vars
from tensormill.tir.empty_reductions import inits_of_empty_loop
from tensormill.tir.scope import Scope, rewrite_in_scope
from tensormill.tir.stmt import is_no_op, sequence, walk_statements


def LowerInitBlock() -> Pass:
    """Make each init an ordinary statement.

        with T.init(): C[i] = 0     ->     if k == 0: C[i] = 0

    A reduction that may have no step at all gets its init before its loops, where that is legal,
    and otherwise in place of a loop that turns out to be empty.
    """
    return function_pass(
        "LowerInitBlock", lambda func: rewrite(_provide_for_empty_loops(func), [inline_init])
    )


@rule
def inline_init(block: Block) -> Block | None:
    if block.init is None:
        return None
    is_first = op.all(*(a.var == a.dom.min for a in block.iter_vars if a.is_reduction))
    body = sequence([tir.IfThenElse(is_first, block.init), block.body])
    return block.replace(init=None, body=body, annotations={**block.annotations, LOWERED_INIT: 1})


def _provide_for_empty_loops(func: PrimFunc) -> PrimFunc:
    is_left = False
    for uid in [block.uid for block in walk_statements(func.body, Block) if _may_be_empty(block)]:
        hoisted = _hoist_init(Tree(func), uid)
        is_left |= hoisted is None
        func = hoisted or func
    if not is_left:
        return func
    return func.with_body(rewrite_in_scope(func.body, Scope(func), _init_if_empty))


def _may_be_empty(block: Block) -> bool:
    extents = (axis.dom.extent for axis in block.iter_vars if axis.is_reduction)
    return block.init is not None and any((op.const_int(extent) or 0) <= 0 for extent in extents)


def _hoist_init(tree: Tree, uid: int) -> PrimFunc | None:
    """The function with this block's init before its loops; None if that may change the result."""
    realize = tree.blocks[uid]
    reducing = reduction_vars(tree.inside(realize))
    loops = [loop for loop in tree.loops_of(realize) if loop.loop_var in reducing]
    if not loops or all(tree.around(loop).analyzer.can_prove(loop.extent > 0) for loop in loops):
        return None
    axes = (axis for axis in realize.block.iter_vars if axis.is_reduction)
    has_steps = substitute(op.all(*(axis.dom.extent > 0 for axis in axes)), realize.bindings)
    for loop in loops:
        if not tree.around(loop).analyzer.assuming(has_steps).can_prove(loop.extent > 0):
            return None
    if not _has_own_storage(realize.block, tree.func) or not _is_plain_nest(loops[0]):
        return None
    try:
        return decompose_reduction(tree, realize, loops[0])[0]
    except ScheduleError:
        return None


def _has_own_storage(block: Block, func: PrimFunc) -> bool:
    """Whether what the block writes can be reached by no other name."""
    written = {store.buffer for store in walk_statements(block, tir.BufferStore)}
    own = {*allocated_buffers(func), *(func.buffers if func.attrs.get("tir.noalias") else ())}
    others = {b.data for b in walk(func.body, tir.Buffer) if b not in written}
    others |= escaping_data(func.body)
    return written <= own and others.isdisjoint(buffer.data for buffer in written)


def _is_plain_nest(loop: For) -> bool:
    kinds = (For, tir.BlockRealize, Block, tir.SeqStmt, tir.BufferStore)
    return all(
        isinstance(stmt, kinds) and getattr(stmt, "step", None) is None
        for stmt in walk_statements(loop, Stmt)
    )


def _init_if_empty(old: Node, new: Any, scope: Scope) -> Stmt | None:
    if not isinstance(old, For) or scope.analyzer.can_prove(old.extent > 0):
        return None
    inits = inits_of_empty_loop(old)
    return None if is_no_op(inits) else tir.IfThenElse(old.extent > 0, new, inits)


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
    assert isinstance(store, tir.BufferStore)
    so_far = store.buffer[store.indices]
    match product:
        case tir.Mul(a, b) if product.dtype.is_float and not product.dtype.is_custom:
            total = op.fma(a, b, so_far)
        case tir.Call(args=(*words, tir.IntImm(value=0))) if product.op.has_attr("holds"):
            total = product.replace(args=(*words, so_far))
        case _:
            return None
    return block.replace(body=store.replace(value=total))
