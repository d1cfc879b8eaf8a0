"""Lowered expressions as C. A value is one `Code` for each lane; effects become statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tensormill import tir
from tensormill.base.dtype import BOOL, HANDLE, INT64, DataType
from tensormill.base.errors import UnsupportedError, located
from tensormill.codegen.c import intrinsics
from tensormill.codegen.c.arithmetic import ArithmeticWriter, infix, negated
from tensormill.codegen.c.names import string_literal
from tensormill.codegen.c.writer import Binding, Code, ModuleWriter, converted
from tensormill.ir import walk
from tensormill.tir import PrimExpr, op

Lanes = list[Code]


class ExpressionWriter(ArithmeticWriter):
    offset_types: tuple[DataType, ...] = (INT64,)  # those that can hold every term of an offset

    def __init__(self, module: ModuleWriter, callees: Iterable[str]) -> None:
        super().__init__(module, callees)
        self.variables: dict[tir.Var, Lanes] = {}
        self.arrays: dict[tir.Var, tuple[Code, DataType]] = {}  # the handles that have a type
        self.element_types: dict[tir.Var, DataType] = {}
        self.discarded: PrimExpr | None = None  # evaluated only for its effect
        self._computed: dict[PrimExpr, Lanes] = {}
        self._uses: Counter[object] = Counter()
        self._writes_memory = False

    def begin(self, *roots: PrimExpr | None) -> None:
        """Start on a statement that evaluates `roots`. Earlier values may be stale."""
        present = [root for root in roots if root is not None]
        parts = dict.fromkeys(part for root in present for part in walk(root, PrimExpr))
        self._computed, self.discarded = {}, None
        self._uses = Counter([*present, *(child for part in parts for child in part.children())])
        self._writes_memory = any(
            isinstance(part, tir.Call) and part.op in intrinsics.WRITING for part in parts
        )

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
                known = self._compute(expr)
                if self._uses[expr] > 1 and not isinstance(expr, tir.Var):
                    known = [self.pinned(expr.dtype, code) for code in known]
            self._computed[expr] = known
        return known

    def value(self, expr: PrimExpr) -> Code:
        if expr.dtype.lanes > 1:
            raise UnsupportedError(f"{self.dialect.name} needs a scalar here", at=expr.span)
        return self.lanes(expr)[0]

    def columns(self, exprs: Sequence[PrimExpr]) -> list[tuple[Code, ...]]:
        """For each lane, its part of every one of `exprs`. A scalar serves all lanes."""
        count = max(expr.dtype.lanes for expr in exprs)
        rows = [
            self.lanes(e) if e.dtype.lanes == count else self._repeated(e, count) for e in exprs
        ]
        return list(zip(*rows, strict=True))

    def _repeated(self, expr: PrimExpr, count: int) -> Lanes:
        return [self.pinned(expr.dtype, self.value(expr))] * count

    def read(self, dtype: DataType, code: Code) -> Code:
        """Something in memory, as it is before any later effect of this statement."""
        return self.pinned(dtype, code) if self._writes_memory else code

    def _compute(self, expr: PrimExpr) -> Lanes:
        dtype = expr.dtype.scalar
        match expr:
            case tir.Var() if expr in self.variables:
                return self.variables[expr]
            case tir.IntImm() | tir.FloatImm():
                return [self.constant(dtype, expr.value)]
            case tir.StringImm():
                return [Code(f"(void*){string_literal(expr.value)}", Binding.PREFIX)]
            case tir.BinaryOp():
                kind, operands = type(expr), self.columns([expr.a, expr.b])
                results = [self.binary(kind, expr.a.dtype.scalar, a, b) for a, b in operands]
                if None not in results:
                    return [code for code in results if code is not None]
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
                return [negated(code) for code in self.lanes(expr.a)]
            case tir.Select():
                parts = self.columns([expr.condition, expr.true_value, expr.false_value])
                return [self.choose(dtype, *lane) for lane in parts]
            case tir.Let():
                value, before = self.lanes(expr.value), dict(self._computed)
                if expr.var in self.variables:  # what was computed with it is stale inside
                    self._computed = {}
                with self.bound(expr.var, value):
                    result = self.lanes(expr.body)
                self._computed = before
                return result
            case tir.Call():
                return self._call(expr)
        raise UnsupportedError(f"the {self.dialect.name} back end cannot emit {expr}")

    def _call(self, call: tir.Call) -> Lanes:
        return intrinsics.emit(self, call)

    def _ramp(self, ramp: tir.Ramp) -> Lanes:
        dtype = ramp.dtype.scalar
        codes, stride = self._repeated(ramp.base, 1), self._repeated(ramp.stride, 1)[0]
        for lane in range(1, ramp.lanes):
            step = self.binary(tir.Mul, dtype, stride, self.cast_constant(lane, dtype))
            assert step is not None
            if step.bounds is not None and step.bounds[0] == step.bounds[1]:
                step = self.constant(dtype, step.bounds[0])
            element = self.binary(tir.Add, dtype, codes[0], step)
            assert element is not None
            codes.append(element)
        return codes

    def cast_constant(self, number: int, dtype: DataType) -> Code:
        if dtype.is_float or number <= dtype.limits[1]:
            return self.constant(dtype, number)
        return self.cast(self.constant(INT64, number), INT64, dtype)

    @contextmanager
    def bound(self, var: tir.Var, value: Lanes) -> Iterator[None]:
        """Give `var` a name and a value. A handle gets the type of the elements behind it."""
        outer = self.variables.pop(var, None), self.arrays.pop(var, None)
        if var in self.element_types:
            element = self.element_types[var]
            pointer = self.pointer_type(var, element)
            self.name_array(
                var, self.define(var.name, pointer, converted(pointer, value[0])), element
            )
        elif all(code.binding is Binding.LITERAL for code in value):
            self.variables[var] = value
        else:
            type_name = self.dialect.type_of(var.dtype)
            self.variables[var] = [self.define(var.name, type_name, code) for code in value]
        yield
        del self.variables[var]
        self.arrays.pop(var, None)
        if outer[0] is not None:
            self.variables[var] = outer[0]
        if outer[1] is not None:
            self.arrays[var] = outer[1]

    def name_array(self, var: tir.Var, name: Code, element: DataType) -> None:
        self.arrays[var] = name, element.scalar
        self.variables[var] = [converted(self.dialect.type_of(HANDLE), name)]

    def pointer_type(self, data: tir.Var, element: DataType) -> str:
        return f"{self.dialect.type_of(element, in_memory=True)}*"

    def array(self, buffer: tir.Buffer) -> Code:
        """The address of the first element."""
        base, element = self.arrays.get(buffer.data) or (self.value(buffer.data), None)
        if element is buffer.dtype:
            return base
        return converted(self.pointer_type(buffer.data, buffer.dtype), base)

    def elements(self, access: tir.BufferLoad | tir.BufferStore) -> Lanes:
        """The place in memory of each lane."""
        if len(access.indices) != 1:
            raise UnsupportedError("tir.FlattenBuffer must run first", at=access.span)
        (index,), base = access.indices, self.array(access.buffer)
        offsets = self.lanes(index) if index.dtype.lanes > 1 else [self.offset(index)]
        return [Code(f"{base.within(Binding.POSTFIX)}[{at}]", Binding.POSTFIX) for at in offsets]

    def offset(self, index: PrimExpr) -> Code:
        """An offset that is used lies inside its buffer, so its terms need no wrapping."""
        is_own = self._uses[index] <= 1 and index.dtype in self.offset_types
        if not (is_own and isinstance(index, tir.Add | tir.Sub | tir.Mul)):
            return self.value(index)
        a, b = self.offset(index.a), self.offset(index.b)
        code = self.binary(type(index), index.dtype, a, b, is_offset=True)
        assert code is not None
        return code

    def mask(self, access: tir.BufferLoad | tir.BufferStore, count: int) -> list[Code | None]:
        if access.predicate is None:
            return [None] * count
        conditions = self.lanes(access.predicate)
        return [code for code in conditions for _ in range(count // len(conditions))]

    def _load(self, load: tir.BufferLoad) -> Lanes:
        dtype, places, codes = load.dtype.scalar, self.elements(load), []
        for place, condition in zip(places, self.mask(load, len(places)), strict=True):
            code = infix(place, "!=", Code("0")) if dtype is BOOL else place
            if condition is not None:
                code = self.choose(dtype, condition, code, self.constant(dtype, 0))
            codes.append(self.read(dtype, code))
        return codes

    def check(self, condition: PrimExpr, message: str, shown: Sequence[PrimExpr]) -> None:
        for lane, holds in enumerate(self.lanes(condition)):
            with self.conditionally() as lines:
                values = [self.lanes(value)[lane % value.dtype.lanes] for value in shown]
                casts = [self.cast(v, e.dtype.scalar, INT64) for v, e in zip(values, shown)]
                self.do(self.failure(message, *casts))
            self.block(f"if ({negated(holds)})", lines)
