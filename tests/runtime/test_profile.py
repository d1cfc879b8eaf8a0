import json
import subprocess
import sys

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.script import tir as T
from tensormill.tir.work import estimate_work


def only_kernel(proto, feeds=None, **options):
    (kernel,) = tm.compile_model(proto, threads=1, **options).profile(feeds, seconds=0).kernels
    return kernel


def test_each_call_has_its_time_and_its_nodes(model, lookup):
    profile = model.profile(lookup.feeds(50), seconds=0)
    assert [kernel.name for kernel in profile.kernels] == model.kernels
    assert sum(kernel.share for kernel in profile.kernels) == pytest.approx(1)
    assert all(kernel.calls == 1 and kernel.milliseconds > 0 for kernel in profile.kernels)
    nodes = " ".join(node for kernel in profile.kernels for node in kernel.nodes)
    assert all(name in nodes for name in ("MatMul", "Relu", "Gather node 'embed'", "ReduceSum"))
    assert "'embed'" in profile.table(width=None)
    assert len(json.loads(profile.json())["kernels"]) == len(model.kernels)
    assert 1 < profile.peaks.gflops < 1e4
    assert 0.1 < profile.peaks.gbytes_per_second < 1e4


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_work_follows_the_open_dimensions(rows):
    g = Graph()
    proto = g.model(g.MatMul(g.input("x", ["rows", 40]), g.input("w", [40, "columns"])))
    x, w = np.ones((rows, 40), "float32"), np.ones((40, 9), "float32")
    kernel = only_kernel(proto, {"x": x, "w": w})
    assert kernel.operations == 2 * rows * 40 * 9
    assert kernel.bytes == x.nbytes + w.nbytes + (x @ w).nbytes


def test_a_gather_counts_the_rows_that_it_takes():
    g = Graph()
    proto = g.model(g.Gather(g.normal(1000, 16), g.input("ids", ["n"], "int64")))
    ids = np.arange(5)
    assert only_kernel(proto, {"ids": ids}).bytes == ids.nbytes + 2 * 5 * 16 * 4


def test_winograd_counts_fewer_operations_than_a_direct_convolution():
    g = Graph()
    proto = g.model(g.Conv(g.input("x", [1, 64, 32, 32]), g.normal(64, 64, 3, 3), pads=[1] * 4))
    direct = 2 * 32 * 32 * 64 * 64 * 9
    counts = [
        sum(k.operations for k in tm.compile_model(proto, exact=e).profile(seconds=0).kernels)
        for e in (True, False)
    ]
    assert counts[0] == direct
    assert direct / 4 < counts[1] < direct / 2


def test_a_loop_that_the_data_bounds_counts_once():
    @T.prim_func
    def ragged(Ends: T.Buffer((8,), "int32"), Y: T.Buffer((8,), "float32")):
        for i in range(8):
            for _ in range(Ends[i]):
                Y[i] = Y[i] + 1.0

    assert estimate_work(ragged).operations == 8


def test_a_graph_without_kernels_has_an_empty_profile():
    g = Graph()
    model = tm.compile_model(g.model(g.Identity(g.input("x", [3]))))
    assert "all kernels" in str(model.profile(seconds=0))


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan"), "1", None])
def test_seconds_that_are_no_duration_are_refused(model, seconds):
    with pytest.raises(tm.TVMError, match="seconds must be a number"):
        model.profile(seconds=seconds)


def test_sizes_set_the_made_up_inputs_and_names_stay_text():
    g = Graph()
    model = tm.compile_model(g.model(g.Relu(g.input("x", ["n\x1b[2J"]))))
    (kernel,) = model.profile(seconds=0, sizes={"n\x1b[2J": 5}).kernels
    assert kernel.bytes == 2 * 5 * 4
    with pytest.raises(tm.TVMError) as caught:
        model.profile(sizes={"batch": 5})
    assert all(r"n\x1b[2J" in text for text in (str(caught.value), repr(model)))


def test_a_loaded_model_is_profiled_without_the_compiler(model, tmp_path):
    model.save(tmp_path / "m.mill")
    program = (
        "import sys, tensormill; print(tensormill.load_model(sys.argv[1]).profile(seconds=0));"
        "assert not {'onnx', 'tensormill.ir', 'tensormill.tir'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "m.mill"])
    assert b"all kernels" in printed
