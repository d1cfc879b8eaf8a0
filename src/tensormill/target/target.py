"""Targets, described as in TVM: "llvm", "llvm -mcpu=haswell", {"kind": "c"}."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from tensormill.base.dtype import DataType
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from tensormill.base.host import architecture, host_cpu, usable_cores
from tensormill.runtime.devices import Device
from tensormill.target import cpus, gpus, kinds
from tensormill.target.kinds import TargetKind
from tensormill.target.options import as_config, checked_options

TargetLike: TypeAlias = "str | Mapping[str, Any] | Target"


_CPU_FIELDS = ("triple", "mcpu", "features", "mattr")
_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Vectors(NamedTuple):
    bits: int
    registers: int


@dataclass(frozen=True, init=False)
class Target:
    """What to generate code for. With no `-mcpu` and no `-mtriple`, the CPU is this machine's."""

    kind: TargetKind
    triple: str
    mcpu: str  # whose timings guide instruction selection
    features: tuple[str, ...]  # the instructions that may be used
    mattr: tuple[str, ...] = field(compare=False, repr=False)  # how they differ from the CPU's
    keys: tuple[str, ...]
    host: Target | None
    gpu: gpus.Gpu | None  # then the fields above describe the CPU that launches its kernels
    _others: tuple[tuple[str, Any], ...]

    def __init__(self, target: TargetLike = "llvm", host: TargetLike | None = None) -> None:
        if isinstance(target, Target):
            vars(self).update(vars(target))
        else:
            config = gpus.in_our_words(as_config(target))
            kind, own_host = kinds.find_kind(config.pop("kind")), config.pop("host", None)
            options = checked_options(config, kinds.own_options(kind.name))
            device = [options["device"]] if "device" in options else []
            keys = options.pop("keys", None) or (*device, *kind.default_keys)
            gpu = gpus.Gpu.of(kind.name, options) if kind.name in gpus.OPTIONS else None
            vars(self).update(_take_cpu({"mtriple": host_cpu().triple} if gpu else options))
            vars(self).update(kind=kind, keys=tuple(dict.fromkeys(keys)), gpu=gpu)
            vars(self).update(host=own_host and Target(own_host))
            vars(self).update(_others=tuple(sorted(options.items())))
        if host is not None:
            vars(self).update(host=Target(host))
        if self.gpu and self.host:
            if self.host.gpu:
                raise InvalidValueError(f"a host is a CPU, and {self.host.kind} is not one")
            vars(self).update({key: getattr(self.host, key) for key in _CPU_FIELDS})

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with target:`."""
        if not _entered.get() and not allow_none:
            raise InvalidValueError("no target is in force", hint="enter one: `with Target(...):`")
        return _entered.get()[-1] if _entered.get() else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def from_device(device: Any) -> Target:
        """The target that runs on a device, or on one that is named as in "cpu:0"."""
        if not isinstance(device, str) and not hasattr(device, "device_type"):
            raise InvalidTypeError(f"expected a device, not a {type(device).__name__}")
        name = re.split(r"[:(]", str(device))[0]
        if name in ("cuda", "rocm") and (gpu := Device(str(device))).exist:
            version = gpu.compute_version
            arch = f"sm_{version.replace('.', '')}" if name == "cuda" else version
            return Target({"kind": name, "arch": arch})
        return Target("llvm" if name == "cpu" else name)

    @staticmethod
    def canon_target(target: TargetLike | None) -> Target | None:
        return None if target is None else Target(target)

    @staticmethod
    def list_kinds() -> list[str]:
        return kinds.list_kinds()

    def with_host(self, host: TargetLike | None = None) -> Target:
        return Target(self, host)

    def get_target_device_type(self) -> int:
        return self.kind.default_device_type

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The options, with the CPU resolved."""
        changes = {"mattr": list(self.mattr)} if self.mattr else {}
        cpu = {} if self.gpu else {"mtriple": self.triple, "mcpu": self.mcpu, **changes}
        return MappingProxyType({**cpu, **dict(self._others)})

    def __getattr__(self, name: str) -> Any:
        """As in TVM, the options of a GPU are attributes too."""
        options = dict(vars(self).get("_others", ()))
        if gpus.SYNONYMS.get(name, name) not in options:
            raise AttributeError(f"the target has no attribute {name!r}")
        return options[gpus.SYNONYMS.get(name, name)]

    @property
    def launcher(self) -> Target:
        """The CPU that calls the kernels: that of a GPU's host, or else this target itself."""
        if self.gpu is None:
            return self
        return self.host or Target({"kind": "llvm", "mtriple": self.triple})

    @property
    def model(self) -> str:
        return self.attrs.get("model", "unknown")

    @property
    def device_name(self) -> str:
        return self.attrs.get("device", "")

    @property
    def opt_level(self) -> int:
        return self.attrs.get("opt-level", 2)

    @property
    def architecture(self) -> str:
        return architecture(self.triple)

    @property
    def baseline_cpu(self) -> str:
        """The CPU that has no features but those that every CPU of the architecture has."""
        return cpus.BASELINES[self.architecture]

    @property
    def feature_string(self) -> str:
        """The features as LLVM takes them."""
        return ",".join(f"+{feature}" for feature in self.features)

    @property
    def vectors(self) -> Vectors:
        if self.architecture == "aarch64":
            return Vectors(128, 32)
        if "avx512f" in self.features:
            return Vectors(512, 32)
        return Vectors(256 if "avx" in self.features else 128, 16)

    @property
    def multiply_add_units(self) -> int:
        """How many whole vectors a core multiplies and adds in a cycle."""
        return 1 if self.vectors.bits == 512 and self.mcpu in cpus.HALF_RATE else 2

    @property
    def cache_bytes(self) -> int:
        """The second cache of one core, as small as it is in most CPUs with such vectors."""
        return (1024 if self.vectors.registers >= 32 else 512) * 1024

    @property
    def cores(self) -> int:
        """How many cores to cut the work for. Any number of threads can still run it."""
        return self.attrs.get("num-cores") or usable_cores()

    def vector_lanes(self, dtype: DataType) -> int:
        return self.vectors.bits // (8 * dtype.scalar.itemsize)

    def export(self) -> dict[str, Any]:
        """A dict from which `Target` makes an equal target."""
        host = {"host": self.host.export()} if self.host else {}
        return {"kind": self.kind.name, "keys": list(self.keys), **self.attrs, **host}

    def __str__(self) -> str:
        words = [self.kind.name]
        for key, value in {"keys": list(self.keys), **self.attrs}.items():
            if value != "":
                words.append(f"-{key}={','.join(value) if isinstance(value, list) else value}")
        return " ".join(words)


def _take_cpu(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that describe the CPU, and give the fields that follow from them."""
    host, is_cross = host_cpu(), "mtriple" in options
    triple, mattr = options.pop("mtriple", host.triple), options.pop("mattr", ())
    baseline = cpus.BASELINES.get(architecture(triple))
    is_linux = re.fullmatch(r"\w+(-\w*)?-linux(-gnu)?", triple)
    if baseline is None or not (triple == host.triple or is_linux):
        raise UnsupportedError(
            f"cannot generate code for {triple!r}",
            hint="the supported triples are x86_64-linux-gnu and aarch64-linux-gnu",
        )
    mcpu = options.pop("mcpu", baseline if is_cross else "native")
    if mcpu == "native" and architecture(triple) == architecture(host.triple):
        mcpu, present = host.name, cpus.host_features()
        usual = cpus.features_of(mcpu, triple)
        # LLVM cannot list the features on every system; then those of the CPU's name stand.
        lacking = [f"-{name}" for name in sorted(usual & host.absent_features)]
        mattr = (*lacking, *(f"+{name}" for name in sorted(present - usual)), *mattr)
    features = cpus.with_changes(cpus.features_of(mcpu, triple), mattr, triple)
    return {"triple": triple, "mcpu": mcpu, "features": tuple(sorted(features)), "mattr": mattr}
