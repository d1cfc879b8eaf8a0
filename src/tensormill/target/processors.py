"""The CPU that `-mtriple`, `-mcpu`, `-mattr` and the options of the ABI describe between them."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensormill.base.errors import InvalidValueError, UnsupportedError, did_you_mean
from tensormill.base.host import architecture, host_cpu
from tensormill.target import cpus, triples

# What a CPU runs, if the target does not say.
_USUAL_TRIPLES = {
    "x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "riscv64": "riscv64-linux-gnu",
    "thumb": "thumb-none-eabihf", "hexagon": "hexagon", "arm": "armv7-linux-gnueabihf",
}  # fmt: skip
_ABIS = {"riscv64": "lp64d", "aarch64": "aapcs", "arm": "aapcs", "thumb": "aapcs"}


class Processor(NamedTuple):
    triple: str
    mcpu: str
    features: tuple[str, ...]
    mattr: tuple[str, ...]


def take_processor(options: dict[str, Any], kind: str) -> Processor:
    """Remove the options that describe the CPU, and give the CPU that they describe."""
    given, mcpu = options.pop("mtriple", None), options.pop("mcpu", None)
    mattr = options.pop("mattr", ())
    if kind == "hexagon":
        given = given or "hexagon"
    triple = triples.canonical(given or _usual_triple(mcpu))
    family = architecture(triple)
    if kind == "hexagon" and family != "hexagon":
        raise InvalidValueError(f"the target hexagon cannot have the triple {given!r}")
    if mcpu == "native" or not (mcpu or given):
        mcpu, mattr = _this_machine(triple, mattr)
    elif mcpu is None or (mcpu == "generic" and mcpu not in cpus.FAMILIES[family].cpus):
        mcpu = _usual_cpu(triple)
    features = cpus.features_of(mcpu, triple)
    if family == "thumb":
        triple, mattr = _microcontroller(triple, mcpu, mattr, options, given is not None)
    elif family == "hexagon":
        features = {f"hvx{mcpu.removeprefix('hexagon')}", "hvx-length128b"}
        features = cpus.with_changes((), features, triple)
    _require_usual_abi(triple, options)
    usual, features = features, cpus.with_changes(features, mattr, triple)
    if family in ("thumb", "hexagon"):
        _require_possible(mcpu, features - usual)
    if family == "hexagon" and features:
        features = usual  # LLVM needs a version and a length with any use of HVX
    return Processor(triple, mcpu, tuple(sorted(features)), mattr)


def _usual_triple(mcpu: str | None) -> str:
    host = host_cpu()
    own = cpus.FAMILIES.get(architecture(host.triple))
    if mcpu in (None, "native", host.name) or (own and mcpu in own.cpus):
        return host.triple
    assert mcpu is not None
    for name, triple in _USUAL_TRIPLES.items():
        if mcpu in cpus.FAMILIES[name].cpus:
            return "arm64-apple-macos" if mcpu.startswith("apple-") else triple
    known = [cpu for family in cpus.FAMILIES.values() for cpu in family.cpus]
    hint = did_you_mean(mcpu, known) or f"the known CPUs are {', '.join(dict.fromkeys(known))}"
    raise InvalidValueError(f"unknown CPU {mcpu!r}", hint=hint)


def _usual_cpu(triple: str) -> str:
    """The least CPU that runs such a system."""
    if architecture(triple) == "thumb":
        for name, (version, _) in cpus.CORTEX_M.items():
            if triple.startswith(f"thumb{version}-"):
                return name
        raise InvalidValueError("a Cortex-M target needs its CPU", hint="add, say, -mcpu=cortex-m4")
    if triple.startswith("arm64-apple"):
        return "apple-m1"
    return cpus.FAMILIES[architecture(triple)].baseline


def _this_machine(triple: str, mattr: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    host = host_cpu()
    if architecture(host.triple) not in cpus.FAMILIES:
        raise UnsupportedError(f"cannot generate code for {host.triple!r}")
    if architecture(triple) != architecture(host.triple):
        raise InvalidValueError(
            f"-mcpu=native is this machine's CPU, which does not run {triple}",
            hint="name the CPU, or leave -mcpu out",
        )
    present, usual = cpus.host_features(), cpus.features_of(host.name, triple)
    # LLVM cannot list the features on every system; then those of the CPU's name stand.
    lacking = [f"-{name}" for name in sorted(usual & host.absent_features)]
    return host.name, (*lacking, *(f"+{name}" for name in sorted(present - usual)), *mattr)


def _microcontroller(
    triple: str, mcpu: str, mattr: tuple[str, ...], options: dict[str, Any], is_given: bool
) -> tuple[str, tuple[str, ...]]:
    """The triple follows from the CPU and from `-mfloat-abi`, which is read as GCC reads it."""
    version, features = cpus.CORTEX_M[mcpu]
    if (march := options.pop("march", None)) and march.replace("-", "") != f"arm{version}":
        raise InvalidValueError(f"the {mcpu} is not an {march}", hint="leave -march out")
    has_unit = "vfp4d16sp" in cpus.with_changes(features, mattr, triple)
    is_hard = triple.endswith("hf") and (has_unit or is_given)
    abi = options.pop("mfloat-abi", "hard" if is_hard else "softfp")
    if abi == "hard" and not has_unit:
        raise InvalidValueError(
            f"this {mcpu} has no floating-point registers to pass arguments in",
            hint="use -mfloat-abi=soft",
        )
    if abi == "soft" and has_unit:
        mattr = (*mattr, "-vfp4d16sp")
    return f"thumb{version}-unknown-none-eabi{'hf' * (abi == 'hard')}", mattr


def _require_usual_abi(triple: str, options: dict[str, Any]) -> None:
    """But for Cortex-M, each system has one ABI, which its C library is built for."""
    family = architecture(triple)
    usual = {"mabi": _ABIS.get(family), "mfloat-abi": "hard", "march": None}
    for key, only in usual.items():
        if (value := options.pop(key, only)) != only:
            hint = f"use -{key}={only}" if only else "drop it: -mcpu and -mattr describe the CPU"
            raise UnsupportedError(f"code for {triple} cannot have -{key}={value}", hint=hint)


def _require_possible(mcpu: str, added: set[str]) -> None:
    """Cortex-M and Hexagon cores come with few options."""
    options = {"dsp"} if mcpu in ("cortex-m4", "cortex-m7") else set()
    options |= {"fp-armv8d16"} if mcpu in ("cortex-m7", "cortex-m55", "cortex-m85") else set()
    if impossible := sorted(added - options):
        raise InvalidValueError(
            f"no {mcpu} has the feature {impossible[-1]!r}", hint="name a later CPU with -mcpu"
        )
