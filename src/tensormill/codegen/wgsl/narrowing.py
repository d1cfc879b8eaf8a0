"""Do in 32 bits whatever comes out the same there, since WGSL's 64-bit integers are pairs of words.

    if int64(i) < m: A[int64(i) * n] = 0     ->     if i < int32(m): A[i * int32(n)] = 0

An index needs only the low word of a sum or a product. A comparison or a division needs operands
that fit. If that depends on the launch it may be assumed, and the driver then checks it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT32, DataType
from tensormill.codegen.wgsl.ranges import Range, above_both, combined, either
from tensormill.ir import Node
from tensormill.lowering.gpu.device_function import THREADS
from tensormill.runtime.gpu.webgpu_abi import NARROW_LIMIT, Polynomial
from tensormill.tir import Call, PrimExpr, PrimFunc, Stmt, Var, builtin, op

_BITWISE = (builtin.BITWISE_AND, builtin.BITWISE_OR, builtin.BITWISE_XOR)
_LIKELY = 1 << 24  # a bound above this when all sizes are 1 would send most launches the slow way


def narrowed(func: PrimFunc, may_assume: bool) -> tuple[Stmt, Polynomial]:
    """The body, and what it assumes to be below `NARROW_LIMIT`."""
    narrower = _Narrower(func, may_assume)
    return narrower.exact(func.body), narrower.assumed


def _is_wide(expr: PrimExpr) -> bool:
    return expr.dtype.is_integer and expr.dtype.bits == 64


def _as(dtype: str, value: PrimExpr) -> PrimExpr:
    return value if value.dtype.scalar == dtype else tir.Cast(DataType(dtype), value)


class _Narrower:
    def __init__(self, func: PrimFunc, may_assume: bool) -> None:
        self.assumed: Polynomial = {}
        self._may_assume = may_assume
        self._threads = [int(count) for count in func.attrs[THREADS]]
        self._variables: dict[Var, Range] = {}
        self._renamed: dict[Var, Var] = {}
        self._forget()
        scalars = [var for var in func.params if var not in func.buffer_map]
        for number, var in enumerate(scalars, 3):
            if _is_wide(var) and may_assume:
                self._variables[var] = Range(0, NARROW_LIMIT - 1, {(number,): 1})
                self.assumed = {**self.assumed, (number,): 1}
            elif var.dtype.is_integer:
                self._variables[var] = Range(*var.dtype.limits, {(number,): 1})

    def _forget(self) -> None:
        self._ranges: dict[PrimExpr, Range] = {}
        self._exact: dict[Node, Node] = {}
        self._low: dict[PrimExpr, PrimExpr] = {}

    @contextmanager
    def _binding(self, var: Var, values: Range | None, is_narrow: bool) -> Iterator[Var]:
        outer = self._variables, self._renamed, self._ranges, self._exact, self._low
        self._variables = {**self._variables, var: values} if values else self._variables
        self._renamed = {old: new for old, new in self._renamed.items() if old is not var}
        if is_narrow:
            self._renamed[var] = Var(var.name, INT32.with_lanes(var.dtype.lanes))
        self._forget()
        yield self._renamed.get(var, var)
        self._variables, self._renamed, self._ranges, self._exact, self._low = outer

    def range(self, expr: PrimExpr) -> Range:
        if expr not in self._ranges:
            found = self._range(expr) or Range(*expr.dtype.limits)
            self._ranges[expr] = found.held_in(expr.dtype)
        return self._ranges[expr]

    def _range(self, expr: PrimExpr) -> Range | None:
        match expr:
            case tir.IntImm():
                return Range(expr.value, expr.value)
            case Var():
                return self._variables.get(expr)
            case tir.Cast(value=value) | tir.Broadcast(value=value) if not value.dtype.is_float:
                return self.range(value)
            case tir.Ramp():
                last = Range(0, expr.lanes - 1).held_in(INT32)
                steps = combined(tir.Mul, self.range(expr.stride), last)
                return steps and combined(tir.Add, self.range(expr.base), steps)
            case tir.BinaryOp() if expr.dtype.is_integer:
                return combined(type(expr), self.range(expr.a), self.range(expr.b))
            case tir.Select() | Call(op=builtin.IF_THEN_ELSE):
                _, a, b = _operands(expr)
                return either(self.range(a), self.range(b))
            case Call(op=builtin.THREAD_INDEX, args=(tir.StringImm(value=tag),)):
                axis = "xyz".index(tag[-1])
                if tag.startswith("thread"):
                    return Range(0, self._threads[axis] - 1)
                return Range(0, 1 << 16 if axis else NARROW_LIMIT - 1, {(axis,): 1})
        return None

    def _fit(self, *values: PrimExpr | Range) -> bool:
        """Whether all of these are int32 values, if need be by assumption."""
        assumed: Polynomial | None = self.assumed
        for value in values:
            found = value if isinstance(value, Range) else self.range(value)
            if not found.is_within(INT32):
                if not self._may_assume or found.size is None or sum(found.size.values()) > _LIKELY:
                    return False
                assumed = above_both(assumed, found.size)
        self.assumed = assumed or {}
        return True

    def exact(self, old: Any) -> Any:
        """The same statement, or the same value in the same dtype."""
        if not isinstance(old, Stmt | PrimExpr):
            return old
        if old not in self._exact:
            self._exact[old] = self._rewritten(old)
        return self._exact[old]

    def _rewritten(self, old: Any) -> Any:
        match old:
            case Var() if old in self._renamed:
                return tir.Cast(old.dtype, self._renamed[old])
            case tir.BufferLoad() | tir.BufferStore():
                indices = [self.low(index) for index in old.indices]
                rest = {"value": self.exact(old.value)} if isinstance(old, Stmt) else {}
                return old.replace(indices=indices, predicate=self.exact(old.predicate), **rest)
            case tir.Let() | tir.LetStmt():
                is_narrow = _is_wide(old.value) and self._fit(old.value)
                value = (self.low if is_narrow else self.exact)(old.value)
                values = self.range(old.value) if old.value.dtype.is_integer else None
                with self._binding(old.var, values, is_narrow) as var:
                    return old.replace(var=var, value=value, body=self.exact(old.body))
            case tir.For():
                return self._loop(old)
            case tir.Comparison() if _is_wide(old.a) and self._fit(old.a, old.b):
                return old.map_children(self.low)
            case tir.Cast() if _is_wide(old.value):
                is_cut = old.dtype.is_integer and old.dtype.bits < 64
                if is_cut or self._fit(old.value):
                    return _as(old.dtype.scalar, self.low(old.value))
            case tir.BinaryOp() if _is_wide(old) and self._fit(old, old.a, old.b):
                return tir.Cast(old.dtype, self.low(old))
        return old.map_children(self.exact)

    def _loop(self, loop: tir.For) -> Stmt:
        first, extent, dtype = self.range(loop.min), self.range(loop.extent), loop.loop_var.dtype
        values = combined(tir.Add, first, Range(0, max(extent.high - 1, 0), extent.size))
        assert values is not None
        is_narrow = _is_wide(loop.loop_var) and self._fit(values, extent)
        start, count = map(self.low if is_narrow else self.exact, (loop.min, loop.extent))
        with self._binding(loop.loop_var, values.held_in(dtype), is_narrow) as var:
            return loop.replace(loop_var=var, min=start, extent=count, body=self.exact(loop.body))

    def low(self, expr: PrimExpr) -> PrimExpr:
        """An integer cast to int32."""
        if not _is_wide(expr):
            return _as(INT32, self.exact(expr))
        if expr not in self._low:
            self._low[expr] = self._low_word(expr)
        return self._low[expr]

    def _low_word(self, expr: PrimExpr) -> PrimExpr:
        dtype = INT32.with_lanes(expr.dtype.lanes)
        match expr:
            case tir.IntImm():
                return op.wrapped(expr.value, INT32)
            case Var() if expr in self._renamed:
                return self._renamed[expr]
            case tir.Add() | tir.Sub() | tir.Mul() | tir.Ramp() | tir.Broadcast():
                return expr.map_children(self.low)
            case Call() if expr.op in _BITWISE:
                return expr.replace(dtype=dtype, args=[self.low(arg) for arg in expr.args])
            case tir.Cast() if not expr.value.dtype.is_float:
                return self.low(expr.value)
            case tir.Select():
                condition, a, b = _operands(expr)
                return tir.Select(self.exact(condition), self.low(a), self.low(b))
            case Call(op=builtin.IF_THEN_ELSE, args=(condition, a, b)):
                sides = self.exact(condition), self.low(a), self.low(b)
                return expr.replace(dtype=dtype, args=sides)
            case tir.BinaryOp() if self._fit(expr.a, expr.b):
                is_unsigned = min(self.range(expr.a).low, self.range(expr.b).low) >= 0
                work = "uint32" if is_unsigned and isinstance(expr, tir.Div | tir.Mod) else "int32"
                return _as(INT32, expr.map_children(lambda side: _as(work, self.low(side))))
        return tir.Cast(dtype, self.exact(expr))


def _operands(expr: PrimExpr) -> list[PrimExpr]:
    return [child for child in expr.children() if isinstance(child, PrimExpr)]
