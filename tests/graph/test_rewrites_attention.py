"""Attention as one kernel, and sibling matmuls as one product."""

import numpy as np
import pytest
from support.graph_stages import imported, operator_names
from support.onnx_graphs import Graph, assert_same, check
from support.random_networks import attention

import tensormill as tm
from tensormill import relax, tir
from tensormill.relax import Constant, transform
from tensormill.relax.evaluation import evaluate
from tensormill.target import Target

SHAPES = {"q": (2, 3, 37, 16), "k": (2, 3, 16, 21), "v": (2, 3, 21, 8)}


def is_tiled(proto):
    mod = transform.TileAttention(Target("llvm"))(transform.FoldConstant()(imported(proto)))
    return "unpack" in operator_names(mod)


def products(model):
    return [name for name in model.kernels if "matmul" in name]


def operands(shapes=SHAPES):
    g = Graph()
    feeds = {g.input(name, shape): g.normal(*shape) for name, shape in shapes.items()}
    return g, feeds


def assert_one_kernel(proto, *feeds):
    assert is_tiled(proto)
    (kernel,) = products(model := check(proto, *feeds))
    assert "softmax" in kernel and len(model.kernels) <= 2


@pytest.mark.thinned
@pytest.mark.parametrize("scale", ["q", "k", "both", "scores", "divisor", None])
def test_the_scale_may_stand_anywhere(scale):
    g, feeds = operands()
    assert_one_kernel(g.model(attention(g, "q", "k", "v", scale)), feeds)


@pytest.mark.parametrize("shape", [(2, 1, 1, 21), (37, 21), (2, 3, 37, 21), (21,), (37, 1)])
@pytest.mark.parametrize("kind", ["additive", "boolean"])
@pytest.mark.thinned
def test_a_mask_joins_the_kernel(shape, kind):
    g, feeds = operands()
    is_seen = g.normal(*shape) > -0.5
    feeds["mask"] = is_seen if kind == "boolean" else np.float32(-1e4) * ~is_seen * (shape[-1] > 1)
    g.input("mask", shape, feeds["mask"].dtype)

    def mask(scores):
        return g.Where("mask", scores, -3e38) if kind == "boolean" else g.Add(scores, "mask")

    assert_one_kernel(g.model(attention(g, "q", "k", "v", mask=mask)), feeds)


@pytest.mark.parametrize("filler", [-np.inf, float(np.finfo("float32").min)])
def test_a_fully_masked_row_changes_no_other(filler):
    g, feeds = operands(SHAPES | {"mask": (37, 21)})
    feeds["mask"][[0, 17, 36]] = feeds["mask"][5, 1:] = filler
    proto = g.model(attention(g, "q", "k", "v", mask=lambda scores: g.Add(scores, "mask")))
    (actual,) = tm.compile_model(proto).run(feeds).values()
    scores = feeds["q"] @ feeds["k"] / 4 + feeds["mask"]
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    assert is_tiled(proto)
    assert_same(actual, weights / weights.sum(-1, keepdims=True) @ feeds["v"])


@pytest.mark.parametrize("form", ["broadcast", "repeated"])
def test_heads_may_share_their_keys(form):
    g, feeds = operands({"q": (2, 3, 37, 16), "k": (2, 1, 16, 21), "v": (2, 1, 21, 8)})
    k, v = (g.Expand(x, [2, 3, 1, 1]) if form == "repeated" else x for x in "kv")
    assert_one_kernel(g.model(attention(g, "q", k, v)), feeds)


def test_both_sequences_and_the_batch_may_be_open():
    def shapes(b, n, m):
        return {"q": (b, 3, n, 16), "k": (b, 3, 16, m), "v": (b, 3, m, 8), "mask": (b, 1, n, m)}

    g = Graph()
    q, k, v, mask = (g.input(*each) for each in shapes("b", "n", "m").items())
    proto = g.model(attention(g, q, k, v, mask=lambda scores: g.Add(scores, mask)))
    runs = [shapes(*sizes).items() for sizes in [(2, 37, 5), (1, 1, 1), (1, 64, 70)]]
    assert_one_kernel(proto, *({name: g.normal(*shape) for name, shape in run} for run in runs))


@pytest.mark.parametrize("change", ["axis", "log", "transposed", "weights used", "scores used"])
def test_what_only_looks_like_attention_is_left_alone(change):
    g, feeds = operands({"q": (2, 32, 16), "k": (2, 16, 32), "v": (2, 32, 8)})
    scores = g.Mul(g.MatMul("q", "k"), 0.25)
    softmax = g.LogSoftmax if change == "log" else g.Softmax
    weights = softmax(scores, axis=-2 if change == "axis" else -1)
    left = g.Transpose(weights, perm=[0, 2, 1]) if change == "transposed" else weights
    others = {"weights used": [weights], "scores used": [g.Neg(scores)]}.get(change, [])
    proto = g.model(g.MatMul(left, "v"), *others)
    assert not is_tiled(proto)
    check(proto, feeds)


def layer(g, x, weights, scale="scores", after=str):
    """The keys have no bias. `after` is applied to the projection of the queries."""
    q, k, v = (g.MatMul(x, each) for each in weights)
    q, v = after(g.Add(g.normal(32), q)), g.Add(v, g.normal(32))
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    heads = (g.Transpose(g.Reshape(y, [0, 0, 2, 16]), perm=p) for y, p in zip((q, k, v), orders))
    return g.Reshape(g.Transpose(attention(g, *heads, scale), perm=orders[0]), [0, 0, 32])


@pytest.mark.thinned
@pytest.mark.parametrize(("shape", "scale"), [((2, 37, 32), "both"), (("b", "n", 32), "divisor")])
def test_the_projections_are_one_product_and_no_copy_follows(shape, scale):
    g = Graph()
    proto = g.model(layer(g, g.input("x", shape), g.normal(3, 32, 32) / 6, scale))
    projections, core, *others = check(proto, {"x": g.normal(2, 37, 32)}).kernels
    assert "matmul" in projections and "split" in core and "softmax" in core
    assert len(others) <= 1


@pytest.mark.parametrize("obstacle", ["activation", "second user"])
def test_a_projection_that_would_lose_by_it_stays_apart(obstacle):
    g, outputs = Graph(), []

    def after(q):
        outputs.extend([q] * (obstacle == "second user"))
        return g.Relu(q) if obstacle == "activation" else q

    y = layer(g, g.input("x", (1, 37, 32)), g.normal(3, 32, 32) / 6, after=after)
    assert len(products(check(g.model(y, *outputs), {"x": g.normal(1, 37, 32)}))) == 3


def test_layers_that_share_their_weights_share_the_combined_ones():
    g = Graph()
    weights = list(map(g.constant, g.normal(3, 32, 32) / 6))
    proto = g.model(
        layer(g, layer(g, g.input("x", (1, 37, 32)), weights), weights), g.Neg(weights[0])
    )
    mod = transform.CombineProjections()(transform.FoldConstant()(imported(proto)))
    args = [x for each in mod["main"].bindings() for x in getattr(each.value, "args", ())]
    combined = [x for x in args if isinstance(x, Constant) and x.array.shape == (32, 96)]
    assert len(combined) == 2 and combined[0] is combined[1]
    check(proto, {"x": g.normal(1, 37, 32)})


def graph(shapes, build):
    builder = relax.BlockBuilder()
    params = [
        relax.Var(f"p{at}", relax.TensorStructInfo(x, "float32")) for at, x in enumerate(shapes)
    ]
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(relax.Tuple(list(map(builder.emit, build(*params)))))
        builder.emit_func_output(result)
    return builder.get()


ops = relax.op
MATRICES = [(5, 6), (6, 4), (6, 7), (4,), (7,)]
SIBLINGS = {
    "plain": (lambda x, a, b, p, q: [ops.matmul(x, a), ops.matmul(x, b)], 1, 0),
    "biases and one activation": (
        lambda x, a, b, p, q: map(ops.nn.gelu, [ops.matmul(x, a) + p, q + ops.matmul(x, b)]),
        1, 2,
    ),
    "two activations": (
        lambda x, a, b, p, q: [ops.nn.relu(ops.matmul(x, a)), ops.tanh(ops.matmul(x, b))], 1, 2
    ),
    "one bias": (lambda x, a, b, p, q: [ops.matmul(x, a) + p, ops.matmul(x, b)], 1, 1),
    "weights that come later": (
        lambda x, a, b, p, q: [ops.matmul(x, a), ops.matmul(x, ops.negative(b) + q)], 1, 2
    ),
    "vectors": (lambda x, a, b, p, q: [ops.matmul(a, p), ops.matmul(a, p + p)], 2, 1),
    "right operand": (lambda x, a, b, p, q: [ops.matmul(x, a), ops.matmul(x + x, a)], 2, 1),
    "dependent": (
        lambda x, a, b, p, q: [ops.matmul(x, a + ops.sum(ops.matmul(x, b)))], 2, 2
    ),
    "other type": (
        lambda x, a, b, p, q: [ops.matmul(x, a), ops.matmul(x, b, out_dtype="float64")], 2, 0
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", SIBLINGS)
def test_parallel_matmuls_combine_with_what_they_share(case):
    build, matmuls, others = SIBLINGS[case]
    mod = graph([(tir.Var("n", "int64"), 6), *MATRICES[1:]], build)
    combined = transform.CombineParallelMatmul()(mod)
    assert relax.analysis.well_formed(combined)
    names = [x for x in operator_names(combined) if x not in ("concat", "split")]
    assert (names.count("matmul"), len(names)) == (matmuls, matmuls + others)
    g = Graph()
    arrays = [g.normal(*shape) for shape in MATRICES]
    vm = relax.VirtualMachine(relax.build(combined, "llvm"), tm.cpu())
    results = vm["main"](*map(tm.nd.array, arrays))
    for actual, expected in zip(results, evaluate(mod, *arrays), strict=True):
        assert_same(actual.numpy(), expected)


def test_the_check_sees_the_operands_and_may_refuse():
    seen = []

    def refuse(data, weights, biases, bindings):
        seen.append([x.name_hint for x in (data, *weights, *biases)])
        assert any(data in getattr(value, "args", ()) for value in bindings.values())
        return False

    mod = graph(MATRICES, SIBLINGS["biases and one activation"][0])
    assert operator_names(transform.CombineParallelMatmul(refuse)(mod)) == operator_names(mod)
    assert seen == [["p0", "p1", "p2", "p3", "p4"]]
