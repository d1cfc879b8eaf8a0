"""Whatever the importer makes survives the way to Relay and back."""

import zlib
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import onnx_conformance as conformance

import tensormill as tm
from tensormill import driver, relax, relay
from tensormill.frontend.onnx import from_onnx
from tensormill.relax.evaluation import evaluate
from tensormill.target import Target

CASES = conformance.collect()
SHARE = 96  # one case in so many
CONTROL_FLOW = ["test_if", "test_scan9_sum", "test_nonzero_example"]


def there_and_back(mod):
    shown = relay.transform.InferType()(relay.from_relax(mod))
    assert relay.analysis.well_formed(shown["main"]) and "def @main" in str(shown)
    back = relay.to_relax(relay.transform.DeadCodeElimination()(shown))
    assert relax.analysis.well_formed(back)
    return back


@pytest.mark.parametrize(
    "name", CONTROL_FLOW + [x for x in CASES if zlib.crc32(x.encode()) % SHARE == 1]
)
def test_a_case_of_onnx_has_the_same_outcome(name, monkeypatch):
    direct, _ = conformance.judge(CASES[name], conformance.evaluated_outputs)
    monkeypatch.setattr(relax, "evaluate", lambda mod, *x: evaluate(there_and_back(mod), *x))
    outcome, detail = conformance.judge(CASES[name], conformance.evaluated_outputs)
    assert outcome == direct, detail


def test_calls_that_differ_only_in_an_open_dimension_are_not_shared():
    nodes = [helper.make_node("Shape", [x], [f"{x}_shape"]) for x in "ab"]
    a, b = (helper.make_tensor_value_info(x, TensorProto.FLOAT, [f"n{x}"]) for x in "ab")
    shapes = [helper.make_tensor_value_info(f"{x}_shape", TensorProto.INT64, [1]) for x in "ab"]
    graph = from_onnx(helper.make_model(helper.make_graph(nodes, "sizes", [a, b], shapes)))
    mod = relay.transform.EliminateCommonSubexpr()(relay.from_relax(graph))
    assert evaluate(relay.to_relax(mod), np.zeros(2, "float32"), np.zeros(5, "float32")) == (2, 5)


def residual_network(batch):
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 8, 3, 3), "fc": (5, 8), "c": (5,)} | dict.fromkeys("bgsmv", (8,))
    weights = [numpy_helper.from_array(rng.random(shapes[x], "float32"), x) for x in shapes]
    weights += [numpy_helper.from_array(np.float32(n), x) for n, x in ((1, "least"), (6, "most"))]
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["conv"], pads=[1] * 4),
        helper.make_node("BatchNormalization", ["conv", *"gsmv"], ["norm"]),
        helper.make_node("Add", ["norm", "skip"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["relu"]),
        helper.make_node("Clip", ["relu", "least", "most"], ["clip"]),
        helper.make_node("GlobalAveragePool", ["clip"], ["pool"]),
        helper.make_node("Flatten", ["pool"], ["flat"]),
        helper.make_node("Gemm", ["flat", "fc", "c"], ["y"], transB=1),
    ]
    x, skip, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in [("x", [batch, 8, 6, 6]), ("skip", [batch, 8, 6, 6]), ("y", None)]
    )
    return helper.make_model(helper.make_graph(nodes, "net", [x, skip], [y], weights))


def kernels(mod):
    fused = driver.graph_pipeline(Target("llvm"))(mod)
    return Counter(map(tm.ir.digest, fused.functions_of(tm.tir.PrimFunc).values()))


@pytest.mark.parametrize("batch", [2, "n"])
def test_an_imported_network_shows_relays_operators_and_keeps_its_kernels(batch):
    graph = from_onnx(residual_network(batch))
    shown = relay.from_relax(graph)
    layers = "conv2d bias_add batch_norm relu global_avg_pool2d dense"
    assert {f"nn.{x}" for x in layers.split()} | {"clip"} <= set(
        relay.analysis.list_op_freqs(shown)
    )
    assert isinstance(shown["main"].params[0].checked_type.shape[0], relay.Any) == (batch == "n")
    assert kernels(there_and_back(graph)) == kernels(graph)
