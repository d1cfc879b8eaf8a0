"""A dot product of the integers in two words, as the target's instruction or as arithmetic."""

from __future__ import annotations

from tensormill.base.dtype import DataType
from tensormill.target import Target
from tensormill.target.dot_products import dot_instruction
from tensormill.tir import Call, PrimExpr, op


def expand_dot(call: Call) -> PrimExpr:
    a, b, total = call.args
    kinds, lanes, target = call.op.get_attr("holds"), call.dtype.lanes, Target.current()
    found = dot_instruction(target) if target else None
    count = 4 // DataType(kinds[0]).itemsize
    if found is None or (found.left, found.right) != kinds or lanes not in found.names:
        products = (_part(a, kinds[0], at) * _part(b, kinds[1], at) for at in range(count))
        return sum(products, total)
    taken = call.dtype if found.takes_words else f"int{32 // count}x{count * lanes}"
    parts = [op.reinterpret(taken, word) for word in (a, b)]
    if found.accumulates:
        return op.call_llvm_pure_intrin(call.dtype, found.names[lanes], total, *parts)
    return total + op.call_llvm_pure_intrin(call.dtype, found.names[lanes], *parts)


def _part(word: PrimExpr, dtype: str, at: int) -> PrimExpr:
    narrow = DataType(dtype).with_lanes(word.dtype.lanes)
    return op.cast(op.cast(word >> at * narrow.bits, narrow), word.dtype)
