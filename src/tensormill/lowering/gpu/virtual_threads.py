"""Let each thread play its virtual threads in step, statement by statement.

    for v in vthread(2):                sums = alloc(2)
        sums = alloc(1)                 for k:
        for k:                    ->        tile[...] = ...
            tile[...] = ...                 for v in unroll(2): sums[v] += tile[v, k]
            sums[0] += tile[v, k]

What does not depend on the virtual thread, such as a fetch to shared memory, is done once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensormill.base.dtype import DataType
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import relayout
from tensormill.lowering.gpu.threads import (
    VIRTUAL_AXES,
    axis_of,
    bound_loop,
    close_nest,
    kernel_pass,
    open_nest,
    own_parts,
)
from tensormill.lowering.gpu.variance import Variance
from tensormill.tir import Buffer, Call, PrimExpr, Var, builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.layout import flat_position, shifted
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    Allocate,
    AttrStmt,
    BufferStore,
    DeclBuffer,
    For,
    ForKind,
    LetStmt,
    Stmt,
    walk_statements,
)

# Marks a reduction across threads, which the virtual threads must go through one at a time.
REDUCE_SCOPE = "reduce_scope"


def InjectVirtualThread() -> Pass:
    return kernel_pass("InjectVirtualThread", _inject)


def _inject(kernel: For, _: Scope) -> Stmt:
    nest, body = open_nest(kernel)
    virtual = [nest.pop(axis) for axis in list(nest) if axis in VIRTUAL_AXES]
    if not virtual:
        return kernel
    for loop in virtual:
        body = _Injector(loop.replace(body=body)).visit(body)
    if not nest:
        return bound_loop(Var("threadIdx_x"), op.const(1), "threadIdx.x", body)
    return close_nest(nest, body)


class _Injector:
    def __init__(self, loop: For) -> None:
        self.loop, self.variance = loop, Variance(loop)

    def _varies(self, *parts: Any) -> bool:
        return axis_of(self.loop) in self.variance.of(*parts)

    def visit(self, stmt: Any) -> Any:
        if not isinstance(stmt, Stmt) or not self._varies(stmt):
            return stmt
        match stmt:
            case Allocate() if not self._varies(*stmt.extents, stmt.condition):
                if self._varies(stmt.buffer_var):
                    stmt = sliced(stmt, self.loop.loop_var, self.loop.extent)
            case DeclBuffer(buffer) if not self._varies(*buffer.children()[1:]):
                pass
            case LetStmt(var, value) if self._varies(value) and Analyzer().is_pure(value):
                return self.visit(substitute(stmt.body, {var: value}))
            case _ if _is_indivisible(stmt) or self._varies(*own_parts(stmt)):
                var = self.loop.loop_var.replace()
                body = substitute(stmt, {self.loop.loop_var: var})
                return For(var, self.loop.min, self.loop.extent, ForKind.UNROLLED, body)
        return stmt.map_children(self.visit)


def sliced(stmt: Allocate, owner: PrimExpr, count: PrimExpr) -> Allocate:
    """With `count` copies of the storage, end to end, of which the body uses the one of `owner`."""
    data, size, layouts = stmt.buffer_var, op.product(stmt.extents), {}

    def start(copy: PrimExpr, element: DataType) -> PrimExpr:
        return op.int64(copy) * (size * stmt.dtype.itemsize // element.itemsize)

    def position(buffer: Buffer, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [shifted(flat_position(buffer, indices), start(owner, buffer.dtype))]

    for buffer in (each for each in walk(stmt.body, Buffer) if each.data is data):
        flat = buffer.replace(shape=[start(count, buffer.dtype)], strides=(), elem_offset=None)
        layouts[buffer] = flat, partial(position, buffer)

    @rule
    def move_address(call: Call) -> Call | None:
        if call.op is not builtin.ACCESS_PTR or call.args[1] is not data:
            return None
        kind, _, offset, *rest = call.args
        return call.replace(args=(kind, data, offset + start(owner, kind.dtype), *rest))

    flattened = {old: new for old, (new, _) in layouts.items()}
    body = rewrite(relayout(stmt.body, layouts), [move_address], flattened)
    return stmt.replace(extents=[size * op.int64(count)], body=body)


def _is_indivisible(stmt: Stmt) -> bool:
    if isinstance(stmt, AttrStmt):
        return stmt.attr_key == REDUCE_SCOPE
    if not isinstance(stmt, For) or stmt.kind is not ForKind.VECTORIZED:
        return False
    kinds: tuple[type[Stmt], ...] = (For, BufferStore)
    return len(list(walk_statements(stmt.body, kinds))) == 1  # just one vector statement
