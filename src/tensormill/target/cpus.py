"""The CPUs and features that a target may name, for each architecture.

LLVM ends the process on a name that it does not know, so only these reach it. Code for a named CPU
uses just the listed features, which is what lets saved code state its needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.base.host import architecture, host_cpu

Names = tuple[str, ...]


class Family(NamedTuple):
    pointer_bits: int
    baseline: str  # the CPU that has only what all have
    always: Names  # what all have
    cpus: Mapping[str, Names]  # each with its features
    features: Mapping[str, Names]  # each with those that it stands on
    aliases: Mapping[str, Names] = {}  # other names for `-mattr`, with what we use of each


def _each(names: str, features: Names = (), prefix: str = "") -> dict[str, Names]:
    return {prefix + name: features for name in names.split()}


def _ladder(names: Iterable[str]) -> dict[str, Names]:
    """Each name but the first stands on the one before it."""
    return {upper: (lower,) for lower, upper in itertools.pairwise(names)}


_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
X86_64_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_VNNI = (*X86_64_V4, "avx512vnni")
# These take two cycles for a multiply-add of 512 bits, or have one unit for it.
HALF_RATE = frozenset({"znver4", "icelake-client", "tigerlake", "rocketlake", "cannonlake"})

_X86_64 = Family(
    pointer_bits=64,
    baseline="x86-64",
    always=("mmx", "sse", "sse2"),
    cpus={
        **_each("x86-64 generic"),
        "core2": ("sse3", "ssse3", "cx16"),
        **_each("x86-64-v2 nehalem corei7 westmere silvermont", _V2),
        **_each("sandybridge corei7-avx", (*_V2, "avx")),
        **_each("ivybridge core-avx-i", (*_V2, "avx", "f16c")),
        **_each("x86-64-v3 core-avx2 haswell broadwell skylake znver1 znver2 znver3", _V3),
        **_each("alderlake raptorlake meteorlake", (*_V3, "avxvnni")),
        **_each("x86-64-v4 skylake-avx512", X86_64_V4),
        **_each("cascadelake cooperlake icelake-client icelake-server tigerlake", _VNNI),
        **_each("rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5", _VNNI),
    },
    features={
        **_each("sse3 popcnt cx16 bmi bmi2 lzcnt movbe"),
        **_ladder(["sse3", "ssse3", "sse4.1", "sse4.2", "avx"]),
        **_each("avx2 fma f16c", ("avx",)),
        "avxvnni": ("avx2",),
        "avx512f": ("avx2", "fma", "f16c"),
        **_each("avx512bw avx512cd avx512dq avx512vl avx512vnni", ("avx512f",)),
        **_each("avx512vbmi avx512bf16", ("avx512bw",)),
    },
)

_NEON, _DOT = ("neon",), ("neon", "dotprod")
_AARCH64 = Family(
    pointer_bits=64,
    baseline="generic",
    always=("neon", "fp-armv8", "v8a"),
    cpus={
        **_each("generic carmel thunderx thunderxt88 thunderx2t99", _NEON),
        **_each("a35 a53 a57 a72 a73", _NEON, "cortex-"),
        **_each("a55 a75 a76 a77 a78 a78ae a510 a520 a710 a715 a720", _DOT, "cortex-"),
        **_each("x1 x2 x3 x4", _DOT, "cortex-"),
        **_each("n1 n2 n3 v1 v2 v3", _DOT, "neoverse-"),
        **_each("m1 m2 m3 m4 m5 a14 a15 a16 a17", _DOT, "apple-"),
        **_each("ampere1 grace oryon-1", _DOT),
    },
    features={
        **_each("neon lse dotprod fullfp16 i8mm bf16"),
        **_ladder(["fullfp16", "sve", "sve2"]),
    },
    aliases={
        **_each("v8.1a v8.2a v8.3a", ("lse",)),
        **_each("v8.4a v8.5a v8.6a v8.7a v9a v9.1a v9.2a", ("lse", "dotprod")),
        "fp16fml": ("fullfp16",),
        **_each("crc crypto aes sha2"),
    },
)

_BITS = ("zba", "zbb", "zbs")
VECTOR_LENGTHS = {f"zvl{bits}b": bits for bits in (128, 256, 512, 1024)}
_RISCV64 = Family(
    pointer_bits=64,
    baseline="generic-rv64",
    always=("64bit", "i", "m", "a", "f", "d", "c", "zicsr", "zifencei"),  # as Linux requires
    cpus={
        **_each("generic-rv64 rocket-rv64 sifive-u54 sifive-u74"),
        **_each("sifive-p470 sifive-p670", (*_BITS, "v", "zvl128b")),
        "spacemit-x60": (*_BITS, "v", "zvl128b", "zvl256b"),
        "sifive-x280": ("zba", "zbb", "v", "zvl128b", "zvl256b", "zvl512b"),
    },
    features={**_each("v zba zbb zbs zicond zfh"), **_ladder(["v", *VECTOR_LENGTHS])},
    aliases={"b": _BITS, "zvfh": ("v",), "rva22u64": _BITS, "rva23u64": (*_BITS, "v", "zicond")},
)

_ARM = Family(
    pointer_bits=32,
    baseline="generic",
    always=("vfp3d16", "thumb2"),
    cpus={
        "generic": (),
        **_each("a8 a9", _NEON, "cortex-"),
        **_each("a7 a15 a17 a53 a72", ("neon", "vfp4"), "cortex-"),
    },
    features=_each("neon vfp4"),
    aliases=_each("vfp3"),
)

# The version of the architecture, which a triple names, and the floating-point unit if any.
CORTEX_M: Mapping[str, tuple[str, Names]] = {
    "cortex-m0": ("v6m", ()),
    "cortex-m0plus": ("v6m", ()),
    "cortex-m3": ("v7m", ()),
    "cortex-m4": ("v7em", ("vfp4d16sp",)),
    "cortex-m7": ("v7em", ("vfp4d16sp", "fp-armv8d16sp")),
    "cortex-m23": ("v8m.base", ()),
    "cortex-m33": ("v8m.main", ("dsp", "vfp4d16sp", "fp-armv8d16sp")),
    "cortex-m55": ("v8.1m.main", ("dsp", "vfp4d16sp", "fp-armv8d16sp")),
    "cortex-m85": ("v8.1m.main", ("dsp", "vfp4d16sp", "fp-armv8d16sp")),
}
_THUMB = Family(
    pointer_bits=32,
    baseline="generic",
    always=("thumb-mode",),
    cpus={name: features for name, (_, features) in CORTEX_M.items()},
    features={**_each("dsp vfp4d16sp"), **_ladder(["vfp4d16sp", "fp-armv8d16sp", "fp-armv8d16"])},
)

HEXAGON_VERSIONS = (65, 66, 67, 68, 69, 73, 75, 79)
_HVX = [f"hvxv{version}" for version in HEXAGON_VERSIONS]
_HEXAGON = Family(
    pointer_bits=32,
    baseline="hexagonv66",
    always=(),
    cpus={f"hexagonv{version}": () for version in HEXAGON_VERSIONS},
    features={"hvx": (), **_ladder(["hvx", *_HVX]), **_each("hvx-length128b", ("hvx",))},
    # Floats stay out of HVX, whose own formats do not round as IEEE 754 does.
    aliases=_each("hvx-qfloat hvx-ieee-fp"),
)

_WASM32 = Family(
    pointer_bits=32,
    baseline="generic",
    always=("bulk-memory", "mutable-globals", "nontrapping-fptoint", "sign-ext"),
    cpus={"generic": ()},
    features={"simd128": (), "relaxed-simd": ("simd128",)},
)

FAMILIES = {
    "x86_64": _X86_64, "aarch64": _AARCH64, "riscv64": _RISCV64, "arm": _ARM, "thumb": _THUMB,
    "hexagon": _HEXAGON, "wasm32": _WASM32,
}  # fmt: skip

# Host features that generated code can come to use. Others, such as those for cryptography or
# for the operating system, would only tie saved code to one machine.
_USEFUL = frozenset({*_X86_64.features, "neon", "dotprod", "lse"})


def host_features() -> set[str]:
    return set(host_cpu().features & _USEFUL)


def features_of(mcpu: str, triple: str) -> set[str]:
    cpus, host = FAMILIES[architecture(triple)].cpus, host_cpu()
    if mcpu in cpus:
        return set(cpus[mcpu])
    if mcpu == host.name and architecture(triple) == architecture(host.triple):
        return host_features()
    hint = did_you_mean(mcpu, cpus) or f"the known CPUs are {', '.join(cpus)}"
    raise InvalidValueError(f"unknown CPU {mcpu!r} for {triple}", hint=hint)


def with_changes(features: Iterable[str], changes: Iterable[str], triple: str) -> set[str]:
    """Apply `-mattr`: "+name" brings in what it stands on, and "-name" takes what stands on it."""
    family, result = FAMILIES[architecture(triple)], set(features)
    known = family.features

    def with_foundations(name: str) -> set[str]:
        return {name}.union(*map(with_foundations, known[name]))

    for change in changes:
        is_added, name = not change.startswith("-"), change[change.startswith(("+", "-")) :]
        if name in family.always:
            if not is_added:
                raise InvalidValueError(f"code for {triple} cannot do without {name!r}")
        elif name in family.aliases:
            result.update(*(with_foundations(part) for part in family.aliases[name] if is_added))
        elif name not in known:
            near = did_you_mean(name, [*known, *family.aliases])
            hint = near or f"the known features are {', '.join(known)}"
            raise InvalidValueError(f"unknown CPU feature {name!r} for {triple}", hint=hint)
        elif is_added:
            result |= with_foundations(name)
        else:
            result = {other for other in result if name not in with_foundations(other)}
    return result
