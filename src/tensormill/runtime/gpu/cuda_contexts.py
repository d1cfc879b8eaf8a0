"""Opening a device, and making it the calling thread's own: where CUDA and HIP differ."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from tensormill.base.errors import TVMError
from tensormill.runtime.gpu import cuda_compiler
from tensormill.runtime.gpu.cuda_api import AmdLibrary, CallFailed, Library, NvidiaLibrary
from tensormill.runtime.gpu.driver import NoDevice, Properties

_NOT_INITIALIZED = 3
# CUDA's name for each, and HIP's number.
_ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 56,
    "MAX_BLOCK_DIM_X": 26,
    "MAX_BLOCK_DIM_Y": 27,
    "MAX_BLOCK_DIM_Z": 28,
    "MAX_SHARED_MEMORY_PER_BLOCK": 74,
    "WARP_SIZE": 87,
    "MULTIPROCESSOR_COUNT": 63,
}


class Context(ABC):
    """A device, in the context that PyTorch and all other users of the vendor's runtime share."""

    properties: Properties
    arch: str  # to compile for
    capture_mode: Any = None  # of graphs, if there are any

    def __init__(self, vendor: str, call: Library, index: int) -> None:
        self.call = call
        try:
            call("Init", 0)
            count = call("DeviceGetCount")
        except CallFailed as error:
            hint = f"install {vendor}'s driver, and see that this process may use the GPU"
            if error.status == _NOT_INITIALIZED:
                hint = 'a GPU does not survive a fork: use multiprocessing.get_context("spawn")'
            raise NoDevice(f"no GPU of {vendor} can be used: {error}", hint=hint) from None
        if not 0 <= index < count:
            raise NoDevice(f"there is no GPU number {index}: {vendor}'s driver counts {count}")
        self._device = call("DeviceGet", index)

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """The thread's calls go to this device, and afterwards to where they went before."""

    @abstractmethod
    def _attribute(self, name: str) -> int: ...

    def _describe(self, name: bytes, compute_version: str, driver_version: str) -> Properties:
        threads, x, y, z, shared_bytes, warp_size, processors = map(self._attribute, _ATTRIBUTES)
        return Properties(
            device_name=name.partition(b"\0")[0].decode(errors="replace"),
            max_threads_per_block=threads,
            max_thread_dimensions=(x, y, z),
            max_shared_memory_per_block=shared_bytes,
            warp_size=warp_size,
            compute_version=compute_version,
            multi_processor_count=processors,
            total_global_memory=self.call("DeviceTotalMem", self._device),
            driver_version=driver_version,
        )


class CudaContext(Context):
    def __init__(self, index: int) -> None:
        call = NvidiaLibrary("driver", "cu")
        try:
            super().__init__("NVIDIA", call, index)
        except TVMError:
            raise
        except RuntimeError as error:
            hint = "install it: nvidia-smi should list a GPU"
            raise NoDevice("NVIDIA's driver, libcuda.so.1, cannot be loaded", hint=hint) from error
        version = call("DriverGetVersion")
        self._attributes = call.module.CUdevice_attribute
        self.capture_mode = call.module.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.arch = cuda_compiler.nvidia_architecture(major * 10 + minor, version)
        name, release = call("DeviceGetName", 256, self._device), version % 1000 // 10
        self.properties = replace(
            self._describe(name, f"{major}.{minor}", f"{version // 1000}.{release}"),
            api_version=version,
            max_clock_rate=self._attribute("CLOCK_RATE"),
            l2_cache_size_bytes=self._attribute("L2_CACHE_SIZE"),
        )
        # It is never released: tensors that were handed to others may outlive this object.
        self._context = call("DevicePrimaryCtxRetain", self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        self.call("CtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("CtxPopCurrent")

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._attributes, f"CU_DEVICE_ATTRIBUTE_{name}")
        return self.call("DeviceGetAttribute", attribute, self._device)


class HipContext(Context):
    """It has no graphs: some releases of HIP run a module's kernel when they should capture it."""

    def __init__(self, index: int) -> None:
        super().__init__("AMD", AmdLibrary(("amdhip64",), explain="hipGetErrorName"), index)
        # Each release lays the structure out anew, but it starts with 256 bytes for the name.
        record = bytearray(1 << 14)
        self.call("GetDeviceProperties", record, self._device)
        if not (arch := re.search(rb"gfx[0-9a-f]{3,4}", record[256:])):
            raise NoDevice(f"HIP does not name the architecture of GPU number {index}")
        self.arch, version = arch[0].decode(), self.call("DriverGetVersion")
        self.properties = self._describe(bytes(record[:256]), self.arch, str(version))

    @contextmanager
    def current(self) -> Iterator[None]:
        before = self.call("GetDevice")
        self.call("SetDevice", self._device)
        try:
            yield
        finally:
            self.call("SetDevice", before)

    def _attribute(self, name: str) -> int:
        return self.call("DeviceGetAttribute", _ATTRIBUTES[name], self._device)
