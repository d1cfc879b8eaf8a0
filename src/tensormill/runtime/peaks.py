"""The most that this machine can do, measured with generated code on the models' thread pool."""

from __future__ import annotations

import ctypes
import functools
import time
from ctypes import c_int32, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

from tensormill.base.host import architecture, host_cpu, llvm
from tensormill.base.surface import internal
from tensormill.runtime.abi import Context
from tensormill.runtime.allocation import empty_aligned
from tensormill.runtime.native_code import NativeCode

_ParallelFor = ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_int64)
_STEPS = 1024  # of a probe, for each index of its parallel loop
_BEYOND_CACHES = 256 << 20  # bytes
_SECONDS = 0.1  # for each probe


@internal("__init__")
@dataclass(frozen=True)
class Peaks:
    gflops: float  # of float32 multiply-adds, which count as two operations each
    gbytes_per_second: float  # read from main memory


@functools.cache
def measure_peaks(support: bytes, threads: int) -> Peaks:
    """`support` has the thread pool, as in a `NativeCode`."""
    registers, lanes = _vectors()
    floats_per_index = _STEPS * registers * lanes
    names = {name: name for name in ("multiply_add", "read")}
    code = NativeCode(host_cpu().triple, (), support, [_probes(registers, lanes)], names)
    probes, context = code.load(), Context(threads)
    parallel_for = _ParallelFor(code.shared_support()["tensormill_parallel_for"])
    memory = empty_aligned((_BEYOND_CACHES // 4,), np.dtype("float32"))
    memory.fill(1)  # pages that were never written would all be the same one

    def floats_per_nanosecond(probe: str, extent: int) -> float:
        times: list[int] = []
        while len(times) < 3 or sum(times) < _SECONDS * 1e9:
            started = time.perf_counter_ns()
            parallel_for(ctypes.addressof(context), probes[probe], memory.ctypes.data, extent)
            times.append(time.perf_counter_ns() - started)
        return extent * floats_per_index / min(times)

    return Peaks(
        2 * floats_per_nanosecond("multiply_add", 1024 * threads),
        4 * floats_per_nanosecond("read", len(memory) // floats_per_index),
    )


def _vectors() -> tuple[int, int]:
    """How many registers keep every multiplier busy, and the floats in each."""
    host = host_cpu()
    if architecture(host.triple) == "aarch64":
        return 24, 4
    return 12, 16 if "avx512f" in host.features else 8 if "avx" in host.features else 4


def _probes(registers: int, lanes: int) -> bytes:
    sizes = {"registers": registers, "lanes": lanes, "steps": _STEPS}
    text = "\n".join(
        Template(line).substitute(sizes, vector=f"<{lanes} x float>", n=n)
        for line in Path(__file__).with_name("probes.ll").read_text().splitlines()
        for n in range(registers if "$n" in line else 1)
    )
    host, binding = host_cpu(), llvm()
    features = ",".join(f"+{name}" for name in sorted(host.features))
    family = binding.Target.from_triple(host.triple)
    machine = family.create_target_machine("", features, 2, "pic", "small")
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        return machine.emit_object(module)
