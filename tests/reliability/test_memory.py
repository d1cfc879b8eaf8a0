import ctypes
import gc
import pickle
import shutil
import weakref
from pathlib import Path

import pytest
from support import workloads
from support.workloads import KINDS, Workload

import tensormill as tm
from benchmarks.memory import heap_bytes

pytestmark = pytest.mark.skipif(
    not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc and Linux"
)


def mapped_code():
    rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    spans = (row[0].split("-") for row in rows if "x" in row[1])
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.fixture
def no_collector():
    for kind in KINDS:  # what the process loads once
        workloads.build_and_check(kind, 40)
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kind", KINDS)
def test_a_dropped_model_gives_back_its_memory_and_code_at_once(no_collector, kind):
    code, heap = mapped_code(), heap_bytes()
    work = workloads.build(kind, 2048, 1024)
    work.check(0)
    assert mapped_code() > code and heap_bytes() > heap + 8e6
    del work
    assert mapped_code() == code and heap_bytes() < heap + 4e6


def test_a_function_keeps_its_code_when_all_else_is_dropped(no_collector):
    work = workloads.build("machine")
    main, machine, x = work.code["main"], weakref.ref(work.code), work.w.T.copy()
    expected = work.run(x)
    del work
    assert machine() is None and (main(x).numpy() == expected).all()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_dropped_library_is_unloaded(no_collector, tmp_path):
    work = workloads.build("kernel")
    work.code.export_library(tmp_path / "kernel.so")
    code = mapped_code()
    loaded = tm.runtime.load_module(tmp_path / "kernel.so")
    with pytest.raises(tm.TVMError, match="pass its path"):
        pickle.dumps(loaded)
    function = loaded.entry_func
    del loaded
    Workload("kernel", work.w, function).check(5)
    assert mapped_code() > code
    del function
    assert mapped_code() == code


@pytest.mark.parametrize("kind", KINDS)
def test_runs_with_changing_shapes_leave_nothing(kind):
    work, heaps = workloads.build(kind), []
    for _ in range(2):
        for seed in range(200):
            work.check(seed)
        heaps.append((gc.collect(), heap_bytes())[1])
    assert heaps[1] - heaps[0] < 200 * 32  # the least that malloc gives


@pytest.mark.parametrize("kind", KINDS)
def test_compiles_of_models_that_differ_leave_next_to_nothing(kind):
    counts = []
    for columns in range(70, 76):
        workloads.build_and_check(kind, columns)
        gc.collect()
        counts.append((heap_bytes(), len(gc.get_objects())))
    (heap, objects), (later_heap, later_objects) = counts[1], counts[-1]
    assert later_heap - heap < 4 * 30_000 and later_objects - objects < 4 * 30
