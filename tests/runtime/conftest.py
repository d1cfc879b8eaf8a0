import shutil

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm


class Lookup:
    """y = relu(x @ W) + table[ids], with an open number of rows; and the sum of y's rows."""

    def __init__(self):
        g = Graph()
        self.weights, self.table = g.normal(40, 72), g.normal(10, 72)
        x, ids = g.input("x", ["rows", 40]), g.input("ids", ["rows"], "int64")
        y = g.Add(g.Relu(g.MatMul(x, self.weights)), g.Gather(self.table, ids, name="embed"))
        self.names = [y, g.ReduceSum(y, [1], keepdims=0)]
        self.proto = g.model(*self.names)

    def feeds(self, rows, seed=0):
        random = np.random.default_rng(seed)
        return {
            "x": random.standard_normal((rows, 40), "float32"),
            "ids": random.integers(0, 10, rows),
        }

    def assert_right(self, outputs, feeds):
        y = np.maximum(np.asarray(feeds["x"]) @ self.weights, 0) + self.table[feeds["ids"]]
        assert list(outputs) == self.names
        for actual, expected in zip(outputs.values(), (y, y.sum(axis=1))):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.fixture(scope="session")
def lookup():
    return Lookup()


@pytest.fixture(scope="session")
def model(lookup):
    return tm.compile_model(lookup.proto, threads=2)


@pytest.fixture(scope="module", params=["llvm", "llvm.so", "c.so"])
def deploy(request, tmp_path_factory):
    """Builds kernels to run in memory, and through each back end to run from a library."""
    target, is_exported, _ = request.param.partition(".")
    if request.param != "llvm" and shutil.which("cc") is None:
        pytest.skip("needs a C compiler")

    def build(kernels):
        built = tm.build(kernels, target, threads=2)
        if not is_exported:
            return built
        path = tmp_path_factory.mktemp("library") / "kernels.so"
        built.export_library(path)
        return tm.runtime.load_module(path, threads=2)

    return build
