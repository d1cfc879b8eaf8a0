"""The driver for NVIDIA's GPUs, and for AMD's, whose HIP mirrors CUDA's calls."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensormill.base.errors import located
from tensormill.runtime.gpu import cuda_compiler
from tensormill.runtime.gpu.cuda_api import OUT_OF_MEMORY, CallFailed, Handle
from tensormill.runtime.gpu.cuda_contexts import CudaContext, HipContext
from tensormill.runtime.gpu.driver import (
    Copy,
    DeviceKernel,
    Driver,
    Launch,
    OutOfDeviceMemory,
    source_of,
)

_BLOCKING, _NON_BLOCKING = 0, 1  # whether a stream is ordered with the legacy default stream
_MOST_STAGED_BYTES = 4 << 20  # beyond this, waiting for a write costs less than copying its data
_PLAIN_CALLS = 2  # making a graph costs several rounds of launches, so steps must earn one


class _Function:
    """A kernel on the device. It has a module to itself."""

    handle: Handle


class Cuda(Driver):
    """`stream` is ordered with the legacy default stream, which PyTorch uses unless told not to."""

    def __init__(self, kind: str, index: int) -> None:
        self._context = context = {"cuda": CudaContext, "rocm": HipContext}[kind](index)
        self._call, self._name = context.call, f"{kind}:{index}"
        self.properties = context.properties
        self._staged: list[np.ndarray] = []  # the data of writes that may be under way
        self._staged_bytes = 0
        self._unused: deque[tuple[str, Handle, object]] = deque()
        with context.current():
            self.stream = int(self._call("StreamCreate", _BLOCKING))

    def allocate(self, size: int) -> int:
        total = self.properties.total_global_memory or 0
        if size <= total:
            with self._context.current():
                try:
                    return int(self._call("MemAlloc", max(size, 1)))
                except CallFailed as error:
                    if error.status != OUT_OF_MEMORY:
                        raise
        raise OutOfDeviceMemory(
            f"{self._name} is out of memory: it cannot give {size:,} bytes, of {total:,} in all"
        )

    def free(self, address: int) -> None:
        with self._context.current():
            self._call("MemFree", address)

    def write(self, address: int, data: np.ndarray) -> None:
        if not data.nbytes:
            return
        # The device may read pinned memory at any time until the next wait.
        must_wait = self._staged_bytes + data.nbytes > _MOST_STAGED_BYTES
        self._staged.append(source := np.ascontiguousarray(data) if must_wait else data.copy())
        self._staged_bytes += data.nbytes
        with self._context.current():
            self._call("MemcpyHtoDAsync", address, source.ctypes.data, data.nbytes, self.stream)
        if must_wait:
            self.wait()

    def read(self, address: int, data: np.ndarray) -> None:
        assert data.flags.c_contiguous and data.flags.writeable
        if data.nbytes:
            with self._context.current():
                self._call("MemcpyDtoHAsync", data.ctypes.data, address, data.nbytes, self.stream)
            self.wait()

    def load(self, kernels: Sequence[DeviceKernel]) -> Sequence[Any]:
        images = cuda_compiler.images([source_of([each]) for each in kernels], self._context.arch)
        with self._context.current():
            return [self._load(kernel.name, image) for kernel, image in zip(kernels, images)]

    def _load(self, name: str, image: bytes) -> _Function:
        function, aligned = _Function(), np.frombuffer(image, np.uint8).copy()
        with located(f"kernel {name}"):
            module = self._call("ModuleLoadData", aligned.ctypes.data)
            # HIP may not read the image before the first launch.
            self._release_with(function, "ModuleUnload", module, needs=aligned)
            function.handle = self._call("ModuleGetFunction", module, name.encode())
        return function

    def prepare(self, steps: Sequence[Launch | Copy]) -> Callable[[], None]:
        return _Replay(self, [step for step in steps if isinstance(step, Launch) or step.size])

    def wait(self) -> None:
        with self._context.current():
            self._call("StreamSynchronize", self.stream)
            self._staged, self._staged_bytes = [], 0
            while self._unused:
                self._call(*self._unused.popleft()[:2])

    def time(self, work: Callable[[], object]) -> float:
        with self._context.current():
            start, end = events = [self._call("EventCreate", 0) for _ in range(2)]
            try:
                self._call("EventRecord", start, self.stream)
                work()
                self._call("EventRecord", end, self.stream)
                self.wait()
                return self._call("EventElapsedTime", start, end) / 1000
            finally:
                for event in events:
                    self._call("EventDestroy", event)

    def _release_with(self, owner: object, release: str, handle: Handle, needs: object) -> None:
        """Call `release` at the first wait after `owner` is gone, and keep `needs` until then.

        The collector runs at any time and on any thread, so it never calls the driver itself.
        """
        weakref.finalize(owner, self._unused.append, (release, handle, needs)).atexit = False


class _Replay:
    """Queues its steps: one by one at first, and as one graph if it is called again and again."""

    def __init__(self, driver: Cuda, steps: list[Launch | Copy]) -> None:
        self._driver, self._call, self._steps = driver, driver._call, steps
        self._parameters = [_parameters(x) if isinstance(x, Launch) else None for x in steps]
        self._calls = 0
        self._graph: Handle | None = None

    def __call__(self) -> None:
        context = self._driver._context
        with context.current():
            self._calls += 1
            is_due = self._calls == _PLAIN_CALLS + 1 and len(self._steps) > 1
            if is_due and context.capture_mode is not None:
                # Another thread's wait for the whole device spoils a capture. The steps still work.
                with suppress(CallFailed):
                    self._graph = self._capture()
            if self._graph is None:
                self._queue(self._driver.stream)
            else:
                self._call("GraphLaunch", self._graph, self._driver.stream)

    def _queue(self, stream: Handle) -> None:
        for step, parameters in zip(self._steps, self._parameters):
            if isinstance(step, Copy):
                self._call("MemcpyDtoDAsync", step.destination, step.source, step.size, stream)
                continue
            assert parameters is not None
            launch = step.loaded.handle, *step.blocks, *step.kernel.threads
            try:
                self._call("LaunchKernel", *launch, 0, stream, parameters.ctypes.data, 0)
            except CallFailed as error:
                error.at = f"kernel {step.kernel.name}"
                raise

    def _capture(self) -> Handle:
        """On a stream of its own, and in the relaxed mode, so that other threads may go on."""
        stream = self._call("StreamCreate", _NON_BLOCKING)
        try:
            self._call("StreamBeginCapture", stream, self._driver._context.capture_mode)
            try:
                self._queue(stream)
            finally:
                graph = self._call("StreamEndCapture", stream)
        finally:
            self._call("StreamDestroy", stream)
        try:
            executable = self._call("GraphInstantiate", graph, 0)
        finally:
            self._call("GraphDestroy", graph)
        self._driver._release_with(self, "GraphExecDestroy", executable, needs=self._steps)
        return executable


def _parameters(launch: Launch) -> np.ndarray:
    """A pointer to each argument, and then the arguments themselves, in words of 64 bits."""
    scalars = (int.from_bytes(each.tobytes(), "little") for each in launch.scalars)
    values = [*(tensor.address for tensor in launch.tensors), *scalars]
    count = len(values)
    words = np.empty(2 * count, np.uint64)
    first = words.ctypes.data + 8 * count
    words[:] = [*range(first, first + 8 * count, 8), *values]
    return words
