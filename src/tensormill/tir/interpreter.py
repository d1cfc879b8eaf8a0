"""Runs a PrimFunc one statement at a time: slow, and the oracle for every transformation.

It takes functions with blocks, and lowered ones up to the point where they call the runtime.
Every access is checked, and new buffers are filled with junk so that a missed write shows.
Threads, parallel loops and lanes of a vectorized loop run one after the other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensormill.base.errors import (
    ExecutionError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from tensormill.ir import IRModule
from tensormill.tir import builtin, op
from tensormill.tir import stmt as s
from tensormill.tir.definitions import match_thread_launch, view_vars
from tensormill.tir.empty_reductions import inits_of_empty_loop
from tensormill.tir.evaluate import Evaluator, Value
from tensormill.tir.expr import Buffer, BufferLoad, Call, PrimExpr, StringImm, Var
from tensormill.tir.layout import reach_of
from tensormill.tir.memory import Pointer, call_c_function
from tensormill.tir.nesting import allow_nesting
from tensormill.tir.vector_buffers import unpack_vector_buffers


def interpret(func: s.PrimFunc, *args: Any, module: IRModule | None = None) -> Any:
    """Run `func` on NumPy arrays and numbers. It writes its results in place.

    Returns the value of its `ret`, if it meets one. `module` has the functions that it calls.
    """
    _require_count(func, args)
    allow_nesting(func)
    func = unpack_vector_buffers(func)
    machine = _Machine(module)
    arrays = {}
    for param, arg in zip(func.params, args):
        if param in func.buffer_map:
            if not isinstance(arg, np.ndarray):
                raise InvalidTypeError(f"{func.buffer_map[param].name!r} must be a NumPy array")
            arrays[param] = arg
        else:
            machine.bind(param, Pointer.to_array(arg) if isinstance(arg, np.ndarray) else arg)
    for param, array in arrays.items():
        strides = [stride // array.itemsize for stride in array.strides]
        machine.infer(func.buffer_map[param], array.shape, strides, 0)
    for param, array in arrays.items():
        _require_layout(func.buffer_map[param], array, machine)
        machine.bind(param, Pointer.to_array(array))
    with np.errstate(all="ignore"):
        return machine.call(func)


# What the reference evaluation runs a function with. The debugger has something quicker.
REFERENCE_RUNNER: ContextVar[Callable[..., Any]] = ContextVar("runner", default=interpret)


def _require_count(func: s.PrimFunc, args: Sequence[Any]) -> None:
    if len(args) != len(func.params):
        raise InvalidValueError(f"expected {len(func.params)} arguments, but got {len(args)}")


def _require_layout(buffer: Buffer, array: np.ndarray, machine: _Machine) -> None:
    expected = machine.integers(buffer.shape)
    if (array.shape, array.dtype) != (expected, buffer.dtype.numpy):
        raise InvalidValueError(f"{buffer.name!r} must be {buffer.dtype} of shape {expected}")
    if not buffer.strides and not array.flags.c_contiguous:
        raise InvalidValueError(f"{buffer.name!r} must be contiguous")
    strides = machine.integers(buffer.strides)
    for size, wanted, given in zip(array.shape, strides, array.strides):
        if array.size and size > 1 and (given < 0 or given != wanted * array.itemsize):
            raise InvalidValueError(f"{buffer.name!r} must have strides {strides}, none negative")


class _Return(Exception):
    """Carries the value of a `ret` out of its function."""


class _Machine:
    """One call of one function."""

    def __init__(self, module: IRModule | None) -> None:
        self.module = module
        self.variables: dict[Var, Value] = {}
        self._views: dict[Buffer, Callable[[], np.ndarray]] = {}  # each fails only when it is used
        self._inits_of = functools.cache(inits_of_empty_loop)

    def call(self, func: s.PrimFunc) -> Value:
        for param, buffer in func.buffer_map.items():
            self.bind(buffer.data, self.variables[param])
            self._declare(buffer)
        try:
            self.run(func.body)
        except _Return as result:
            return result.args[0]
        return None

    def bind(self, var: Var, value: Any) -> None:
        is_number = not isinstance(value, Pointer | str)
        self.variables[var] = np.asarray(value, var.dtype.numpy)[()] if is_number else value

    def infer(
        self, buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> None:
        """Give values to the variables in the fields of `buffer` that have none."""
        pairs = [
            *zip(buffer.shape, shape),
            *zip(buffer.strides, strides),
            (buffer.elem_offset, offset),
        ]
        for field, number in pairs:
            if isinstance(field, Var) and field not in self.variables:
                self.bind(field, number)

    def value(self, expr: PrimExpr) -> Value:
        return _Evaluator(self.variables, self)(expr)

    def integers(self, exprs: Sequence[PrimExpr]) -> tuple[int, ...]:
        return tuple(int(self.value(expr)) for expr in exprs)

    def __call__(self, buffer: Buffer) -> np.ndarray:
        """The contents of a buffer."""
        return (self._views.get(buffer) or self._locate(buffer))()

    def _locate(self, buffer: Buffer) -> Callable[[], np.ndarray]:
        shape = [max(extent, 0) for extent in self.integers(buffer.shape)]
        offset = 0 if buffer.elem_offset is None else int(self.value(buffer.elem_offset))
        start = self.value(buffer.data) + offset * buffer.dtype.itemsize
        return functools.partial(start.view, buffer, shape, self.integers(buffer.strides))

    def _declare(self, buffer: Buffer) -> None:
        self._views[buffer] = _once(self._locate(buffer))

    def _allocate(self, buffer: Buffer) -> None:
        is_empty = any(extent <= 0 for extent in self.integers(buffer.shape))
        count = 0 if is_empty else int(self.value(reach_of(buffer)))
        self.bind(buffer.data, Pointer.to_junk(count, buffer.dtype))

    def run(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.BufferStore():
                self._store(stmt)
            case s.For():
                self._loop(stmt)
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
            case s.While():
                while self.value(stmt.condition):
                    self.run(stmt.body)
            case s.LetStmt():
                self.bind(stmt.var, self.value(stmt.value))
                self.run(stmt.body)
            case s.Allocate():
                extents = stmt.extents if self.value(stmt.condition) else (op.const(0),)
                self._allocate(Buffer(stmt.buffer_var, stmt.dtype, extents))
                self.run(stmt.body)
            case s.DeclBuffer():
                self._declare(stmt.buffer)
                self.run(stmt.body)
            case s.AttrStmt():
                self.run(match_thread_launch(stmt) or stmt.body)
            case s.AssertStmt():
                _Evaluator(self.variables, self).check(stmt.condition, stmt.message, stmt.shown)
                self.run(stmt.body or s.NO_OP)
            case s.Evaluate():
                self.value(stmt.value)
            case _:
                raise UnsupportedError(f"cannot run a {type(stmt).__name__}", at=stmt.span)

    def _loop(self, loop: s.For) -> None:
        first, count = self.integers((loop.min, loop.extent))
        step = 1 if loop.step is None else int(self.value(loop.step))
        if step <= 0:
            raise ExecutionError(s.BAD_STEP.format(step), at=loop.span)
        if count <= 0:
            self.run(self._inits_of(loop))
        for index in range(first, first + count, step):
            self.bind(loop.loop_var, index)
            self.run(loop.body)

    def _run_block(self, realize: s.BlockRealize) -> None:
        block = realize.block
        for var, value in realize.bindings.items():
            self.bind(var, self.value(value))
        for buffer in block.alloc_buffers:
            self._allocate(buffer)
            self._declare(buffer)
        new = {
            var for view in block.match_buffers for var in view_vars(view)
        } - self.variables.keys()
        for view in block.match_buffers:
            self._match(view)
        reductions = (axis for axis in block.iter_vars if axis.is_reduction)
        if block.init and all(self.value(axis.var == axis.dom.min) for axis in reductions):
            self.run(block.init)
        self.run(block.body)
        for var in new:
            del self.variables[var]

    def _match(self, view: s.MatchBufferRegion) -> None:
        buffer, source = view.buffer, view.source.buffer
        whole, dropped = self(source), len(source.shape) - len(buffer.shape)
        starts = self.integers([part.min for part in view.source.region])
        extents = self.integers([part.extent for part in view.source.region])
        mismatch = f"{buffer.name!r} cannot match this part of {source.name!r}"
        window: Any = (*(slice(a, a + n) for a, n in zip(starts, extents)), ...)
        part = whole[window]
        if part.shape != extents or min(starts, default=0) < 0:
            raise ExecutionError(f"{mismatch}: it is out of bounds", at=view.span)
        size, origin = whole.itemsize, self.value(source.data)
        start = origin.toward(part) if part.size else origin
        strides = [stride // size for stride in whole.strides[dropped:]]
        self.infer(buffer, extents[dropped:], strides, (start.offset - origin.offset) // size)
        if (1,) * dropped + self.integers(buffer.shape) != extents:
            raise ExecutionError(f"{mismatch}: its shape is {extents}", at=view.span)
        offset = 0 if buffer.elem_offset is None else int(self.value(buffer.elem_offset))
        self.bind(buffer.data, start + -offset * size)
        self._views[buffer] = lambda: part.squeeze(tuple(range(dropped)))

    def _store(self, store: s.BufferStore) -> None:
        evaluator: Evaluator = _Evaluator(self.variables, self)
        if store.predicate is not None:
            evaluator = evaluator.where(evaluator(store.predicate))
        value, position = evaluator(store.value), evaluator.position(store.buffer, store.indices)
        if store.predicate is not None:
            active, value, *lanes = np.broadcast_arrays(evaluator.mask, value, *position)
            value, position = value[active], tuple(index[active] for index in lanes)
        self(store.buffer)[position] = value

    def call_function(self, name: str, args: Sequence[Value]) -> Value:
        if self.module is None or name not in self.module:
            raise UnsupportedError(f"cannot call {name!r}", hint="give interpret its module")
        allow_nesting(self.module[name])
        func, callee = unpack_vector_buffers(self.module[name]), _Machine(self.module)
        _require_count(func, args)
        for param, arg in zip(func.params, args):
            callee.bind(param, arg)
        return callee.call(func)


def _once(make: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
    made: list[np.ndarray] = []

    def get() -> np.ndarray:
        if not made:
            made.append(make())
        return made[0]

    return get


class _Evaluator(Evaluator):
    """Adds what needs a machine: addresses and calls."""

    array_of: _Machine

    def _arguments(self, args: Sequence[PrimExpr]) -> list[Value]:
        return [arg.value if isinstance(arg, StringImm) else self(arg) for arg in args]

    def _call(self, call: Call) -> Value:
        match call.op, call.args:
            case builtin.RET, (result,):
                raise _Return(self(result))
            case builtin.BYTE_OFFSET, (address, distance):
                return self(address) + int(self(distance))
            case builtin.ACCESS_PTR, (element, address, offset, *_):
                return self(address) + int(self(offset)) * element.dtype.itemsize
            case builtin.ADDRESS_OF, (BufferLoad(buffer=buffer, indices=indices),):
                array = self.array_of(buffer)
                steps = (int(np.ravel(self(i))[0]) * n for i, n in zip(indices, array.strides))
                start = self(buffer.data)
                return start.toward(array) + sum(steps) if array.size else start
            case builtin.IS_NULL, (address,):
                return np.bool_(not isinstance(self(address), Pointer))
            case builtin.CALL_FUNCTION, (StringImm(name), *args):
                result = self.array_of.call_function(name, self._arguments(args))
                return np.int32(0) if result is None else result
            case builtin.CALL_EXTERN | builtin.CALL_PURE_EXTERN, (StringImm(name), *args):
                if name in (self.array_of.module or ()):
                    return self._call(call.replace(op=builtin.CALL_FUNCTION))
                return call_c_function(name, call.dtype, self._arguments(args))
        return super()._call(call)
