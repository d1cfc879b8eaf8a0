"""Give every buffer one dimension, indexed in 64 bits.

A[i, j]     ->     A_flat[i * 64 + j]
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, relayout
from tensormill.tir import Allocate, Buffer, DeclBuffer, PrimExpr, PrimFunc, Stmt, op


def FlattenBuffer() -> Pass:
    return function_pass("FlattenBuffer", _flatten_buffers)


def _flatten_buffers(func: PrimFunc) -> PrimFunc:
    flat = {b: b.replace(shape=[op.product(b.shape)]) for b in walk(func.body, Buffer)}

    @rule
    def redeclare(stmt: Allocate | DeclBuffer) -> Stmt:
        if isinstance(stmt, Allocate):
            return stmt.replace(extents=[op.product(stmt.extents)])
        return stmt.replace(buffer=flat[stmt.buffer])

    layouts = {old: (new, partial(_flat_indices, old)) for old, new in flat.items()}
    body = rewrite(relayout(func.body, layouts), [redeclare])
    # The parameters keep their shapes, which callers are checked against.
    for buffer in reversed(func.buffers):
        if buffer in flat:
            body = DeclBuffer(flat[buffer], body)
    return func.with_body(body)


def _flat_indices(buffer: Buffer, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
    return [op.flat_index(indices, buffer.shape)]
