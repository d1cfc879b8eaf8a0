"""The functions that CUDA and HIP share. Each checks what their documentation asks."""

import ctypes
import itertools
import os
import threading
import traceback
from collections import Counter
from ctypes import c_float, c_int, c_uint64

from support import emulation
from support.stand_in.device import (
    Allocation,
    Event,
    Function,
    Module,
    Refusal,
    Stream,
    host_bytes,
    put,
    require,
    starts_with,
)
from tensormill.runtime.gpu.driver import source_of

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 1, 2, 3, 100
NOT_FOUND, ILLEGAL_ADDRESS, OUT_OF_RESOURCES, CAPTURE_INVALIDATED = 500, 700, 701, 901
_APART = 1 << 32  # between two handles or allocations


class Machine:
    """Two devices. A kernel takes one millisecond by their clock."""

    def __init__(self):
        self._handles = itertools.count(0x2000_0000_0000, _APART)
        self._thread, self._process, self._is_started = threading.local(), os.getpid(), False
        self.reset()

    def reset(self):
        self.capacity, self.version, self.capability = 64 << 20, 13000, 80
        self.calls, self.faults, self.refusals = Counter(), [], {}
        self.live, self._images = {}, {}
        self.kernels_run = self.bytes_written = 0

    def count(self, sort):
        return sum(isinstance(each, sort) for each in self.live.values())

    def answer(self, name, args):
        function = getattr(self, name)
        plain = function.__name__.removeprefix(self.prefix).removeprefix("_")
        self.calls[plain] += 1
        try:
            if plain in self.refusals:  # once
                self._spoil_captures()
                raise Refusal(self.refusals.pop(plain))
            if os.getpid() != self._process:
                raise Refusal(NOT_INITIALIZED)
            require(self._is_started or plain in ("Init", "DriverGetVersion"), "no Init came first")
            function(*args)
        except Refusal as refusal:
            return refusal.status
        except Exception:
            self.faults.append(f"{name}: {traceback.format_exc()}")
            return INVALID_VALUE
        return 0

    def learn(self, images, arch):
        emulated = emulation.compile_source("cuda", self.prelude + source_of(self.loading))
        for image, kernel in zip(images, self.loading, strict=True):
            self._images[image] = arch, kernel, emulated[kernel.name]

    def _add(self, out, sort, *fields):
        self.live[handle := next(self._handles)] = sort(self._device(), *fields)
        put(out, c_uint64, handle)

    def _find(self, handle, sort):
        require(isinstance(found := self.live.get(handle), sort), f"no {sort.__name__} that lives")
        require(found.device == self._device(), f"a {sort.__name__} of another device")
        return found

    def _remove(self, handle, sort):
        self._find(handle, sort)
        return self.live.pop(handle)

    def _bytes(self, address, size):
        offset = address % _APART
        content = self._find(address - offset, Allocation).content
        require(offset + size <= content.size, "beyond the end of an allocation")
        return content[offset : offset + size]

    def _queue(self, handle, work):
        stream = self._find(handle, Stream)
        (stream.capture or stream).work.append(work)

    def _idle_stream(self, handle):
        require((stream := self._find(handle, Stream)).capture is None, "the stream is capturing")
        return stream

    def _spoil_captures(self):
        for each in self.live.values():
            if isinstance(each, Stream) and each.capture:
                each.capture.is_spoiled = True

    def _Init(self, flags):
        require(flags == 0, "flags must be 0")
        self._is_started = True

    def _DriverGetVersion(self, out):
        put(out, c_int, self.version)

    def _DeviceGetCount(self, out):
        put(out, c_int, 2)

    def _DeviceGet(self, out, index):
        require(index < 2, "no such device")
        put(out, c_int, index)

    def _DeviceTotalMem(self, out, device):
        put(out, c_uint64, self.capacity)

    def _DeviceGetAttribute(self, out, attribute, device):
        values = [1024, 1024, 1023, 64, 49152, 32, 108, *divmod(self.capability, 10), 10**6, 2**20]
        put(out, c_int, dict(zip(self.value_of.values(), values))[attribute])

    def _MemAlloc(self, out, size):
        require(size > 0, "no bytes")
        if size + sum(getattr(each, "size", 0) for each in self.live.values()) > self.capacity:
            raise Refusal(OUT_OF_MEMORY)
        self._add(out, Allocation, size)

    def _MemFree(self, address):
        self._remove(address, Allocation)

    def _MemcpyHtoDAsync(self, to, source, size, stream):
        self._idle_stream(stream)
        self.bytes_written += size
        self._copy(stream, lambda: (self._bytes(to, size), host_bytes(source, size)))

    def _MemcpyDtoHAsync(self, to, source, size, stream):
        self._idle_stream(stream)
        self._copy(stream, lambda: (host_bytes(to, size), self._bytes(source, size)))

    def _MemcpyDtoDAsync(self, to, source, size, stream):
        require(abs(to - source) >= size, "the two overlap")
        self._copy(stream, lambda: (self._bytes(to, size), self._bytes(source, size)))

    def _copy(self, stream, ends):
        def work():
            to, source = ends()
            to[:] = source

        require(ends()[0].size, "no bytes")
        self._queue(stream, work)

    def _ModuleLoadData(self, out, image):
        require(image % 8 == 0, "an ELF image is not aligned")
        arch, kernel, run = next(v for k, v in self._images.items() if starts_with(image, k))
        require(self.can_run(arch), f"the image is for {arch}")
        self._add(out, Module, kernel, run)

    def _ModuleGetFunction(self, out, module, name):
        kernel, name = self._find(module, Module).kernel, ctypes.string_at(name)
        image = next(image for image, known in self._images.items() if known[1] is kernel)
        if name.decode() != kernel.name or not (
            b"\0%s\0" % name in image or b"%s(" % name in image
        ):
            raise Refusal(NOT_FOUND)
        self._add(out, Function, module)

    def _ModuleUnload(self, module):
        self._remove(module, Module)

    def _LaunchKernel(self, function, *args):
        blocks, threads, (shared_bytes, stream, parameters, extra) = args[:3], args[3:6], args[6:]
        module = self._find(function, Function).module
        kernel = self._find(module, Module).kernel
        require(all(0 < n < most for n, most in zip(blocks, (2**31, 2**16, 2**16))), "a bad grid")
        require(tuple(threads) == kernel.threads and not shared_bytes and not extra, "a bad block")
        count = len(kernel.tensors) + len(kernel.scalars)
        pointers = (c_uint64 * count).from_address(parameters)
        words = [c_uint64.from_address(each).value for each in pointers]  # a driver copies them now

        def work():
            tensors, scalars = words[: len(kernel.tensors)], words[len(kernel.tensors) :]
            values = (c_uint64 * count)(*(self._bytes(x, 1).ctypes.data for x in tensors), *scalars)
            first = ctypes.addressof(values)
            given = (c_uint64 * count)(*range(first, first + 8 * count, 8))
            self._find(module, Module).run(blocks, threads, ctypes.addressof(given))
            self.kernels_run += 1
            for each in tensors:
                require(self.live[each - each % _APART].is_intact(), "a write out of bounds")

        self._queue(stream, work)

    def _StreamCreate(self, out, flags):
        self._add(out, Stream, {0: True, 1: False}[flags])

    def _StreamSynchronize(self, handle):
        stream = self._idle_stream(handle)
        while stream.work:
            stream.work.pop(0)()

    def _EventCreate(self, out, flags):
        require(flags == 0, "such an event has no time")
        self._add(out, Event)

    def _EventRecord(self, handle, stream):
        event = self._find(handle, Event)
        self._idle_stream(stream)
        self._queue(stream, lambda: setattr(event, "milliseconds", self.kernels_run))

    def _EventElapsedTime(self, out, *handles):
        start, end = (self._find(each, Event).milliseconds for each in handles)
        require(None not in (start, end), "an event is not ready")
        put(out, c_float, end - start)

    def _EventDestroy(self, handle):
        self._remove(handle, Event)
