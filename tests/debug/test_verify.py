import numpy as np
import pytest
from support.looping_model import looping_feeds, looping_model
from support.onnx_graphs import Fed
from support.planted_faults import faulty_graph, faulty_kernel
from support.random_networks import Attention, Convolutions

import tensormill as tm
from tensormill import tir
from tensormill.debug.closeness import Expected
from tensormill.relax.transform import fold_scale


@pytest.mark.thinned
@pytest.mark.parametrize(
    ("word", "node", "change"),
    [
        ("pool", "pool", lambda value: value * tir.const(1.002, value.dtype)),
        ("conv", "relu", lambda value: value.a if isinstance(value, tir.Max) else -value),
        ("matmul", "head", lambda value: value + tir.const(1, value.dtype)),
    ],
)
def test_a_fault_in_one_kernel_is_named(network, word, node, change):
    with faulty_kernel(word, change):
        run = tm.debug_model(*network())
    found = run.departure
    assert word in found.kernel and run.model.kernels[found.site] == found.kernel
    assert repr(node) in " ".join(found.nodes) and found.cause == "code" and not run.verify()
    assert run[found.tensor][found.difference.index] == found.difference.actual


@pytest.mark.thinned
@pytest.mark.parametrize(("node", "word"), [("pool", "pool"), ("conv", "conv"), ("tanh", "tanh")])
def test_a_fault_of_a_graph_pass_is_named(network, node, word):
    found = tm.verify_model(*network(), pipeline=faulty_graph(node)).departure
    assert word in found.kernel and repr(node) in " ".join(found.nodes) and found.cause == "graph"


@pytest.mark.programs
def test_a_fault_in_one_of_our_own_passes_is_named(network, monkeypatch):
    per_channel = fold_scale._per_channel
    monkeypatch.setattr(
        fold_scale, "_per_channel", lambda x, *rest: per_channel(np.roll(x, 1), *rest)
    )
    found = tm.verify_model(*network()).departure
    assert "'norm'" in " ".join(found.nodes) and found.cause == "graph"


@pytest.mark.slow
def test_a_fault_that_no_output_shows():
    g = Fed()
    x = g.drawn(4, 16)
    for layer in "abc":
        x = g.Relu(g.MatMul(x, g.normal(16, 16), name=layer))
    proto = g.model(g.ArgMax(g.MatMul(x, g.normal(16, 16)), axis=1))
    assert "'a'" in " ".join(
        tm.verify_model(proto, g.feeds, pipeline=faulty_graph("a")).departure.nodes
    )
    proto = g.model(g.ArgMax(g.Transpose(x)))
    found = tm.verify_model(proto, g.feeds, pipeline=faulty_graph("c"))
    assert found and "'c'" in " ".join(found.doubt.nodes)


@pytest.mark.slow
def test_a_node_that_a_pass_drops_is_noticed(network):
    drop = faulty_graph("tanh", lambda call: call.args[0])
    assert "'head'" in " ".join(tm.verify_model(*network(), pipeline=drop).departure.nodes)


@pytest.mark.slow
def test_a_fault_inside_a_loop_is_named():
    with faulty_kernel("take"):
        found = tm.verify_model(looping_model(), looping_feeds(3, 4)).departure
    assert "Gather" in " ".join(found.nodes)


@pytest.mark.slow
def test_a_fault_in_a_piece_of_a_concatenation_is_named():
    g = Fed()
    x = g.drawn(1, 32, 16, 16)
    pieces = [g.Conv(x, g.normal(32, 32, 1, 1), name=name) for name in ("left", "right")]
    proto = g.model(g.Conv(g.Concat(*pieces, axis=1), g.normal(8, 64, 1, 1)))
    assert tm.verify_model(proto, g.feeds)
    found = tm.verify_model(proto, g.feeds, pipeline=faulty_graph("right")).departure
    assert "'right'" in " ".join(found.nodes) and "'left'" not in " ".join(found.nodes)


@pytest.mark.slow
def test_a_large_recurrence_is_checked_against_its_plain_loops():
    g = Fed()
    weights = g.normal(1, 256, 32) / 8, g.normal(1, 256, 64) / 8
    proto = g.model(g.LSTM(g.drawn(20, 1, 32), *weights, hidden_size=64, name="lstm"))
    assert tm.verify_model(proto, g.feeds)
    with faulty_kernel("recurr"):
        assert "'lstm'" in " ".join(tm.verify_model(proto, g.feeds).departure.nodes)


@pytest.mark.slow
def test_a_fault_in_attention_is_not_laid_on_the_kernel_that_unpacks_it():
    network = Attention(207)
    (name,) = (node.name for node in network.proto.graph.node if node.op_type == "Softmax")
    found = tm.verify_model(network.proto, network.feeds[0], pipeline=faulty_graph(name))
    assert repr(name) in " ".join(found.departure.nodes)


def near_ties(g):
    """Products that are equal but for their rounding."""
    row = g.normal(64)
    columns = np.stack([g.random.permutation(row) for _ in range(40)], 1)
    return g.MatMul(g.given(np.full((3, 64), 0.1, "float32")), columns)


def quantized(g):
    def requantized(x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, np.uint8(128)), scale, np.uint8(128))

    x = requantized(g.drawn(1, 16, 20, 20), 0.03)
    for _ in range(2):
        codes = g.random.integers(-127, 128, (16, 16, 3, 3), "int8")
        x = requantized(g.Conv(x, g.DequantizeLinear(codes, 0.001, np.int8(0))), 0.02)
    return x


def half(g):
    x = g.given(g.normal(9, 96).astype("float16"))
    for _ in range(3):
        x = g.MatMul(x, g.normal(96, 96).astype("float16"))
        x = g.LayerNormalization(x, np.ones(96, "float16"))
    return g.Softmax(x)


def cancelling(g):
    x = g.Add(g.drawn(4, 500), 300.0)
    mean = g.ReduceMean(x, np.array([1]))
    return g.Sub(g.ReduceMean(g.Mul(x, x), np.array([1])), g.Mul(mean, mean))


HARMLESS = {
    "argmax": lambda g: g.ArgMax(near_ties(g), axis=1),
    "top_k": lambda g: g.TopK(near_ties(g), np.array([7]), outputs=2)[1],
    "random": lambda g: g.Add(g.RandomNormalLike(x := g.drawn(50)), g.RandomUniformLike(x)),
    "seeded": lambda g: g.Bernoulli(g.Sigmoid(g.drawn(50)), seed=1.0),
    "quantized": quantized,
    "half": half,
    "cancelling": cancelling,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", HARMLESS)
def test_rounding_and_chance_raise_no_alarm(case):
    g = Fed()
    found = tm.verify_model(g.model(HARMLESS[case](g)), g.feeds)
    assert found and found.nonfinite is found.doubt is None, str(found)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "word"), [("quantized", "conv"), ("half", "matmul")])
def test_a_fault_is_not_taken_for_rounding(case, word):
    g = Fed()
    with faulty_kernel(word):
        assert word in tm.verify_model(g.model(HARMLESS[case](g)), g.feeds).departure.kernel


@pytest.mark.slow
@pytest.mark.parametrize("layer", [0, 1])
def test_a_fault_of_a_graph_pass_is_found_among_integers(layer):
    g = Fed()
    proto = g.model(quantized(g))
    name = [node.name for node in proto.graph.node if node.op_type == "Conv"][layer]
    found = tm.verify_model(proto, g.feeds, pipeline=faulty_graph(name)).departure
    assert repr(name) in " ".join(found.nodes) and "conv" in found.kernel


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_networks_raise_no_alarm(seed):
    network = (Attention if seed % 4 == 3 else Convolutions)(seed)
    assert tm.verify_model(network.proto, network.feeds[0]).departure is None


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["q8", "q4"])
def test_quantized_weights_are_the_reference(scheme):
    g = Fed()
    proto = g.model(g.MatMul(g.Relu(g.MatMul(g.drawn(5, 64), g.normal(64, 96))), g.normal(96, 64)))
    run, exact = tm.debug_model(proto, g.feeds, quantize=scheme), tm.debug_model(proto, g.feeds)
    assert run.verify() and run.verify().doubt is None
    for name in ("t0_0", "t1_0", "t2_0"):
        assert np.linalg.norm(run[name] - exact[name]) < 0.2 * np.linalg.norm(exact[name])


def test_one_wrong_element_counts_and_huge_ones_hide_nothing():
    value = np.array([1, 2, -3e38, -np.inf, 0], "float32")
    expected = Expected(value, 3e-4, lambda noise: noise(value, 3e-4, True))
    assert expected.difference(value * np.float32(1.00001)) is None
    assert expected.difference(np.where(value == 2, np.float32(2.01), value)).index == (1,)
    assert expected.difference(np.where(value == 0, np.float32("nan"), value)).index == (4,)
    large = np.array([2**62])
    assert Expected(large, 0, lambda noise: large).difference(large + 1).count == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeds": {}}, "missing input: in0"),
        ({"tolerance": float("nan")}, "tolerance is a share"),
        ({"pipeline": "zero"}, "pipeline is a pass"),
        ({"model": "net.mill"}, "no graph to compare with"),
        ({"model": tm.IRModule()}, "main"),
    ],
)
def test_bad_arguments_are_refused(network, options, message):
    with pytest.raises(tm.TVMError, match=message):
        tm.verify_model(**{"model": network()[0], **options})
