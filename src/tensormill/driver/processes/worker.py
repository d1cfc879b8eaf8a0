"""Calling a function in another process, within a time limit."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tensormill.base.errors import TVMError
from tensormill.driver.processes.nursery import Nursery, run_nursery

_SECONDS_TO_START, _SECONDS_TO_DIE = 300, 10


class JobFailed(Exception):
    """Its text is the cause."""


class WorkerLost(JobFailed):
    def __init__(self, cause: str, code: int | None = None) -> None:
        super().__init__(cause)
        self.code = code  # as `subprocess` gives it; None if it ran out of time


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class Worker:
    """One process. It is of no use once it has been lost or stopped."""

    def __init__(self, nursery: Nursery) -> None:
        work, self._leash = nursery.fork()
        self._connection = Connection(work.detach())
        self._sending, self._receiving = threading.Lock(), threading.RLock()
        self.is_alive = True
        try:
            self.call(_imitate, dict(os.environ), os.getcwd(), sys.path, seconds=_SECONDS_TO_START)
        except JobFailed as failure:
            raise TVMError(f"a worker process could not start: {failure}") from None

    def call(self, function: Callable[..., Any], *args: Any, seconds: float | None) -> Any:
        """A second thread's job is sent while the first runs, and the answers keep their order."""
        try:
            with ExitStack() as turn:
                with self._sending:
                    self._connection.send((function, args))
                    turn.enter_context(self._receiving)
                if not self._connection.poll(seconds):
                    raise WorkerLost(f"timed out after {seconds:g} s")
                has_failed, value = self._connection.recv()
        except (EOFError, OSError):
            code = self.stop()
            raise WorkerLost(f"crashed: {_cause_of(code)}", code) from None
        except BaseException:
            self.stop()
            raise
        if has_failed:
            raise JobFailed(value)
        return value

    def kill(self) -> None:
        """Any thread may call this. A call in progress then fails."""
        self.is_alive = False
        with suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)

    def stop(self) -> int:
        """Kill the process, wait until it is gone, and give its exit code."""
        self.kill()
        # The locks see to it that no other thread is left with a closed descriptor.
        with self._sending, self._receiving, self._leash, suppress(OSError, ValueError):
            self._connection.close()
            self._leash.settimeout(_SECONDS_TO_DIE)
            return int(self._leash.recv(16))
        return -signal.SIGKILL


def _cause_of(code: int) -> str:
    if code >= 0:
        return f"its process ended with status {code}"
    return f"{signal.Signals(-code).name} ({signal.strsignal(-code)})"


class Pool:
    """Workers that are made when they are wanted, and kept. Any number of threads may share it."""

    def __init__(self, preloaded: tuple[str, ...]) -> None:
        self._preloaded, self._lock = preloaded, threading.Lock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._open()  # the nursery starts up while the caller does other things

    def _open(self) -> None:
        self._nursery = Nursery.hold(self._preloaded)
        self._release = weakref.finalize(self, _release, self._nursery, self._idle)

    @contextmanager
    def worker(self, reopens: bool = True) -> Iterator[Worker]:
        with self._lock:
            if reopens and not self._release.alive:
                self._open()
            idle = self._idle.pop() if self._idle else None
        worker = idle or Worker(self._nursery)
        self._busy.add(worker)
        try:
            yield worker
        finally:
            with self._lock:
                self._busy.discard(worker)
                if worker.is_alive and self._release.alive:
                    self._idle.append(worker)
                else:
                    worker.stop()

    def close(self) -> None:
        with self._lock:
            for worker in list(self._busy):
                worker.kill()
            self._release()


def _release(nursery: Nursery, idle: list[Worker]) -> None:
    while idle:
        worker = idle.pop()
        if nursery.is_ours:
            worker.stop()
    nursery.release()


def main(descriptor: int, parent: int, preloaded: tuple[str, ...]) -> None:
    run_nursery(descriptor, parent, preloaded, _serve)


def _serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    while True:
        function, args = connection.recv()
        try:
            reply = cloudpickle.dumps((False, function(*args)))
        except BaseException as error:
            reply = cloudpickle.dumps((True, describe(error)))
        sys.stdout.flush()
        connection.send_bytes(reply)


def _imitate(environment: dict[str, str], folder: str, path: list[str]) -> None:
    """These may have changed since the nursery started."""
    environment["TMPDIR"] = os.environ.get("TMPDIR", "")
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.path[:] = path
