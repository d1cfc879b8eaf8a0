"""The CUDA and Metal source of each default rule, and of whole graphs, under emulation."""

import functools

import pytest
from support import emulation
from support.general_kernels import KERNELS
from support.onnx_graphs import Graph, check
from support.product_kernels import LOW_BATCH, MATRICES, VECTORS

pytestmark = pytest.mark.gpu

# Metal's kernels differ from CUDA's only in their spelling, so one of each rule will do.
FOR_METAL = ["row sums", "column sums", "RMS norm", "softmax", "transpose", "argmax"]
FOR_CUDA = [*FOR_METAL, "layer norm", "extremes", "scatter"]


@pytest.mark.parametrize(
    ("kind", "name"), [*(("cuda", n) for n in FOR_CUDA), *(("metal", n) for n in FOR_METAL)]
)
def test_a_general_rule(kind, name):
    sizes = {"m": 37, "n": 301}
    func = KERNELS[name].scheduled(kind, sizes, open_letters="m" if kind == "cuda" else "")
    KERNELS[name].check(functools.partial(emulation.run, kind, func), sizes)


@pytest.mark.parametrize(
    ("kind", "case", "rows", "open_letters"),
    [
        ("cuda", MATRICES["plain"], 70, "m"),
        ("cuda", MATRICES["channels_last"], 9, ""),
        ("cuda", VECTORS["by_rows"], 1, ""),
        ("cuda", VECTORS["by_columns"], 3, "n"),
        ("cuda", LOW_BATCH, 6, "m"),
        ("metal", MATRICES["turned"], 70, "k"),
        ("metal", VECTORS["by_rows"], 1, ""),
    ],
)
def test_a_rule_for_products(kind, case, rows, open_letters):
    sizes = {"m": rows, "n": 44, "k": 77}
    func = case.scheduled(kind, sizes, open_letters)
    case.check(lambda *arrays: emulation.run(kind, func, *arrays)[-1], sizes)


@pytest.mark.parametrize("kind", ["cuda", "metal"])
def test_a_model_with_an_open_batch(kind):
    g = Graph()
    x = g.Relu(g.Conv(g.input("x", ["batch", 3, 5, 5]), g.normal(6, 3, 3, 3)))
    y = g.Softmax(g.Erf(g.MatMul(g.Flatten(x), g.normal(54, 10))))
    with emulation.running(kind):
        check(g.model(y), *({"x": g.normal(n, 3, 5, 5)} for n in (1, 11)), target=kind)
