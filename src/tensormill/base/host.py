"""The machine that this process runs on: its CPU, and how many cores we may use."""

from __future__ import annotations

import functools
import math
import numbers
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tensormill.base.errors import InvalidValueError, UnsupportedError

MAX_THREADS = 1024


@dataclass(frozen=True)
class HostCPU:
    triple: str
    name: str
    features: frozenset[str]
    absent_features: frozenset[str]


@functools.cache
def llvm() -> ModuleType:
    """llvmlite's binding, loaded on first use and with every target ready."""
    if sys.platform == "win32":
        raise UnsupportedError("tensormill does not run on Windows", hint="run it under WSL")
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@functools.cache
def host_cpu() -> HostCPU:
    try:
        features = llvm().get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = {}
    present = frozenset(name for name, enabled in features.items() if enabled)
    name = llvm().get_host_cpu_name()
    return HostCPU(llvm().get_process_triple(), name, present, frozenset(features) - present)


def architecture(triple: str) -> str:
    """The instruction set of an LLVM triple, under one name for each."""
    name = triple.partition("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def usable_cores() -> int:
    """The cores that the affinity mask and the container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, _quota_in_cores(Path("/sys/fs/cgroup")), MAX_THREADS))


def _quota_in_cores(cgroup: Path) -> int:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            words = " ".join((cgroup / name).read_text() for name in files).split()
            quota, period = map(int, words)
        except (OSError, ValueError):  # the other cgroup version, or a quota of "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return MAX_THREADS


def thread_count(requested: int | None) -> int:
    """`requested`, or else TENSORMILL_NUM_THREADS, or else every usable core."""
    count: object = requested
    source = "threads"
    if requested is None:
        source = "TENSORMILL_NUM_THREADS"
        text = os.environ.get(source, "").strip()
        if not text:
            return usable_cores()
        count = int(text) if text.isdecimal() else text
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise InvalidValueError(
            f"{source} must be a whole number from 1 to {MAX_THREADS}, not {count!r}"
        )
    return int(count)
