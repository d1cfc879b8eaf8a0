"""One process that imports the compiler once, and then forks each worker in milliseconds.

`multiprocessing` has the like, but it imports the user's script again, and a daemonic process,
such as a Dask worker, may not use it.

A request for a worker is two sockets. The worker serves the first. When the second, its leash, is
shut, the nursery kills the worker and answers with its exit code. When the parent ends, however
that happens, the nursery kills them all and removes their temporary files.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import resource
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import ClassVar, NoReturn

from tensormill.base.errors import FileError
from tensormill.base.forking import Lock
from tensormill.base.host import llvm
from tensormill.base.temporary import temporary_folder

_SET_PARENT_DEATH_SIGNAL = 1  # Linux's PR_SET_PDEATHSIG
_SECONDS_TO_END = 10


class Nursery:
    """The parent's side. It is shared, and lasts while anything holds it."""

    _shared: ClassVar[dict[object, Nursery]] = {}  # by process too, since a fork needs its own
    _lock = Lock()

    def __init__(self, preloaded: tuple[str, ...]) -> None:
        self._holders, self._owner, self._preloaded = 0, os.getpid(), preloaded
        self._start()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        arguments = theirs.fileno(), self._owner, self._preloaded
        program = f"from {__package__}.worker import main; main{arguments}"
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent alone
                env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},  # it forks
            )

    @classmethod
    def hold(cls, preloaded: tuple[str, ...]) -> Nursery:
        """The one that imports these modules."""
        with cls._lock:
            if (key := (os.getpid(), preloaded)) not in cls._shared:
                cls._shared[key] = Nursery(preloaded)
            nursery = cls._shared[key]
            nursery._holders += 1
            return nursery

    @property
    def is_ours(self) -> bool:
        return self._owner == os.getpid()

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders or not self.is_ours:
                return
            del self._shared[self._owner, self._preloaded]
        with self._requests, suppress(OSError):
            self._requests.shutdown(socket.SHUT_RDWR)
        self._process.terminate()  # in case it is still starting
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def fork(self) -> tuple[socket.socket, socket.socket]:
        """A connection to a new worker, and its leash."""
        (work, their_work), (leash, their_leash) = socket.socketpair(), socket.socketpair()
        with self._lock, their_work, their_leash, suppress(OSError):  # the first call then fails
            if self._holders and self._process.poll() is not None:
                self._requests.close()
                self._start()
            socket.send_fds(self._requests, [b"+"], [their_work.fileno(), their_leash.fileno()])
        work.setblocking(True)
        return work, leash


def run_nursery(
    descriptor: int, parent: int, preloaded: tuple[str, ...], serve: Callable[[int], None]
) -> NoReturn:
    for name in preloaded:
        importlib.import_module(name)
    llvm()
    gc.freeze()  # a collection in a worker would otherwise copy every page
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # from here on, the closed socket ends it
    with ExitStack() as stack:
        with suppress(FileError):  # most jobs need no file
            tempfile.tempdir = os.environ["TMPDIR"] = str(stack.enter_context(temporary_folder()))
        _tend(socket.socket(fileno=descriptor), parent, serve)
    os._exit(0)


def _tend(requests: socket.socket, parent: int, serve: Callable[[int], None]) -> None:
    workers: dict[int, int] = {}  # the process on each leash
    selector = selectors.PollSelector()
    selector.register(requests, selectors.EVENT_READ)
    try:
        while os.getppid() == parent:  # a fork of the parent may hold the socket open
            for key, _ in selector.select(timeout=1):
                if key.fd in workers:
                    selector.unregister(key.fd)
                    code = _kill(workers.pop(key.fd))
                    with suppress(OSError):
                        os.write(key.fd, str(code).encode())
                    os.close(key.fd)
                    continue
                if not (sockets := socket.recv_fds(requests, 1, 2)[1]):
                    return
                work, leash = sockets
                if not (process := os.fork()):
                    _become_worker(work, [requests.detach(), leash, *workers], serve)
                os.close(work)
                workers[leash] = process
                selector.register(leash, selectors.EVENT_READ)
    except OSError:  # such as no memory for a fork; the parent reports the loss
        pass
    finally:
        for process in workers.values():
            _kill(process)


def _become_worker(work: int, others: list[int], serve: Callable[[int], None]) -> NoReturn:
    try:
        for descriptor in others:
            os.close(descriptor)
        os.set_inheritable(work, False)
        os.setpgid(0, 0)  # so that a C compiler that it starts is killed with it
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        serve(work)
    finally:
        os._exit(1)


def _kill(process: int) -> int:
    """Its exit code: that of its own end, if that came first."""
    for kill in (os.kill, os.killpg):
        with suppress(OSError):
            kill(process, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
