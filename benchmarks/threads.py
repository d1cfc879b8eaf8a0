"""The thread pool: what a parallel loop costs, and how it behaves when idle and when crowded."""

from __future__ import annotations

import statistics
import time

import numpy as np

from benchmarks.engines import Feeds, Runner
from benchmarks.worker import run_for

LOOPS = 10_000


def empty_loops(threads: int) -> Runner:
    """A run is `LOOPS` parallel loops, with next to nothing for each thread to do."""
    import tensormill as tm
    from tensormill.script import tir as T

    @T.prim_func
    def loops(Lines: T.Buffer((threads, 32), "int32")):  # type: ignore[no-untyped-def, valid-type]
        for step in range(LOOPS):
            for thread in T.parallel(threads):
                Lines[thread, 0] = step

    built, lines = tm.build(loops, threads=threads), np.zeros((threads, 32), "int32")
    return lambda feeds: [built(lines)]


def busy_share_when_idle(run: Runner, feeds: Feeds) -> float:
    """The part of one core that the process uses in the half second after a run."""
    run(feeds)
    before = time.process_time()
    time.sleep(0.5)
    return (time.process_time() - before) / 0.5


def after_pauses(run: Runner, feeds: Feeds) -> float:
    """The median time of a run that has to wake the pool."""
    times = []
    for _ in range(15):
        time.sleep(0.02)
        started = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def mean_time(run: Runner, feeds: Feeds, seconds: float) -> float:
    return statistics.mean(run_for(run, feeds, seconds)[0])
