"""The instructions that multiply small integers in pairs or fours, and sum each lane's products.

All are exact. Where there is no VNNI, x86's `pmaddubsw` is the quickest, but its sums saturate at
16 bits. So it serves only for quantized weights, whose codes are known to be small enough.
"""

from __future__ import annotations

from typing import NamedTuple

from tensormill.target.target import Target


class DotInstruction(NamedTuple):
    left: str  # the dtypes that the 32-bit lanes of its operands hold
    right: str
    names: dict[int, str]  # of the LLVM intrinsic, by the number of lanes
    accumulates: bool = True  # whether it takes the sums so far, as its first operand
    takes_words: bool = False  # whether LLVM gives its operands the type of the result


def dot_instruction(target: Target) -> DotInstruction | None:
    has, lanes = set(target.features), target.vectors.bits // 32
    if not target.uses_llvm:
        return None
    if target.architecture == "aarch64":
        names = {4: "llvm.aarch64.neon.sdot.v4i32.v16i8"}
        return DotInstruction("int8", "int8", names) if "dotprod" in has else None
    if "simd128" in has:
        return DotInstruction("int16", "int16", {4: "llvm.wasm.dot"}, accumulates=False)
    if "hvx" in has:
        names = {32: "llvm.hexagon.V6.vrmpybusv.acc.128B"}
        return DotInstruction("uint8", "int8", names, takes_words=True)
    if target.architecture != "x86_64":
        return None
    if has >= {"avx512vnni", "avx512vl"} or (lanes == 8 and "avxvnni" in has):
        names = {n: f"llvm.x86.avx512.vpdpbusd.{32 * n}" for n in (4, 8, 16) if n <= lanes}
        return DotInstruction("uint8", "int8", names)
    names = {4: "llvm.x86.sse2.pmadd.wd"}
    names |= {8: "llvm.x86.avx2.pmadd.wd"} if "avx2" in has else {}
    names |= {16: "llvm.x86.avx512.pmaddw.d.512"} if "avx512bw" in has else {}
    return DotInstruction("int16", "int16", names, accumulates=False)


def pair_instructions(target: Target) -> dict[int, str]:
    """`pmaddubsw` by the number of 32-bit lanes, if the target has nothing better for bytes."""
    found = dot_instruction(target)
    if target.architecture != "x86_64" or found is None or found.accumulates:
        return {}
    names = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
    lanes = found.names if {"ssse3", "avx", "avx2"} & set(target.features) else ()
    return {count: f"llvm.x86.{names[count]}" for count in lanes}


def sign_instructions(target: Target) -> dict[int, str]:
    """`psignb`, with which `pmaddubsw` takes two signed operands. AVX-512 has none."""
    names, lanes = {4: "ssse3.psign.b.128", 8: "avx2.psign.b"}, pair_instructions(target)
    return {} if 16 in lanes else {count: f"llvm.x86.{names[count]}" for count in lanes}


def operands_for_codes(target: Target, bits: int) -> tuple[str, str]:
    """The dtypes in which codes of `bits` are best multiplied by signed data."""
    if bits == 4 and pair_instructions(target):
        return "nibble", "int8"
    if bits == 8 and sign_instructions(target):
        return "symmetric", "int8"
    found = dot_instruction(target)
    return (found.left, found.right) if found else ("int16", "int16")


def intrinsic_names(target: Target) -> set[str]:
    """Of all those instructions that the target has."""
    found = dot_instruction(target)
    tables = found.names if found else {}, pair_instructions(target), sign_instructions(target)
    return {name for table in tables for name in table.values()}
