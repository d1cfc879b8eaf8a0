"""The work of a compile is counted in calls of Python, which do not vary as times do."""

import cProfile

import numpy as np
import onnxruntime
import pytest

from benchmarks.large_graphs import ROWS, SHAPES, large_graph
from tensormill.driver import graphs
from tensormill.driver.models import build_model
from tensormill.frontend.onnx import from_onnx
from tensormill.target import Target

QUICK = ("open_live_tensors", "many_outputs")


def calls_to_compile(model, monkeypatch):
    """Kernels are left out, since their number does not follow the graph's length."""
    profile, compile_kernels = cProfile.Profile(), graphs.compile_kernels

    def uncounted(*args):
        profile.disable()
        try:
            return compile_kernels(*args)
        finally:
            profile.enable()

    with monkeypatch.context() as patch, profile:
        patch.setattr(graphs, "compile_kernels", uncounted)
        compiled = build_model(from_onnx(model), Target("llvm"), 1)
    return sum(entry.callcount for entry in profile.getstats()), compiled


@pytest.mark.parametrize(
    "shape", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in SHAPES]
)
def test_the_work_grows_in_line_with_the_graph(shape, monkeypatch):
    size = 30 if shape in QUICK else 150
    calls_to_compile(large_graph(shape, 3), monkeypatch)  # loads what the first compile loads
    small, _ = calls_to_compile(large_graph(shape, size), monkeypatch)
    large, compiled = calls_to_compile(model := large_graph(shape, 5 * size), monkeypatch)
    assert large <= 5.5 * small

    random = np.random.default_rng(0)
    feeds = {
        x.name: random.normal(size=[n if type(n) is int else ROWS for n in x.shape]).astype(x.dtype)
        for x in compiled.inputs
    }
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for ours, theirs in zip(compiled.run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def test_a_size_that_is_split_and_joined_again_is_the_same_size():
    main = from_onnx(large_graph("open_dimensions", 100))["main"]
    assert main.ret_struct_info.shape[0] is main.params[0].struct_info.shape[0]
