"""Hold 16-bit floats and the narrower types as their bits, and compute with them in 32 bits.

    C[i] = A[i] + B[i]     ->     C_bits[i] = narrow(widen(A_bits[i]) + widen(B_bits[i]))

Each operation rounds to nearest, ties to even, so the result is the same on every target.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.dtype import FLOAT16, FLOAT32, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass
from tensormill.lowering import float_formats
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.device_function import is_device_function
from tensormill.lowering.intrinsics import runs_wgsl
from tensormill.target import Target
from tensormill.tir import Call, PrimExpr, PrimFunc, builtin, op
from tensormill.tir.widening import narrowed

_TYPED: Any = (PrimExpr, tir.Buffer, tir.Allocate)
# These depend on the width of their operand, and not only on its value.
_BY_WIDTH = (builtin.NEXTAFTER, builtin.POPCOUNT, builtin.CLZ)


def LowerHalfFloats() -> Pass:
    """The current target's own conversions are used if it has them, and integers otherwise."""
    return function_pass("LowerHalfFloats", _lower_half_floats)


def _lower_half_floats(func: PrimFunc) -> PrimFunc:
    if not any(typed.dtype.is_emulated for typed in walk(func, _TYPED)):
        return func
    target = Target.current()
    runner = target if target is None or is_device_function(func) else target.launcher
    return _Lowerer(converts_float16(runner)).visit(func)


def converts_float16(target: Target | None) -> bool:
    if target is not None and target.gpu:
        return not runs_wgsl(target)  # whose conversions need not round to nearest
    if target is None or target.kind.name != "llvm":
        return False
    return target.architecture == "aarch64" or "f16c" in target.features


def _stored(dtype: DataType) -> DataType:
    return (
        DataType(f"uint{8 * dtype.scalar.itemsize}").with_lanes(dtype.lanes)
        if dtype.is_emulated
        else dtype
    )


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
            case tir.FloatImm() | tir.IntImm() if old.dtype.is_emulated:
                stored = _stored(old.dtype)
                return op.const(
                    np.array(old.value, old.dtype.numpy).view(stored.numpy).item(), stored
                )
            case tir.Cast() if (
                old.dtype.is_half and (own := narrowed(old.value, old.dtype)) is not None
            ):
                return self.visit(own)
            case tir.Cast() if old.dtype.is_emulated:
                return self._narrow(self._operand(old.value), old.dtype)
            case tir.Cast() if old.value.dtype.is_emulated:
                return op.cast(self._operand(old.value), old.dtype)
            case tir.BinaryOp() if old.a.dtype.is_emulated:
                return self._result(old.map_children(self._operand), old.dtype)
            case Call() if any(part.dtype.is_emulated for part in (old, *old.args)):
                return self._call(old)
        new = old.map_children(self.visit)
        if isinstance(new, tir.Var | tir.Buffer | tir.Allocate) and new.dtype.is_emulated:
            return new.replace(dtype=_stored(new.dtype))
        return new

    def _call(self, call: Call) -> PrimExpr:
        if call.op in (builtin.CALL_EXTERN, builtin.CALL_PURE_EXTERN):
            raise UnsupportedError(
                "a C function cannot take or return a 16-bit float or a narrower type",
                hint='pass .astype("float32"), or the bits by reinterpret',
                at=call.span,
            )
        if call.op is builtin.REINTERPRET:
            return op.reinterpret(_stored(call.dtype), self.visit(call.args[0]))
        if call.op in _BY_WIDTH and call.args[0].dtype.is_narrow:
            raise UnsupportedError(
                f"{call.op.name} does not take {call.args[0].dtype}", at=call.span
            )
        if call.op is builtin.NEXTAFTER:
            return self._next_after(*call.args)
        if call.op.get_attr("numpy") is None:  # it only passes values along
            return call.map_children(self.visit).replace(dtype=_stored(call.dtype))
        wide = call.map_children(self._operand).replace(dtype=call.dtype.working)
        return self._result(wide, call.dtype)

    def _next_after(self, start: PrimExpr, goal: PrimExpr) -> PrimExpr:
        x, y, bits = self._operand(start), self._operand(goal), self.visit(start)
        moved = op.select((x < y) == (x > 0), bits + 1, bits - 1)
        moved = op.select(x == 0, self.visit(goal) & 0x8000 | 1, moved)
        return op.select((x < y) | (x > y), moved, op.select(op.isnan(x), bits, self.visit(goal)))

    def _operand(self, old: PrimExpr) -> PrimExpr:
        """The value of `old`, in the dtype in which it is computed with."""
        if not old.dtype.is_emulated:
            return self.visit(old)
        constant = old.value if isinstance(old, tir.Broadcast) else old
        if isinstance(constant, tir.FloatImm | tir.IntImm):
            return op.const(constant.value, old.dtype.working)
        bits = self.visit(old)
        if old.dtype.is_integer:  # the bits above its own may be anything
            least = old.dtype.limits[0]
            return (bits.astype("int32") - least & (1 << old.dtype.bits) - 1) + least
        if self.is_native and old.dtype.scalar is FLOAT16:
            return op.reinterpret(FLOAT16, bits).astype(FLOAT32)
        return float_formats.widen(bits.astype("uint32"), old.dtype)

    def _result(self, value: PrimExpr, dtype: DataType) -> PrimExpr:
        return self._narrow(value, dtype) if dtype.is_emulated else value

    def _narrow(self, value: PrimExpr, dtype: DataType) -> PrimExpr:
        """The bits of `value` cast to `dtype`."""
        if dtype.is_integer:
            whole = value.astype("int32")
            if value.dtype.is_float:  # out of range it gives 0, as in ml_dtypes and in ONNX
                whole = op.select((whole >= dtype.limits[0]) & (whole <= dtype.limits[1]), whole, 0)
            return (whole & (1 << dtype.bits) - 1).astype(_stored(dtype))
        single = _as_float32(value)
        if self.is_native and dtype.scalar is FLOAT16:
            return op.reinterpret(_stored(dtype), single.astype(FLOAT16))
        return float_formats.narrow(single, dtype).astype(_stored(dtype))


def _as_float32(value: PrimExpr) -> PrimExpr:
    """A float32 that rounds on to fewer bits just as `value` itself would.

    What is cut off sets the last bit that is kept, so no value becomes a tie that was not one.
    """
    if value.dtype.bits < 32 or value.dtype.scalar is FLOAT32:
        return value.astype(FLOAT32)
    nearest = value.astype(FLOAT32)
    if value.dtype.is_integer:  # from 13 to 24 bits are kept, and float16 has 11
        kept = value
        for cut in range(11, value.dtype.bits - 13, 11):
            shortened = (value >> cut | (value & (1 << cut) - 1 != 0)) << cut
            kept = op.select(op.abs(nearest) < 2.0 ** (13 + cut), kept, shortened)
        return kept.astype(FLOAT32)
    back = tir.Cast(value.dtype, nearest)
    truncated = op.reinterpret("uint32", nearest) - (op.abs(back) > op.abs(value)).astype("uint32")
    return op.reinterpret(FLOAT32, truncated | (back != value).astype("uint32"))
