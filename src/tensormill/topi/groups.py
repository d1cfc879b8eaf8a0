"""A matrix whose columns are quantized in groups, and products with it.

W[k, n] is stored as int32 words S[group, word, n], and stands for `scale * code + offset`. A
group's last word has the scale in its high half and the offset in its low one, both as bfloat16.
The words before it hold the codes in planes: field `f` of word `w`, from the low bits up, is the
code of the group's row `f * words + w`. So a shift and a mask give an operand for a dot-product
instruction of any width, and its other operand is made of plain runs of the data.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tensormill import te
from tensormill.base.dtype import FLOAT32, INT32, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import PrimExpr, builtin, op
from tensormill.topi.checks import require, require_rank

GROUP = 64  # rows that share a scale and an offset
CODES = {4: range(16), 8: range(-127, 128)}  # by their bits
_LEAST_PEAK = 2.0**-100  # so that a group of zeros has a scale with a reciprocal


def code_words(bits: int) -> int:
    return GROUP * bits // 32


def decode_groups(stored: te.Tensor, bits: int, depth: PrimExpr) -> te.Tensor:
    """The matrix, which has `depth` rows."""
    _require_stored(stored, bits, depth)
    words = code_words(bits)

    def element(k: PrimExpr, n: PrimExpr) -> PrimExpr:
        group, plane = k // GROUP, (k % GROUP // words).astype(INT32)
        fields = stored[group, k % words, n]
        code = fields >> plane * 4 & 15 if bits == 4 else fields << 24 - plane * 8 >> 24
        scale, offset = _scale_and_offset(stored[group, words, n])
        return scale * code.astype(FLOAT32) + offset

    return te.compute((depth, stored.shape[2]), element, "decode")


@dataclass(frozen=True)
class Operands:
    """How codes of `bits` meet data, in the dot product of words that `holds` these dtypes."""

    bits: int
    holds: tuple[str, ...]

    @property
    def data(self) -> DataType:
        return DataType(self.holds[1])

    @property
    def parts(self) -> int:
        """The operands that one stored word gives."""
        return self.data.bits // self.bits

    @property
    def lift(self) -> int:
        """What is added to each code, where it must not be negative."""
        return 128 if self.bits == 8 and self.holds[0] in ("uint8", "int16") else 0

    def part(self, word: PrimExpr, at: int) -> PrimExpr:
        if self.lift:
            word ^= op.const(0x80808080 - (1 << 32), INT32)
        if self.parts == 1:
            return word
        return word >> at * self.bits & self._in_each_field((1 << self.bits) - 1)

    def _in_each_field(self, value: int) -> PrimExpr:
        return op.const(sum(value << place for place in range(0, 32, self.data.bits)), INT32)


def scales_of_rows(data: te.Tensor, operands: Operands) -> te.Tensor:
    """For each [row, group] of `data`, the step that makes its peak the largest integer."""
    *leading, depth = data.shape
    shape, k = (op.product(leading), op.ceildiv(depth, GROUP)), te.reduce_axis((0, GROUP), "k")
    peaks = te.compute(shape, lambda m, g: te.max(op.abs(_value(data, m, g, k.var)), k), "peaks")
    share = 1 / operands.data.limits[1]
    return te.compute(shape, lambda *at: op.max(peaks[at], _LEAST_PEAK) * share, "scales")


def words_of_rows(data: te.Tensor, scales: te.Tensor, operands: Operands) -> te.Tensor:
    """Those integers as [row, group, part, word], each beside the code that it multiplies."""
    width, words = operands.data.bits, code_words(operands.bits)

    def word(m: PrimExpr, g: PrimExpr, part: PrimExpr, at: PrimExpr) -> PrimExpr:
        def field(number: int) -> PrimExpr:
            k = (number * operands.parts + part) * words + at
            whole = _rounded(data, scales, m, g, k).astype(INT32)
            return (whole & (1 << width) - 1) << number * width

        return functools.reduce(op.bitwise_or, map(field, range(32 // width)))

    return te.compute((*scales.shape, operands.parts, words), word, "words")


def sums_of_rows(data: te.Tensor, scales: te.Tensor) -> te.Tensor:
    """The sum of the integers of each [row, group], which an offset multiplies."""
    k = te.reduce_axis((0, GROUP), "k")
    return te.compute(
        scales.shape, lambda m, g: te.sum(_rounded(data, scales, m, g, k.var), k), "sums"
    )


def _value(data: te.Tensor, row: PrimExpr, group: PrimExpr, at: PrimExpr) -> PrimExpr:
    *leading, depth = data.shape
    k = group * GROUP + at
    loaded = data[(*op.unflatten_index(row, leading), k)].astype(FLOAT32)
    is_whole = op.is_const(depth % GROUP, 0)
    return loaded if is_whole else op.if_then_else(k < depth, loaded, op.const(0, FLOAT32))


def _rounded(
    data: te.Tensor, scales: te.Tensor, row: PrimExpr, group: PrimExpr, at: PrimExpr
) -> PrimExpr:
    return op.nearbyint(_value(data, row, group, at) * (1 / scales[row, group]))


def grouped_product(
    rows: tuple[te.Tensor, te.Tensor, te.Tensor],
    stored: te.Tensor,
    leading: Sequence[PrimExpr],
    operands: Operands,
) -> te.Tensor:
    """Data [*leading, k] times the matrix. `rows` are their words, scales and sums."""
    (data, scales, sums), (groups, _, columns) = rows, stored.shape
    words = code_words(operands.bits)
    at_once = 4 if operands.holds[0] == "nibble" else 1  # whose sums fit 16 bits together
    step, group = te.reduce_axis((0, words // at_once), "step"), te.reduce_axis((0, groups), "k")

    def dot(m: PrimExpr, g: PrimExpr, n: PrimExpr) -> PrimExpr:
        pairs = (
            (operands.part(stored[g, at, n], part), data[m, g, part, at])
            for at in (step * at_once + each for each in range(at_once))
            for part in range(operands.parts)
        )
        factors = [factor for pair in pairs for factor in pair]
        kind = builtin.DOTS[operands.holds[0], operands.holds[1]]
        return te.sum(op.call(INT32, kind, *factors, op.const(0, INT32)), step)

    def total(*at: PrimExpr) -> PrimExpr:
        m, n = op.flat_index(at[:-1], leading), at[-1]
        scale, offset = _scale_and_offset(stored[group, words, n])
        offset = offset - scale * operands.lift if operands.lift else offset
        scaled = dots[m, group, n].astype(FLOAT32) * scale
        return te.sum(op.fma(offset, sums[m, group], scaled) * scales[m, group], group)

    dots = te.compute((data.shape[0], groups, columns), dot, "dots")
    return te.compute((*leading, columns), total, "matmul")


def _scale_and_offset(word: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    return op.reinterpret(FLOAT32, word & -(1 << 16)), op.reinterpret(FLOAT32, word << 16)


def _require_stored(stored: te.Tensor, bits: int, depth: PrimExpr) -> None:
    if bits not in CODES:
        raise InvalidValueError(f"a code has 4 or 8 bits, not {bits!r}")
    if stored.dtype is not INT32:
        raise InvalidTypeError(f"groups are stored as int32, not {stored.dtype}")
    require_rank(stored, 3, 3, "a matrix in groups")
    groups, words, _ = stored.shape
    fits = op.all(groups == op.ceildiv(depth, GROUP), words == code_words(bits) + 1)
    require(fits, "{0} groups of {1} words do not hold {2} rows", groups, words, depth)
