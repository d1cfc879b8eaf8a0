"""How deep a function is: each binding and buffer encloses all that follows."""

from __future__ import annotations

from tensormill.base import limits
from tensormill.ir.depth import SHALLOW, allow_depth
from tensormill.tir.stmt import Block, For, PrimFunc, Stmt, While


def allow_nesting(func: PrimFunc) -> None:
    """Make room on the stack for `func`, as it is and once it is lowered, or else refuse it."""
    deepest, stack = SHALLOW, [(func.body, 0, 0)]
    while stack:
        stmt, depth, loops = stack.pop()
        depth += 1 + (2 * len(stmt.alloc_buffers) if isinstance(stmt, Block) else 0)
        loops += isinstance(stmt, (For, While))
        if depth > SHALLOW:
            limits.LOOPS.require(loops, stmt.span or func.span)
        if depth > deepest:
            allow_depth(limits.STATEMENTS, deepest := depth, stmt.span or func.span)
        stack += [(child, depth, loops) for child in stmt.children() if isinstance(child, Stmt)]
