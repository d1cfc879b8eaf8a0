"""Taking blocks away, in two steps: first their axes, then the blocks themselves."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.ir import rewrite, rule, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import BlockRealize, IfThenElse, Stmt, op
from tensormill.tir.stmt import allocate


def ConvertBlocksToOpaque() -> Pass:
    """Replace the axes of each block by their values.

    vi = T.axis.spatial(8, i * 4 + j); B[vi] = A[vi]     ->     B[i * 4 + j] = A[i * 4 + j]
    """
    return function_pass("ConvertBlocksToOpaque", lambda func: rewrite(func, [substitute_axes]))


@rule
def substitute_axes(realize: BlockRealize) -> BlockRealize:
    if realize.block.init is not None:
        raise InvalidValueError("tir.LowerInitBlock must run first", at=realize.span)
    values = {var: op.cast(value, var.dtype) for var, value in realize.bindings.items()}
    block = substitute(realize.block.replace(iter_vars=()), values)
    return realize.replace(iter_values=(), block=block)


def LowerOpaqueBlock() -> Pass:
    """Turn the predicate of each block into an `if`, and its buffers into allocations."""
    return function_pass("LowerOpaqueBlock", lambda func: rewrite(func, [dissolve_block]))


@rule
def dissolve_block(realize: BlockRealize) -> Stmt:
    if realize.iter_values:
        raise InvalidValueError("tir.ConvertBlocksToOpaque must run first", at=realize.span)
    body = realize.block.body
    for buffer in reversed(realize.block.alloc_buffers):
        body = allocate(buffer, body)
    return body if op.is_const(realize.predicate, 1) else IfThenElse(realize.predicate, body)
