"""What a `.mill` file or a library says of its code. docs/formats.md explains each key."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from tensormill.base.errors import FileError, InvalidValueError
from tensormill.base.files import PathLike
from tensormill.base.stored import Count, require_type
from tensormill.runtime.abi import ABI_VERSION
from tensormill.runtime.tensor_spec import TensorSpec

_Symbol = Annotated[str, re.compile(r"[^\0\ud800-\udfff]+").fullmatch, "a symbol"]
_Rank = Annotated[int, lambda rank: 0 <= rank <= 64, "a rank"]
_Tensor = Literal["tensor"]

_TensorParam = TypedDict(
    "_TensorParam", {"as": _Tensor, "is_written": bool, "dtype": NotRequired[str]}
)
_TensorResult = TypedDict("_TensorResult", {"as": _Tensor, "dtype": str, "ndim": _Rank})
_Other = TypedDict("_Other", {"as": Literal["scalar", "shape", "box"]})


class _Function(TypedDict):
    names: list[str]
    params: list[Any]  # these two are trees
    result: Any
    needs_boxes: bool


class _KernelParam(TypedDict):
    dtype: str
    shape: NotRequired[list[int | None]]


class _Graphs(TypedDict):
    functions: dict[str, _Function]
    python_functions: list[str]
    sites: list[str]
    origins: list[list[str]]
    kernels: dict[str, list[_KernelParam]]


class _DeviceKernel(TypedDict):
    name: _Symbol
    parts: list[Count]
    threads: tuple[Count, Count, Count]
    shared_bytes: Count
    tensors: list[str]
    scalars: list[str]
    checks: list[tuple[str, str]]
    shown: list[Count]


class _Device(TypedDict):
    kind: str
    parts: list[str]
    kernels: list[_DeviceKernel]


class _Code(TypedDict):
    triple: str
    cpu_features: list[str]
    entries: dict[str, _Symbol]
    graphs: dict[str, Any]
    device: _Device | None


class _Spec(TypedDict):
    name: str
    dtype: str
    shape: list[Count | str]
    is_sequence: bool
    is_optional: bool


class _Model(TypedDict):
    inputs: list[_Spec]
    outputs: list[_Spec]


def require_our_abi(manifest: Mapping[str, Any], path: PathLike) -> None:
    if (version := manifest.get("abi_version")) != ABI_VERSION:
        is_newer = isinstance(version, int) and version > ABI_VERSION
        raise FileError(
            f"{path} needs another release of tensormill: it was written by "
            f"{manifest.get('written_by')}, whose calling convention differs",
            hint="upgrade tensormill" if is_newer else "compile and write it again",
        )


def require_sound(manifest: Mapping[str, Any]) -> None:
    """Each key has its type, and names only what is there. Nothing can tell if it fits the code."""
    require_type(manifest, _Code, "manifest")
    if graphs := manifest["graphs"]:
        require_type(graphs, _Graphs, "graphs")
        if len(graphs["origins"]) != len(graphs["sites"]):
            raise InvalidValueError("the calls of kernels do not match their origins")
        _require_among(graphs["sites"], graphs["kernels"], "kernel")
        _require_among(graphs["functions"], manifest["entries"], "entry")
        for name, function in graphs["functions"].items():
            for key, tensor in (("params", _TensorParam), ("result", _TensorResult)):
                for leaf in leaves_of(function[key]):
                    require_type(leaf, tensor | _Other, f"{name}.{key}")
    if device := manifest["device"]:
        for kernel in device["kernels"]:
            _require_among(kernel["parts"] + kernel["shown"], range(len(device["parts"])), "part")


def model_interface(manifest: Mapping[str, Any]) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and the outputs in a sound manifest. They are those of its graph `main`."""
    require_type(manifest, _Model, "manifest")
    _require_among(["main"], functions := manifest["graphs"]["functions"], "graph")
    inputs, outputs = (list(map(_spec, manifest[side])) for side in ("inputs", "outputs"))
    for specs, key in ((inputs, "params"), (outputs, "result")):
        if sum(spec.tensor_count for spec in specs) != len(leaves_of(functions["main"][key])):
            raise InvalidValueError("its inputs and outputs are not those of its code")
    require_type(leaves_of(functions["main"]["params"]), list[_TensorParam], "the parameters")
    return inputs, outputs


def leaves_of(tree: Any) -> list[Any]:
    """How each value in nested tuples is passed."""
    return [x for part in tree for x in leaves_of(part)] if isinstance(tree, list) else [tree]


def _spec(row: _Spec) -> TensorSpec:
    kinds = bool(row["is_sequence"]), bool(row["is_optional"])
    return TensorSpec(row["name"], row["dtype"], tuple(row["shape"]), *kinds)


def _require_among(wanted: Any, present: Any, what: str) -> None:
    for each in wanted:
        if each not in present:
            raise InvalidValueError(f"there is no {what} {each!r}")
