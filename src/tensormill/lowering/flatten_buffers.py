"""Give every buffer one dense dimension, indexed in 64 bits.

A[i, j]     ->     A_flat[i * 64 + j]
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensormill.base.errors import InvalidValueError
from tensormill.ir import rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import relayout
from tensormill.lowering.check_sizes import fix_loaded_sizes
from tensormill.lowering.common import function_pass
from tensormill.tir import Allocate, Block, Buffer, DeclBuffer, PrimExpr, PrimFunc, Stmt, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.layout import flat_position, reach_of
from tensormill.tir.stmt import walk_statements


def FlattenBuffer() -> Pass:
    return function_pass("FlattenBuffer", _flatten_buffers)


def _flatten_buffers(func: PrimFunc) -> PrimFunc:
    for block in walk_statements(func.body, Block):
        if block.match_buffers:
            raise InvalidValueError("tir.LowerMatchBuffer must run first", at=block.span)
    buffers = list(walk(func.body, Buffer))
    if not all(map(Analyzer().is_pure, buffers)):
        func = rewrite(func, [rule(fix_loaded_sizes)])
        buffers = list(walk(func.body, Buffer))
    flat = {b: b.replace(shape=[reach_of(b)], strides=(), elem_offset=None) for b in buffers}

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
    return [flat_position(buffer, indices)]
