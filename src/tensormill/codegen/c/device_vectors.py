"""Vectors on a GPU: adjacent lanes move in one access, and OpenCL also computes with them whole.

A wide access must be aligned. Every array is, so that depends on the offset alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensormill import tir
from tensormill.base.dtype import INT32, INT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.codegen.c.arithmetic import infix
from tensormill.codegen.c.expressions import Lanes
from tensormill.codegen.c.gpu_dialects import GpuDialect
from tensormill.codegen.c.statements import StatementWriter
from tensormill.codegen.c.writer import Binding, Code, ModuleWriter, applied, converted
from tensormill.ir import walk
from tensormill.runtime.abi import DEVICE_ALIGNMENT
from tensormill.tir import PrimExpr, PrimFunc, builtin, op

Access = tir.BufferLoad | tir.BufferStore

# Of a thread's own arrays in OpenCL. To give one to `vload` can keep it out of registers.
LOCAL_ALIGNMENT = 32

_WIDEST = 16  # lanes
_ACCESSES: tuple[type[Access], ...] = (tir.BufferLoad, tir.BufferStore)
_LETS: tuple[type[tir.Let | tir.LetStmt], ...] = (tir.Let, tir.LetStmt)
_FLOAT_OPERATORS: dict[type, str] = {tir.Add: "+", tir.Sub: "-", tir.Mul: "*", tir.Div: "/"}
_VECTOR = """\
template <typename T, int lanes>
struct alignas(sizeof(T) * lanes) tm_vector {
  T lane[lanes];
};"""


class VectorWriter(StatementWriter):
    dialect: GpuDialect
    offset_types = (INT32, INT64)

    def __init__(self, module: ModuleWriter, func: PrimFunc) -> None:
        super().__init__(module, func)
        self.scopes: dict[tir.Var, str] = {}  # of the arrays that are not local
        self.constant_arrays: set[tir.Var] = set()
        accesses = walk(func.body, _ACCESSES)
        self.vector_arrays = {x.buffer.data for x in accesses if x.indices[0].dtype.lanes > 1}
        self._bindings: dict[tir.Var, list[PrimExpr]] = {}
        self._factors: dict[PrimExpr, int] = {}
        for let in walk(func.body, _LETS):
            self._bindings.setdefault(let.var, []).append(let.value)

    def pointer_to(self, data: tir.Var, type_name: str) -> str:
        space = self.dialect.address_spaces.get(self.scopes.get(data, "local"), "")
        return f"{space}{'const ' if data in self.constant_arrays else ''}{type_name}*"

    def pointer_type(self, data: tir.Var, element: DataType) -> str:
        return self.pointer_to(data, self.dialect.type_of(element, in_memory=True))

    def address(self, buffer: tir.Buffer, index: PrimExpr) -> Code:
        array = self.array(buffer)
        return array if op.is_const(index, 0) else infix(array, "+", self.offset(index))

    def _factor(self, index: PrimExpr) -> int:
        """A power of two that divides `index`."""
        if index not in self._factors:
            self._factors[index] = 1  # a variable may be bound again, in terms of itself
            self._factors[index] = math.gcd(self._compute_factor(index), 1 << 30)
        return self._factors[index]

    def _compute_factor(self, index: PrimExpr) -> int:
        match index:
            case tir.IntImm():
                return index.value
            case tir.Var():
                return min(map(self._factor, self._bindings.get(index, ())), default=1)
            case tir.Cast() if index.value.dtype.is_integer:
                return self._factor(index.value)
            case tir.Mul():
                return self._factor(index.a) * self._factor(index.b)
            case tir.Add() | tir.Sub() | tir.Mod() | tir.Min() | tir.Max():
                return min(self._factor(index.a), self._factor(index.b))
            case tir.Select():
                return min(self._factor(index.true_value), self._factor(index.false_value))
        return 1

    def _aligned_lanes(self, access: Access, ramp: tir.Ramp) -> int:
        is_local = access.buffer.data not in self.scopes
        if is_local and not self.dialect.has_vectors:
            return 1  # it lies in registers
        most = (LOCAL_ALIGNMENT if is_local else DEVICE_ALIGNMENT) // access.buffer.dtype.itemsize
        return math.gcd(ramp.lanes, most, self._factor(ramp.base))

    def _width(self, access: Access) -> int:
        """How many lanes move at once."""
        ramp = access.indices[0]
        if not (isinstance(ramp, tir.Ramp) and op.is_const(ramp.stride, 1)):
            return 1
        if access.predicate is not None or access.buffer.dtype.is_bool:
            return 1
        if self.dialect.has_vectors:
            return math.gcd(ramp.lanes, _WIDEST)
        return self._aligned_lanes(access, ramp)

    def _pieces(self, access: Access, width: int) -> list[tuple[Code, bool]]:
        """The address of each `width` lanes, and whether it has been cast to that of a vector."""
        ramp, buffer = access.indices[0], access.buffer
        assert isinstance(ramp, tir.Ramp)
        first = self.address(buffer, ramp.base)
        if width < ramp.lanes:
            first = self.define("at", self.pointer_type(buffer.data, buffer.dtype), first)
        starts = range(width, ramp.lanes, width)
        addresses = [first, *(infix(first, "+", Code(str(start))) for start in starts)]
        if self._aligned_lanes(access, ramp) < width:
            return [(address, False) for address in addresses]
        pointer = self.pointer_to(buffer.data, self._vector_type(buffer.dtype, width))
        return [(converted(pointer, address), True) for address in addresses]

    def _vector_type(self, dtype: DataType, lanes: int) -> str:
        if self.dialect.has_vectors:
            return f"{self.dialect.type_of(dtype)}{lanes}"
        self.module.helpers["tm_vector"] = _VECTOR
        return f"tm_vector<{self.dialect.type_of(dtype)}, {lanes}>"

    def _packed(self, dtype: DataType, lanes: Sequence[Code]) -> Code:
        type_name, listed = self._vector_type(dtype, len(lanes)), ", ".join(map(str, lanes))
        if self.dialect.has_vectors:
            return Code(
                f"({type_name})({lanes[0] if len(set(lanes)) == 1 else listed})", Binding.PREFIX
            )
        if dtype.is_integer:  # braces forbid the narrowing of what C has promoted
            element = self.dialect.type_of(dtype)
            exact = (c if c.binding <= Binding.POSTFIX else converted(element, c) for c in lanes)
            listed = ", ".join(map(str, exact))
        return Code(f"{type_name}{{{{{listed}}}}}", Binding.POSTFIX)

    def _loaded(self, load: tir.BufferLoad, width: int) -> list[Code]:
        return [
            Code(f"*{at}", Binding.PREFIX) if is_cast else applied(f"vload{width}", 0, at)
            for at, is_cast in self._pieces(load, width)
        ]

    def _load(self, load: tir.BufferLoad) -> Lanes:
        if (width := self._width(load)) == 1:
            return super()._load(load)
        type_name = self._vector_type(load.dtype, width)
        member = "{}.s{:x}" if self.dialect.has_vectors else "{}.lane[{}]"
        vectors = [self.define("v", type_name, piece) for piece in self._loaded(load, width)]
        return [Code(member.format(vector, lane)) for vector in vectors for lane in range(width)]

    def _store(self, store: tir.BufferStore) -> None:
        if (width := self._width(store)) == 1:
            super()._store(store)
            return
        dtype = store.value.dtype
        if width == dtype.lanes:
            values = [self._whole(store.value)]
        else:  # every lane reads before any lane writes
            lanes = [self.pinned(dtype, code) for code in self.lanes(store.value)]
            values = [
                self._packed(dtype, lanes[at:][:width]) for at in range(0, dtype.lanes, width)
            ]
        for (at, is_cast), value in zip(self._pieces(store, width), values, strict=True):
            self.do(f"*{at} = {value};" if is_cast else f"vstore{width}({value}, 0, {at});")

    def _whole(self, expr: PrimExpr) -> Code:
        """A vector as one value."""
        computes = self.dialect.has_vectors and expr.dtype.working.is_float
        match expr:
            case _ if self._uses[expr] > 1 or self._writes_memory:
                pass
            case tir.BufferLoad() if self._width(expr) == expr.dtype.lanes:
                return self._loaded(expr, expr.dtype.lanes)[0]
            case tir.Broadcast() if self.dialect.has_vectors:
                return self._packed(expr.dtype, [self.value(expr.value)] * expr.lanes)
            case tir.BinaryOp() if computes and type(expr) in _FLOAT_OPERATORS:
                return infix(self._whole(expr.a), _FLOAT_OPERATORS[type(expr)], self._whole(expr.b))
            case tir.Call(op=builtin.FMA) if computes and _are_alike(expr, *expr.args):
                return applied("fma", *map(self._whole, expr.args))
            case tir.Call(op=builtin.IF_THEN_ELSE, args=(test, a, b)) if _are_alike(a, b):
                return self._chosen(self.value(test), a, b)
        return self._packed(expr.dtype, self.lanes(expr))

    def _chosen(self, condition: Code, *sides: PrimExpr) -> Code:
        result, dtype, branches = self.names.fresh("chosen"), sides[0].dtype, []
        for side in sides:
            with self.conditionally() as lines:
                self.do(f"{result} = {self._whole(side)};")
            branches.append(lines)
        self.do(f"{self._vector_type(dtype, dtype.lanes)} {result};")
        self.block(f"if ({condition})", *branches)
        return Code(result)

    @contextmanager
    def bound(self, var: tir.Var, value: Lanes) -> Iterator[None]:
        if var.dtype == "handle":
            raise UnsupportedError(f"a GPU's kernel cannot hold an address in {var.name!r}")
        with super().bound(var, value):
            yield


def _are_alike(*exprs: PrimExpr) -> bool:
    return len({expr.dtype for expr in exprs}) == 1
