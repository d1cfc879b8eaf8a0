"""Lowered expressions as WGSL. A value is one `Code` for each lane; effects become statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tensormill import tir
from tensormill.base.dtype import INT32
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c.writer import Binding, Code
from tensormill.codegen.wgsl import intrinsics
from tensormill.codegen.wgsl.arithmetic import constant
from tensormill.codegen.wgsl.memory import Access, MemoryWriter, Storage, aligned_bytes
from tensormill.codegen.wgsl.words import type_of
from tensormill.codegen.wgsl.writer import negated
from tensormill.ir import walk
from tensormill.tir import PrimExpr, op

Lanes = list[Code]
_LONGEST = 160  # characters of an expression, which keeps it within a parser's limit on nesting


class ExpressionWriter(MemoryWriter):
    def __init__(self, threads: Sequence[int], let_values: Mapping[tir.Var, PrimExpr]) -> None:
        super().__init__()
        self.threads = threads
        self.variables: dict[tir.Var, Lanes] = {}
        self.storages: dict[tir.Var, Storage] = {}
        self.let_values = let_values
        self._computed: dict[PrimExpr, Lanes] = {}
        self._uses: Counter[object] = Counter()

    def begin(self, *roots: PrimExpr | None) -> None:
        """Start on a statement that evaluates `roots`. Earlier values may be stale."""
        present = [root for root in roots if root is not None]
        parts = dict.fromkeys(part for root in present for part in walk(root, PrimExpr))
        self._computed = {}
        self._uses = Counter([*present, *(child for part in parts for child in part.children())])

    @contextmanager
    def conditionally(self) -> Iterator[list[str]]:
        before = dict(self._computed)
        with self.aside() as lines:
            yield lines
        self._computed = before

    def lanes(self, expr: PrimExpr) -> Lanes:
        known = self._computed.get(expr)
        if known is None:
            with located(expr.span):
                type_of(expr.dtype)
                known = self._compute(expr)
            if self._uses[expr] > 1 or len(known[0].text) > _LONGEST:
                known = [self.pinned(code) for code in known]
            self._computed[expr] = known
        return known

    def value(self, expr: PrimExpr) -> Code:
        if expr.dtype.lanes > 1:
            raise UnsupportedError("WGSL needs a scalar here", at=expr.span)
        return self.lanes(expr)[0]

    def columns(self, exprs: Sequence[PrimExpr]) -> list[tuple[Code, ...]]:
        """For each lane, its part of every one of `exprs`. A scalar serves all lanes."""
        count = max(expr.dtype.lanes for expr in exprs)
        rows = [
            self.lanes(e) if e.dtype.lanes == count else self._repeated(e, count) for e in exprs
        ]
        return list(zip(*rows, strict=True))

    def _repeated(self, expr: PrimExpr, count: int) -> Lanes:
        return [self.pinned(self.value(expr))] * count

    def _compute(self, expr: PrimExpr) -> Lanes:
        dtype = expr.dtype.scalar
        match expr:
            case tir.Var() if expr in self.variables:
                return self.variables[expr]
            case tir.IntImm() | tir.FloatImm():
                return [constant(dtype, expr.value)]
            case tir.BinaryOp():
                kind, operands = type(expr), self.columns([expr.a, expr.b])
                return [self.binary(kind, expr.a.dtype.scalar, a, b) for a, b in operands]
            case tir.BufferLoad():
                return self._load(expr)
            case tir.Broadcast():
                return self._repeated(expr.value, expr.lanes)
            case tir.Ramp():
                return self._ramp(expr)
            case tir.Shuffle():
                pool = [code for vector in expr.vectors for code in self.lanes(vector)]
                return [pool[op.const_int(index) or 0] for index in expr.indices]
            case tir.Cast():
                source = expr.value.dtype.scalar
                return [self.cast(code, source, dtype) for code in self.lanes(expr.value)]
            case tir.Not():
                return [negated(self.at_run_time(code)) for code in self.lanes(expr.a)]
            case tir.Select():
                parts = self.columns([expr.condition, expr.true_value, expr.false_value])
                return [self.choose(*lane) for lane in parts]
            case tir.Let():
                value, before = self.lanes(expr.value), dict(self._computed)
                if expr.var in self.variables:  # what was computed with it is stale inside
                    self._computed = {}
                with self.bound(expr.var, value):
                    result = self.lanes(expr.body)
                self._computed = before
                return result
            case tir.Call():
                return intrinsics.emit(self, expr)
        raise UnsupportedError(f"the WGSL back end cannot emit {expr}")

    def _ramp(self, ramp: tir.Ramp) -> Lanes:
        dtype, codes = ramp.dtype.scalar, self._repeated(ramp.base, 1)
        for lane in range(1, ramp.lanes):
            step = self.value(ramp.stride * op.wrapped(lane, dtype))
            codes.append(self.binary(tir.Add, dtype, codes[0], step))
        return codes

    @contextmanager
    def bound(self, var: tir.Var, value: Lanes) -> Iterator[None]:
        outer = self.variables.get(var)
        self.variables[var] = [
            code if code.binding <= Binding.NAME else self.define(var.name, code) for code in value
        ]
        yield
        del self.variables[var]
        if outer is not None:
            self.variables[var] = outer

    def storage_of(self, access: Access) -> Storage:
        if len(access.indices) != 1:
            raise UnsupportedError("tir.FlattenBuffer must run first", at=access.span)
        if access.buffer.data not in self.storages:
            raise UnsupportedError(f"WGSL cannot address {access.buffer.name!r}", at=access.span)
        return self.storages[access.buffer.data]

    def start_of_run(self, access: Access) -> Code | None:
        """The first index, if the access is to whole cells that hold several elements each."""
        cell, index = self.storage_of(access).cell.itemsize, access.indices[0]
        is_run = access.buffer.dtype.itemsize < cell <= aligned_bytes(access, self.let_values)
        if is_run and isinstance(index, tir.Ramp):
            return self.cast(self.value(index.base), index.base.dtype, INT32)
        return None

    def indices(self, access: Access) -> Lanes:
        """No binding is so large that an index inside it needs more than 31 bits."""
        (index,) = access.indices
        return [self.cast(code, index.dtype.scalar, INT32) for code in self.lanes(index)]

    def mask(self, access: Access, count: int) -> list[Code | None]:
        if access.predicate is None:
            return [None] * count
        conditions = self.lanes(access.predicate)
        return [code for code in conditions for _ in range(count // len(conditions))]

    def _load(self, load: tir.BufferLoad) -> Lanes:
        storage, dtype, count = self.storage_of(load), load.dtype.scalar, load.dtype.lanes
        if (start := self.start_of_run(load)) is not None:
            return self.load(storage, dtype, start, count)
        codes = []
        for index, condition in zip(self.indices(load), self.mask(load, count)):
            (code,) = self.load(storage, dtype, index)
            # WGSL makes any index harmless, so a lane that is masked off may load.
            codes.append(self.choose(condition, code, constant(dtype, 0)) if condition else code)
        return codes
