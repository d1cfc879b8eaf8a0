"""The GPUs that this process has opened, each with its driver, its memory and its lock."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable

import numpy as np

from tensormill.base.errors import TVMError
from tensormill.base.forking import Lock
from tensormill.base.memo import cached_property
from tensormill.runtime.gpu.driver import Copy, Driver, NoDevice, OutOfDeviceMemory
from tensormill.runtime.gpu.pool import Memory, Pool

# The module and the class of each kind's driver. They are imported when a device is wanted.
DRIVERS = {
    **dict.fromkeys(("cuda", "rocm"), ("cuda", "Cuda")),
    "opencl": ("opencl", "OpenCL"),
    **dict.fromkeys(("vulkan", "metal", "opengl", "webgpu"), ("webgpu", "WebGpu")),
}
_MOST_BYTES = 1 << 48

opened: dict[tuple[str, int], Accelerator] = {}
_opening = Lock()


class Accelerator:
    """One GPU. `with accelerator as driver` holds its lock."""

    def __init__(self, kind: str, index: int, driver: Driver) -> None:
        self.kind, self.index = kind, index
        self.properties = driver.properties
        self.pool = Pool(driver)
        self.lent: dict[int, Memory] = {}  # what generated code owns, by address
        self._driver = driver
        self._lock = threading.RLock()
        self._process = os.getpid()

    def __enter__(self) -> Driver:
        if os.getpid() != self._process:  # a driver's threads do not survive a fork
            raise TVMError(
                f"{self} was opened before this process was forked, and cannot be used in it",
                hint='start processes with multiprocessing.get_context("spawn")',
            )
        self._lock.acquire()
        return self._driver

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def allocate(self, size: int) -> Memory:
        if size > _MOST_BYTES:
            raise OutOfDeviceMemory(f"{self} cannot allocate {size} bytes")
        with self:
            return self.pool.allocate(size)

    @cached_property
    def nowhere(self) -> Memory:
        """What a kernel is given for a tensor of no elements."""
        return self.allocate(0)

    def write(self, address: int, data: np.ndarray) -> None:
        """`data` is dense, here and in `read`."""
        if data.size:
            with self as driver:
                driver.write(address, data.reshape(-1).view(np.uint8))

    def read(self, address: int, data: np.ndarray) -> None:
        if data.size:
            with self as driver:
                driver.read(address, data.reshape(-1).view(np.uint8))

    def copy(self, destination: int, source: int, size: int) -> None:
        if not size or destination == source:
            return
        steps = [Copy(destination, source, size)]
        if abs(destination - source) < size:
            between = self.allocate(size)
            steps = [Copy(between.address, source, size), Copy(destination, between.address, size)]
        with self as driver:
            driver.prepare(steps)()

    def wait(self) -> None:
        with self as driver:
            driver.wait()

    def time(self, work: Callable[[], object]) -> float:
        with self as driver:
            return driver.time(work)

    def __repr__(self) -> str:
        return f"{self.kind}:{self.index}"


def open_accelerator(kind: str, index: int) -> Accelerator:
    """It raises `NoDevice`, which says what is missing."""
    if (kind, index) not in opened:
        if kind not in DRIVERS:
            raise NoDevice(
                f"the device {kind}:{index} does not exist: tensormill has no driver of that kind",
                hint=f"it has cpu, {', '.join(DRIVERS)}",
            )
        module, name = DRIVERS[kind]
        with _opening:
            if (kind, index) not in opened:
                driver = getattr(importlib.import_module(f"{__package__}.{module}"), name)
                opened[kind, index] = Accelerator(kind, index, driver(kind, index))
    return opened[kind, index]
