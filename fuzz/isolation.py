"""Tries cases in another process, so that a crash or a hang is an outcome like any other."""

import faulthandler
import multiprocessing
import os
import signal
import tempfile
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import psutil

from fuzz.fuzzer import Address, Outcome, attempt, find_fuzzer

_STARTING_SECONDS = 300


def _serve(name: str, cache: str, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the campaign ends its own processes
    faulthandler.enable()
    os.environ["TENSORMILL_CACHE_DIR"] = cache
    fuzzer = find_fuzzer(name)
    connection.send(fuzzer.hang_seconds)
    while True:
        try:
            address = connection.recv()
        except EOFError:
            return
        connection.send(attempt(fuzzer, address))


class Isolated:
    """A process for one fuzzer, with a cache of its own. It is started again when it is lost."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._process: BaseProcess | None = None

    def __enter__(self) -> "Isolated":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def attempt(self, address: Address) -> Outcome | None:
        process = self._process or self._start()
        try:
            self._connection.send(address)
            if self._connection.poll(self._hang_seconds):
                return self._connection.recv()
            outcome = Outcome("hang", True, f"no answer in {self._hang_seconds:g} s")
        except (EOFError, ConnectionError):
            process.join()
            outcome = Outcome("crash", True, f"the process ended with status {process.exitcode}")
        self._stop()
        return outcome

    def _start(self) -> BaseProcess:
        context = multiprocessing.get_context("spawn")
        self._cache = tempfile.TemporaryDirectory(prefix="tensormill-fuzz-")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._name, self._cache.name, theirs))
        self._process.start()
        theirs.close()
        if not self._connection.poll(_STARTING_SECONDS):
            raise TimeoutError(f"the process of the fuzzer {self._name} did not start")
        self._hang_seconds = self._connection.recv()
        return self._process

    def _stop(self) -> None:
        if self._process is None:
            return
        if self._process.is_alive():
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
            self._process.kill()
        self._process.join()
        self._connection.close()
        self._cache.cleanup()
        self._process = None
