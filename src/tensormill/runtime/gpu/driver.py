"""What a GPU's API must offer. Everything else about running on one is shared.

Memory is known by 64-bit addresses, to which generated code adds offsets. An API that has only
buffer objects makes its addresses up, with an `AddressSpace`. All work goes to one queue and is
done in order. The caller holds a lock, but may be any thread.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.memory import OutOfMemory

_Buffer = TypeVar("_Buffer")


class NoDevice(UnsupportedError):
    """A package, a driver or the device is missing. The hint says what to install."""


class OutOfDeviceMemory(OutOfMemory):
    """The device cannot give that much memory."""


@dataclass(frozen=True)
class DeviceKernel:
    """A function for the device. It takes its tensors first, and then its scalars."""

    name: str  # an identifier in its language
    parts: tuple[str, ...]  # of its source. All but the last may be another kernel's too.
    threads: tuple[int, int, int]  # of a block
    shared_bytes: int
    tensors: tuple[str, ...]  # the dtype of each
    scalars: tuple[str, ...]  # the dtype of each, which has 32 or 64 bits
    # The message and the place of each check. If there are any, the first tensor records them.
    checks: tuple[tuple[str, str], ...] = ()
    shown: tuple[str, ...] = ()  # the parts for `get_source`, if they are in another language


def source_of(kernels: Iterable[DeviceKernel]) -> str:
    """The text of some kernels, with what they share given once."""
    return "\n\n".join(dict.fromkeys(part for kernel in kernels for part in kernel.parts)) + "\n"


class Region(NamedTuple):
    """Bytes of device memory. If there are none, the address is still that of some memory."""

    address: int
    size: int


class Launch(NamedTuple):
    kernel: DeviceKernel
    loaded: Any  # what `Driver.load` gave for it
    blocks: tuple[int, int, int]  # each at least 1; below 2**31 along x, and 2**16 along y and z
    tensors: Sequence[Region]
    scalars: Sequence[np.generic]


class Copy(NamedTuple):
    """Between places that do not overlap."""

    destination: int
    source: int
    size: int


@dataclass(frozen=True)
class Properties:
    """Under the names that TVM's `Device` has."""

    device_name: str
    max_threads_per_block: int
    max_thread_dimensions: tuple[int, int, int]
    max_shared_memory_per_block: int
    warp_size: int = 1
    compute_version: str = ""  # such as "8.0" for CUDA, or "gfx90a"
    multi_processor_count: int | None = None
    total_global_memory: int | None = None
    driver_version: str = ""
    api_version: int | None = None  # as 12040 for CUDA 12.4, or 300 for OpenCL 3.0
    max_clock_rate: int | None = None  # in kHz
    l2_cache_size_bytes: int | None = None
    is_software: bool = False  # whether the CPU plays the device


class Driver(ABC):
    """One device. `Driver(kind, index)` raises `NoDevice`; any other failure is a `TVMError`."""

    properties: Properties
    stream: int | None = None  # of CUDA or HIP, for DLPack

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of `size` bytes, a multiple of 256. It raises `OutOfDeviceMemory`."""

    @abstractmethod
    def free(self, address: int) -> None:
        """No work that is under way uses the memory."""

    @abstractmethod
    def write(self, address: int, data: np.ndarray) -> None:
        """Copy some bytes in, after the work so far. `data` may change once this returns."""

    @abstractmethod
    def read(self, address: int, data: np.ndarray) -> None:
        """Fill `data` with some bytes, as the work so far leaves them."""

    @abstractmethod
    def load(self, kernels: Sequence[DeviceKernel]) -> Sequence[Any]:
        """Compile the kernels. The code of each is freed with the object that is given for it."""

    @abstractmethod
    def prepare(self, steps: Sequence[Launch | Copy]) -> Callable[[], None]:
        """A function that queues these steps and does not wait. It may be called many times."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the device takes for all that `work` queues."""


class AddressSpace(Generic[_Buffer]):
    """Addresses for buffer objects: a number that is never used again, above an offset."""

    _OFFSET_BITS = 36

    def __init__(self) -> None:
        self._buffers: dict[int, _Buffer] = {}
        self._numbers = itertools.count(1)

    def add(self, buffer: _Buffer) -> int:
        self._buffers[number := next(self._numbers)] = buffer
        return number << self._OFFSET_BITS

    def remove(self, address: int) -> _Buffer:
        return self._buffers.pop(address >> self._OFFSET_BITS)

    def find(self, address: int) -> tuple[_Buffer, int]:
        """The buffer that `address` lies in, and how many bytes into it."""
        number, offset = divmod(address, 1 << self._OFFSET_BITS)
        if number not in self._buffers:
            raise InvalidValueError(f"{address:#x} is no address of this device")
        return self._buffers[number], offset
