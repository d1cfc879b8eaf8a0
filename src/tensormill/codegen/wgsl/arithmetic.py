"""Operators and casts on one lane, with TensorIR's meaning for every operand.

An integer of 8 or 16 bits is held in a word, extended by its sign if it has one.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from tensormill import tir
from tensormill.base.dtype import BOOL, FLOAT32, INT32, DataType
from tensormill.codegen.c.writer import Binding, Code, applied
from tensormill.codegen.wgsl.words import PAIR, type_of
from tensormill.codegen.wgsl.writer import Writer, infix, integer, member, negated, unsigned
from tensormill.tir import op

UINT32 = DataType("uint32")
_SYMBOLS: dict[type, str] = {
    tir.Add: "+", tir.Sub: "-", tir.Mul: "*", tir.Div: "/", tir.Mod: "%", tir.And: "&", tir.Or: "|",
    tir.EQ: "==", tir.NE: "!=", tir.LT: "<", tir.LE: "<=", tir.GT: ">", tir.GE: ">=",
}  # fmt: skip
_FOLDED = {tir.Add: operator.add, tir.Sub: operator.sub, tir.Mul: operator.mul}


def constant(dtype: DataType, number: float) -> Code:
    type_name = type_of(dtype)
    if type_name == "bool":
        return Code("true" if number else "false", Binding.LITERAL)
    if type_name == PAIR:
        high, low = divmod(int(number) % 2**64, 2**32)
        return Code(f"{PAIR}({low}u, {high}u)", Binding.LITERAL)
    if type_name != "f32":
        return integer(int(number), "u" * (type_name == "u32"))
    single = np.float32(number)
    if 2.0**-126 <= abs(number) < 2.0**127 or (number == 0 and math.copysign(1, number) > 0):
        return Code(f"{single!s}f", Binding.LITERAL)
    return applied("tm_from_bits", f"{int(single.view('uint32')):#x}u")


def family(dtype: DataType) -> str:
    """How the name of a helper for an integer type ends."""
    return f"{'i' if dtype.is_signed else 'u'}{max(dtype.bits, 32)}"


def wrapped(dtype: DataType, code: Code) -> Code:
    """A word, cut down to the bits of `dtype`."""
    if dtype.bits >= 32:
        return code
    return applied("extractBits", code, unsigned(0), unsigned(dtype.bits))


def opaque(code: Code) -> Code:
    """A driver takes x * 0 to be 0, and merges the constants of (x + a) + b."""
    return applied("tm_opaque", code) if code.binding is Binding.LITERAL else code


class ArithmeticWriter(Writer):
    def choose(self, condition: Code, a: Code, b: Code) -> Code:
        return applied("select", b, a, self.at_run_time(condition))

    def binary(self, kind: type, dtype: DataType, a: Code, b: Code) -> Code:
        if dtype.is_float:
            return self._on_floats(kind, a, b)
        if dtype.is_bool and kind not in (tir.And, tir.Or, tir.EQ, tir.NE):
            result = self.binary(kind, INT32, *(self.cast(side, BOOL, INT32) for side in (a, b)))
            return result if issubclass(kind, tir.Comparison) else self.cast(result, INT32, BOOL)
        if kind in _FOLDED and a.bounds and b.bounds:
            return constant(dtype, op.wrapped(_FOLDED[kind](a.bounds[0], b.bounds[0]), dtype).value)
        if kind is tir.Add and (0, 0) in (a.bounds, b.bounds):
            return a if b.bounds else b
        if b.binding is Binding.LITERAL:
            a = self.at_run_time(a)
        name = kind.__name__.lower()
        if dtype.bits == 64:
            return _on_pairs(kind, dtype, a, b)
        if kind in (tir.Min, tir.Max):
            return applied(name, a, b)
        if kind in (tir.Div, tir.Mod) and (dtype.is_signed or not (b.bounds and b.bounds[0])):
            return wrapped(dtype, applied(f"tm_{name}_{family(dtype)}", a, b))
        result = infix(a, _SYMBOLS[kind], b)
        return wrapped(dtype, result) if kind in (tir.Add, tir.Sub, tir.Mul) else result

    def _on_floats(self, kind: type, a: Code, b: Code) -> Code:
        if kind in (tir.Sub, tir.Mod):
            return applied("tm_subtract" if kind is tir.Sub else "tm_fmod", a, opaque(b))
        if not issubclass(kind, tir.Comparison):
            return infix(opaque(a), _SYMBOLS[kind], opaque(b))
        if kind is tir.NE:
            return negated(self._on_floats(tir.EQ, a, b))
        a, b = self.pinned(a), self.pinned(b)
        if a == b and kind is tir.EQ:
            return applied("tm_is_number", a)
        if b.binding is Binding.LITERAL:
            return infix(infix(opaque(a), _SYMBOLS[kind], b), "&", applied("tm_is_number", a))
        return infix(infix(a, _SYMBOLS[kind], b), "&", applied("tm_are_numbers", a, b))

    def cast(self, code: Code, source: DataType, dtype: DataType) -> Code:
        before, after = type_of(source), type_of(dtype)
        if source is dtype or before == after == PAIR:
            return code
        if dtype.is_bool and source.is_float:
            return infix(applied("tm_magnitude", code), "!=", unsigned(0))
        if dtype.is_bool:
            return self.binary(tir.NE, source, code, constant(source, 0))
        if source.is_float:
            return _saturated(code, dtype)
        if code.bounds and dtype.is_integer and dtype.limits[0] <= code.bounds[0] < dtype.limits[1]:
            return constant(dtype, code.bounds[0])
        code = self.at_run_time(code)
        if dtype is FLOAT32 and before == PAIR:
            return applied(f"tm_{family(source)}_to_f32", code)
        if dtype is FLOAT32:
            return (
                applied("tm_opaque", applied("f32", code))
                if source.is_bool
                else applied("f32", code)
            )
        if after == PAIR and source.is_signed:
            return applied("tm_widen", code)
        if after == PAIR:
            return applied(PAIR, self.cast(code, source, UINT32), unsigned(0))
        if before == PAIR:
            code, before = member(code, "x"), "u32"
        code = code if before == after else applied(after, code)
        is_kept = dtype.limits[0] <= source.limits[0] and source.limits[1] <= dtype.limits[1]
        return code if is_kept else wrapped(dtype, code)

    def as_word(self, code: Code, dtype: DataType) -> Code:
        """The bits of a value of at most 32. Any above them are 0."""
        if dtype is FLOAT32:
            return applied("bitcast<u32>", self.at_run_time(code))
        if dtype.is_signed:
            return self.cast(code, dtype, DataType(f"uint{dtype.bits}"))
        return self.cast(code, dtype, UINT32) if dtype.is_bool else code

    def from_word(self, word: Code, dtype: DataType, shift: Code | None = None) -> Code:
        """The value whose bits lie `shift` places up in `word`."""
        word = self.at_run_time(word)
        if dtype is FLOAT32:
            return applied("bitcast<f32>", word)
        if dtype.is_signed:
            word = applied("i32", word)
        if dtype.bits < 32:
            word = applied("extractBits", word, shift or unsigned(0), unsigned(dtype.bits))
        return infix(word, "!=", unsigned(0)) if dtype.is_bool else word

    def packed(self, codes: list[Code], dtype: DataType) -> list[Code]:
        """The words that hold these values in memory."""
        if dtype.bits == 64:
            return [member(pair, half) for pair in map(self.pinned, codes) for half in "xy"]
        words: list[Code] = []
        for lane, code in enumerate(codes):
            bits, shift = self.as_word(code, dtype), lane * dtype.bits % 32
            if shift:
                bits = infix(words.pop(), "|", infix(self.at_run_time(bits), "<<", unsigned(shift)))
            words.append(bits)
        return words

    def unpacked(self, words: list[Code], dtype: DataType, count: int) -> list[Code]:
        if dtype.bits == 64:
            return [applied(PAIR, *words[2 * lane : 2 * lane + 2]) for lane in range(count)]
        if count > len(words):
            words = [self.pinned(word) for word in words]
        places = (divmod(lane * dtype.bits, 32) for lane in range(count))
        return [self.from_word(words[at], dtype, unsigned(shift)) for at, shift in places]


def _on_pairs(kind: type, dtype: DataType, a: Code, b: Code) -> Code:
    if kind in (tir.Add, tir.Sub, tir.Mul):
        return applied(f"tm_{kind.__name__.lower()}_64", a, b)
    if not issubclass(kind, tir.Comparison):
        return applied(f"tm_{kind.__name__.lower()}_{family(dtype)}", a, b)
    test = "tm_equal_64" if kind in (tir.EQ, tir.NE) else f"tm_less_{family(dtype)}"
    holds = applied(test, b, a) if kind in (tir.GT, tir.LE) else applied(test, a, b)
    return negated(holds) if kind in (tir.NE, tir.LE, tir.GE) else holds


def _saturated(code: Code, dtype: DataType) -> Code:
    whole = applied(f"tm_f32_to_{family(dtype)}", code)
    if dtype.bits >= 32:
        return whole
    return applied("clamp", whole, *(constant(dtype, limit) for limit in dtype.limits))
