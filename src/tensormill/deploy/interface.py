"""What the C API says of a model: its prefix, its inputs and its outputs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike
from tensormill.runtime.graph_abi import Passing
from tensormill.runtime.model import Model
from tensormill.runtime.tensor_spec import ANY_RANK, TensorSpec

_LEAST_MAX_RANK = 8
# With these, PREFIX_create or PREFIX_free would take the place of a function of the C library.
_TAKEN = frozenset(
    {"pthread", "thrd", "tss", "timer", "tm", "epoll", "memfd", "obstack", "acl", "xdr"}
)


@dataclass(frozen=True)
class Port:
    spec: TensorSpec
    is_written: bool = False  # an input that the model overwrites
    is_boxed: bool = False  # an output whose size is found during the run

    @property
    def rank(self) -> int:
        return -1 if self.spec.shape == ANY_RANK else len(self.spec.shape)


@dataclass(frozen=True)
class Interface:
    prefix: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @staticmethod
    def of(model: Model, prefix: str) -> Interface:
        """It refuses a model that C alone cannot run."""
        _require_native(model)
        signature = model.code.graphs["functions"]["main"]
        inputs = tuple(
            Port(spec, is_written=way["is_written"])
            for spec, way in zip(model.inputs, _flat(signature["params"]), strict=True)
        )
        outputs = tuple(
            Port(spec, is_boxed=way["as"] != Passing.TENSOR)
            for spec, way in zip(model.outputs, _flat(signature["result"]), strict=True)
        )
        return Interface(prefix, inputs, outputs)

    @property
    def max_rank(self) -> int:
        return max(_LEAST_MAX_RANK, 0, *(port.rank for port in (*self.inputs, *self.outputs)))

    @property
    def functions(self) -> list[str]:
        names = ("input", "output", "create", "free", "set_threads", "run", "error")
        return [f"{self.prefix}_{name}" for name in names]


def choose_prefix(path: PathLike, prefix: str | None) -> str:
    """`prefix`, or else the name of the file or folder: "net" for libnet.so.

    A name that will not do by itself comes after "model_".
    """
    if prefix is None:
        stem = Path(path).absolute().name.partition(".")[0]
        name = re.sub(r"\W", "_", stem.removeprefix("lib") or stem, flags=re.ASCII).strip("_")
        return name if name[:1].isalpha() and name not in _TAKEN else f"model_{name}".rstrip("_")
    hint = "choose another with prefix= or --prefix"
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII):
        raise InvalidValueError(
            f"{prefix!r} cannot be the prefix of C names: it must start with a letter, "
            "and hold only letters, digits and underscores",
            hint=hint,
        )
    if prefix in _TAKEN:
        raise InvalidValueError(f"the C library has names with the prefix {prefix!r}", hint=hint)
    return prefix


def _flat(passing: dict | list) -> list[dict]:
    return [passing] if isinstance(passing, dict) else [x for part in passing for x in _flat(part)]


def _require_native(model: Model) -> None:
    code, hint = model.code, "save it as a .mill file, and run that from Python"
    if code.device is not None:
        raise UnsupportedError(
            f"a model for {code.device.kind} cannot be exported: Python drives the GPU",
            hint=f"compile it for a CPU, or {hint}",
        )
    if names := code.graphs["python_functions"]:
        raise UnsupportedError(
            f"the model needs Python, for {', '.join(map(repr, names))}", hint=hint
        )
    for spec in (*model.inputs, *model.outputs):
        if spec.tensor_count > 1:
            raise UnsupportedError(f"the C API passes only tensors, and not {spec}", hint=hint)
    for spec in model.inputs:
        if spec.shape == ANY_RANK:
            raise UnsupportedError(
                f"the rank of the input {spec.name!r} is open", hint="give its shape"
            )
