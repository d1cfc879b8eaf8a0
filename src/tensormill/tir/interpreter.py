"""Runs a PrimFunc one statement at a time: slow, and the oracle for every transformation.

It takes functions with blocks, and lowered ones up to the point where they call the runtime.
Every access is checked, and new buffers are filled with junk so that a missed write shows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import walk
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.evaluate import Evaluator, Value
from tensormill.tir.expr import Buffer, PrimExpr, Var


def interpret(func: s.PrimFunc, *args: Any) -> None:
    """Run `func` on contiguous NumPy arrays and numbers. It writes its results in place."""
    if len(args) != len(func.params):
        raise InvalidValueError(f"expected {len(func.params)} arguments, but got {len(args)}")
    machine = _Machine()
    arrays = {}
    for param, arg in zip(func.params, args):
        if param in func.buffer_map:
            if not isinstance(arg, np.ndarray):
                raise InvalidTypeError(f"{func.buffer_map[param].name!r} must be a NumPy array")
            arrays[func.buffer_map[param]] = arg
        else:
            machine.bind(param, arg)
    for buffer, array in arrays.items():
        for extent, size in zip(buffer.shape, array.shape):
            if isinstance(extent, Var) and extent not in machine.variables:
                machine.bind(extent, size)
    for buffer, array in arrays.items():
        expected = machine.shape_of(buffer)
        if (array.shape, array.dtype) != (expected, buffer.dtype.numpy):
            raise InvalidValueError(f"{buffer.name!r} must be {buffer.dtype} of shape {expected}")
        if not array.flags.c_contiguous:
            raise InvalidValueError(f"{buffer.name!r} must be contiguous")
        machine.storage[buffer.data] = array.reshape(-1)
    with np.errstate(all="ignore"):
        machine.run(func.body)


class _Machine:
    def __init__(self) -> None:
        self.variables: dict[Var, Value] = {}
        self.storage: dict[Var, np.ndarray] = {}
        self._views: dict[Buffer, np.ndarray] = {}

    def bind(self, var: Var, value: Any) -> None:
        self.variables[var] = np.asarray(value, var.dtype.numpy)[()]

    def value(self, expr: PrimExpr) -> Value:
        return Evaluator(self.variables, self._view)(expr)

    def shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple(int(self.value(extent)) for extent in buffer.shape)

    def _view(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self._views:
            shape = [max(extent, 0) for extent in self.shape_of(buffer)]
            memory = self.storage[buffer.data].view(np.uint8)
            size = math.prod(shape) * buffer.dtype.itemsize
            if size > memory.size:
                raise InvalidValueError(f"{buffer.name!r} is larger than the storage that it views")
            self._views[buffer] = memory[:size].view(buffer.dtype.numpy).reshape(shape)
        return self._views[buffer]

    def _allocate(self, buffer: Buffer) -> None:
        junk = np.nan if buffer.dtype.is_float else 77
        size = math.prod(max(extent, 0) for extent in self.shape_of(buffer))
        self.storage[buffer.data] = np.full(size, junk).astype(buffer.dtype.numpy)
        self._views = {b: view for b, view in self._views.items() if b.data is not buffer.data}

    def run(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.BufferStore():
                self._store(stmt)
            case s.For():
                first, count = int(self.value(stmt.min)), int(self.value(stmt.extent))
                if count <= 0:
                    self._run_empty_reductions(stmt)
                for index in range(first, first + count):
                    self.bind(stmt.loop_var, index)
                    self.run(stmt.body)
            case s.BlockRealize():
                if self.value(stmt.predicate):
                    self._run_block(stmt)
            case s.SeqStmt():
                for part in stmt.seq:
                    self.run(part)
            case s.IfThenElse():
                self.run(
                    stmt.then_case if self.value(stmt.condition) else stmt.else_case or s.NO_OP
                )
            case s.LetStmt():
                self.bind(stmt.var, self.value(stmt.value))
                self.run(stmt.body)
            case s.Allocate():
                self._allocate(Buffer(stmt.buffer_var, stmt.dtype, stmt.extents))
                self.run(stmt.body)
            case s.DeclBuffer():
                self._views.pop(stmt.buffer, None)  # its shape may have changed
                self.run(stmt.body)
            case s.AssertStmt():
                Evaluator(self.variables, self._view).check(
                    stmt.condition, stmt.message, stmt.shown
                )
            case s.Evaluate():
                self.value(stmt.value)
            case _:
                raise UnsupportedError(f"cannot run a {type(stmt).__name__}", at=stmt.span)

    def _run_empty_reductions(self, loop: s.For) -> None:
        """A reduction with no step still gets its init, for each of its elements."""
        for realize in walk(loop, s.BlockRealize):
            axes, values = realize.block.iter_vars, realize.bindings
            reducing = {v for a in axes if a.is_reduction for v in walk(values[a.var], Var)}
            if realize.block.init is None or loop.loop_var not in reducing:
                continue
            if all(self.value(axis.dom.extent) > 0 for axis in axes if axis.is_reduction):
                continue
            conditions = op.conjuncts(realize.predicate)
            guards = [c for c in conditions if reducing.isdisjoint(walk(c, Var))]
            init = realize.block.replace(init=None, body=realize.block.init)
            nest: s.Stmt = realize.replace(predicate=op.all(*guards), block=init)
            for outer in reversed([o for o in walk(loop, s.For) if realize in walk(o, s.Stmt)]):
                count = op.const(1) if outer.loop_var in reducing else outer.extent
                nest = outer.replace(extent=op.cast(count, outer.extent.dtype), body=nest)
            self.run(nest)

    def _run_block(self, realize: s.BlockRealize) -> None:
        block = realize.block
        for var, value in realize.bindings.items():
            self.bind(var, self.value(value))
        for buffer in block.alloc_buffers:
            self._allocate(buffer)
        reductions = (axis for axis in block.iter_vars if axis.is_reduction)
        if block.init and all(self.value(axis.var == axis.dom.min) for axis in reductions):
            self.run(block.init)
        self.run(block.body)

    def _store(self, store: s.BufferStore) -> None:
        evaluator = Evaluator(self.variables, self._view)
        if store.predicate is not None:
            evaluator = evaluator.where(evaluator(store.predicate))
        value, position = evaluator(store.value), evaluator.position(store.buffer, store.indices)
        if store.predicate is not None:
            active, value, *lanes = np.broadcast_arrays(evaluator.mask, value, *position)
            value, position = value[active], tuple(index[active] for index in lanes)
        self._view(store.buffer)[position] = value
