"""Room on Python's stack for deep functions: each binding and buffer encloses all that follows."""

from __future__ import annotations

import sys

from tensormill.base.errors import UnsupportedError
from tensormill.tir.stmt import Block, PrimFunc, Stmt

# Well within a thread's native stack, of which some of the frames take a share.
_MAX_DEPTH = 2500
_FRAMES_PER_LEVEL = 8
_OTHER_FRAMES = 1000


def allow_nesting(func: PrimFunc) -> None:
    """Raise the recursion limit to what `func` needs, before and after it is lowered."""
    deepest, stack = 0, [(func.body, len(func.buffer_map))]
    while stack:
        stmt, depth = stack.pop()
        depth += 1 + (2 * len(stmt.alloc_buffers) if isinstance(stmt, Block) else 0)
        if depth > _MAX_DEPTH:
            raise UnsupportedError(
                f"statements, bindings and buffers nest more than {_MAX_DEPTH} deep",
                hint="split the function", at=stmt.span or func.span,
            )  # fmt: skip
        deepest = max(deepest, depth)
        stack += [(child, depth) for child in stmt.children() if isinstance(child, Stmt)]
    needed = deepest * _FRAMES_PER_LEVEL
    if 2 * needed > _OTHER_FRAMES and _OTHER_FRAMES + needed > sys.getrecursionlimit():
        sys.setrecursionlimit(_OTHER_FRAMES + needed)
