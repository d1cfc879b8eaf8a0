"""Locks that a fork does not leave held by a thread that the child lacks."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class Lock:
    """It is free in a forked child. So what it guards must be sound between any two statements."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def unless_held_for(self, seconds: float) -> Iterator[None]:
        """After so long a wait, the body runs without the lock."""
        is_taken = self._lock.acquire(timeout=seconds)
        try:
            yield
        finally:
            if is_taken:
                self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)
