"""Calls of host code that launches kernels: its queue, and the services that it asks for."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensormill.base.registry import PackedFunc
from tensormill.runtime.calls import Frame
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.batches import LoadedCode
from tensormill.runtime.gpu.pool import Memory
from tensormill.runtime.gpu.queue_abi import NO_SITE, Queue, Service

_WORD = ctypes.sizeof(ctypes.c_int64)


class LaunchingFrame(Frame):
    """The state of one call in progress, with its memory on the device."""

    def __init__(self, code: LoadedCode) -> None:
        super().__init__(1, code.constants.address)
        self._code, self._accelerator = code, code.accelerator
        self._queue = Queue(code.accelerator.index, NO_SITE)
        self._regions: dict[int, Memory] = {}
        self._borrowed: dict[int, Memory] = {}
        self.context.queue = ctypes.addressof(self._queue)

    def packed_function(self, name: str) -> Callable[..., Any]:
        self._submit()
        return (
            getattr(self, _SERVICES[name]) if name in _SERVICES else super().packed_function(name)
        )

    def finish(self) -> None:
        try:
            self._submit()
        finally:
            self._queue.site = NO_SITE
            self._borrowed.clear()

    def _submit(self) -> None:
        if used := self._queue.used:
            self._queue.used = 0
            self._code.submit(ctypes.string_at(self._queue.words, used * _WORD))

    def _wait(self) -> None:
        self._accelerator.wait()

    def _allocate(self, size: int) -> int:
        memory = self._accelerator.allocate(size)
        self._accelerator.lent[memory.address] = memory
        return memory.address

    def _borrow(self, size: int) -> int:
        memory = self._accelerator.allocate(size)
        self._borrowed[memory.address] = memory
        return memory.address

    def _free(self, address: int) -> None:
        del (self._borrowed if address in self._borrowed else self._accelerator.lent)[address]

    def _grow(self, offset: int, size: int) -> None:
        region = (ctypes.c_int64 * 2).from_buffer(self._queue, offset)
        region[:] = [0, 0]  # in case there is no memory for the new one
        self._regions.pop(offset, None)
        memory = self._regions[offset] = self._accelerator.allocate(size)
        region[:] = [memory.address, memory.size]

    def _read(self, address: int, size: int) -> None:
        self._accelerator.read(address, element := np.empty(size, np.uint8))
        ctypes.memmove(self.context.queue + Queue.element.offset, element.tobytes(), size)


_SERVICES = {service.value: f"_{service.name.lower()}" for service in Service}


class OnItsTensorsDevice(PackedFunc):
    """As in TVM, a function runs on the device of its first tensor."""

    def __init__(
        self, name: str, default: Device, on_device: Callable[[Device], PackedFunc]
    ) -> None:
        self._name, self._on_device = name, on_device
        self._default = default
        self._functions: dict[int, PackedFunc] = {}

    def __call__(self, *args: Any) -> Any:
        index = self._index(args)
        if index not in self._functions:
            self._functions[index] = self._on_device(Device(self._default, index))
        return self._functions[index](*args)

    def _index(self, args: Sequence[Any]) -> int:
        places = (arg.__dlpack_device__() for arg in args if hasattr(arg, "__dlpack_device__"))
        return next((index for kind, index in places if kind == self._default.device_type), 0)

    def __repr__(self) -> str:
        return f"<PackedFunc {self._name}>"
