"""Workers that die, parents that die, memory that runs out, and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import onnx
import psutil
import pytest
from support.measuring import is_gone, wait_until
from support.mishaps import DONE, in_child
from support.onnx_graphs import Graph, type_of

import tensormill as tm
from tensormill.driver import workers
from tensormill.script import from_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's limits")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_of_a_lost_worker_is_done_here(fate, monkeypatch):
    monkeypatch.setattr(workers, "_PATIENCE", 0.2)
    is_sent, before = threading.Event(), set(psutil.Process().children(recursive=True))

    def elsewhere(job):
        is_sent.set()
        return signal.raise_signal, fate

    with workers.Workers() as pool:
        pool.start(1, "signal")
        results = list(pool.share(range(1, 9), lambda job: is_sent.wait(60) * -job, elsewhere))
        started = set(psutil.Process().children(recursive=True)) - before
    assert sorted(results) == [(job, -job) for job in range(1, 9)]
    assert started and all(map(is_gone, started))


def many_kernels(count):
    g = Graph()
    value, width = g.input("x", [3, 8]), 8
    for width in range(8, 8 + count):
        value = g.MatMul(value, g.normal(width, width + 1))
    return g.model(value)


@contextmanager
def started(folder, *words):
    """Python, with a cache and a TMPDIR in `folder`."""
    (folder / "temporary").mkdir(exist_ok=True)
    own = {"TMPDIR": str(folder / "temporary"), "TENSORMILL_CACHE_DIR": str(folder / "cache")}
    with psutil.Popen(
        [sys.executable, *words], cwd=folder, env=os.environ | own, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    ) as process:  # fmt: skip
        try:
            yield process
        finally:
            if not is_gone(process):
                process.kill()


def end(process, ending):
    """Its status, once all its children are gone too."""
    children = process.children(recursive=True)
    process.send_signal(ending)
    _, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors
    wait_until(lambda: all(map(is_gone, children)))
    return process.returncode


COMPILING = """
import sys
from tensormill.cli import main
from tensormill.driver import kernels
kernels.usable_cores = lambda: 2
sys.argv[1:] = "compile m.onnx -o m.mill".split()
main()
"""
ENDINGS = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: -signal.SIGTERM, signal.SIGINT: 130}


@pytest.mark.parametrize(
    "ending",
    [signal.SIGKILL, *(pytest.param(x, marks=pytest.mark.slow) for x in list(ENDINGS)[1:])],
)
def test_compile_workers_end_with_their_parent(ending, tmp_path):
    onnx.save(many_kernels(60), tmp_path / "m.onnx")
    (tmp_path / "m.mill").write_text("earlier")
    with started(tmp_path, "-c", COMPILING) as process:
        wait_until(lambda: len(process.children(recursive=True)) == 2)
        assert end(process, ending) == ENDINGS[ending]
    assert (tmp_path / "m.mill").read_text() == "earlier"
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_tuning_goes_on_after_it_is_ended(ending, tmp_path):
    onnx.save(many_kernels(1), tmp_path / "m.onnx")
    command, database = (
        ["-m", "tensormill", "tune", "m.onnx", "--tuning", "t.jsonl"],
        tmp_path / "t.jsonl",
    )
    with started(tmp_path, *command, "--seconds", "600") as process:
        wait_until(lambda: database.exists() and b'"record"' in database.read_bytes(), 120)
        assert end(process, ending) == ENDINGS[ending]
    assert not list((tmp_path / "temporary").iterdir())
    kept = database.read_bytes()
    assert all(map(json.loads, kept.splitlines()))
    with started(tmp_path, *command, "--trials", "1") as process:
        assert process.communicate(timeout=300) and process.returncode == 0
    assert database.read_bytes().startswith(kept)


def counting():
    g = Graph()
    body = g.body(
        lambda round, goes_on, total: (g.Identity(goes_on), g.Add(total, np.array(1))),
        round=type_of("int64", []), goes_on=type_of("bool", []), total=type_of("int64", []),
    )  # fmt: skip
    return g.model(g.Loop(g.input("rounds", [], "int64"), np.array(True), np.array(0), body=body))


def after_ctrl_c(run):
    """A signal that comes from outside, while `run` is in native code."""
    command = ["sh", "-c", f"sleep 0.2; kill -INT {os.getpid()}"]
    with subprocess.Popen(command), pytest.raises(KeyboardInterrupt):
        run()


def test_ctrl_c_ends_a_loop_and_the_model_still_works(capfd):
    model = tm.compile_model(counting())

    def job():
        after_ctrl_c(lambda: model.run({"rounds": 2**62}))
        assert list(model.run({"rounds": 7}).values()) == [7]
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    assert in_child(job) == DONE
    assert not capfd.readouterr().err


SLEEPING = """
@T.prim_func
def main(A: T.Buffer((1,), "int32")):
    T.evaluate(T.call_extern("int32", "sleep", 60))
    T.evaluate(T.call_packed("test.after_ctrl_c"))
    A[0] = 1
"""


def test_ctrl_c_that_waits_for_a_callback_is_not_lost(capfd):
    tm.register_global_func("test.after_ctrl_c", lambda: None, override=True)
    kernel, written = tm.build(from_source(SLEEPING)), np.zeros(1, "int32")
    after_ctrl_c(lambda: kernel(written))
    assert written == 0 and not capfd.readouterr().err


SPINNING = """
import ctypes
from tensormill.cli import interrupts
interrupts._SECONDS_IN_NATIVE_CODE = 0.1
libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64)
with interrupts.ending_on_interrupt():
    libc.pthread_mutex_lock(lock)
    print(flush=True)
    libc.pthread_mutex_lock(lock)
"""


def test_ctrl_c_ends_a_command_that_is_in_native_code(tmp_path):
    with started(tmp_path, "-c", SPINNING) as process:
        process.stdout.readline()
        time.sleep(0.2)
        assert end(process, signal.SIGINT) == 130


STARVING = """
import resource, numpy as np, psutil, tensormill as tm
x = np.ones((1024, 1024), "float32", order="F")
model = tm.compile_model("m.onnx", threads=1)
model.save("m.mill")
jobs = {
    "compile": lambda: tm.compile_model("m.onnx", threads=1).run({"x": x[:1]}),
    "load": lambda: tm.load_model("m.mill", threads=1).run({"x": x[:1]}),
    "run": lambda: model.run({"x": x}),
}
model.run({"x": x[:1]})
for name, job in jobs.items():
    for room in range(0, 200 << 20, 3 << 20):
        size = psutil.Process().memory_info().vms + room
        resource.setrlimit(resource.RLIMIT_AS, (size, resource.RLIM_INFINITY))
        try:
            (result,) = job().values()
            break
        except tm.TVMError as error:
            assert "memory" in str(error), error
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert room and (result == 1024).all()
    print(name)
    del result
"""


def test_an_allocation_that_fails_is_an_error_and_the_next_try_works(tmp_path, monkeypatch):
    g = Graph()
    weights = np.ones((1024, 1024), "float32")
    onnx.save(g.model(g.MatMul(g.input("x", ["n", 1024]), weights)), tmp_path / "m.onnx")
    monkeypatch.setenv("TENSORMILL_CACHE_SIZE", "0")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")  # or else glibc has reserves that hide the limit
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    with started(tmp_path, "-c", STARVING) as process:
        assert process.communicate(timeout=300) == ("compile\nload\nrun\n", "")
