"""Devices. Every kind that TVM has can be named; `exist` tells whether it can be used here."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.host import thread_count
from tensormill.base.surface import internal
from tensormill.runtime.abi import CPU
from tensormill.runtime.gpu.accelerator import Accelerator, open_accelerator
from tensormill.runtime.gpu.driver import NoDevice, Properties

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


@internal("accelerator require_present")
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
        try:
            self.require_present()
        except NoDevice:
            return False
        return True

    def require_present(self) -> None:
        """The error says what is missing."""
        self.accelerator()

    def accelerator(self) -> Accelerator | None:
        """The GPU, opened; or None for the CPU."""
        return None if self.device_type == CPU else open_accelerator(self.type, self.device_id)

    def sync(self, stream: None = None) -> None:
        """Wait for the device's work. The CPU's is done when a call returns."""
        if accelerator := self.accelerator():
            accelerator.wait()

    def __getattr__(self, name: str) -> Any:
        """The fields of `Properties`. As in TVM, they are None for the CPU."""
        if name not in (field.name for field in fields(Properties)):
            raise AttributeError(f"a device has no attribute {name!r}")
        accelerator = self.accelerator()
        return accelerator and getattr(accelerator.properties, name)

    def __repr__(self) -> str:
        return f"{self.type}:{self.device_id}"


def describe_device(number: int) -> str:
    return _NAMES.get(number, f"a device of DLPack's kind {number}")


def _parse(description: object) -> tuple[int, int]:
    kind = getattr(description, "kind", description)  # a target stands for its kind
    text = getattr(kind, "name", kind)
    if not isinstance(text, str):
        raise InvalidTypeError(f"a {type(description).__name__} does not name a device")
    name, colon, index = (text.lower().split() or [""])[0].partition(":")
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
