"""The machine that this process runs on: its CPU, and how many cores we may use."""

from __future__ import annotations

import ctypes
import functools
import gc
import itertools
import mmap
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from tensormill.base.cpu_quota import quota_in_cores
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.forking import hold_over_forks
from tensormill.base.memory import has_room, require_room

MAX_THREADS = 1024

_MADV_POPULATE_READ = 22
_THREAD_BYTES, _LLVM_BYTES = 16 << 20, 192 << 20  # of address space
_LLVM_MAPPING = rb"(?m)^(\w+)-(\w+) r-.p .*/libllvmlite[^/\n]*\n((?:[A-Z].*\n)+)"

_Result = TypeVar("_Result")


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
    require_room(_LLVM_BYTES, "load LLVM")
    from llvmlite import binding

    hold_over_forks(binding.ffi.lib._lock)  # llvmlite takes it for each call
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def evict_llvm() -> None:
    """Take LLVM's code, some 50 MB, out of this process's resident memory, until its next use.

    Only a mapping that cannot be written and equals its file is dropped, so nothing is lost.
    """
    try:
        mappings = Path("/proc/self/smaps").read_bytes()
    except OSError:  # not Linux
        return
    for first, last, details in re.findall(_LLVM_MAPPING, mappings):
        if all(re.search(field + rb": +0 kB", details) for field in (b"Anonymous", b"Swap")):
            _advise(int(first, 16), int(last, 16) - int(first, 16), mmap.MADV_DONTNEED)


def map_in(address: int, size: int) -> None:
    """Make part of a mapped file resident at once, which is quicker than a fault for each piece."""
    if sys.platform == "linux":
        start = address - address % mmap.PAGESIZE
        _advise(start, address + size - start, _MADV_POPULATE_READ)  # an old kernel refuses


def _advise(address: int, size: int, advice: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), advice)


def return_freed_memory() -> None:
    """Give the system what a compile has left behind, which glibc would keep for reuse."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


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
    name = {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)
    return re.sub(r"^(arm|thumb)v.*", r"\1", name)


def usable_cores() -> int:
    """The cores that the affinity mask and the container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, quota_in_cores() or MAX_THREADS, MAX_THREADS))


def on_every_core(function: Callable[[Any], _Result], items: Sequence[Any]) -> list[_Result]:
    """`function` of each item, on threads. It pays for work that is done without Python's lock.

    An item may be done twice.
    """
    threads = min(len(items), usable_cores()) if len(items) > 1 else 1
    if threads == 1 or not has_room(threads * _THREAD_BYTES):
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    numbers = itertools.count()
    with ThreadPoolExecutor(threads, initializer=_move_apart, initargs=(numbers,)) as pool:
        try:
            results = pool.map(function, items)
        except RuntimeError:  # the system allows no more threads
            pool.shutdown(cancel_futures=True)
            results = map(function, items)
        return list(results)


def _move_apart(numbers: Iterator[int]) -> None:
    """Linux may leave new threads on their parent's CPU for seconds, while other CPUs idle."""
    with suppress(AttributeError, OSError):
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [allowed[next(numbers) % len(allowed)]])
        os.sched_setaffinity(0, allowed)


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
