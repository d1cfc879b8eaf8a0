"""A dot product of the integers in pairs of words, as instructions or as arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensormill.base.dtype import DataType
from tensormill.target import Target
from tensormill.target.dot_products import dot_instruction, pair_instructions, sign_instructions
from tensormill.tir import Call, PrimExpr, builtin, op

Pair = tuple[PrimExpr, PrimExpr]

_MOST_NIBBLES = 8  # 16 bits hold so many sums of two products of a nibble and an int8


def expand_dot(call: Call) -> PrimExpr:
    *words, total = call.args
    kinds, lanes, target = call.op.get_attr("holds"), call.dtype.lanes, Target.current()
    pairs = list(zip(words[::2], words[1::2]))
    if target and kinds[0] == "nibble" and lanes in pair_instructions(target):
        return _through_16_bits(pairs, total, target, _MOST_NIBBLES)
    if target and kinds[0] == "symmetric" and lanes in sign_instructions(target):
        return _through_16_bits([_sign_moved(pair, target) for pair in pairs], total, target, 1)
    kinds = builtin.BYTES_WITHIN.get(kinds[0], kinds[0]), kinds[1]
    for pair in pairs:
        total = _with_products(pair, total, kinds, target)
    return total


def _with_products(
    pair: Pair, total: PrimExpr, kinds: tuple[str, str], target: Target | None
) -> PrimExpr:
    dtype, (a, b) = total.dtype, pair
    found = dot_instruction(target) if target else None
    count = 4 // DataType(kinds[0]).itemsize
    if found is None or (found.left, found.right) != kinds or dtype.lanes not in found.names:
        products = (_part(a, kinds[0], at) * _part(b, kinds[1], at) for at in range(count))
        return sum(products, total)
    taken = dtype if found.takes_words else f"int{32 // count}x{count * dtype.lanes}"
    parts = [op.reinterpret(taken, word) for word in pair]
    if found.accumulates:
        return op.call_llvm_pure_intrin(dtype, found.names[dtype.lanes], total, *parts)
    return total + op.call_llvm_pure_intrin(dtype, found.names[dtype.lanes], *parts)


def _sign_moved(pair: Pair, target: Target) -> Pair:
    """(a, b) as (|b|, a with the signs of b), of which the first is unsigned."""
    lanes = pair[0].dtype.lanes
    a, b = (op.reinterpret(f"int8x{4 * lanes}", word) for word in pair)
    name = sign_instructions(target)[lanes]
    size, signed = (op.call_llvm_pure_intrin(b.dtype, name, each, b) for each in (b, a))
    return size, signed


def _through_16_bits(pairs: Sequence[Pair], total: PrimExpr, target: Target, most: int) -> PrimExpr:
    """With `most` pairs in each sum of 16 bits."""
    lanes = total.dtype.lanes
    name, ones = pair_instructions(target)[lanes], op.const(0x10001, total.dtype)

    def halves(pair: Pair) -> PrimExpr:
        parts = (op.reinterpret(f"int8x{4 * lanes}", word) for word in pair)
        return op.call_llvm_pure_intrin(f"int16x{2 * lanes}", name, *parts)

    for start in range(0, len(pairs), most):
        sums = functools.reduce(op.add, map(halves, pairs[start : start + most]))
        words = op.reinterpret(total.dtype, sums)
        total = _with_products((words, ones), total, ("int16", "int16"), target)
    return total


def _part(word: PrimExpr, dtype: str, at: int) -> PrimExpr:
    narrow = DataType(dtype).with_lanes(word.dtype.lanes)
    return op.cast(op.cast(word >> at * narrow.bits, narrow), word.dtype)
