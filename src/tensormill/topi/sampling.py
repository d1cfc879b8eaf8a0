"""Pseudo-random numbers. None of them is fit for secrets."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill import te
from tensormill.tir import AssertStmt, PrimExpr, op
from tensormill.tir.ir_builder import BufferVar, IRBuilder
from tensormill.topi.checks import operator, required_shape
from tensormill.topi.statements import filled_by, serial_grid, variable

_TWISTER_WORDS, _TWISTER_REACH = 624, 397


def _word(value: int, like: PrimExpr) -> PrimExpr:
    return op.const(value, like.dtype)


def _fraction(bits: PrimExpr) -> PrimExpr:
    """A whole number below 2⁵³ as a float64 below 1."""
    return op.int64(bits).astype("float64") * op.const(2.0**-53, "float64")


@operator()
def fresh_key() -> te.Tensor:
    """A vector of one uint64 from the operating system, so that a program needs no state."""

    def write(ib: IRBuilder, out: BufferVar) -> None:
        seed = ib.allocate("uint64", 1, "seed")  # `out` may lie on a GPU
        status = op.call_extern("int32", "getentropy", op.address_of(seed.asobject()), op.int64(8))
        ib.emit(AssertStmt(ib.let("status", status) == 0, "the system gave no random seed"))
        out[0] = ib.let("key", seed[0])

    return filled_by(write, [], [([op.int64(1)], "uint64")], "fresh_key")[0]


@operator()
def uniform_from_key(key: te.Tensor, shape: Sequence[PrimExpr]) -> te.Tensor:
    """float64 in [0, 1): SplitMix64, in which each element follows from its position alone."""
    extents = required_shape(shape)

    def element(*at: PrimExpr) -> PrimExpr:
        z = op.int64(op.flat_index(at, extents)).astype("uint64")
        z = key[0] + z * _word(0x9E3779B97F4A7C15, z)
        for places, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z = (z ^ z >> places) * _word(factor, z)
        return _fraction((z ^ z >> 31) >> 11)

    return te.compute(extents, element, "uniform")


@operator()
def uniform_from_seed(seed: int, shape: Sequence[PrimExpr]) -> te.Tensor:
    """float64 in [0, 1): the Mersenne Twister, so the same as NumPy's `RandomState(seed).rand`."""
    extents = required_shape(shape)

    def write(ib: IRBuilder, out: BufferVar) -> None:
        state, cursor = ib.allocate("uint32", _TWISTER_WORDS, "state"), variable(ib, "cursor", 0)
        state[0] = op.const(seed % 2**32, "uint32")
        with serial_grid(ib, [op.int64(_TWISTER_WORDS - 1)]) as (i,):
            x = ib.let("x", state[i])
            state[i + 1] = (x ^ x >> 30) * _word(1812433253, x) + (i + 1).astype("uint32")

        def draw() -> PrimExpr:
            at = ib.let("at", cursor[0])
            x, after, far = (state[(at + k) % _TWISTER_WORDS] for k in (0, 1, _TWISTER_REACH))
            x = ib.let("x", x & _word(0x80000000, x) | after & _word(0x7FFFFFFF, x))
            x = ib.let("x", far ^ x >> 1 ^ (x & 1) * _word(0x9908B0DF, x))
            state[at], cursor[0] = x, (at + 1) % _TWISTER_WORDS
            x = ib.let("x", x ^ x >> 11)
            for places, mask in ((7, 0x9D2C5680), (15, 0xEFC60000)):
                x = ib.let("x", x ^ x << places & _word(mask, x))
            return op.int64(x ^ x >> 18)

        with serial_grid(ib, extents) as at:
            high, low = draw(), draw()
            out[at] = _fraction(high >> 5 << 26 | low >> 6)

    return filled_by(write, [], [(extents, "float64")], "uniform")[0]
