"""Loads and stores. A WGSL array has one type, and none is narrower than a word.

So a tensor of other elements is an array of words. Threads that store parts of one word do so with
atomic operations. An array whose accesses are all aligned runs of four words is one of vectors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensormill import tir
from tensormill.base.dtype import INT32, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.c.writer import Binding, Code, applied
from tensormill.codegen.wgsl.arithmetic import UINT32, ArithmeticWriter
from tensormill.codegen.wgsl.words import type_of
from tensormill.codegen.wgsl.writer import infix, integer, member, unsigned
from tensormill.tir import PrimExpr, op

Access = tir.BufferLoad | tir.BufferStore
_WORD, _QUAD = 4, 16  # bytes


@dataclass
class Storage:
    name: str
    cell: DataType  # of the array; if it is not that of an access, the elements are packed in words
    is_atomic: bool = False
    start: Code | None = None  # the cell at which the elements begin
    length: int = 0  # in cells, if it is fixed
    is_local: bool = False

    @property
    def cell_type(self) -> str:
        if self.is_atomic:
            return "atomic<u32>"
        return f"vec4<{type_of(self.cell)}>" if self.cell.lanes > 1 else type_of(self.cell)

    @property
    def type_name(self) -> str:
        return f"array<{self.cell_type}{f', {self.length}' if self.length else ''}>"


def element_count(allocation: tir.Allocate) -> int:
    count = op.const_int(op.product(allocation.extents))
    if count is None:
        raise UnsupportedError("an array in WGSL needs a constant size", at=allocation.span)
    return count * allocation.dtype.lanes


def aligned_bytes(access: Access, values: Mapping[tir.Var, PrimExpr]) -> int:
    """The widest aligned pieces, up to a vector, that an access is made of."""
    index, size = access.indices[0], access.buffer.dtype.itemsize
    if isinstance(index, tir.Ramp) and op.is_const(index.stride, 1) and access.predicate is None:
        size *= math.gcd(index.lanes, _power_of_two_in(index.base, values))
    return min(size, _QUAD)


def _power_of_two_in(index: PrimExpr, values: Mapping[tir.Var, PrimExpr], depth: int = 12) -> int:
    """A factor of `index`, up to 16. It survives any wrapping."""

    def of(part: PrimExpr) -> int:
        return _power_of_two_in(part, values, depth - 1) if depth else 1

    match index:
        case tir.IntImm():
            return math.gcd(index.value, _QUAD)
        case tir.Add() | tir.Sub() | tir.Min() | tir.Max():
            return min(of(index.a), of(index.b))
        case tir.Mul():
            return min(of(index.a) * of(index.b), _QUAD)
        case tir.Cast() if index.value.dtype.is_integer:
            return of(index.value)
        case tir.Var() if index in values:
            return of(values[index])
    return 1


def packed_storage(
    name: str, accesses: Sequence[Access], values: Mapping[tir.Var, PrimExpr]
) -> Storage:
    """An array that has the bytes of its elements as they lie in a tensor."""
    dtypes = {access.buffer.dtype for access in accesses}
    cell = dtypes.pop() if len(dtypes) == 1 and accesses[0].buffer.dtype.bits == 32 else UINT32
    stored = [aligned_bytes(a, values) for a in accesses if isinstance(a, tir.BufferStore)]
    if min(stored, default=_WORD) < _WORD:
        return Storage(name, UINT32, is_atomic=True)
    is_vector = bool(accesses) and all(aligned_bytes(a, values) == _QUAD for a in accesses)
    return Storage(name, cell.with_lanes(4 if is_vector else 1))


class MemoryWriter(ArithmeticWriter):
    def _place(self, storage: Storage, at: Code) -> Code:
        if storage.start is not None:
            at = infix(storage.start, "+", at)
        elif at.bounds is not None and not 0 <= at.bounds[0] < storage.length:
            at = self.at_run_time(at)  # or it is an error, even in a branch that is never taken
        return Code(f"{storage.name}[{at}]", Binding.POSTFIX)

    def _cells(self, storage: Storage, dtype: DataType, index: Code, count: int) -> list[Code]:
        """Those that hold `count` elements from `index` on."""
        size, cell = dtype.itemsize, storage.cell.itemsize
        index = self.settled(index)
        if size != cell:
            places = unsigned(abs(size.bit_length() - cell.bit_length()))
            index = infix(self.at_run_time(index), "<<" if size > cell else ">>", places)
        if count * size <= cell:
            return [self._place(storage, index)]
        first = self.pinned(self.at_run_time(index))
        rest = [infix(first, "+", integer(at)) for at in range(1, count * size // cell)]
        return [self._place(storage, at) for at in (first, *rest)]

    def _shift(self, dtype: DataType, index: Code) -> Code:
        """How many bits up its word an element lies."""
        within = infix(self.cast(index, INT32, UINT32), "&", unsigned(_WORD // dtype.itemsize - 1))
        return infix(within, "*", unsigned(dtype.bits))

    def load(self, storage: Storage, dtype: DataType, index: Code, count: int = 1) -> list[Code]:
        """One element, or `count` that fill whole cells."""
        is_plain = storage.cell.scalar is dtype
        is_part = not is_plain and count * dtype.itemsize < _WORD
        index = self.pinned(index) if is_part else index
        cells = self._cells(storage, dtype, index, count)
        if storage.is_atomic:
            cells = [applied("atomicLoad", f"&{cell}") for cell in cells]
        if not storage.is_local:
            cells = [self.fetched(cell) for cell in cells]
        if storage.cell.lanes > 1:
            cells = [member(vector, lane) for vector in cells for lane in "xyzw"]
        if is_part:
            return [self.from_word(cells[0], dtype, self._shift(dtype, index))]
        return cells if is_plain else self.unpacked(cells, dtype, count)

    def store(self, storage: Storage, dtype: DataType, index: Code, values: list[Code]) -> None:
        if not storage.is_local:
            self.note_change()
        if storage.cell.scalar is not dtype and len(values) * dtype.itemsize < _WORD:
            self._store_part(storage, dtype, self.pinned(index), values[0])
            return
        cells = self._cells(storage, dtype, index, len(values))
        if storage.cell.scalar is not dtype:
            values = self.packed(values, dtype)
        if storage.cell.lanes > 1:
            quads = (values[at : at + 4] for at in range(0, len(values), 4))
            values = [applied(storage.cell_type, *quad) for quad in quads]
        for cell, value in zip(cells, values, strict=True):
            self.do(
                f"atomicStore(&{cell}, {value});" if storage.is_atomic else f"{cell} = {value};"
            )

    def _store_part(self, storage: Storage, dtype: DataType, index: Code, value: Code) -> None:
        """A bit that is right already is never disturbed, so threads may store the same value."""
        (cell,), shift = (
            self._cells(storage, dtype, index, 1),
            self.pinned(self._shift(dtype, index)),
        )
        bits = self.pinned(infix(self.at_run_time(self.as_word(value, dtype)), "<<", shift))
        self.do(f"atomicAnd(&{cell}, {bits} | ~({(1 << dtype.bits) - 1:#x}u << {shift}));")
        self.do(f"atomicOr(&{cell}, {bits});")
