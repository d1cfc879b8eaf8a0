"""Check what schedules and lowering take for granted: a scratch buffer has one, sensible size.

    inner = alloc(n - 2)     ->     inner = alloc(n - 2); assert n - 2 >= 0

A size that is loaded from memory is read once, where its buffer is declared.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from tensormill.base.errors import UnsupportedError
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import bind_all, function_pass, read_once
from tensormill.tir import Buffer, PrimExpr, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    NO_OP,
    Allocate,
    AssertStmt,
    Block,
    DeclBuffer,
    PrimFunc,
    Stmt,
    allocate,
    sequence,
)

_MOST_ELEMENTS = 2.0**56  # the count of their bytes still fits in 64 bits


def CheckScratchSizes() -> Pass:
    return function_pass("CheckScratchSizes", _check_scratch_sizes)


def _check_scratch_sizes(func: PrimFunc) -> PrimFunc:
    from_arguments, dimensions = Scope(func.with_body(NO_OP)).analyzer, set(func.shape_vars)

    def checks(name: str, shape: Sequence[PrimExpr]) -> Iterator[Stmt]:
        name = op.literal(repr(name))
        for axis, extent in enumerate(shape):
            if not from_arguments.is_nonnegative(from_arguments.poly(extent)):
                message = f"dimension {axis} of {name} would have size {{0}}"
                yield AssertStmt(extent >= 0, message, shown=(extent,))
        if any(var not in dimensions for extent in shape for var in walk(extent, Var)):
            count = functools.reduce(op.multiply, (op.cast(n, "float32") for n in shape))
            yield AssertStmt(count < _MOST_ELEMENTS, f"{name} would be too large to allocate")

    def visit(stmt: Node) -> Node:
        if not isinstance(stmt, Stmt):
            return stmt
        stmt = fix_loaded_sizes(stmt)
        stmt = stmt.map_children(visit)
        match stmt:
            case Allocate() if found := list(checks(stmt.buffer_var.name, stmt.extents)):
                return sequence([*found, stmt])
            case Block() if found := [
                c for b in stmt.alloc_buffers for c in checks(b.name, b.shape)
            ]:
                return stmt.replace(body=sequence([*found, stmt.body]))
        return stmt

    return func.map_children(visit)


def fix_loaded_sizes(stmt: Stmt) -> Stmt:
    """`stmt`, with a variable for each size that it loads for a buffer that it declares."""
    loaded: dict[Var, PrimExpr] = {}
    match stmt:
        case Allocate():
            extents = [read_once(extent, "size", loaded) for extent in stmt.extents]
            return bind_all(loaded, stmt.replace(extents=extents)) if loaded else stmt
        case DeclBuffer():
            fixed = stmt.buffer.map_children(lambda field: read_once(field, "size", loaded))
            return bind_all(loaded, substitute(stmt, {stmt.buffer: fixed})) if loaded else stmt
        case Block() if moved := [b for b in stmt.alloc_buffers if not Analyzer().is_pure(b)]:
            return _allocate_in_body(stmt, moved)
    return stmt


def _allocate_in_body(block: Block, buffers: Sequence[Buffer]) -> Block:
    if block.init is not None or block.match_buffers:
        raise UnsupportedError(
            f"the size of {buffers[0].name!r} is loaded in a block that has an init or views",
            hint="bind the size to a name outside the block", at=block.span,
        )  # fmt: skip
    body = functools.reduce(lambda inner, b: allocate(b, inner), reversed(buffers), block.body)
    return block.replace(
        body=body, alloc_buffers=[b for b in block.alloc_buffers if b not in buffers]
    )
