"""Processes that share a list of jobs with this one.

llvmlite holds one lock for the whole process, and Python another, so threads would not help.
"""

from __future__ import annotations

import multiprocessing
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class Workers:
    """A context whose processes, once started, live until its end. Any of them may fail."""

    def __init__(self) -> None:
        self._pool: Any = None
        self._count = 0

    def start(self, count: int, prepare: Callable[[], object]) -> None:
        """Start `count` processes that run `prepare`, unless some have been started already."""
        if self._pool or count < 1 or multiprocessing.current_process().daemon:
            return
        from loky import ProcessPoolExecutor

        self._pool, self._count = ProcessPoolExecutor(count, initializer=prepare), count
        with suppress(RuntimeError):
            starter = threading.Thread(target=self._start_processes)
            starter.start()
            starter.join()

    def _start_processes(self) -> None:
        """They inherit this thread's mask, so Ctrl-C is left to the parent, which ends them."""
        from multiprocessing import resource_tracker

        with suppress(RuntimeError, OSError):
            resource_tracker.ensure_running()  # loky would start it later, which clears the mask
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            self._pool.submit(int)  # the pool starts with its first job

    def share(
        self,
        jobs: Sequence[_Job],
        here: Callable[[_Job], _Result],
        elsewhere: Callable[[_Job], tuple[Any, ...]],
    ) -> Iterator[tuple[_Job, _Result]]:
        """Each job with its result. `elsewhere` gives a function for a worker, and its arguments.

        What fails in a worker is done again here, where an error keeps its place and type.
        """
        waiting = deque(jobs)
        returned: queue.SimpleQueue[tuple[_Job, _Result | None]] = queue.SimpleQueue()

        def feed() -> None:
            while (job := _next_of(waiting)) is not None:
                try:
                    returned.put((job, self._pool.submit(*elsewhere(job)).result()))
                except BaseException:
                    returned.put((job, None))
                    return

        own = _next_of(waiting)
        # Each worker has one job in hand, and one more for when it is done.
        for _ in range(min(2 * self._count, len(waiting))):
            threading.Thread(target=feed, daemon=True).start()
        try:
            for _ in jobs:
                if own is None and returned.empty():
                    own = _next_of(waiting)
                job, result = returned.get() if own is None else (own, None)
                own = None
                yield job, here(job) if result is None else result
        finally:
            waiting.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)


def _next_of(waiting: deque[_Job]) -> _Job | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
