"""Lowered expressions as LLVM instructions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensormill import tir
from tensormill.base.dtype import BOOL, INT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.llvm import intrinsics, workarounds
from tensormill.codegen.llvm.saturation import saturated
from tensormill.codegen.llvm.strided import Strided
from tensormill.codegen.llvm.writer import (
    FunctionWriter,
    ModuleWriter,
    Value,
    constant,
    suffix_of,
    type_of,
)
from tensormill.ir import walk
from tensormill.tir import PrimExpr, op

# For floats, signed integers, and unsigned integers or bools.
_INSTRUCTIONS: dict[type, tuple[str, str, str]] = {
    tir.Add: ("fadd", "add", "add"),
    tir.Sub: ("fsub", "sub", "sub"),
    tir.Mul: ("fmul", "mul", "mul"),
    tir.Div: ("fdiv", "sdiv", "udiv"),
    tir.Mod: ("frem", "srem", "urem"),
    tir.And: ("", "and", "and"),
    tir.Or: ("", "or", "or"),
    tir.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    tir.NE: ("fcmp une", "icmp ne", "icmp ne"),
    tir.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    tir.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    tir.GT: ("fcmp ogt", "icmp sgt", "icmp ugt"),
    tir.GE: ("fcmp oge", "icmp sge", "icmp uge"),
    tir.Min: ("", "icmp slt", "icmp ult"),
    tir.Max: ("", "icmp sgt", "icmp ugt"),
}
_FLOAT_TYPES = ("float", "double", "float>", "double>")
_MAY_FAIL = (tir.BufferLoad, tir.Call)


class ExpressionWriter(FunctionWriter):
    def __init__(self, module: ModuleWriter) -> None:
        super().__init__(module)
        self.variables: dict[tir.Var, Value] = {}
        self.worker: Value | None = None  # set inside a parallel loop
        self._computed: dict[PrimExpr, Value] = {}

    def forget(self) -> None:
        """Values so far may be stale, or lie in a block that does not always run."""
        self._computed = {}

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        before = dict(self._computed)
        yield
        self._computed = before

    def value(self, expr: PrimExpr) -> Value:
        known = self._computed.get(expr)
        if known is None:
            known = self._computed[expr] = self._compute(expr)
        return known

    def _compute(self, expr: PrimExpr) -> Value:
        match expr:
            case tir.Var() if expr in self.variables:
                return self.variables[expr]
            case tir.IntImm() | tir.FloatImm():
                return constant(expr.dtype, expr.value)
            case tir.StringImm():
                return self.module.string(expr.value)
            case tir.BinaryOp() if type(expr) in _INSTRUCTIONS:
                return self._binary(expr)
            case tir.BufferLoad():
                return self._load(expr)
            case tir.Broadcast(value=tir.IntImm(value=number) | tir.FloatImm(value=number)):
                return constant(expr.dtype, number)
            case tir.Broadcast():
                return self._splat(self.value(expr.value), expr.lanes)
            case tir.Ramp():
                return self._ramp(expr)
            case tir.Cast():
                return self._cast(self.value(expr.value), expr.value.dtype, expr.dtype)
            case tir.Not():
                return self._instruction("xor", self.value(expr.a), constant(expr.dtype, 1))
            case tir.Select():
                return self.select(
                    *map(self.value, (expr.condition, expr.true_value, expr.false_value))
                )
            case tir.Shuffle():
                return self._shuffle(expr)
            case tir.Let():
                return self._let(expr)
            case tir.Call():
                return intrinsics.emit(self, expr)
        raise UnsupportedError(f"the LLVM back end cannot emit {expr}", at=expr.span)

    def _let(self, let: tir.Let) -> Value:
        value, variables = self.value(let.value), self.variables
        with self.conditionally():  # another Let may bind the same variable
            if let.var in variables:
                self.forget()
            self.variables = {**variables, let.var: value}
            result = self.value(let.body)
        self.variables = variables
        return result

    def _shuffle(self, shuffle: tir.Shuffle) -> Value:
        """Unless it takes two vectors of one type, lane by lane, which LLVM puts together."""
        first, *others = shuffle.vectors
        is_pair = [first.dtype] == [each.dtype for each in others] and shuffle.dtype == first.dtype
        if is_pair and first.dtype.lanes > 1:
            a, b = map(self.value, shuffle.vectors)
            return self.shuffle(a, b, [op.const_int(index) or 0 for index in shuffle.indices])
        places = [(v, lane) for v in shuffle.vectors for lane in range(v.dtype.lanes)]
        lanes = [
            self.lane(self.value(vector), lane) if vector.dtype.lanes > 1 else self.value(vector)
            for vector, lane in (places[op.const_int(index) or 0] for index in shuffle.indices)
        ]
        return lanes[0] if len(lanes) == 1 else self.vector(lanes)

    def _instruction(self, name: str, a: Value, b: Value, result_type: str | None = None) -> Value:
        return self.compute(result_type or a.type, f"{name} {a}, {b.name}")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if self.module.architecture == "hexagon" and a.type.endswith(_FLOAT_TYPES):
            condition = workarounds.opaque_condition(self, condition)
        return self.compute(a.type, f"select {condition}, {a}, {b}")

    def _binary(self, expr: tir.BinaryOp) -> Value:
        dtype, a, b = expr.a.dtype, self.value(expr.a), self.value(expr.b)
        name = _INSTRUCTIONS[type(expr)][0 if dtype.is_float else 1 if dtype.is_signed else 2]
        if not name:
            raise UnsupportedError(f"the LLVM back end cannot emit {expr}", at=expr.span)
        if isinstance(expr, tir.Add) and dtype.is_bool:
            name = "or"
        if isinstance(expr, tir.Div | tir.Mod) and not dtype.is_float:
            return self._divide(name, dtype, a, b)
        if "cmp" not in name:
            return self._instruction(name, a, b)
        verdict = self._instruction(name, a, b, type_of(BOOL.with_lanes(dtype.lanes)))
        return self.select(verdict, a, b) if isinstance(expr, tir.Min | tir.Max) else verdict

    def _divide(self, name: str, dtype: DataType, a: Value, b: Value) -> Value:
        """The machine traps on a divisor of 0, and on the least value over -1. This does not."""
        mask, one = type_of(BOOL.with_lanes(dtype.lanes)), constant(dtype, 1)
        is_zero = self._instruction("icmp eq", b, constant(dtype, 0), mask)
        a, b = self.select(is_zero, constant(dtype, 0), a), self.select(is_zero, one, b)
        if dtype.is_signed:
            is_minus_one = self._instruction("icmp eq", b, constant(dtype, -1), mask)
            a = self.select(is_minus_one, self._instruction("sub", constant(dtype, 0), a), a)
            b = self.select(is_minus_one, one, b)
        return self._instruction(name, a, b)

    def _cast(self, value: Value, source: DataType, dtype: DataType) -> Value:
        if dtype.is_bool:
            name = "fcmp une" if source.is_float else "icmp ne"
            return self._instruction(name, value, constant(source, 0), type_of(dtype))
        if source.is_float and not dtype.is_float:
            return saturated(self, value, source, dtype)
        if source.is_float:
            name = "fpext" if dtype.bits > source.bits else "fptrunc"
        elif dtype.is_float:
            name = "sitofp" if source.is_signed else "uitofp"
        elif source.is_bool or dtype.bits > source.bits:
            name = "sext" if source.is_signed else "zext"
        else:
            name = "trunc"
        return self.convert(name, value, type_of(dtype))

    def convert(self, name: str, value: Value, to: str) -> Value:
        return value if value.type == to else self.compute(to, f"{name} {value} to {to}")

    def _splat(self, scalar: Value, lanes: int) -> Value:
        vector = f"<{lanes} x {scalar.type}>"
        first = self.compute(vector, f"insertelement {vector} poison, {scalar}, i32 0")
        return self.compute(
            vector, f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )

    def _ramp(self, ramp: tir.Ramp) -> Value:
        base, stride = (
            self._splat(self.value(part), ramp.lanes) for part in (ramp.base, ramp.stride)
        )
        lanes = ", ".join(str(constant(ramp.dtype.scalar, lane)) for lane in range(ramp.lanes))
        return self._instruction(
            "add", base, self._instruction("mul", stride, Value(base.type, f"<{lanes}>"))
        )

    def address(self, access: tir.BufferLoad | tir.BufferStore) -> Value:
        """One address if the lanes are adjacent, and otherwise a vector of addresses."""
        if len(access.indices) != 1:
            raise UnsupportedError("tir.FlattenBuffer must run first", at=access.span)
        (index,) = access.indices
        if isinstance(index, tir.Ramp) and op.is_const(index.stride, 1):
            index = index.base
        return self._element(access.buffer, index)

    def _element(self, buffer: tir.Buffer, index: PrimExpr) -> Value:
        element, lanes = type_of(buffer.dtype, in_memory=True), index.dtype.lanes
        place = f"{element}, {self.value(buffer.data)}, {self.value(op.cast(index, INT64))}"
        return self.compute("ptr" if lanes == 1 else f"<{lanes} x ptr>", f"getelementptr {place}")

    def _masking(
        self, access: tir.BufferLoad | tir.BufferStore, dtype: DataType, address: Value
    ) -> tuple[str, Value, Value]:
        """For a masked intrinsic: its name's suffix, the aligned address, and the mask."""
        pointers = "p0" if address.type == "ptr" else f"v{dtype.lanes}p0"
        aligned = Value(f"{address.type} align {dtype.scalar.itemsize}", address.name)
        everywhere = constant(BOOL.with_lanes(dtype.lanes), 1)
        mask = everywhere if access.predicate is None else self.value(access.predicate)
        return f"{suffix_of(dtype)}.{pointers}", aligned, mask

    def _strided(self, access: tir.BufferLoad | tir.BufferStore) -> Strided | None:
        match access.indices:
            case (tir.Ramp(base, stride, lanes),) if access.predicate is None:
                if not op.is_const(stride, 1) and access.buffer.dtype.lanes == 1:
                    first, step = self._element(access.buffer, base), self.value(op.int64(stride))
                    return Strided(self, first, step, access.buffer.dtype.with_lanes(lanes))
        return None

    def _load(self, load: tir.BufferLoad) -> Value:
        dtype, stored = load.dtype, type_of(load.dtype, in_memory=True)
        zero = Value(stored, "zeroinitializer")
        if strided := self._strided(load):
            value = strided.load()
        elif (address := self.address(load)).type == "ptr" and load.predicate is None:
            value = self.compute(stored, f"load {stored}, {address}, align {dtype.scalar.itemsize}")
        elif workarounds.is_mask_too_wide(self, load):
            value = workarounds.masked_load(self, load, address)
        elif address.type == "ptr" and workarounds.spans_registers(self, load):
            value = workarounds.load_by_registers(self, load, address)
        else:
            suffix, aligned, mask = self._masking(load, dtype, address)
            kind = "load" if address.type == "ptr" else "gather"
            value = self.call(stored, f"llvm.masked.{kind}.{suffix}", aligned, mask, zero)
        return self._instruction("icmp ne", value, zero, type_of(dtype)) if dtype.is_bool else value

    def padded_load(self, is_inside: PrimExpr, load: PrimExpr, filler: PrimExpr) -> Value | None:
        """A vector of floats or else a constant, by choosing the address and not by a branch."""
        match load, filler:
            case tir.BufferLoad(indices=(tir.Ramp(base, step),), predicate=None), tir.Broadcast(
                tir.FloatImm()
            ) if op.is_const(step, 1) and not any(True for _ in walk(base, _MAY_FAIL)):
                outside = self.module.stored(self.value(filler))
                at = self.select(self.value(is_inside), self.address(load), outside)
                stored = type_of(load.dtype)
                return self.compute(
                    stored, f"load {stored}, {at}, align {load.dtype.scalar.itemsize}"
                )
        return None

    def store(self, store: tir.BufferStore) -> None:
        dtype = store.value.dtype
        value = self.convert("zext", self.value(store.value), type_of(dtype, in_memory=True))
        if strided := self._strided(store):
            strided.store(value)
        elif (address := self.address(store)).type == "ptr" and store.predicate is None:
            self.do(f"store {value}, {address}, align {dtype.scalar.itemsize}")
        elif workarounds.is_mask_too_wide(self, store):
            workarounds.masked_store(self, store, address, value)
        else:
            suffix, aligned, mask = self._masking(store, dtype, address)
            kind = "store" if address.type == "ptr" else "scatter"
            self.call("void", f"llvm.masked.{kind}.{suffix}", value, aligned, mask)

    def check(self, condition: PrimExpr, message: str, shown: tuple[PrimExpr, ...]) -> None:
        with self.failing_unless(self.value(condition)), self.conditionally():
            self.record_failure(message, *(self.value(op.int64(value)) for value in shown))
