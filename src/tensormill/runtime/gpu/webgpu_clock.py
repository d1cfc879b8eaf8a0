"""Timing the work of a wgpu device: by its timestamps, or else by the clock of the host."""

from __future__ import annotations

import time
from typing import Any

import numpy as np


class Clock:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._ticks = device.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")
        self._stamps = None
        if "timestamp-query" in device.features:
            self._stamps = device.create_query_set(type="timestamp", count=2)
        self._start = 0.0

    def start(self) -> None:
        """The device is idle."""
        self._start = time.perf_counter()
        self._stamp(0)

    def stop(self) -> float:
        """Wait for the work since `start`, and give the seconds that it took."""
        self._stamp(1)
        first, last = np.frombuffer(self._device.queue.read_buffer(self._ticks), np.int64)
        on_host = time.perf_counter() - self._start
        on_device = float(last - first) * self._nanoseconds_per_tick() / 1e9
        # Some devices leave a pass that has no work unstamped.
        return on_device if 0 < on_device <= on_host else on_host

    def _stamp(self, index: int) -> None:
        if self._stamps is None:
            return
        encoder = self._device.create_command_encoder()
        writes = {"query_set": self._stamps, "end_of_pass_write_index": index}
        encoder.begin_compute_pass(timestamp_writes=writes).end()
        if index:
            encoder.resolve_query_set(self._stamps, 0, 2, self._ticks, 0)
        self._device.queue.submit([encoder.finish()])

    def _nanoseconds_per_tick(self) -> float:
        """wgpu's C interface has this, and its Python classes do not."""
        from wgpu.backends.wgpu_native import lib

        return float(lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal))
