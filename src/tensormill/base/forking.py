"""Locks and imports that a fork does not leave to a thread that the child lacks."""

from __future__ import annotations

import importlib
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType

_SECONDS_FOR_AN_IMPORT = 10


class Lock:
    """It is free in a forked child. So what it guards must be sound between any two statements."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_importing = Lock()


def _free_locks() -> None:
    for each in _locks:
        if each._lock.acquire(blocking=False):  # it is free, or the forking thread's own
            each._lock.release()
        else:
            each._lock = threading.RLock()


def hold_over_forks(lock: AbstractContextManager[object]) -> None:
    """Make each fork wait for a reentrant lock whose holder leaves things half done."""

    def release() -> None:
        lock.__exit__(None, None, None)

    os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


@contextmanager
def _turn_to_import() -> Iterator[None]:
    """The wait is bounded, since the thread in front may be waiting for an import of this one's."""
    is_taken = _importing._lock.acquire(timeout=_SECONDS_FOR_AN_IMPORT)
    try:
        yield
    finally:
        if is_taken:
            _importing._lock.release()


def import_in_turn(name: str) -> ModuleType:
    """Python sees a deadlock in two threads that enter a package by different modules."""
    with _turn_to_import():
        return importlib.import_module(name)


def _wait_for_imports() -> None:
    """A child would wait for ever for a module that another thread had begun to import."""
    with _turn_to_import():
        pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_imports, after_in_child=_free_locks)
