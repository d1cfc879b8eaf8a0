"""Let scratch buffers that are never needed at the same time share their storage.

a = alloc(64); b = alloc(64); c = alloc(32)           a = alloc(64); b = alloc(64)
a = f(x); b = g(a); c = h(b); y = k(c)          ->    a = f(x); b = g(a); a = h(b); y = k(a)
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, cast

from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import escaping_data
from tensormill.lowering.common import function_pass
from tensormill.lowering.plan_scratch import allocated_bytes
from tensormill.tir import BufferLoad, PrimExpr, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import (
    Allocate,
    BufferStore,
    DeclBuffer,
    LetStmt,
    PrimFunc,
    SeqStmt,
    Stmt,
    sequence,
    walk_statements,
)

# Buffers up to these many bytes are left alone, since on their own they can stay in registers.
_SCALAR_BYTES = 16
_VECTOR_BYTES = 2048  # if they are accessed by vectors

# The statements that run their parts once each, in order.
_STRAIGHT = (SeqStmt, Allocate, DeclBuffer, LetStmt)


@dataclass
class _Slot:
    members: list[Allocate]
    size: PrimExpr  # in elements
    last_use: int


def StorageRewrite() -> Pass:
    return function_pass("StorageRewrite", _reuse_storage)


def _reuse_storage(func: PrimFunc) -> PrimFunc:
    allocated = [stmt.buffer_var for stmt in walk_statements(func.body, Allocate)]
    if len(allocated) < 2:
        return func
    # An address that is handed on may be kept, so nothing is known about its last use.
    pinned = escaping_data(func.body) | {v for v, count in Counter(allocated).items() if count > 1}

    def visit(stmt: Any, is_continued: bool) -> Node:
        if not isinstance(stmt, Stmt):
            return stmt
        is_straight = isinstance(stmt, _STRAIGHT)
        stmt = stmt.map_children(lambda child: visit(child, is_straight))
        return _share(stmt, pinned) if is_straight and not is_continued else stmt

    return func.replace(body=visit(func.body, False))


def _share(stretch: Stmt, pinned: set[Var]) -> Stmt:
    slots = [slot for slot in _assign_slots(stretch, pinned) if len(slot.members) > 1]
    if not slots:
        return stretch
    shared = {
        each.buffer_var: slot.members[0].buffer_var for slot in slots for each in slot.members
    }

    def unwrap(stmt: Node) -> Node:
        if isinstance(stmt, Allocate) and stmt.buffer_var in shared:
            return unwrap(stmt.body)
        if isinstance(stmt, SeqStmt):
            return sequence(stmt.map_children(unwrap).seq)
        return stmt.map_children(unwrap) if isinstance(stmt, _STRAIGHT) else stmt

    body = substitute(cast(Stmt, unwrap(stretch)), shared)
    for slot in reversed(slots):
        body = slot.members[0].replace(extents=[slot.size], body=body)
    return body


def _assign_slots(stretch: Stmt, pinned: set[Var]) -> list[_Slot]:
    allocations, steps, bound = _linearize(stretch)
    if len(allocations) < 2:
        return []
    kinds: tuple[type[BufferLoad | BufferStore], ...] = (BufferLoad, BufferStore)
    by_vectors = {
        access.buffer.data
        for access in walk(stretch, kinds)
        if any(index.dtype.lanes > 1 for index in access.indices)
    }
    candidates = {
        a.buffer_var: a
        for a in allocations
        if a.buffer_var not in pinned and _can_share(a, bound, by_vectors)
    }
    if len(candidates) < 2:
        return []
    uses: dict[Var, list[int]] = {}  # in the order of first use
    for time, step in enumerate(steps):
        for var in walk(step, Var):
            if var in candidates:
                uses.setdefault(var, []).append(time)
    slots: list[_Slot] = []
    for var, times in uses.items():
        allocation = candidates[var]
        size = op.product(allocation.extents)
        free = [s for s in slots if s.last_use < times[0] and _is_alike(s.members[0], allocation)]
        if not free:
            slots.append(_Slot([allocation], size, times[-1]))
            continue
        slot = min(free, key=lambda slot: _misfit(slot.size, size))
        slot.members.append(allocation)
        slot.size, slot.last_use = Analyzer().simplify(op.max(slot.size, size)), times[-1]
    return slots


def _linearize(stretch: Stmt) -> tuple[list[Allocate], list[Node], set[Var]]:
    """The allocations of a straight stretch, all that it runs, in order, and its bindings."""
    allocations, steps, bound = [], list[Node](), set()
    stack = [stretch]
    while stack:
        match stmt := stack.pop():
            case SeqStmt():
                stack += stmt.seq[::-1]
            case Allocate():
                allocations.append(stmt)
                steps += [*stmt.extents, stmt.condition]
                stack.append(stmt.body)
            case LetStmt():
                steps.append(stmt.value)
                bound.add(stmt.var)
                stack.append(stmt.body)
            case DeclBuffer():
                steps += [
                    field for field in stmt.buffer.children() if field is not stmt.buffer.data
                ]
                stack.append(stmt.body)
            case _:
                steps.append(stmt)
    return allocations, steps, bound


def _can_share(allocation: Allocate, bound: set[Var], by_vectors: set[Var]) -> bool:
    if allocation.annotations or not op.is_const(allocation.condition, 1):
        return False
    size = allocated_bytes(allocation)
    if (constant := op.const_int(size)) is None:
        extents = op.product(allocation.extents)
        return Analyzer().is_pure(extents) and bound.isdisjoint(walk(extents, Var))
    if not _SCALAR_BYTES < constant <= _VECTOR_BYTES:
        return constant > _VECTOR_BYTES
    # On a GPU, sharing a "shared" buffer would cost a barrier.
    return allocation.storage_scope != "shared" and allocation.buffer_var not in by_vectors


def _is_alike(a: Allocate, b: Allocate) -> bool:
    """A buffer of open size would take one of constant size off the stack."""
    is_open = {op.const_int(allocated_bytes(each)) is None for each in (a, b)}
    return (a.dtype, a.storage_scope) == (b.dtype, b.storage_scope) and len(is_open) == 1


def _misfit(there: PrimExpr, wanted: PrimExpr) -> float:
    gap = Analyzer().poly(there - wanted).constant
    return math.inf if gap is None else abs(gap)
