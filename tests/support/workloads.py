"""The ways to get code that runs, each with NumPy's answer. Other processes import this too."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tensormill as tm
from support.onnx_graphs import Graph

KINDS = ["model", "machine", "kernel"]


def weights(columns, rows=24):
    return np.random.default_rng(columns).standard_normal((rows, columns), "float32")


def onnx_model(w):
    g = Graph()
    return g.model(g.Relu(g.MatMul(g.input("x", ["rows", len(w)]), w)))


def graph(w):
    x = tm.relax.Var("x", tm.relax.TensorStructInfo([tm.tir.Var("n", "int64"), len(w)], "float32"))
    builder = tm.relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(tm.relax.op.nn.relu(tm.relax.op.matmul(x, tm.relax.const(w))))
    return builder.get()


def kernel(w):
    te = tm.te
    x, given = te.placeholder((te.var("n"), len(w)), name="x"), te.placeholder(w.shape, name="w")
    k, shape = te.reduce_axis((0, len(w)), "k"), (x.shape[0], w.shape[1])
    sums = te.compute(shape, lambda i, j: te.sum(x[i, k] * given[k, j], k), "sums")
    y = te.compute(shape, lambda i, j: te.max(sums[i, j], 0.0), "y")
    sch = tm.tir.Schedule(te.create_prim_func([x, given, y]))
    for block in ("sums", "y"):
        sch.parallel(sch.get_loops(sch.get_block(block))[0])
    return sch.mod


@dataclass
class Workload:
    """relu(x @ w), for any number of rows."""

    kind: str
    w: np.ndarray
    code: Any

    def run(self, x):
        if self.kind == "model":
            return next(iter(self.code.run({"x": x}).values()))
        if self.kind == "machine":
            return self.code.invoke("main", x).numpy()
        self.code(x, self.w, y := np.empty((len(x), self.w.shape[1]), "float32"))
        return y

    def check(self, seed):
        shape = 1 + seed * 37 % 200, len(self.w)
        x = np.random.default_rng(seed).standard_normal(shape, "float32")
        expected = np.maximum(np.einsum("ik,kj->ij", x, self.w), 0)  # BLAS has threads of its own
        np.testing.assert_allclose(self.run(x), expected, rtol=1e-4, atol=1e-3)


def build(kind, columns=40, rows=24):
    w = weights(columns, rows)
    if kind == "model":
        return Workload(kind, w, tm.compile_model(onnx_model(w), threads=2))
    if kind == "machine":
        executable = tm.relax.build(graph(w), "llvm", threads=2)
        return Workload(kind, w, tm.relax.VirtualMachine(executable, tm.cpu()))
    return Workload(kind, w, tm.build(kernel(w), threads=2))


def build_and_check(kind, columns):
    build(kind, columns).check(columns)
