"""Targets, described as in TVM: "llvm", "llvm -mcpu=haswell", {"kind": "c"}."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.host import architecture, host_cpu, usable_cores
from tensormill.base.surface import internal
from tensormill.base.toolchain import system_of
from tensormill.runtime.devices import Device
from tensormill.target import cpus, gpus, kinds
from tensormill.target.kinds import TargetKind
from tensormill.target.options import as_config, checked_options
from tensormill.target.processors import Processor, take_processor
from tensormill.target.tags import without_cpu_tag

TargetLike: TypeAlias = "str | Mapping[str, Any] | Target"


_USUAL_CORES = 8  # of another machine, which may run any number of threads all the same
_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Vectors(NamedTuple):
    bits: int  # 0: there are none, and the registers are those for scalars
    registers: int
    hold_floats: bool = True


@internal(
    "baseline_cpu feature_string float_abi has_static_arena has_strided_access has_threads "
    "is_small launcher multiply_add_units uses_llvm vectors"
)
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
            config = gpus.in_our_words(without_cpu_tag(as_config(target)))
            kind, own_host = kinds.find_kind(config.pop("kind")), config.pop("host", None)
            options = checked_options(config, kinds.own_options(kind.name))
            device = [options["device"]] if "device" in options else []
            keys = options.pop("keys", None) or (*device, *kind.default_keys)
            gpu = gpus.Gpu.of(kind.name, options) if kind.name in gpus.OPTIONS else None
            cpu = take_processor({"mtriple": host_cpu().triple} if gpu else options, kind.name)
            vars(self).update(cpu._asdict())
            vars(self).update(kind=kind, keys=tuple(dict.fromkeys(keys)), gpu=gpu)
            vars(self).update(host=Target(own_host) if own_host else None)
            vars(self).update(_others=tuple(sorted(options.items())))
        if host is not None:
            vars(self).update(host=Target(host))
        if self.gpu and self.host:
            if self.host.gpu:
                raise InvalidValueError(f"a host is a CPU, and {self.host.kind} is not one")
            vars(self).update({key: getattr(self.host, key) for key in Processor._fields})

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
        name = re.split(r"[:(]", str(device).strip().lower())[0]
        if name in gpus.OPTIONS and (gpu := Device(str(device))).exist:
            return Target({"kind": name, **gpus.options_of(gpu)})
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
        if self.architecture == "hexagon":  # whose versions are CPUs, and imply no HVX
            return self.mcpu
        return cpus.FAMILIES[self.architecture].baseline

    @property
    def pointer_bits(self) -> int:
        return cpus.FAMILIES[self.architecture].pointer_bits

    @property
    def system(self) -> str | None:
        """The operating system, "linux" or "macos"; or None, and so no C library or threads."""
        return system_of(self.triple)

    @property
    def has_threads(self) -> bool:
        return self.system is not None

    @property
    def is_small(self) -> bool:
        """Whether to count on no vectors, one core and little memory, as in a microcontroller."""
        return self.architecture == "thumb" or self.device_name == "micro_dev"

    @property
    def has_static_arena(self) -> bool:
        """Whether a model that is exported for it takes no memory from a heap."""
        return self.is_small or self.kind.name == "c"

    @property
    def is_this_machine(self) -> bool:
        return (self.triple, self.mcpu) == (host_cpu().triple, host_cpu().name)

    @property
    def float_abi(self) -> str:
        """As a C compiler's `-mfloat-abi` takes it. Only Cortex-M has a choice."""
        if self.architecture != "thumb" or self.triple.endswith("hf"):
            return "hard"
        return "softfp" if "vfp4d16sp" in self.features else "soft"

    @property
    def uses_llvm(self) -> bool:
        """Whether the kernels go through our own LLVM back end, unchanged."""
        return self.kind.name in kinds.LLVM_KINDS

    @property
    def feature_string(self) -> str:
        """The features as LLVM takes them."""
        implied = self.architecture in ("x86_64", "aarch64")  # by the baseline CPU
        always = () if implied else cpus.FAMILIES[self.architecture].always
        return ",".join(f"+{feature}" for feature in (*always, *self.features))

    @property
    def vectors(self) -> Vectors:
        """Where their length varies from CPU to CPU, the least that the target promises."""
        has = self.features
        match self.architecture:
            case "x86_64" if "avx512f" in has:
                return Vectors(512, 32)
            case "x86_64":
                return Vectors(256 if "avx" in has else 128, 16)
            case "aarch64":
                return Vectors(128, 32)
            case "riscv64" if "v" in has:
                return Vectors(max(cpus.VECTOR_LENGTHS.get(name, 128) for name in has), 32)
            case "hexagon" if "hvx" in has:
                return Vectors(1024, 32, hold_floats=False)
            case "riscv64" | "hexagon":
                return Vectors(0, 32)
        return Vectors(128 if "simd128" in has or "neon" in has else 0, 16)

    @property
    def has_strided_access(self) -> bool:
        """Whether one instruction loads or stores a vector of evenly spaced elements."""
        return self.architecture == "riscv64" and "v" in self.features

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
        if not self.has_threads:
            return 1
        usual = usable_cores() if self.is_this_machine else _USUAL_CORES
        return self.attrs.get("num-cores") or usual

    def vector_lanes(self, dtype: DataType) -> int:
        """1 where no vector holds such elements."""
        if dtype.is_float and not self.vectors.hold_floats:
            return 1
        return max(self.vectors.bits // (8 * dtype.scalar.itemsize), 1)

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
