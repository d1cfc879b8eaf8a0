"""The driver for Vulkan, OpenGL and Metal, through wgpu. `webgpu_abi` says what a kernel takes."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensormill.base.errors import ExecutionError, InvalidValueError, TVMError, UnsupportedError
from tensormill.base.memo import cached_property
from tensormill.runtime.abi import DEVICE_ALIGNMENT
from tensormill.runtime.gpu import webgpu_adapters as adapters
from tensormill.runtime.gpu import webgpu_programs as programs
from tensormill.runtime.gpu.driver import (
    AddressSpace,
    Copy,
    DeviceKernel,
    Driver,
    Launch,
    OutOfDeviceMemory,
    Region,
)
from tensormill.runtime.gpu.webgpu_clock import Clock
from tensormill.runtime.gpu.webgpu_programs import Pipeline, Program

_USAGE = "STORAGE|COPY_SRC|COPY_DST"
_WORD = 4
_LARGE = 1 << 20
_PIECE = 32 << 20  # the most bytes that are staged, or copied by a kernel, at once


class _Dispatch(NamedTuple):
    pipeline: Pipeline
    arguments: Any  # a bind group
    blocks: tuple[int, int, int]


class _Transfer(NamedTuple):
    source: Any
    source_offset: int
    destination: Any
    destination_offset: int
    size: int


def _rounded_up(size: int, step: int) -> int:
    return size + -size % step


class WebGpu(Driver):
    def __init__(self, kind: str, index: int) -> None:
        self._wgpu = adapters.package(kind)
        self._device = adapters.open_device(kind, index)
        self._queue, self._limits = self._device.queue, self._device.limits
        self.properties = adapters.properties_of(self._device)
        self._name = f"{kind}:{index} ({self.properties.device_name})"
        self._clock = Clock(self._device)
        self._buffers = AddressSpace[Any]()
        # wgpu aborts if it waits long for OpenGL's context. So its objects are freed only here,
        # under the caller's lock, and not by whichever thread collects garbage.
        self._retired: deque[object] = deque()
        self._cuts_loops = "llvmpipe" in self.properties.device_name
        self._loaded: list[str] = []  # the names of the kernels, which the watch counts from 1
        self._is_watch_due = False

    @contextmanager
    def _trying(self, task: str) -> Iterator[None]:
        self._retired.clear()
        try:
            yield
        except TVMError:
            raise
        except (self._wgpu.GPUError, RuntimeError, MemoryError) as error:
            # wgpu reports a lack of memory as a failed validation, too.
            if isinstance(error, MemoryError) or "Not enough memory" in str(error):
                raise OutOfDeviceMemory(
                    f"{self._name} is out of memory: it cannot {task}"
                ) from None
            raise TVMError(f"{self._name} failed to {task}: {error}") from None

    def allocate(self, size: int) -> int:
        padded, most = _rounded_up(max(size, 1), DEVICE_ALIGNMENT), self._limits["max-buffer-size"]
        if padded > most:
            raise OutOfDeviceMemory(
                f"{self._name} is out of memory: it cannot allocate {size} bytes, "
                f"but at most {most} in one piece"
            )
        with self._trying(f"allocate {size} bytes"):
            buffer = self._device.create_buffer(size=padded, usage=_USAGE)
            if padded >= _LARGE and adapters.is_opengl(self._device.adapter):
                self._require_storage(buffer)
        return self._buffers.add(buffer)

    def _require_storage(self, buffer: Any) -> None:
        """wgpu does not notice that OpenGL has refused memory, and would lose what is stored."""
        mark, last = b"mark", buffer.size - _WORD
        self._queue.write_buffer(buffer, last, mark)
        if self._queue.read_buffer(buffer, last, _WORD) != mark:
            raise MemoryError

    def free(self, address: int) -> None:
        self._buffers.remove(address).destroy()

    def _find(self, address: int, size: int) -> tuple[Any, int]:
        buffer, offset = self._buffers.find(address)
        if offset + size > buffer.size:
            raise InvalidValueError(f"{size} bytes at {address:#x} are not all in one allocation")
        return buffer, offset

    def write(self, address: int, data: np.ndarray) -> None:
        data = data.reshape(-1).view(np.uint8)
        buffer, offset = self._find(address, data.size)
        whole = 0 if offset % _WORD else data.size - data.size % _WORD
        with self._trying("copy a tensor in"):
            for start in range(0, whole, _PIECE):
                piece = data[start : min(start + _PIECE, whole)]
                self._queue.write_buffer(buffer, offset + start, piece)
                if piece.size >= _LARGE:  # the staging memory is held until a submission ends
                    self._queue.submit([])
        if rest := data.size - whole:
            staged = self.allocate(rest)
            try:
                self.write(staged, np.pad(data[whole:], (0, -rest % _WORD)))
                self.prepare([Copy(address + whole, staged, rest)])()
            finally:
                self._buffers.remove(staged)  # the queue holds it for as long as it needs

    def read(self, address: int, data: np.ndarray) -> None:
        data = data.reshape(-1).view(np.uint8)
        buffer, offset = self._find(address, data.size)
        with self._trying("copy a tensor out"):
            for start in range(0, data.size, _PIECE):
                piece, skipped = data[start : start + _PIECE], offset % _WORD
                size = _rounded_up(skipped + piece.size, _WORD)
                words = self._queue.read_buffer(buffer, offset + start - skipped, size)
                piece[:] = np.frombuffer(words, np.uint8, piece.size, skipped)
            if self._is_watch_due:
                self._read_watch()

    def load(self, kernels: Sequence[DeviceKernel]) -> Sequence[Any]:
        return [self._program(kernel) for kernel in kernels]

    def _program(self, kernel: DeviceKernel) -> Program:
        most = self._limits["max-storage-buffers-per-shader-stage"]
        if len(kernel.tensors) > most:
            raise UnsupportedError(
                f"the kernel {kernel.name!r} takes {len(kernel.tensors)} tensors, "
                f"and {self._name} can bind {most}",
                hint=f"compile it for a target with -max_function_args={most}",
            )
        self._loaded.append(kernel.name)
        with self._trying(f"compile the kernel {kernel.name!r}"):
            program = Program(self._device, kernel, len(self._loaded) if self._cuts_loops else None)
        weakref.finalize(program, self._retired.append, vars(program))
        return program

    @cached_property
    def _copier(self) -> Program:
        return self._program(programs.COPY_KERNEL)

    def prepare(self, steps: Sequence[Launch | Copy]) -> Callable[[], None]:
        commands: list[_Dispatch | _Transfer] = []
        with self._trying("prepare a kernel"):
            for step in steps:
                commands += self._dispatches(step) if isinstance(step, Launch) else self._copy(step)
        regions = [span for step in steps if isinstance(step, Launch) for span in step.tensors]
        addresses = [span.address for span in regions]
        addresses += [place for step in steps if isinstance(step, Copy) for place in step[:2]]
        allocations = {id(self._buffers.find(address)[0]): address for address in addresses}

        def run() -> None:
            for address in allocations.values():  # wgpu aborts if it is given a freed buffer
                self._buffers.find(address)
            with self._trying("run a kernel"):
                self._queue.submit([self._encoded(commands)])

        weakref.finalize(run, self._retired.append, commands)
        return run

    def _copy(self, copy: Copy) -> Iterator[_Dispatch | _Transfer]:
        (to, to_offset), (source, offset) = (self._find(place, copy.size) for place in copy[:2])
        if to is not source and not (to_offset | offset | copy.size) % _WORD:
            yield _Transfer(source, offset, to, to_offset, copy.size)
            return
        for start in range(0, copy.size, _PIECE):
            size, places = min(_PIECE, copy.size - start), [place + start for place in copy[:2]]
            skipped = [place % DEVICE_ALIGNMENT for place in places]
            regions = [Region(place - gap, gap + size) for place, gap in zip(places, skipped)]
            blocks = (size // _WORD + 1) // programs.COPY_THREADS + 1, 1, 1
            scalars = [np.uint32(number) for number in (*skipped, size)]
            yield from self._dispatches(
                Launch(programs.COPY_KERNEL, self._copier, blocks, regions, scalars)
            )

    def _binding(self, span: Region, kernel: DeviceKernel) -> tuple[tuple[Any, int, int], int]:
        """The part of a buffer to bind, and how many bytes of it come before the tensor."""
        buffer, offset = self._find(*span)
        if not span.size:
            return (buffer, 0, DEVICE_ALIGNMENT), 0
        gap = offset % self._limits["min-storage-buffer-offset-alignment"]
        size = _rounded_up(gap + span.size, DEVICE_ALIGNMENT)
        # An index has 31 bits, and may count bytes.
        if size > (most := min(self._limits["max-storage-buffer-binding-size"], 1 << 31)):
            raise UnsupportedError(
                f"the kernel {kernel.name!r} is given a tensor of {span.size} bytes, "
                f"and {self._name} can bind at most {most}",
                hint="split the tensor, or use a device with a higher limit",
            )
        return (buffer, offset - gap, size), gap

    def _dispatches(self, launch: Launch) -> Iterator[_Dispatch]:
        """More than one, if there are more blocks along x than a dispatch may have."""
        found = [self._binding(span, launch.kernel) for span in launch.tensors]
        places, program = [place for place, _ in found], launch.loaded
        written = {id(places[at][0]) for at in program.written}
        writable = frozenset(at for at, place in enumerate(places) if id(place[0]) in written)
        pipeline = program.pipeline(writable)
        (x, y, z), most = launch.blocks, self._limits["max-compute-workgroups-per-dimension"]
        for first in range(0, x, most):
            words = np.array([first, *(gap // DEVICE_ALIGNMENT for _, gap in found)], np.uint32)
            data = b"".join(each.tobytes() for each in (words, *launch.scalars))
            uniform = self._filled(data + bytes(-len(data) % 16), "UNIFORM")
            group = programs.bind_group(
                self._device, pipeline.layout, *places, (uniform, 0, uniform.size)
            )
            yield _Dispatch(pipeline, group, (min(most, x - first), y, z))

    def _filled(self, data: bytes, usage: str) -> Any:
        buffer = self._device.create_buffer(size=len(data), usage=f"{usage}|COPY_DST")
        self._queue.write_buffer(buffer, 0, data)
        return buffer

    def _encoded(self, commands: Sequence[_Dispatch | _Transfer]) -> Any:
        """WebGPU cannot submit the same commands twice."""
        encoder, work = self._device.create_command_encoder(), None
        for command in commands:
            if isinstance(command, _Transfer):
                work = work and work.end()
                encoder.copy_buffer_to_buffer(*command)
                continue
            work = work or encoder.begin_compute_pass()
            work.set_pipeline(command.pipeline.code)
            work.set_bind_group(0, command.arguments)
            if command.pipeline.is_watched:
                work.set_bind_group(1, self._watch[1])
                self._is_watch_due = True
            work.dispatch_workgroups(*command.blocks)
        if work is not None:
            work.end()
        return encoder.finish()

    @cached_property
    def _watch(self) -> tuple[Any, Any]:
        """The buffer in which a kernel notes that its loops were cut short, and its bind group."""
        buffer = self._filled(programs.WATCH_AT_REST.tobytes(), "STORAGE|COPY_SRC")
        layout = programs.group_layout(self._device, "storage")
        return buffer, programs.bind_group(self._device, layout, (buffer, 0, buffer.size))

    def _read_watch(self) -> None:
        """Like any read, it waits for the work so far."""
        self._is_watch_due = False
        if number := np.frombuffer(self._queue.read_buffer(self._watch[0]), np.uint32)[0]:
            self._queue.write_buffer(self._watch[0], 0, programs.WATCH_AT_REST)
            raise ExecutionError(
                f"{self._name} cut the loops of the kernel {self._loaded[number - 1]!r} short: "
                f"this software driver gives a thread {programs.LLVMPIPE_ROUNDS} rounds in all",
                hint="spread the work over more threads, or run it on OpenCL or on a real GPU",
            )

    def wait(self) -> None:
        with self._trying("finish its work"):
            self._read_watch()

    def time(self, work: Callable[[], object]) -> float:
        self.wait()
        with self._trying("read its clock"):
            self._clock.start()
        work()
        with self._trying("read its clock"):
            seconds = self._clock.stop()
        self.wait()
        return seconds
