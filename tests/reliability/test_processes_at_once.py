import copy
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from support import workloads
from support.onnx_graphs import Graph
from support.workloads import KINDS, Workload

import tensormill as tm
from tensormill.base import host
from tensormill.base.errors import FileError
from tensormill.driver import kernels
from tensormill.frontend.onnx.needs import Need, NeedsInputs
from tensormill.runtime import native_code
from tensormill.runtime.gpu.cuda_api import CallFailed

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def built():
    return [workloads.build(kind) for kind in KINDS]


def in_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@contextmanager
def meanwhile(step):
    """Another thread repeats `step(stopped)`."""
    stopped, steps = threading.Event(), []

    def repeat():
        while not stopped.is_set():
            steps.append(step(stopped))

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    assert steps


def test_a_fork_runs_what_other_threads_were_running(built):
    def check_all(*_):
        for work in built:
            work.check(5)

    def with_a_child_of_its_own():
        check_all()
        in_a_fork(check_all)

    with meanwhile(check_all), meanwhile(check_all):
        for _ in range(5):
            in_a_fork(with_a_child_of_its_own)


@pytest.mark.parametrize("holder", ["llvm", "support", "module"])
def test_a_fork_loads_code_though_a_lock_was_held(built, holder):
    fresh, held = copy.deepcopy(built[2]), threading.Event()
    locks = {
        "llvm": host.llvm().ffi.lib._lock,
        "support": native_code._lock,
        "module": fresh.code._loading,
    }

    def hold(stopped):
        with locks[holder]:
            held.set()
            stopped.wait(0.2 if holder == "llvm" else None)  # a fork waits for that one
        stopped.wait()

    with meanwhile(hold):
        held.wait(60)
        in_a_fork(lambda: fresh.check(1))


def test_a_fork_compiles_while_another_thread_was_compiling(built):
    columns = iter(range(50, 10_000))
    with meanwhile(lambda _: workloads.build_and_check("model", next(columns))):
        for number, kind in enumerate(KINDS):
            in_a_fork(lambda: workloads.build_and_check(kind, 9 + number))  # noqa: B023


@pytest.mark.parametrize(
    "method", ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.slow)]
)
def test_code_and_errors_pass_between_processes(built, method):
    model = built[0].code
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        list(pool.map(Workload.check, built, range(1, 4)))
        x = np.ones((2, 24), "float32")
        np.testing.assert_equal(pool.submit(model.run, {"x": x}).result(), model.run({"x": x}))
        on_the_machine = pool.submit(built[1].code["main"], x).result()
        np.testing.assert_equal(on_the_machine.numpy(), built[1].run(x))
        with pytest.raises(tm.TVMError, match=r"'x'.*24"):
            pool.submit(model.run, {"x": x[:, :5]}).result()


@pytest.mark.parametrize(
    "error",
    [
        FileError("no {x}", x=1, at="here", hint="so"),
        NeedsInputs("y", [Need("x", "rank")]),
        CallFailed("cuInit", 700, "a fault"),
    ],
)
def test_an_error_of_any_kind_can_be_unpickled(error):
    again = pickle.loads(pickle.dumps(error))
    assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


def test_a_pools_worker_compiles_and_hands_the_model_back():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(workloads.build, ("model", 21)).get(120).check(3)


def test_what_cannot_be_pickled_says_what_to_do(built):
    with pytest.raises(tm.TVMError, match="pass the module"):
        pickle.dumps(built[2].code.entry_func)
    g = Graph()
    proto = g.model(g.ReduceSum(g.input("x", [2, 3]), g.input("axes", [1], "int64"), keepdims=0))
    with pytest.raises(tm.TVMError, match=r"cannot be pickled.*'axes'"):
        pickle.dumps(tm.compile_model(proto))


def test_four_processes_fill_one_cache(built, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path / "cache"))
    context, widths = multiprocessing.get_context("fork"), [11, 12, 13]
    start = context.Barrier(4)

    def fill(first):
        start.wait(60)
        for columns in widths[first:] + widths[:first]:
            workloads.build_and_check("model", columns)

    children = [context.Process(target=fill, args=(number // 2,)) for number in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        child.kill()
    assert [child.exitcode for child in children] == [0] * 4
    assert len(os.listdir(tmp_path / "cache" / "models")) == len(widths)
    monkeypatch.delattr(kernels, "compile_kernel")  # so all must come from the cache
    for columns in widths:
        workloads.build_and_check("model", columns)
        workloads.build_and_check("machine", columns)
