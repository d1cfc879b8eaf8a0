import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensormill as tm
from tensormill.base import host


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_the_result_does_not_depend_on_the_threads(model, lookup, threads):
    other = tm.compile_model(lookup.proto, threads=threads)
    assert other.threads == threads
    for rows in (1, 13, 1001):
        feeds = lookup.feeds(rows)
        np.testing.assert_equal(other.run(feeds), model.run(feeds))


def test_callers_may_run_at_once_and_fail_apart(model, lookup):
    def work(seed):
        feeds = lookup.feeds(1 + seed * 37 % 400, seed)
        if seed % 5:
            lookup.assert_right(model.run(feeds), feeds)
        else:
            feeds["ids"][-1] = 100 + seed
            with pytest.raises(tm.TVMError, match=f"index {100 + seed} is"):
                model.run(feeds)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(400)))


def test_workers_that_move_apart_are_not_pinned(model, lookup):
    for _ in range(20):
        model.run(lookup.feeds(2000))
        host.on_every_core(abs, range(4))
    time.sleep(0.05)
    if hasattr(os, "sched_getaffinity"):
        masks = [os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")]
        assert all(mask == os.sched_getaffinity(0) for mask in masks)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_the_model(model, lookup):
    feeds = lookup.feeds(600)
    model.run(feeds)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: lookup.assert_right(model.run(feeds), feeds), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_environment_sets_the_default_count(lookup, monkeypatch):
    monkeypatch.setenv("TENSORMILL_NUM_THREADS", "3")
    assert tm.compile_model(lookup.proto).threads == 3
    monkeypatch.setenv("TENSORMILL_NUM_THREADS", "many")
    with pytest.raises(tm.TVMError, match=r"TENSORMILL_NUM_THREADS must be .* not 'many'"):
        tm.compile_model(lookup.proto)


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10**6])
def test_a_senseless_count_is_refused(lookup, threads):
    with pytest.raises(tm.TVMError, match="threads must be a whole number"):
        tm.compile_model(lookup.proto, threads=threads)
