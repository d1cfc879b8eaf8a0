"""Attention with open dimensions, and the fused layers of com.microsoft."""

import numpy as np
import pytest
from support.onnx_graphs import Fed, Graph, assert_same, check, check_evaluated, reference_outputs

import tensormill as tm
from tensormill import relax
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.onnx import from_onnx
from tensormill.target import Target

MS = {"domain": "com.microsoft"}


def grouped_attention():
    g = Graph(25)
    q, k, v = (g.input(n, ["b", "s", w]) for n, w in zip("qkv", (32, 16, 16)))
    past = [g.input(name, ["b", 2, "p", 8]) for name in ("pk", "pv")]
    mask = g.input("mask", ["b", 1, 1, "t"], "bool")
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    return g, g.model(
        *g.Attention(q, k, v, mask, *past, is_causal=1, softcap=4.0, outputs=3, **heads)
    )


def test_attention_with_a_past_and_rows_that_see_nothing():
    g, proto = grouped_attention()
    model = tm.compile_model(proto)
    for new, old, masked in ((37, 0, 37), (1, 5, 6), (3, 4, 5)):
        feeds = {name: g.normal(2, new, width) for name, width in zip("qkv", (32, 16, 16))}
        feeds |= {name: g.normal(2, 2, old, 8) for name in ("pk", "pv")}
        feeds["mask"] = np.arange(masked) >= np.reshape([0, 2], (2, 1, 1, 1))
        # The reference takes the number of queries from the mask, so it gets a row for each.
        wanted = reference_outputs(proto, feeds | {"mask": feeds["mask"].repeat(new, 2)})
        for pair in zip(model.run(feeds).values(), wanted, strict=True):
            assert_same(*pair)


def bert_attention():
    g = Graph()
    x, mask = g.input("x", ["b", "s", 16]), g.input("mask", ["b"], "int32")
    return g, g.model(g.Attention(x, g.normal(16, 48) / 4, g.normal(48), mask, num_heads=2, **MS))


@pytest.mark.parametrize("make", [grouped_attention, bert_attention])
def test_attention_is_tiled(make):
    passes = relax.transform.DeadCodeElimination(), relax.transform.TileAttention(Target("llvm"))
    assert "R.unpack" in passes[1](passes[0](from_onnx(make()[1]))).script()


def test_fused_attention_with_open_dimensions():
    g, proto = bert_attention()
    check(proto, {"x": g.normal(2, 35, 16), "mask": np.int32([35, 4])})


MASKS = {
    "none": None,
    "ends": [5, 2],
    "ends and starts": [5, 4, 0, 1],
    "keys": [[1, 1, 1, 0, 1], [1, 0, 1, 1, 1]],
    "pairs": np.tril(np.ones((2, 3, 5)), 1),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_fused_attention(mask, unidirectional):
    g = Fed()
    x, mask = g.drawn(2, 3, 6), "" if mask == "none" else g.given(np.int32(MASKS[mask]))
    operands = g.normal(6, 24), g.normal(24), mask, g.drawn(2, 2, 2, 2, 4)
    g.agrees(
        *g.Attention(x, *operands, num_heads=2, unidirectional=unidirectional, outputs=2, **MS)
    )


def test_fused_attention_with_a_wider_value():
    g = Fed()
    options = {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 8], "scale": 0.3}
    g.agrees(
        g.Attention(
            g.drawn(2, 3, 6),
            g.normal(6, 16),
            g.normal(16),
            "",
            "",
            g.drawn(1, 2, 3, 3),
            **options,
            **MS,
        )
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention_with_a_past(unidirectional):
    g = Fed()
    operands = [*(g.drawn(2, 3, 8) for _ in "qkv"), g.normal(24), g.given(np.int32(MASKS["keys"]))]
    operands += [g.drawn(2, 1, 3, 5), g.drawn(2, 2, 2, 4), g.drawn(2, 2, 2, 4)]
    options = {"num_heads": 2, "unidirectional": unidirectional, "outputs": 3}
    g.agrees(*g.MultiHeadAttention(*operands, **options, **MS))


@pytest.mark.parametrize("shape", [(2, 5, 8), (2, 2, 5, 4)])
def test_multi_head_cross_attention(shape):
    g = Fed()
    operands = g.drawn(2, 3, 8), g.drawn(*shape), g.drawn(*shape), g.normal(24)
    g.agrees(g.MultiHeadAttention(*operands, num_heads=2, **MS))


@pytest.mark.thinned
@pytest.mark.parametrize(
    ("new", "room", "lengths", "options"),
    [
        (4, 0, [4, 4], {}),
        (1, 5, [6, 3], {"do_rotary": 1}),
        (3, 2, [5], {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        (3, 4, [7], {"local_window_size": 2, "scale": 0.5}),
        (1, 8, [4], {"smooth_softmax": 1}),
        (2, 0, [2], {"packed": True}),
    ],
)
def test_group_query_attention(new, room, lengths, options):
    g, batch, options = Fed(), len(lengths), dict(options)
    if options.pop("packed", False):
        operands = [g.drawn(batch, new, 128), "", ""]
    else:
        operands = [g.drawn(batch, new, width) for width in (64, 32, 32)]
    operands += [g.drawn(batch, 2, room, 16) for _ in "kv"]
    operands += [g.given(np.int32(lengths) - 1), g.given(np.array(max(lengths), "int32"))]
    operands += [g.normal(8, 8), g.normal(8, 8)] * options.get("do_rotary", 0)
    outputs = g.GroupQueryAttention(
        *operands, num_heads=4, kv_num_heads=2, outputs=3, **options, **MS
    )
    (check if room == 5 else check_evaluated)(g.model(*outputs), g.feeds)


@pytest.mark.parametrize(
    ("shape", "positions", "options"),
    [
        ((2, 3, 16), [2], {}),
        ((2, 2, 3, 8), [[0, 1, 2], [5, 3, 3]], {"interleaved": 1}),
        ((1, 3, 24), [[0, 1, 2]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_fused_rotary_embedding(shape, positions, options):
    g = Fed()
    operands = g.drawn(*shape), g.given(np.int64(positions)), g.normal(6, 4), g.normal(6, 4)
    g.agrees(g.RotaryEmbedding(*operands, **options, **MS))


def test_fused_norms():
    g = Fed()
    x, skip, vectors = g.drawn(2, 3, 8), g.drawn(1, 3, 8), [g.normal(8) for _ in range(3)]
    full, _, _, total = g.SkipLayerNormalization(x, skip, *vectors, outputs=4, **MS)
    rms = g.SkipSimplifiedLayerNormalization(x, skip, *vectors[:2], epsilon=0.1, **MS)
    g.agrees(full, total, rms, *g.SimplifiedLayerNormalization(x, vectors[0], outputs=2))


@pytest.mark.parametrize("has_positions", [False, True])
def test_embed_layer_norm(has_positions):
    g = Fed()
    ids = [g.given(np.int32(x)) for x in ([[4, 0, 2], [1, 1, 3]], [[0, 0, 1], [0, 1, 1]])]
    tables = g.normal(5, 8), g.normal(4, 8), g.normal(2, 8), g.normal(8), g.normal(8)
    others = [g.given(np.int32([[1, 1, 0], [1, 1, 1]]))] + [np.int32([[3, 1, 2]])] * has_positions
    g.agrees(*g.EmbedLayerNormalization(*ids, *tables, *others, outputs=3, **MS))


def test_fused_activations():
    g = Fed()
    x, bias = g.drawn(3, 8), g.normal(8)
    plain = g.Gelu(x, **MS), g.FastGelu(x, **MS), g.QuickGelu(x, **MS)
    g.agrees(*plain, g.BiasGelu(x, bias, **MS), g.FastGelu(x, bias, **MS))


def test_fused_products():
    g = Fed()
    a, b, image = g.drawn(4, 2, 3), g.drawn(2, 5, 4), g.drawn(1, 2, 4, 4)
    product = g.FusedMatMul(a, b, alpha=0.5, transA=1, transB=1, transBatchA=1, **MS)
    conv = image, g.normal(2, 2, 1, 1), g.normal(2), image
    convs = [
        g.FusedConv(*conv, activation=name, **({"activation_params": p} if p else {}), **MS)
        for name, p in {"Relu": [], "Clip": [-1.0, 0.5], "HardSigmoid": [0.3, 0.4]}.items()
    ]
    gemm = g.FusedGemm(g.drawn(2, 3), g.normal(3, 4), activation="Tanh", **MS)
    g.agrees(product, *convs, gemm)


def test_a_shared_buffer_is_refused():
    g = Fed()
    result = g.Attention(
        g.drawn(1, 2, 4), g.normal(4, 12), num_heads=1, past_present_share_buffer=1, **MS
    )
    with pytest.raises(UnsupportedError, match="past_present_share_buffer"):
        from_onnx(g.model(result))
