"""The functional operators of `nn`, compiled, against NumPy."""

import math

import numpy as np
import pytest
from support.nn_modules import (
    assert_close,
    attention,
    compiled,
    exported,
    normal,
    run,
    silu,
    softmax,
)
from tensormill.relax.frontend import nn
from tensormill.relax.frontend.nn import Tensor, op, spec

import tensormill as tm
from tensormill import te
from tensormill.script import tir as T

X, Y = normal(3, 4), normal(3, 4, seed=1)
IMAGE = normal(1, 2, 3, 4)
erf = np.vectorize(math.erf)


def of_square(function):
    return lambda x, y: function(x * x)


# Each family is one function of (x, y), so that it is compiled once.
FAMILIES = {
    "binary": [
        *(
            (getattr(op, name), getattr(np, name))
            for name in (
                "add", "subtract", "multiply", "divide", "maximum", "minimum", "less",
                "less_equal", "greater", "greater_equal", "equal", "not_equal",
            )
        ),
        (lambda x, y: op.where(x > y, x, 2), lambda x, y: np.where(x > y, x, 2)),
        (lambda x, y: op.matmul(x, op.permute_dims(y)), lambda x, y: x @ y.T),
    ],
    "python's operators": [
        (formula, formula)
        for formula in (
            lambda x, y: (2 - x) * y / 3 + 1,
            lambda x, y: np.float32(2) * -x + 2 / y,
            lambda x, y: x**2 + 2**y,
            lambda x, y: x <= 0.5,
            lambda x, y: x.reshape(2, -1) @ y.reshape((6, 2)),
            lambda x, y: x.repeat(2, axis=1).astype("int32") * 3,
        )
    ],
    "unary": [
        *(
            (of_square(getattr(op, name)), of_square(getattr(np, name)))
            for name in ("exp", "log", "sqrt", "square", "floor", "tanh", "negative")
        ),
        (lambda x, y: op.sigmoid(x), lambda x, y: 1 / (1 + np.exp(-x))),
        (lambda x, y: op.astype(x * 5, "int8"), lambda x, y: (x * 5).astype("int8")),
    ],
    "activations": [
        (lambda x, y: op.relu(x), lambda x, y: x.clip(0)),
        (lambda x, y: op.relu6(x * 9), lambda x, y: (x * 9).clip(0, 6)),
        (lambda x, y: op.silu(x), lambda x, y: silu(x)),
        (lambda x, y: op.gelu(x), lambda x, y: x * (1 + erf(x / 2**0.5)) / 2),
        (
            lambda x, y: op.gelu(x, "tanh"),
            lambda x, y: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        ),
        (lambda x, y: op.softplus(x, 2.0), lambda x, y: np.log1p(np.exp(2 * x)) / 2),
        (lambda x, y: op.softmax(x, 0), lambda x, y: softmax(x, 0)),
        (lambda x, y: op.prelu(x, op.sum(y, 0)), lambda x, y: np.where(x > 0, x, x * y.sum(0))),
    ],
    "reductions and sorts": [
        (lambda x, y: op.sum(x), lambda x, y: x.sum()),
        (lambda x, y: op.max(x, 1, True), lambda x, y: x.max(1, keepdims=True)),
        (lambda x, y: op.min(x, [0]), lambda x, y: x.min(0)),
        (lambda x, y: op.cumsum(x), lambda x, y: x.cumsum()),
        (lambda x, y: op.cumsum(x, 1, exclusive=True), lambda x, y: x.cumsum(1) - x),
        (lambda x, y: op.sort(x, 0, True), lambda x, y: -np.sort(-x, 0)),
        (lambda x, y: op.argsort(x), lambda x, y: x.argsort()),
        (lambda x, y: op.topk(x, 2), lambda x, y: (-np.sort(-x)[:, :2], (-x).argsort()[:, :2])),
        (lambda x, y: op.topk(x, 1, 0, "values", False), lambda x, y: x.min(0, keepdims=True)),
    ],
    "shapes": [
        (lambda x, y: op.reshape(x, [-1, 6]), lambda x, y: x.reshape(2, 6)),
        (lambda x, y: op.permute(x, [1, 0]) + y.permute_dims(1, 0), lambda x, y: (x + y).T),
        (lambda x, y: op.squeeze(op.unsqueeze(x, -1)), lambda x, y: x),
        (lambda x, y: op.broadcast_to(x, [2, 3, 4]), lambda x, y: np.stack([x, x])),
        (lambda x, y: op.repeat(x, 2), lambda x, y: x.repeat(2)),
        (lambda x, y: op.concat([x, y], dim=1), lambda x, y: np.hstack([x, y])),
        (lambda x, y: op.split(x, [1, 3], axis=1), lambda x, y: np.split(x, [1, 3], 1)),
        (lambda x, y: op.split(x, 1), lambda x, y: [x]),
        (lambda x, y: op.chunk(x, 2), lambda x, y: [x[:2], x[2:]]),
        (lambda x, y: op.take(x, Tensor.from_const([3, 0]), 1), lambda x, y: x[:, [3, 0]]),
        (lambda x, y: op.triu(x, 1), lambda x, y: np.triu(x, 1)),
        (
            lambda x, y: op.pad(x, [1, 0, 0, 2], value=7),
            lambda x, y: np.pad(x, [(1, 0), (0, 2)], constant_values=7),
        ),
    ],
    "creation": [
        (lambda x, y: op.full([2], 1.5), lambda x, y: np.full(2, 1.5)),
        (lambda x, y: op.full([2], op.sum(x)), lambda x, y: np.full(2, x.sum())),
        (lambda x, y: op.zeros([2, 1], "int32"), lambda x, y: np.zeros((2, 1), "int32")),
        (lambda x, y: op.ones(op.empty([2, 3]).shape), lambda x, y: np.ones((2, 3))),
        (lambda x, y: op.arange(4), lambda x, y: np.arange(4.0)),
        (lambda x, y: op.arange(1, 8, 3, "int64"), lambda x, y: np.arange(1, 8, 3)),
    ],
}  # fmt: skip


@pytest.mark.thinned
@pytest.mark.parametrize("family", FAMILIES)
def test_operators_agree_with_numpy(family):
    results = run(lambda x, y: [ours(x, y) for ours, _ in FAMILIES[family]], X, Y)
    assert_close(results, [reference(X, Y) for _, reference in FAMILIES[family]])


def test_open_dimensions_are_numbers_too():
    def centred(x, k):
        n = x.shape[0]
        return x - op.sum(x, 0) / n, op.arange(n + k), op.full([k], n, "int32")

    function = compiled(centred, spec.Tensor(["n", 4], "float32"), int)
    for x in (X, X[:1]):
        n = len(x)
        assert_close(function(x, 2), [x - x.mean(0), np.arange(n + 2.0), np.full(2, n)])


def test_attention_takes_masks():
    q, k, v = (normal(2, 5, 3, 4, seed=seed) for seed in range(3))
    bias, visible = normal(5, 5), np.tril(np.ones((5, 5), bool))

    def variants(q, k, v, bias, visible):
        options = {}, {"attn_mask": bias, "scale": 0.3}, {"attn_mask": visible}, {"is_causal": True}
        return [op.scaled_dot_product_attention(q, k, v, **each) for each in options]

    causal = attention(q, k, v, np.where(visible, 0, -np.inf))
    expected = [attention(q, k, v), attention(q, k, v, bias, 0.3), causal, causal]
    assert_close(run(variants, q, k, v, bias, visible), expected)


def test_interpolate_maps_coordinates_as_pytorch_does():
    def variants(x):
        return (
            op.interpolate(x, scale_factor=2),
            op.interpolate(x, [3, 7], mode="bilinear", align_corners=True),
            op.interpolate(x, [3, 8], mode="bilinear"),
        )

    def sampled(places):
        return np.apply_along_axis(lambda row: np.interp(places, range(4), row), -1, IMAGE)

    doubled = IMAGE.repeat(2, 2).repeat(2, 3)
    expected = doubled, sampled(np.linspace(0, 3, 7)), sampled(np.arange(8) / 2 - 0.25)
    assert_close(run(variants, IMAGE), expected)


def test_sampling_follows_the_running_sums():
    prob = np.array([[0.1, 0.6, 0.3], [0.5, 0.2, 0.3]], "float32")
    uniform, rows = np.array([[0.05], [0.8], [0.95]], "float32"), np.array([[0], [0], [1]])
    top_p, top_k = np.array([[0.8], [1.0]], "float32"), np.array([[3], [1]])

    def draw(prob, uniform, rows, top_p, top_k):
        ranked, index = op.sort(prob, descending=True), op.argsort(prob, descending=True)
        return (
            op.multinomial_from_uniform(prob, uniform, rows),
            op.sample_top_p_top_k_from_sorted_prob(ranked, index, top_p, top_k, uniform, rows),
            op.renormalize_top_p_top_k_prob(prob, ranked, top_p, top_k),
        )

    expected = [[0], [2], [2]], [[1], [2], [0]], [[0, 2 / 3, 1 / 3], [1, 0, 0]]
    assert_close(run(draw, prob, uniform, rows, top_p, top_k), list(map(np.array, expected)))


def test_a_tensor_expression_gets_tensors_and_plain_values():
    def last_row(x, factor):
        return te.compute((x.shape[1],), lambda j: x[x.shape[0] - 1, j] * factor, name="last")

    def model(x):
        return op.tensor_expr_op(last_row, "last_row", [x, 3])

    assert "last_row" in exported(model, X)
    assert_close(compiled(model, spec.Tensor(["n", 4], "float32"))(X), 3 * X[-1])


@T.prim_func(private=True)
def shift_and_double(a: T.handle, b: T.handle, c: T.handle, offset: T.int64):
    n = T.int64()
    A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
    for i in range(n):
        with T.block("both"):
            v = T.axis.spatial(n, i)
            B[v] = A[v] + T.Cast("float32", offset)
            C[v] = A[v] * T.float32(2)


@T.prim_func(private=True)
def clear_first_row(A: T.Buffer((3, 4), "float32")):
    for j in range(4):
        A[0, j] = T.float32(0)


def test_a_kernel_gets_tensors_then_results_then_integers():
    def model(x, offset):
        out = [Tensor.placeholder(x.shape, x.dtype)] * 2
        return op.tensor_ir_op(shift_and_double, "both", [x, offset], out)

    function = compiled(model, spec.Tensor(["n"], "float32"), int)
    assert_close(function(X[0], 5), [X[0] + 5, X[0] * 2])


def test_a_kernel_works_in_place():
    def model(x):
        return op.tensor_ir_inplace_op(clear_first_row, "clear", x + 1, 0, out=x)

    assert_close(run(model, X), (X + 1) * [[0], [1], [1]])


def test_extern_calls_a_packed_function():
    @tm.register_global_func("tests.nn.affine", override=True)
    def affine(x, factor, offset, word, out):
        out.copyfrom(x.numpy() * factor + offset + len(word))

    def model(x):
        out = Tensor.placeholder(x.shape, x.dtype)
        return op.relu(op.extern("tests.nn.affine", [-x, 2, 0.5, "abc"], out))

    assert_close(run(model, X), (3.5 - 2 * X).clip(0))


def test_debugging_calls_run_in_order(capsys):
    seen = []
    tm.register_global_func(
        "tests.nn.note", lambda place, x, n: seen.append((place, x.numpy(), n)), override=True
    )

    def model(x):
        op.debug_func("tests.nn.note", x * 2, 1)
        op.debug_func("tests.nn.note", x, 2, _line_info="here")
        op.print_(x)
        return x + 1

    assert_close(compiled(model, X, debug=True)(X), X + 1)
    (first, doubled, one), (second, _, two) = seen
    assert "test_operators.py:" in first
    assert (second, one, two) == ("here", 1, 2)
    assert_close(doubled, X * 2)
    assert "shape = (3, 4), dtype = float32" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x + op.ones([5]), r"\(3, 4\).*\(5,?\)"),
        (lambda x: x @ x, r"\(3, 4\).*\(3, 4\)"),
        (lambda x: x + x.astype("int32"), "float32.*int32"),
        (lambda x: x.astype("int32") * 0.5, "0.5 cannot be combined"),
        (lambda x: x + "one", "add"),
        (lambda x: x.reshape(5, -1), "reshape"),
        (lambda x: x if x > 0 else -x, "cannot branch"),
        (lambda x: op.softmax(x, 2), "axis"),
        (lambda x: op.gelu(x, "fast"), "approximate"),
        (lambda x: op.layer_norm(x, 5), "layer_norm"),
        (lambda x: op.interpolate(x), "either size or scale_factor"),
        (lambda x: op.print_(x), "debug=True"),
        (lambda x: op.tensor_ir_op(clear_first_row, "k", [x, "a"], x), "tensors and integers"),
        (lambda x: op.extern("f", [x], (3, 4)), "Tensor.placeholder"),
    ],
)
def test_a_mistake_is_reported_at_its_line(model, message):
    with pytest.raises(tm.TVMError, match=message) as caught:
        exported(model, X)
    assert caught.value.at.line == model.__code__.co_firstlineno


def test_operators_need_an_export_under_way():
    with pytest.raises(tm.TVMError, match="has no values"):
        nn.relu(Tensor.from_const(X))
