"""Targets, from TVM's target strings: "llvm", "llvm -mcpu=haswell"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidValueError, UnsupportedError, did_you_mean
from tensormill.base.host import architecture, host_cpu

_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# LLVM ends the process on a CPU that it does not know, so only these names reach it. Code for a
# named CPU uses just the listed features, which is what lets a saved model state its needs.
_CPUS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        "x86-64": (),
        **dict.fromkeys(["x86-64-v2", "nehalem"], _V2),
        **dict.fromkeys(["x86-64-v3", "core-avx2", "haswell", "broadwell", "skylake"], _V3),
        **dict.fromkeys(["alderlake", "znver1", "znver2", "znver3"], _V3),
        **dict.fromkeys(["x86-64-v4", "skylake-avx512", "cascadelake", "icelake-server"], _V4),
        **dict.fromkeys(["sapphirerapids", "znver4", "znver5"], _V4),
    },
    "aarch64": dict.fromkeys(["generic", "cortex-a72", "cortex-a76", "neoverse-n1"], ("neon",)),
}
_BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}

# Host features that generated code can come to use. Others, such as those for cryptography or
# for the operating system, would only tie a saved model to one machine.
_USEFUL = frozenset(
    {*_V4, "avx512vnni", "avx512vbmi", "avx512bf16", "avxvnni", "neon", "dotprod", "lse"}
)


class Vectors(NamedTuple):
    bits: int
    registers: int


@dataclass(frozen=True, init=False)
class Target:
    """A CPU to generate code for. With no `-mcpu` and no `-mtriple`, it is this machine's."""

    triple: str
    mcpu: str  # whose timings guide instruction selection
    features: tuple[str, ...]  # the instructions that may be used

    def __init__(self, description: str | Target = "llvm") -> None:
        if isinstance(description, Target):
            vars(self).update(vars(description))
            return
        options, host = _parse(description), host_cpu()
        triple = options.get("mtriple", host.triple)
        cpus = _CPUS.get(architecture(triple))
        if cpus is None or (triple != host.triple and not triple.endswith("-linux-gnu")):
            raise UnsupportedError(
                f"cannot generate code for {triple!r}",
                hint="the supported triples are x86_64-linux-gnu and aarch64-linux-gnu",
            )
        mcpu = options.get("mcpu", _BASELINES[architecture(triple)] if options else "native")
        if mcpu == "native" and architecture(triple) == architecture(host.triple):
            mcpu, features = host.name, tuple(sorted(host.features & _USEFUL))
        elif mcpu in cpus:
            features = tuple(sorted(cpus[mcpu]))
        else:
            hint = did_you_mean(mcpu, cpus) or f"the known CPUs are {', '.join(cpus)}"
            raise InvalidValueError(f"unknown CPU {mcpu!r} for {triple}", hint=hint)
        vars(self).update(triple=triple, mcpu=mcpu, features=features)

    @property
    def architecture(self) -> str:
        return architecture(self.triple)

    @property
    def baseline_cpu(self) -> str:
        """The CPU that has no features but those that every CPU of the architecture has."""
        return _BASELINES[self.architecture]

    @property
    def vectors(self) -> Vectors:
        if self.architecture == "aarch64":
            return Vectors(128, 32)
        if "avx512f" in self.features:
            return Vectors(512, 32)
        return Vectors(256 if "avx" in self.features else 128, 16)

    def vector_lanes(self, dtype: DataType) -> int:
        return self.vectors.bits // dtype.bits

    def __str__(self) -> str:
        return f"llvm -mtriple={self.triple} -mcpu={self.mcpu}"


def _parse(description: str) -> dict[str, str]:
    words = description.lower().split() if isinstance(description, str) else []
    if words[:1] != ["llvm"]:
        raise UnsupportedError(f"unknown target {description!r}", hint='the only kind is "llvm"')
    options = {}
    for word in words[1:]:
        key, _, value = word.lstrip("-").partition("=")
        if key not in ("mcpu", "mtriple") or not value:
            raise InvalidValueError(
                f"cannot understand {word!r} in the target {description!r}",
                hint="the options are -mcpu=NAME and -mtriple=TRIPLE",
            )
        options[key] = value
    return options
