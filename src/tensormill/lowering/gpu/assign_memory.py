"""Put what each kernel allocates in registers, in shared memory, or else in device memory.

A buffer of open size, or a large one that did not ask for the chip, is allocated by the host, with
a slice for each of its owners:

    for t in threadIdx.x(64):       ->      rows = alloc(64 * n)
        row = alloc(n)                      for t in threadIdx.x(64): row = rows[t * n:]
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from tensormill.base.dtype import INT64
from tensormill.base.errors import UnsupportedError
from tensormill.ir import rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import escaping_data
from tensormill.lowering.gpu.exchanges import EXCHANGED
from tensormill.lowering.gpu.place_in_kernels import PROMOTED
from tensormill.lowering.gpu.threads import (
    BLOCK_AXES,
    close_nest,
    current_gpu,
    inside_nest,
    is_shared,
    kernel_pass,
    open_nest,
)
from tensormill.lowering.gpu.virtual_threads import sliced
from tensormill.tir import Buffer, PrimExpr, Var, op
from tensormill.tir.definitions import defined_in
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import Allocate, AttrStmt, For, Stmt, walk_statements

_MOST_PRIVATE_BYTES = 4096  # of a buffer that did not ask to be "local"


def AssignDeviceMemory() -> Pass:
    return kernel_pass("AssignDeviceMemory", _assign)


def _assign(kernel: For, scope: Scope) -> Stmt:
    if not any(walk_statements(kernel, Allocate)):
        return kernel
    nest, body = open_nest(kernel)
    sizes: dict[Var, PrimExpr] = {}
    for stmt, around in scoped_nodes(body, inside_nest(nest, scope)):
        if isinstance(stmt, Allocate):
            sizes[stmt.buffer_var] = _largest_size(stmt, around, kernel)
    scopes, spilled = _choose_scopes(body, sizes), list[Allocate]()

    @rule
    def place(stmt: Allocate) -> Stmt:
        data, size = stmt.buffer_var, sizes[stmt.buffer_var]
        if scopes[data] != "global":
            return stmt.replace(extents=[size], storage_scope=scopes[data])
        if data in escaping_data(stmt.body):
            raise UnsupportedError(
                f"the address of {data.name!r} is taken in a kernel, so it needs a constant size",
                at=stmt.span,
            )
        if stmt.storage_scope == "shared":
            warnings.warn(
                f"the shared buffer {data.name!r} has the open size {size}, so it lies in device "
                "memory; compute it at a loop where its tile has a constant size",
                stacklevel=1,
            )
        is_common = is_shared(stmt.storage_scope)
        owners = [loop for axis, loop in nest.items() if axis in BLOCK_AXES or not is_common]
        counts = [op.int64(loop.extent) for loop in owners]
        owner = op.flat_index([loop.loop_var for loop in owners], counts)
        whole = sliced(stmt.replace(extents=[size]), owner, op.max(op.product(counts), 0))
        spilled.append(whole.replace(storage_scope="global"))
        return AttrStmt(data, EXCHANGED, op.const(1), whole.body) if is_common else whole.body

    @rule
    def rescope(buffer: Buffer) -> Buffer | None:
        return buffer.replace(storage_scope=scopes[buffer.data]) if buffer.data in scopes else None

    placed = close_nest(nest, rewrite(body, [place, rescope]))
    for allocation in spilled:
        placed = allocation.replace(body=placed, condition=op.const(True))
    return placed


def _largest_size(stmt: Allocate, scope: Scope, kernel: For) -> PrimExpr:
    """The most elements that it ever has, in terms that the host knows."""
    analyzer, size = scope.analyzer, op.product(stmt.extents)
    if op.const_int(size) is not None:
        return size
    inner = defined_in(kernel)
    extremes = analyzer.extremes(analyzer.poly(size), inner)
    if extremes is None or not inner.isdisjoint(extremes[1].variables):
        raise UnsupportedError(
            f"a kernel allocates {stmt.buffer_var.name!r}, whose size is not known at its launch",
            at=stmt.span,
        )
    return op.max(extremes[1].to_expr(INT64), 0)


def _choose_scopes(body: Stmt, sizes: Mapping[Var, PrimExpr]) -> dict[Var, str]:
    allocations = {each.buffer_var: each for each in walk_statements(body, Allocate)}
    room, scopes = current_gpu().max_shared_bytes, {}
    for stmt in sorted(allocations.values(), key=lambda each: each.storage_scope == PROMOTED):
        asked = stmt.storage_scope
        size = op.const_int(sizes[stmt.buffer_var] * stmt.dtype.itemsize)
        most = {PROMOTED: room, "global": _MOST_PRIVATE_BYTES}.get(asked)
        if size is None or (most is not None and size > most):
            scopes[stmt.buffer_var] = "global"
        elif is_shared(asked):
            scopes[stmt.buffer_var], room = "shared", room - size
        else:
            scopes[stmt.buffer_var] = asked if asked.startswith("wmma.") else "local"
    return scopes
