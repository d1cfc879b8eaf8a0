"""Devices. Every kind that TVM has can be named, but only the CPU exists."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
)
from tensormill.base.host import thread_count
from tensormill.runtime.abi import CPU

_NAMES = {
    CPU: "cpu", 2: "cuda", 3: "cuda_host", 4: "opencl", 7: "vulkan", 8: "metal", 9: "vpi",
    10: "rocm", 11: "rocm_host", 12: "ext_dev", 13: "cuda_managed", 14: "oneapi", 15: "webgpu",
    16: "hexagon", 36: "opengl",  # DLPack has no number for the last
}  # fmt: skip
_NUMBERS = {
    **{name: number for number, name in _NAMES.items()},
    "llvm": CPU,
    "c": CPU,
    "stackvm": CPU,
    "gpu": 2,
    "nvptx": 2,
    "cl": 4,
}


@dataclass(frozen=True, init=False, repr=False)
class Device:
    """A device, by DLPack's number for its kind or by a name: "cpu", "llvm -mcpu=…", "cuda:1"."""

    device_type: int
    device_id: int

    kDLCPU, kDLCUDA, kDLOpenCL, kDLVulkan, kDLMetal, kDLROCM = CPU, 2, 4, 7, 8, 10

    def __init__(self, device_type: Any, device_id: int | None = None) -> None:
        if isinstance(device_type, Device):
            number, own_id = device_type.device_type, device_type.device_id
        elif isinstance(device_type, numbers.Integral):
            number, own_id = int(device_type), 0
            if number not in _NAMES:
                raise InvalidValueError(f"no kind of device has the number {number}")
        else:
            number, own_id = _parse(device_type)
        index = own_id if device_id is None else device_id
        if not isinstance(index, numbers.Integral) or int(index) < 0:
            raise InvalidValueError(f"a device's index must be a whole number, not {index!r}")
        vars(self).update(device_type=number, device_id=int(index))

    @property
    def type(self) -> str:
        return _NAMES[self.device_type]

    @property
    def index(self) -> int:
        return self.device_id

    def dlpack_device_type(self) -> int:
        return self.device_type

    @property
    def exist(self) -> bool:
        return self.device_type == CPU

    def require_present(self) -> None:
        if not self.exist:
            raise UnsupportedError(
                f"the device {self} does not exist: tensormill runs on the CPU only",
                hint="use cpu(); a device's `exist` tells whether it can be used",
            )

    def sync(self) -> None:
        """Wait for the device's work. The CPU's is done when a call returns."""
        self.require_present()

    def __repr__(self) -> str:
        return f"{self.type}:{self.device_id}"


def _parse(description: object) -> tuple[int, int]:
    kind = getattr(description, "kind", description)  # a target stands for its kind
    text = getattr(kind, "name", kind)
    if not isinstance(text, str):
        raise InvalidTypeError(f"a {type(description).__name__} does not name a device")
    name, colon, index = text.strip().partition(" ")[0].partition(":")
    if name not in _NUMBERS or (colon and not index.isdecimal()):
        hint = did_you_mean(name, _NUMBERS) or 'this machine is "cpu"'
        raise InvalidValueError(f"unknown device {text!r}", hint=hint)
    return _NUMBERS[name], int(index or 0)


def device(dev_type: Any, dev_id: int | None = None) -> Device:
    return Device(dev_type, dev_id)


def enabled(target: Any) -> bool:
    """Whether code for `target` can run here."""
    try:
        return Device(target).exist
    except InvalidValueError:
        return False


def num_threads() -> int:
    """How many threads a parallel loop uses, unless its module is told otherwise."""
    return thread_count(None)


def _numbered(name: str, dev_id: int = 0) -> Device:
    return Device(name, dev_id)


cpu = partial(_numbered, "cpu")
cuda = gpu = partial(_numbered, "cuda")
opencl = cl = partial(_numbered, "opencl")
vulkan = partial(_numbered, "vulkan")
metal = mtl = partial(_numbered, "metal")
vpi = partial(_numbered, "vpi")
rocm = partial(_numbered, "rocm")
ext_dev = partial(_numbered, "ext_dev")
webgpu = partial(_numbered, "webgpu")
opengl = partial(_numbered, "opengl")
hexagon = partial(_numbered, "hexagon")
