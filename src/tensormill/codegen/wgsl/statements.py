"""Lowered statements as WGSL."""

from __future__ import annotations

from typing import Any

from tensormill import tir
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c.writer import Code
from tensormill.codegen.wgsl.arithmetic import constant
from tensormill.codegen.wgsl.expressions import ExpressionWriter
from tensormill.codegen.wgsl.memory import Storage, element_count
from tensormill.ir import walk
from tensormill.tir import Allocate, For, Stmt, op

_ACCESSES: Any = (tir.BufferLoad, tir.BufferStore)
_MOST_UNROLLED = 256  # the stores that a loop may become unasked
_MOST_ASKED = 4096


class StatementWriter(ExpressionWriter):
    def statement(self, stmt: Stmt) -> None:
        with located(stmt.span):
            match stmt:
                case tir.BufferStore():
                    self._store(stmt)
                case tir.SeqStmt():
                    for part in stmt.seq:
                        self.statement(part)
                case For(step=None) if self._is_written_out(stmt):
                    first, dtype = op.const_int(stmt.min) or 0, stmt.loop_var.dtype
                    for value in range(first, first + (op.const_int(stmt.extent) or 0)):
                        with self.bound(stmt.loop_var, [constant(dtype, value)]):
                            self.statement(stmt.body)
                case For(step=None):
                    self._loop(stmt)
                case tir.While():
                    self._while(stmt)
                case tir.IfThenElse():
                    self.begin(stmt.condition)
                    head = f"if {self.value(stmt.condition)}"
                    self.block(head, self._lines_of(stmt.then_case), self._lines_of(stmt.else_case))
                case tir.LetStmt():
                    self.begin(stmt.value)
                    with self.bound(stmt.var, self.lanes(stmt.value)):
                        self.statement(stmt.body)
                case Allocate() if stmt.storage_scope != "shared":
                    name, count = self.names.fresh(stmt.buffer_var.name), element_count(stmt)
                    storage = Storage(name, stmt.dtype.scalar, length=max(count, 1), is_local=True)
                    self.storages[stmt.buffer_var] = storage
                    self.do(f"var {name}: {storage.type_name};")
                    self.statement(stmt.body)
                case Allocate() | tir.DeclBuffer() | tir.AttrStmt():
                    self.statement(stmt.body)
                case tir.Evaluate():
                    self.begin(stmt.value)
                    self.lanes(stmt.value)
                case _:
                    raise UnsupportedError(f"the WGSL back end cannot emit a {type(stmt).__name__}")

    def _lines_of(self, stmt: Stmt | None) -> list[str]:
        with self.aside() as lines:
            if stmt is not None:
                self.statement(stmt)
        return lines

    def _store(self, store: tir.BufferStore) -> None:
        self.begin(store.value, *store.indices, store.predicate)
        storage, dtype, values = self.storage_of(store), store.buffer.dtype, self.lanes(store.value)
        if len(values) > 1:  # every lane reads before any lane writes
            values = [self.pinned(code) for code in values]
        if (start := self.start_of_run(store)) is not None:
            self.store(storage, dtype, start, values)
            return
        indices, conditions = self.indices(store), self.mask(store, len(values))
        if len(values) > 1:
            indices = [self.settled(code) for code in indices]
            conditions = [code and self.settled(code) for code in conditions]
        for index, value, condition in zip(indices, values, conditions, strict=True):
            if condition is None:
                self.store(storage, dtype, index, [value])
                continue
            with self.aside() as lines:
                self.store(storage, dtype, index, [value])
            self.block(f"if {condition}", lines)

    def _is_written_out(self, loop: For) -> bool:
        """WGSL has no pragma to unroll, and wgpu adds a guard to a loop, so that no driver will.

        An array can lie in registers only if all its indices are constants.
        """
        size = _size_unrolled(loop)
        if loop.kind is tir.ForKind.UNROLLED:
            return size <= _MOST_ASKED
        return size <= _MOST_UNROLLED and any(
            var is loop.loop_var
            for access in walk(loop.body, _ACCESSES)
            if (storage := self.storages.get(access.buffer.data)) is None or storage.is_local
            for var in walk(access.indices[0], tir.Var)
        )

    def _while(self, loop: tir.While) -> None:
        """Nothing comes before the test; see `_loop`."""
        self.begin(loop.condition)
        first, goes_on = self.value(loop.condition), Code(self.names.fresh("goes_on"))
        self.do(f"var {goes_on} = {first};")
        with self.repeatedly():
            self.do(f"if !{goes_on} {{ break; }}")
            self.statement(loop.body)
            self.begin(loop.condition)
            self.do(f"{goes_on} = {self.value(loop.condition)};")

    def _loop(self, loop: For) -> None:
        """A test at the end spares llvmpipe a round in which all threads are masked off.

        But its OpenGL loses what a thread computed before the test, if other threads go on.
        """
        var, dtype = loop.loop_var, loop.extent.dtype
        self.begin(loop.min, loop.extent)
        first, extent = (self.pinned(self.value(each)) for each in (loop.min, loop.extent))
        counts_itself = op.is_const(loop.min, 0) and var.dtype is dtype
        tests_last = (op.const_int(loop.extent) or 0) > 0
        counter = Code(self.names.fresh(var.name if counts_itself else "count"))
        test = f"if {self.binary(tir.GE, dtype, counter, extent)} {{ break; }}"
        self.do(f"var {counter} = {constant(dtype, 0)};")
        with self.repeatedly():
            if not tests_last:
                self.do(test)
            value = self.binary(tir.Add, var.dtype, first, self.cast(counter, dtype, var.dtype))
            with self.bound(var, [counter if counts_itself else value]):
                self.statement(loop.body)
            self.do(f"{counter} = {self.binary(tir.Add, dtype, counter, constant(dtype, 1))};")
            if tests_last:
                self.do(test)


def _size_unrolled(stmt: Stmt) -> float:
    inside = sum(_size_unrolled(child) for child in stmt.children() if isinstance(child, Stmt))
    if not isinstance(stmt, For):
        return inside or 1
    extent = op.const_int(stmt.extent)
    is_fixed = extent is not None and op.const_int(stmt.min) is not None
    return inside * max(extent or 0, 1) if is_fixed else float("inf")
