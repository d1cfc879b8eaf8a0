"""RNN, GRU, LSTM and LinearAttention, in what the node tests leave out."""

import numpy as np
import pytest
from support.onnx_graphs import (
    Graph,
    assert_same,
    check,
    check_evaluated,
    onnxruntime_outputs,
    reference_outputs,
)

import tensormill as tm
from tensormill.base.errors import TVMError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH = 3


def layer(kind, units, direction="bidirectional", opset=14, dtype="float32", **attributes):
    """With every optional input. Time and batch are open."""
    g, count = Graph(opset), 1 + (direction == "bidirectional")
    rows = GATES[kind] * units
    shapes = (count, rows, WIDTH), (count, rows, units), (count, 2 * rows)
    weights = [(g.normal(*shape) / shape[-1] ** 0.5).astype(dtype) for shape in shapes]
    x, lengths = g.input("x", ["time", "batch", WIDTH], dtype), g.input("n", ["batch"], "int32")
    states = [
        g.input(name, [count, "batch", units], dtype) for name in "hc"[: 1 + (kind == "LSTM")]
    ]
    peepholes = [g.normal(count, 3 * units).astype(dtype)] * (kind == "LSTM")
    attributes |= {"hidden_size": units, "direction": direction, "outputs": 1 + len(states)}
    proto = g.model(*getattr(g, kind)(x, *weights, lengths, *states, *peepholes, **attributes))

    def feeds(time, *lengths):
        given = {"x": g.normal(time, len(lengths), WIDTH).astype(dtype), "n": np.int32(lengths)}
        return given | {s: g.normal(count, len(lengths), units).astype(dtype) for s in states}

    return proto, feeds


@pytest.mark.thinned
@pytest.mark.parametrize(
    ("kind", "units", "attributes"),
    [
        ("LSTM", 20, {}),
        ("LSTM", 184, {}),  # large enough for the cores to share each step
        ("GRU", 33, {"linear_before_reset": 1}),
        ("GRU", 210, {}),
        ("RNN", 70, {"opset": 7}),
    ],
)
def test_compiled_layer_follows_each_row_to_its_own_length(kind, units, attributes):
    proto, feeds = layer(kind, units, **attributes)
    check(
        proto,
        feeds(5, 5),
        feeds(2, 2, 1),
        feeds(4, 4, 0, 3),
        feeds(3, 3, 1, 2, 3, 3, 2, 1, 3, 2, 1, 2, 3, 3),
    )


@pytest.mark.thinned
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {"direction": "reverse", "clip": 0.4}),
        ("LSTM", {"direction": "forward", "input_forget": 1}),
        ("GRU", {"direction": "reverse", "clip": 0.4, "linear_before_reset": 1}),
        ("GRU", {"activations": ["Sigmoid", "Softsign", "Sigmoid", "Relu"]}),
        ("RNN", {"activations": ["Softplus", "Tanh"], "clip": 1.0}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
                "activation_alpha": [0.3, 0.1, 0.7, 0.9],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
)
def test_attributes_of_a_cell(kind, attributes):
    proto, feeds = layer(kind, 2, **attributes)
    check_evaluated(proto, feeds(3, 3, 2))


def test_float16_keeps_its_state_in_float32():
    (half, feeds), (full, _) = layer("LSTM", 8, dtype="float16"), layer("LSTM", 8)
    given = feeds(30, 30)
    wide = {name: x if name == "n" else x.astype("float32") for name, x in given.items()}
    outputs = tm.compile_model(half).run(given).values()
    for actual, expected in zip(outputs, onnxruntime_outputs(full, wide), strict=True):
        assert_same(actual, expected.astype("float16"), 2e-2)


def test_a_length_beyond_the_sequence_fails_the_call():
    proto, feeds = layer("RNN", 2)
    with pytest.raises(TVMError, match="cannot take 4 of 3 steps"):
        tm.compile_model(proto).run(feeds(3, 4))


def test_an_unknown_activation_is_named():
    with pytest.raises(TVMError, match="no activation 'swish'"):
        tm.compile_model(layer("RNN", 2, activations=["Swish", "Tanh"])[0])


def test_linear_attention_over_an_open_time():
    g = Graph(27)
    widths = {"q": 12, "k": 6, "v": 40, "decay": 2, "beta": 2}
    q, k, v, *gates = (g.input(name, [2, "time", width]) for name, width in widths.items())
    past = g.normal(2, 2, 3, 20)
    proto = g.model(
        *g.LinearAttention(q, k, v, past, *gates, q_num_heads=4, kv_num_heads=2, outputs=2)
    )
    model = tm.compile_model(proto)
    for time in (1, 5):
        feeds = {name: g.normal(2, time, width) / 2 for name, width in widths.items()}
        for pair in zip(model.run(feeds).values(), reference_outputs(proto, feeds), strict=True):
            assert_same(*pair)
