"""What a Dask worker does, on any of its threads. Candidates run only in processes of their own."""

from __future__ import annotations

import fcntl
import os
import pickle
import platform
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from tensormill.base.version import __version__
from tensormill.driver.processes import Pool
from tensormill.meta_schedule.builder.compiling import BuildJob, Built
from tensormill.meta_schedule.builder.local_builder import build_in
from tensormill.meta_schedule.cluster.matching import Offer, Wanted
from tensormill.meta_schedule.runner import RaceResult, RunnerResult
from tensormill.meta_schedule.runner.station import RunJob, Station
from tensormill.meta_schedule.surroundings import PRELOADED

# A script's functions travel as bytecode, which belongs to one version of Python.
VERSIONS = f"tensormill {__version__} on Python {'.'.join(platform.python_version_tuple()[:2])}"

_IDLE = 120.0  # seconds, after which a worker ends its processes and frees their memory
_SECONDS_TO_OFFER = 120.0

_lock = threading.Lock()
_timers: list[threading.Timer] = []


def sealed(function: Callable[..., Any], *args: Any) -> bytes:
    return pickle.dumps(function(*args))


def offer(versions: str, wanted: tuple[Any, ...] | None) -> Offer:
    """`wanted` is a plain tuple, which any version can read. It is None for building."""
    if versions != VERSIONS:
        return Offer(None, f"it has {VERSIONS}, and the client has {versions}")
    if wanted is None:
        return Offer((VERSIONS,))
    with _on_duty(is_timing=False) as (pool, _), pool.worker() as worker:
        try:
            return worker.call(Wanted(*wanted).offer_here, seconds=_SECONDS_TO_OFFER)
        finally:
            worker.kill()  # it may have opened a GPU


def build(job: BuildJob, seconds: float) -> Built:
    with _on_duty(is_timing=False) as (pool, _):
        return build_in(pool, seconds, job)


def measure(job: RunJob, best: float) -> RunnerResult:
    with _on_duty(is_timing=True) as (_, station):
        return station.measure(job, best)


def race(jobs: Sequence[RunJob]) -> RaceResult:
    with _on_duty(is_timing=True) as (_, station):
        return station.race(jobs)


@cache
def _equipment() -> tuple[Pool, Station]:
    return Pool(PRELOADED), Station()


@contextmanager
def _on_duty(is_timing: bool) -> Iterator[tuple[Pool, Station]]:
    with machine_held(alone=is_timing):
        with _lock:
            equipment = _equipment()
        try:
            yield equipment
        finally:
            with _lock:
                while _timers:
                    _timers.pop().cancel()
                _timers.append(timer := threading.Timer(_IDLE, _rest))
                timer.daemon = True
                timer.start()


def _rest() -> None:
    with machine_held(alone=True):
        for each in _equipment():
            each.close()


@contextmanager
def machine_held(alone: bool) -> Iterator[None]:
    """Builds share the machine, and a timing has it alone, among all threads of all its workers.

    Whoever waits stands in the gate, so a stream of builds cannot starve a timing. The system
    frees the locks of a worker that is killed.
    """
    with _lock_file("machine") as machine:
        with _lock_file("gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@contextmanager
def _lock_file(name: str) -> Iterator[int]:
    path = os.path.join(tempfile.gettempdir(), f"tensormill-{name}.lock")
    try:  # another user's file can be locked, but not created again
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
