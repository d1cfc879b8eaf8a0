"""C that asks the CPU, or the system, for each feature that a model's code uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensormill.base.errors import UnsupportedError
from tensormill.base.host import architecture
from tensormill.base.toolchain import system_of
from tensormill.deploy.c_api import part


class Probes(NamedTuple):
    parts: tuple[str, ...]  # the files of `c/` that the tests need
    tests: Mapping[str, str]  # each is made only if those before it have passed


def _cpuid(leaf: str, saved: int, bits: Mapping[str, int]) -> dict[str, str]:
    state = f" && is_saved({saved:#x})" if saved else ""
    return {name: f"has_bit({leaf}, {bit}){state}" for name, bit in bits.items()}


def _hwcap(query: str, **bits: int) -> dict[str, str]:
    return {name: f"{query}({bit})" for name, bit in bits.items()}


_YMM, _ZMM = 0x06, 0xE6
_X86_64 = Probes(("cpu_x86_64.c",), {
    **_cpuid("1, 0, ECX", 0, {
        "sse3": 0, "ssse3": 9, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23,
    }),
    **_cpuid("1, 0, ECX", _YMM, {"avx": 28, "fma": 12, "f16c": 29}),
    **_cpuid("0x80000001, 0, ECX", 0, {"lzcnt": 5}),
    **_cpuid("7, 0, EBX", 0, {"bmi": 3, "bmi2": 8}),
    **_cpuid("7, 0, EBX", _YMM, {"avx2": 5}),
    **_cpuid("7, 1, EAX", _YMM, {"avxvnni": 4}),
    **_cpuid("7, 0, EBX", _ZMM, {
        "avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31,
    }),
    **_cpuid("7, 0, ECX", _ZMM, {"avx512vbmi": 1, "avx512vnni": 11}),
    **_cpuid("7, 1, EAX", _ZMM, {"avx512bf16": 5}),
})  # fmt: skip

PROBES = {
    ("x86_64", "linux"): _X86_64,
    ("x86_64", "macos"): _X86_64,
    ("aarch64", "linux"): Probes(("cpu_linux.c",), {
        **_hwcap("hwcap", neon=1, lse=8, fullfp16=10, dotprod=20, sve=22),
        **_hwcap("hwcap2", sve2=1, i8mm=13, bf16=14),
    }),
    ("aarch64", "macos"): Probes(("cpu_macos.c",), {
        **dict.fromkeys(["neon", "lse", "fullfp16", "dotprod"], "1"),  # since the M1
        **{
            name: f'is_set("hw.optional.arm.FEAT_{name.upper()}")'
            for name in ("i8mm", "bf16", "sve", "sve2")
        },
    }),
    ("arm", "linux"): Probes(("cpu_linux.c",), _hwcap("hwcap", neon=12, vfp4=16)),
    ("riscv64", "linux"): Probes(("cpu_linux.c", "cpu_riscv64.c"), {
        "v": "hwcap('V' - 'A') || RUNS(0xcc00f057 /* vsetivli */)",
        **{f"zvl{bits}b": f"vector_bits() >= {bits}" for bits in (128, 256, 512, 1024)},
        "zba": "hwprobe(3) || RUNS(0x20002033 /* sh1add */)",
        "zbb": "hwprobe(4) || RUNS(0x0a006033 /* max */)",
        "zbs": "hwprobe(5) || RUNS(0x28001033 /* bset */)",
        "zfh": "hwprobe(27) || RUNS(0xa4002053 /* feq.h */)",
        "zicond": "hwprobe(35) || RUNS(0x0e005033 /* czero.eqz */)",
    }),
}  # fmt: skip

NO_CHECK = "static const char *cpu_fault(void) { return NULL; }\n"


def cpu_check(triple: str, features: Sequence[str]) -> str:
    """The function `cpu_fault`, which names the first feature that is lacking.

    With no system there is nothing to ask, and a program is built for one chip anyway.
    """
    if (system := system_of(triple)) is None or not features:
        return NO_CHECK
    parts, tests = PROBES.get((architecture(triple), system), Probes((), {}))
    if unknown := sorted(set(features) - tests.keys()):
        raise UnsupportedError(f"a library for {triple} cannot test for {', '.join(unknown)}")
    checks = (
        f'  if (!({test})) return "the code was compiled for another CPU: this one lacks {name}";'
        for name, test in tests.items()
        if name in features
    )
    lines = ["static const char *cpu_fault(void) {", *checks, "  return NULL;", "}", ""]
    return "\n".join([*map(part, parts), *lines])
