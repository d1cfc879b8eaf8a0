"""The driver for OpenCL, through pyopencl.

A kernel takes each tensor as a buffer and an offset in bytes, since an arena is one buffer.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.base.extras import import_extra
from tensormill.runtime.gpu.driver import (
    AddressSpace,
    Copy,
    DeviceKernel,
    Driver,
    Launch,
    NoDevice,
    OutOfDeviceMemory,
    Properties,
    source_of,
)

_INSTALL = "install your GPU's OpenCL driver, or pocl-opencl-icd to run on the CPU"


def _package() -> Any:
    return import_extra("pyopencl", "OpenCL", NoDevice)


def _devices(cl: Any) -> list[Any]:
    """Those of every platform, with GPUs first."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        raise NoDevice("this machine has no OpenCL driver", hint=_INSTALL) from None
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver whose hardware is absent
            continue
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


class OpenCL(Driver):
    def __init__(self, kind: str, index: int) -> None:
        self._cl = cl = _package()
        devices = _devices(cl)
        if index >= len(devices):
            raise NoDevice(
                f"the device opencl:{index} does not exist: this machine has {len(devices)}",
                hint=None if devices else _INSTALL,
            )
        self._device = device = devices[index]
        self._name = f"opencl:{index} ({device.name})"
        self._buffers = AddressSpace[Any]()
        try:
            self._context = cl.Context([device])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, device, profiling)
        except cl.Error as error:
            raise NoDevice(f"cannot open {self._name}: {error}") from None
        x, y, z = device.max_work_item_sizes[:3]
        version = device.version.split()[1]
        self.properties = Properties(
            device.name, device.max_work_group_size, (x, y, z), device.local_mem_size,
            compute_version=version,
            multi_processor_count=device.max_compute_units,
            total_global_memory=device.global_mem_size,
            driver_version=device.driver_version,
            api_version=int(version.replace(".", "")) * 10,
            max_clock_rate=device.max_clock_frequency * 1000,
            l2_cache_size_bytes=device.global_mem_cache_size,
            is_software=bool(device.type & cl.device_type.CPU),
        )  # fmt: skip

    @contextmanager
    def _trying(self, task: str) -> Iterator[None]:
        try:
            yield
        except self._cl.MemoryError as error:  # many drivers allocate at the first use
            raise OutOfDeviceMemory(f"{self._name} is out of memory: {error}") from None
        except self._cl.Error as error:
            raise TVMError(f"{self._name} failed to {task}: {error}") from None

    def allocate(self, size: int) -> int:
        if size > (most := self._device.max_mem_alloc_size):
            raise OutOfDeviceMemory(
                f"{self._name} is out of memory: it cannot allocate {size} bytes, "
                f"but at most {most} in one piece"
            )
        with self._trying(f"allocate {size} bytes"):
            buffer = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size)
        return self._buffers.add(buffer)

    def free(self, address: int) -> None:
        self._buffers.remove(address).release()

    def write(self, address: int, data: np.ndarray) -> None:
        buffer, offset = self._buffers.find(address)
        with self._trying("copy a tensor in"):
            self._cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset)

    def read(self, address: int, data: np.ndarray) -> None:
        buffer, offset = self._buffers.find(address)
        with self._trying("copy a tensor out"):
            self._cl.enqueue_copy(self._queue, data, buffer, src_offset=offset)

    def load(self, kernels: Sequence[DeviceKernel]) -> Sequence[Any]:
        cl, device, source = self._cl, self._device, source_of(kernels)
        if "cl_khr_fp64" in source and "cl_khr_fp64" not in device.extensions:
            raise UnsupportedError(f"{self._name} has no float64", hint="use float32")
        is_exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if is_exact else []
        with self._trying("compile the kernels"), warnings.catch_warnings(action="ignore"):
            program = cl.Program(self._context, source).build(options, cache_dir=False)
            loaded = [cl.Kernel(program, kernel.name) for kernel in kernels]
        for kernel, code in zip(kernels, loaded):
            # Without the types, pyopencl finds each by trial: 70 µs for a launch, and not 2.
            code.set_scalar_arg_dtypes([None, "int64"] * len(kernel.tensors) + [*kernel.scalars])
            x, y, z = kernel.threads
            most = code.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
            if x * y * z > most:
                raise UnsupportedError(
                    f"{self._name} can run {most} threads of {kernel.name!r}, not {x * y * z}",
                    hint=f"compile it for a target with -max_num_threads={most}",
                )
        return loaded

    def prepare(self, steps: Sequence[Launch | Copy]) -> Callable[[], None]:
        calls = [self._launch(x) if isinstance(x, Launch) else self._copy(x) for x in steps]

        def run() -> None:
            with self._trying("run a kernel"):
                for call in calls:
                    call()
                self._queue.flush()

        return run

    def _copy(self, copy: Copy) -> Callable[[], object]:
        (to, to_offset), (source, offset) = map(self._buffers.find, copy[:2])
        places = {"src_offset": offset, "dst_offset": to_offset, "byte_count": copy.size}
        return partial(self._cl.enqueue_copy, self._queue, to, source, **places)

    def _launch(self, launch: Launch) -> Callable[[], object]:
        places = (self._buffers.find(span.address) for span in launch.tensors)
        args = [*itertools.chain.from_iterable(places), *launch.scalars]
        code, threads = launch.loaded, launch.kernel.threads
        total = tuple(blocks * count for blocks, count in zip(launch.blocks, threads))

        def run() -> None:
            code.set_args(*args)  # other launches share the kernel
            self._cl.enqueue_nd_range_kernel(self._queue, code, total, threads)

        return run

    def wait(self) -> None:
        with self._trying("finish its work"):
            self._queue.finish()

    def time(self, work: Callable[[], object]) -> float:
        with self._trying("read its clock"):
            (start := self._cl.enqueue_marker(self._queue)).wait()
            work()
            (end := self._cl.enqueue_marker(self._queue)).wait()
            return (end.profile.end - start.profile.end) / 1e9
