"""Processes that share a list of jobs with this one.

llvmlite holds one lock for the whole process, and Python another, so threads would not help.
"""

from __future__ import annotations

import multiprocessing
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from tensormill.driver.processes import Pool, Worker

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_PATIENCE = 10  # seconds without a result, after which this process does a worker's job too


class Workers:
    """A context whose processes, once started, live until its end. Any of them may fail."""

    def __init__(self) -> None:
        self._pool: Pool | None = None
        self._count = 0

    def start(self, count: int, preloaded: str) -> None:
        """Start `count` processes that import the module `preloaded`, unless some have started."""
        if self._pool or count < 1 or multiprocessing.current_process().daemon:
            return
        from tensormill.driver.processes import Pool

        with suppress(OSError):
            self._pool, self._count = Pool((preloaded,)), count

    def share(
        self,
        jobs: Sequence[_Job],
        here: Callable[[_Job], _Result],
        elsewhere: Callable[[_Job], tuple[Any, ...]],
    ) -> Iterator[tuple[_Job, _Result]]:
        """Each job with its result. `elsewhere` gives a function for a worker, and its arguments.

        What fails in a worker is done again here, where an error keeps its place and type.
        """
        waiting, undone = deque(jobs), dict.fromkeys(jobs)
        returned: queue.SimpleQueue[tuple[_Job, _Result | None]] = queue.SimpleQueue()

        def feed(worker: Worker) -> None:
            while worker.is_alive and (job := _next_of(waiting)) is not None:
                try:
                    returned.put((job, worker.call(*elsewhere(job), seconds=None)))
                except BaseException:
                    returned.put((job, None))

        def employ(pool: Pool) -> None:
            with suppress(Exception), pool.worker(reopens=False) as worker:
                # It has one job in hand, and one more for when it is done.
                (second := threading.Thread(target=feed, args=[worker], daemon=True)).start()
                feed(worker)
                second.join()

        own = _next_of(waiting)
        for _ in range(min(self._count, len(waiting))):
            with suppress(RuntimeError):  # there is no room for a thread
                threading.Thread(target=employ, args=[self._pool], daemon=True).start()
        patience = _PATIENCE
        try:
            while undone:
                if own is None and returned.empty():
                    own = _next_of(waiting)
                try:
                    job, result = returned.get(timeout=patience) if own is None else (own, None)
                except queue.Empty:
                    job, result, patience = next(iter(undone)), None, 0
                own = None
                if job in undone:
                    del undone[job]
                    yield job, here(job) if result is None else result
        finally:
            waiting.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()


def _next_of(waiting: deque[_Job]) -> _Job | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
