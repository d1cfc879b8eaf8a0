"""Hold float16 and bfloat16 values as their bits, and compute with them in float32.

    C[i] = A[i] + B[i]     ->     C_bits[i] = narrow(widen(A_bits[i]) + widen(B_bits[i]))

Each operation rounds to nearest, ties to even, so the result is the same on every target.
"""

from __future__ import annotations

import math
from typing import Any

from tensormill import tir
from tensormill.base.dtype import FLOAT16, FLOAT32, FLOAT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.target import Target
from tensormill.tir import Call, PrimExpr, PrimFunc, builtin, op

_TYPED: Any = (PrimExpr, tir.Buffer, tir.Allocate)
_BITS = DataType("uint16")
_REBIAS = (127 - 15) << 23  # the difference between the exponents of float32 and float16


def LowerHalfFloats() -> Pass:
    """The current target's own conversions are used if it has them, and integers otherwise."""
    return function_pass("LowerHalfFloats", _lower_half_floats)


def _lower_half_floats(func: PrimFunc) -> PrimFunc:
    if not any(typed.dtype.is_half for typed in walk(func, _TYPED)):
        return func
    return _Lowerer(_converts_float16(Target.current())).visit(func)


def _converts_float16(target: Target | None) -> bool:
    if target is None or target.kind.name != "llvm":
        return False
    return target.architecture == "aarch64" or "f16c" in target.features


def _stored(dtype: DataType) -> DataType:
    return _BITS.with_lanes(dtype.lanes) if dtype.is_half else dtype


class _Lowerer:
    def __init__(self, is_native: bool) -> None:
        self.is_native = is_native
        self._done: dict[Node, Node] = {}

    def visit(self, old: Any) -> Any:
        if old not in self._done:
            self._done[old] = self._lower(old)
        return self._done[old]

    def _lower(self, old: Node) -> Node:
        match old:
            case tir.FloatImm() if old.dtype.is_half:
                return op.const(int(old.dtype.numpy.type(old.value).view("uint16")), _BITS)
            case tir.Cast() if old.dtype.is_half:
                return self._narrow(self._operand(old.value), old.dtype)
            case tir.Cast() if old.value.dtype.is_half:
                return op.cast(self._operand(old.value), old.dtype)
            case tir.BinaryOp() if old.a.dtype.is_half:
                return self._result(old.map_children(self._operand), old.dtype)
            case Call() if any(part.dtype.is_half for part in (old, *old.args)):
                return self._call(old)
        new = old.map_children(self.visit)
        if isinstance(new, tir.Var | tir.Buffer | tir.Allocate) and new.dtype.is_half:
            return new.replace(dtype=_stored(new.dtype))
        return new

    def _call(self, call: Call) -> PrimExpr:
        if call.op in (builtin.CALL_EXTERN, builtin.CALL_PURE_EXTERN):
            raise UnsupportedError(
                "a C function cannot take or return a 16-bit float",
                hint='pass .astype("float32"), or the bits by reinterpret',
                at=call.span,
            )
        if call.op is builtin.REINTERPRET:
            return op.reinterpret(_stored(call.dtype), self.visit(call.args[0]))
        if call.op is builtin.NEXTAFTER:
            return self._next_after(*call.args)
        if call.op.get_attr("numpy") is None:  # it only passes values along
            return call.map_children(self.visit).replace(dtype=_stored(call.dtype))
        dtype = FLOAT32.with_lanes(call.dtype.lanes) if call.dtype.is_half else call.dtype
        return self._result(call.map_children(self._operand).replace(dtype=dtype), call.dtype)

    def _next_after(self, start: PrimExpr, goal: PrimExpr) -> PrimExpr:
        x, y, bits = self._operand(start), self._operand(goal), self.visit(start)
        moved = op.select((x < y) == (x > 0), bits + 1, bits - 1)
        moved = op.select(x == 0, self.visit(goal) & 0x8000 | 1, moved)
        return op.select((x < y) | (x > y), moved, op.select(op.isnan(x), bits, self.visit(goal)))

    def _operand(self, old: PrimExpr) -> PrimExpr:
        """The value of `old`, as a float32 if it has 16 bits."""
        if not old.dtype.is_half:
            return self.visit(old)
        constant = old.value if isinstance(old, tir.Broadcast) else old
        if isinstance(constant, tir.FloatImm):
            return op.const(constant.value, FLOAT32.with_lanes(old.dtype.lanes))
        bits = self.visit(old)
        if old.dtype.scalar is not FLOAT16:
            return op.reinterpret(FLOAT32, bits.astype("uint32") << 16)
        if self.is_native:
            return op.reinterpret(FLOAT16, bits).astype(FLOAT32)
        return _widen_float16(bits.astype("uint32"))

    def _result(self, value: PrimExpr, dtype: DataType) -> PrimExpr:
        return self._narrow(value, dtype) if dtype.is_half else value

    def _narrow(self, value: PrimExpr, dtype: DataType) -> PrimExpr:
        """The bits of the `dtype` that is nearest to `value`."""
        single = _as_float32(value)
        if dtype.scalar is not FLOAT16:
            return _narrow_to_bfloat16(single).astype(_BITS)
        if self.is_native:
            return op.reinterpret(_BITS, single.astype(FLOAT16))
        return _narrow_to_float16(single).astype(_BITS)


def _widen_float16(bits: PrimExpr) -> PrimExpr:
    size = bits & 0x7FFF
    subnormal = op.reinterpret("uint32", size.astype("int32").astype(FLOAT32) * 2.0**-24)
    other = op.select(size >= 0x7C00, size << 13 | 0x7F800000, (size << 13) + _REBIAS)
    sign = (bits & 0x8000) << 16
    return op.reinterpret(FLOAT32, sign | op.select(size < 0x400, subnormal, other))


def _narrow_to_float16(value: PrimExpr) -> PrimExpr:
    size = op.fabs(value)
    # The last bit of 0.5 is worth as much as that of a subnormal float16, so the sum rounds.
    subnormal = op.reinterpret("uint32", size + 0.5) - 0x3F000000
    normal = _drop_bits(op.reinterpret("uint32", size) - _REBIAS, 13)
    finite = op.select(size < 2.0**-14, subnormal, normal)
    beyond = op.select(size <= math.inf, op.const(0x7C00, "uint32"), 0x7E00)
    sign = op.reinterpret("uint32", value) >> 16 & 0x8000
    return sign | op.select(size < 2.0**16, finite, beyond)


def _narrow_to_bfloat16(value: PrimExpr) -> PrimExpr:
    bits = op.reinterpret("uint32", value)
    return op.select(op.isnan(value), bits >> 16 | 0x40, _drop_bits(bits, 16))


def _drop_bits(bits: PrimExpr, count: int) -> PrimExpr:
    """`bits / 2^count`, rounded to nearest with ties to even."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _as_float32(value: PrimExpr) -> PrimExpr:
    """A float32 that rounds on to 16 bits just as `value` itself would.

    What is cut off sets the last bit that is kept, so no value becomes a tie that was not one.
    """
    if value.dtype.bits < 32 or value.dtype.scalar is FLOAT32:
        return value.astype(FLOAT32)
    if value.dtype.is_integer and value.dtype.bits == 64:
        shortened = (value >> 11 | (value & 0x7FF != 0)) << 11
        value = op.select(op.abs(value.astype(FLOAT64)) < 2.0**53, value, shortened)
    double = value.astype(FLOAT64)
    nearest = double.astype(FLOAT32)
    back = tir.Cast(double.dtype, nearest)
    truncated = op.reinterpret("uint32", nearest) - (op.abs(back) > op.abs(double)).astype("uint32")
    return op.reinterpret(FLOAT32, truncated | (back != double).astype("uint32"))
