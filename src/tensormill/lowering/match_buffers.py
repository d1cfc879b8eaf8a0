"""Replace each view that a block declares by the buffer that it shows.

row = T.match_buffer(A[i, 4:8], (4,)); row[j] = 0     ->     A[i, 4 + j] = 0
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import relayout
from tensormill.lowering.common import bind_all, function_pass, read_once
from tensormill.tir import op
from tensormill.tir.arith import Analyzer
from tensormill.tir.definitions import defined_by, fresh_copy
from tensormill.tir.expr import PrimExpr, Var
from tensormill.tir.layout import flat_position, shifted, strides_of
from tensormill.tir.stmt import (
    AssertStmt,
    Block,
    BlockRealize,
    MatchBufferRegion,
    PrimFunc,
    Stmt,
    sequence,
    walk_statements,
)


def LowerMatchBuffer() -> Pass:
    return function_pass("LowerMatchBuffer", _lower_views)


def _lower_views(func: PrimFunc) -> PrimFunc:
    if not any(block.match_buffers for block in walk_statements(func.body, Block)):
        return func

    def visit(stmt: Any, defined: frozenset[Var]) -> Node:
        """Outer views go first, so that each source is a real buffer by the time it is met."""
        if not isinstance(stmt, Stmt):
            return stmt
        defined = defined.union(defined_by(stmt))
        while isinstance(stmt, Block) and stmt.match_buffers:
            stmt = _View(stmt.match_buffers[0], defined).dissolve(stmt)
        return stmt.map_children(lambda child: visit(child, defined))

    return func.replace(body=visit(func.body, frozenset((*func.params, *func.shape_vars))))


class _View:
    def __init__(self, view: MatchBufferRegion, defined: frozenset[Var]) -> None:
        self.view, self.buffer, self.source = view, view.buffer, view.source.buffer
        self.defined = defined
        self.dropped = len(self.source.shape) - len(self.buffer.shape)
        self.bindings: dict[Var, PrimExpr] = {}  # made as the block starts
        self.values: dict[Var, PrimExpr] = {}  # of the variables that the view defines
        self.checks: list[Stmt] = []
        self.corner = [read_once(part.min, "start", self.bindings) for part in view.source.region]

    def dissolve(self, block: Block) -> Block:
        block = block.replace(match_buffers=block.match_buffers[1:])
        block = relayout(block, {self.buffer: (self.source, self._source_indices)})
        shape = [*[op.const(1)] * self.dropped, *self.buffer.shape]
        for axis, (declared, part) in enumerate(zip(shape, self.view.source.region)):
            extent = read_once(part.extent, "extent", self.bindings)
            self._match(declared, extent, f"the size of dimension {axis}")
        has_address = any(var is self.buffer.data for var in walk(block, Var))
        self._match_strides(has_address)
        self._match_offset(has_address)
        block = substitute(block, self.values)
        if not self.bindings and not self.checks:
            return block
        return _under(block, self.bindings, self.checks)

    def _source_indices(self, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        moved = map(shifted, indices, self.corner[self.dropped :])
        return [*self.corner[: self.dropped], *moved]

    def _match(self, declared: PrimExpr, actual: PrimExpr, what: str) -> None:
        if isinstance(declared, Var) and declared not in self.defined | self.values.keys():
            self.values[declared] = op.cast(actual, declared.dtype)
            return
        declared = substitute(declared, self.values)
        agrees = Analyzer().simplify(op.int64(declared) == op.int64(actual))
        message = (
            op.literal(f"{self.buffer.name!r} cannot match this part of {self.source.name!r}: ")
            + f"{what} is {{0}}, not {{1}}"
        )
        if op.is_const(agrees, 0):
            shown = (op.const_int(n) or n for n in map(Analyzer().simplify, (actual, declared)))
            raise InvalidValueError(
                message.format(*shown),
                hint="a variable among its sizes or strides takes any value", at=self.view.span,
            )  # fmt: skip
        if not op.is_const(agrees, 1):
            self.checks.append(AssertStmt(agrees, message, shown=(actual, declared)))

    def _match_strides(self, has_address: bool) -> None:
        """Only code that takes the view's address relies on the strides that it declares."""
        declared = self.buffer.strides or strides_of(self.buffer)
        actual = strides_of(self.source)[self.dropped :]
        for axis, (stride, extent) in enumerate(zip(declared, self.buffer.shape)):
            is_open = bool(self.buffer.strides) and isinstance(stride, Var)
            if is_open or (has_address and not op.is_const(extent, 1)):
                self._match(stride, actual[axis], f"the stride of dimension {axis}")

    def _match_offset(self, has_address: bool) -> None:
        position, declared = flat_position(self.source, self.corner), self.buffer.elem_offset
        if isinstance(declared, Var) and declared not in self.defined | self.values.keys():
            self.values[declared] = op.cast(position, declared.dtype)
            self.values[self.buffer.data] = self.source.data
        elif has_address:
            distance = position - (0 if declared is None else substitute(declared, self.values))
            address = op.byte_offset(self.source.data, distance * self.buffer.dtype.itemsize)
            self.bindings[self.buffer.data] = address


def _under(block: Block, bindings: dict[Var, PrimExpr], checks: list[Stmt]) -> Block:
    """`block` with `bindings` and `checks` before its other views, its init and its body."""

    def enclose(body: Stmt) -> Stmt:
        if block.match_buffers:
            inner = Block((), (), (), "", body, match_buffers=block.match_buffers)
            body = BlockRealize((), op.const(True), inner)
        return bind_all(bindings, sequence([*checks, body]))

    init = None if block.init is None else fresh_copy(enclose(block.init))
    return block.replace(init=init, body=enclose(block.body), match_buffers=())
