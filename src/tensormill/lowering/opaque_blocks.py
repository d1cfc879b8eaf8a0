"""Taking blocks away, in two steps: first their axes, then the blocks themselves."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.ir import rewrite, rule, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.common import bind_all, function_pass, read_once
from tensormill.tir import Block, BlockRealize, IfThenElse, PrimExpr, Stmt, Var, op
from tensormill.tir.stmt import AttrStmt, allocate


def ConvertBlocksToOpaque() -> Pass:
    """Replace the axes of each block by their values.

    vi = T.axis.spatial(8, i * 4 + j); B[vi] = A[vi]     ->     B[i * 4 + j] = A[i * 4 + j]
    """
    return function_pass("ConvertBlocksToOpaque", lambda func: rewrite(func, [substitute_axes]))


@rule
def substitute_axes(realize: BlockRealize) -> BlockRealize:
    if realize.block.init is not None:
        raise InvalidValueError("tir.LowerInitBlock must run first", at=realize.span)
    loaded: dict[Var, PrimExpr] = {}  # the body may change what they were read from
    values = {
        var: read_once(op.cast(value, var.dtype), var.name, loaded)
        for var, value in realize.bindings.items()
    }
    block = substitute(realize.block.replace(iter_vars=()), values)
    if loaded:
        inner = BlockRealize((), op.const(True), block)
        block = Block((), (), (), "", bind_all(loaded, inner))
    return realize.replace(iter_values=(), block=block)


def LowerOpaqueBlock() -> Pass:
    """Turn the predicate of each block into an `if`, and its buffers into allocations."""
    return function_pass("LowerOpaqueBlock", lambda func: rewrite(func, [dissolve_block]))


@rule
def dissolve_block(realize: BlockRealize) -> Stmt:
    if realize.iter_values:
        raise InvalidValueError("tir.ConvertBlocksToOpaque must run first", at=realize.span)
    if realize.block.init is not None:
        raise InvalidValueError("tir.LowerInitBlock must run first", at=realize.span)
    if realize.block.match_buffers:
        raise InvalidValueError("tir.LowerMatchBuffer must run first", at=realize.span)
    body = realize.block.body
    for key, value in realize.block.annotations.items():
        if key.startswith("pragma_") and isinstance(value, int | str | PrimExpr):
            body = AttrStmt(None, key, op.convert(value), body, span=realize.span)
    for buffer in reversed(realize.block.alloc_buffers):
        body = allocate(buffer, body)
    return body if op.is_const(realize.predicate, 1) else IfThenElse(realize.predicate, body)
