import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import workloads
from support.workloads import KINDS

import tensormill as tm
from tensormill.base.memo import cached_property

THREADS = 16


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def at_once(work, count=THREADS):
    start = threading.Barrier(count)

    def when_all_are_ready(number):
        start.wait(60)
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(when_all_are_ready, range(count)))


@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), KINDS], ids="+".join)
def test_threads_share_code_from_its_first_call(kinds):
    built = [workloads.build(kind) for kind in kinds]

    def work(number):
        for seed in range(number * 20, number * 20 + 20):
            built[seed % len(built)].check(seed)

    at_once(work)


def test_threads_compile_and_drop_while_others_run():
    running, compiled = [workloads.build(kind) for kind in KINDS], []

    def work(number):
        if number < len(KINDS):
            try:
                workloads.build_and_check(KINDS[number], 17 + number)
            finally:
                compiled.append(number)
        while len(compiled) < len(KINDS):
            running[number % len(KINDS)].check(number)

    at_once(work, 2 * len(KINDS))


def test_threads_keep_their_own_place_in_one_pass_context():
    context, inside = tm.transform.PassContext(opt_level=1), threading.Barrier(THREADS)

    def work(_):
        with context:
            inside.wait(60)
            level = tm.transform.PassContext.current().opt_level
        return level, tm.transform.PassContext.current().opt_level

    assert set(at_once(work)) == {(1, 2)}


def test_threads_that_race_for_a_property_get_one_value():
    class Lazy:
        @cached_property
        def value(self):
            inside.wait(60)
            return object()

    inside, lazy = threading.Barrier(THREADS), Lazy()
    assert set(at_once(lambda _: lazy.value)) == {lazy.value}


def test_threads_share_a_tensor_from_its_first_call():
    work = workloads.build("machine")
    x = np.ones((3, 24), "float32")
    shared = [tm.runtime.tensor(x) for _ in range(50)]
    results = at_once(lambda _: [work.code["main"](each).numpy() for each in shared])
    np.testing.assert_array_equal(results, np.broadcast_to(work.run(x), np.shape(results)))


FIRST_USE = """
from concurrent.futures import ThreadPoolExecutor
from support.workloads import KINDS, build_and_check

with ThreadPoolExecutor(6) as pool:
    list(pool.map(build_and_check, KINDS * 2, range(3, 9)))
"""
FORK_IN_AN_IMPORT = """
import multiprocessing, sys, threading, time
import tensormill as tm

threading.Thread(target=lambda: tm.te).start()
while "tensormill.te" not in sys.modules:
    time.sleep(0.001)
child = multiprocessing.get_context("fork").Process(target=lambda: tm.te.compute, daemon=True)
child.start()
child.join(30)
assert child.exitcode == 0
"""


@pytest.mark.parametrize("script", [FIRST_USE, FORK_IN_AN_IMPORT], ids=["compiles", "fork"])
def test_threads_may_be_the_first_to_import_the_compiler(script):
    tests = Path(__file__).parent.parent
    subprocess.run([sys.executable, "-c", script], cwd=tests, check=True, timeout=200)
