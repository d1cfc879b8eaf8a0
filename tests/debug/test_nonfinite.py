import numpy as np
import pytest
from support.onnx_graphs import Fed
from support.planted_faults import faulty_kernel

import tensormill as tm
from tensormill import tir


@pytest.mark.thinned
@pytest.mark.parametrize(
    ("weight", "value", "node", "source", "kernel"),
    [
        ("gamma", np.nan, "norm", "w1", "conv"),
        ("filters", np.nan, "conv", "w0", "conv"),
        ("variance", -1.0, "norm", None, "conv"),
        ("matrix", np.nan, "head", "w5", "matmul"),
        ("filters", np.inf, "conv", "w0", "conv"),
    ],
)
def test_a_bad_weight_names_its_node(network, weight, value, node, source, kernel):
    found = tm.verify_model(*network(lambda weights: weights[weight].put(3, value)))
    assert not found and found.departure is None
    assert repr(node) in found.nonfinite.node and found.nonfinite.source == source
    assert kernel in found.nonfinite.kernel and found.nonfinite.reaches_output


def masked_attention(spoil=lambda weights, mask: None):
    g = Fed()
    weights = [(g.normal(16, 16), g.normal(16)) for _ in "qkv"]
    mask = np.triu(np.full((19, 19), -np.inf, "float32"), 1)
    spoil(weights, mask)
    x = g.drawn(1, 19, 16)

    def heads(name, matrix, bias):
        y = g.Add(g.MatMul(x, matrix, name=name), bias, name=f"{name}_bias")
        return g.Transpose(g.Reshape(y, np.array([1, 19, 2, 8])), perm=[0, 2, 1, 3])

    q, k, v = (heads(name, *each) for name, each in zip("qkv", weights))
    scores = g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), mask)
    return tm.verify_model(g.model(g.MatMul(g.Softmax(scores, name="softmax"), v)), g.feeds)


@pytest.mark.programs
def test_a_mask_does_not_mislead_and_combined_weights_keep_their_nodes():
    clean = masked_attention()
    assert clean and clean.nonfinite is None
    found = masked_attention(lambda weights, mask: weights[2][1].put(4, np.nan)).nonfinite
    assert "'v_bias'" in found.node and found.site == 0
    found = masked_attention(lambda weights, mask: mask[4].fill(-np.inf)).nonfinite
    assert "'softmax'" in found.node and found.source is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "kind", "node", "source", "reaches"),
    [
        (lambda g, x: g.Sin(g.Exp(g.Mul(x, 1e3), name="n")), "infinity", "n", None, True),
        (lambda g, x: g.Abs(g.Sqrt(x, name="n")), "NaN", "n", None, True),
        (lambda g, x: g.Tanh(g.Exp(g.Mul(x, 1e3), name="n")), "infinity", "n", None, False),
        (lambda g, x: g.Log(g.Relu(x), name="n"), "infinity", "n", None, True),
        (
            lambda g, x: g.Mul(x, g.given(np.full(8, np.nan, "f")), name="n"),
            "NaN",
            "n",
            "in1",
            True,
        ),
        (lambda g, x: g.Mul(x, g.Sqrt(-1.0, name="n")), "NaN", "n", None, True),
    ],
)
def test_the_node_that_makes_it_is_named(build, kind, node, source, reaches):
    g = Fed()
    found = tm.verify_model(g.model(build(g, g.drawn(8))), g.feeds)
    assert (found.nonfinite.kind, found.nonfinite.source) == (kind, source)
    assert repr(node) in found.nonfinite.node
    assert found.nonfinite.reaches_output == reaches == (not found)


@pytest.mark.programs
def test_a_nan_that_only_the_code_makes_names_the_kernel(network):
    with faulty_kernel("pool", lambda value: tir.const(float("nan"), value.dtype)):
        found = tm.verify_model(*network())
    assert "pool" in found.departure.kernel and "'pool'" in found.nonfinite.node


@pytest.mark.slow
def test_winograds_method_may_spread_a_nan():
    g = Fed()
    x = g.normal(1, 64, 28, 28)
    x[0, 3, 9, 9] = np.nan
    run = tm.debug_model(g.model(g.Conv(g.given(x), g.normal(64, 64, 3, 3))), g.feeds)
    assert any("winograd" in name for name in run.model.kernels)
    assert run.departure is None and run.nonfinite.source == "in0"
