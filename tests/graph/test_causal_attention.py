"""Attention that skips what a causal mask hides, and attention of a few queries."""

import numpy as np
import pytest

import tensormill as tm
from tensormill import dlight, relax, te, tir, topi
from tensormill.ir import structural_equal
from tensormill.target import Target
from tensormill.tir.interpreter import interpret


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def attention_function(shapes, **options):
    builder, infos = relax.BlockBuilder(), (relax.TensorStructInfo(x, "float32") for x in shapes)
    params = list(map(relax.Var, "qkvb", infos))
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(relax.op.nn.attention(*params, **options))
        builder.emit_func_output(result)
    main = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tm.cpu())["main"]
    return lambda *arrays: main(*arrays).numpy()


def attended(q, k, v, bias=0.0, ahead=0, window=np.inf):
    age = np.arange(q.shape[1])[:, None] + ahead - np.arange(k.shape[1])
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]) + bias
    weights = np.where((age >= 0) & (age < window), np.exp(scores), 0)
    with np.errstate(invalid="ignore"):
        return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)


@pytest.mark.parametrize(("mask", "ahead"), [("TopLeft", 0), ("BottomRight", 13)])
@pytest.mark.thinned
def test_keys_far_outside_the_window_are_not_read(mask, ahead):
    q, (k, v), bias = normal(1, 137, 2, 8), normal(2, 1, 150, 2, 8), normal(1, 2, 137, 150)
    bias[0, 1, 70] = -np.inf
    run = attention_function([x.shape for x in (q, k, v, bias)], causal_mask=mask, window_size=9)
    expected = attended(q, k, v, bias, ahead, 9)
    assert np.isnan(expected[0, 70, 1]).all()
    np.testing.assert_allclose(run(q, k, v, bias), expected, atol=1e-5)
    v[:, [0, -1]] = np.nan
    np.testing.assert_allclose(run(q, k, v, bias)[:, 64:96], expected[:, 64:96], atol=1e-5)


def test_a_mask_that_is_added_skips_nothing():
    q, k, v = normal(3, 1, 70, 1, 8)
    bias = np.triu(np.full((1, 1, 70, 70), -np.inf, "float32"), 1)
    v[0, -1, 0, 3] = np.nan
    got = attention_function([x.shape for x in (q, k, v, bias)])(q, k, v, bias)
    assert np.isnan(got[..., 3]).all()
    np.testing.assert_allclose(got, attended(q, k, v), atol=1e-5)


def softmax_sum(s, i, j):
    return te.exp(s[i, j] - 1.0) * 2.0


@pytest.mark.parametrize(
    ("hidden", "term", "reducer", "skips"),
    [
        (-np.inf, softmax_sum, te.sum, True),
        (-np.inf, lambda s, i, j: s[i, j], te.max, True),
        (-3.0, softmax_sum, te.sum, False),
        (-np.inf, softmax_sum, te.min, False),
        (-np.inf, lambda s, i, j: softmax_sum(s, i, j) + 1.0, te.sum, False),
        (-np.inf, lambda s, i, j: -softmax_sum(s, i, j), te.max, False),
        (-np.inf, lambda s, i, j: softmax_sum(s, i, 8 - j), te.sum, False),
        (-np.inf, lambda s, i, j: te.exp(s[i, j] - s[i, 0]), te.sum, False),
        (-np.inf, lambda s, i, j: te.exp(s[i, j]) * (te.exp(s[i, 8 - j]) + 1.0), te.sum, False),
    ],
)
def test_only_what_cannot_change_the_result_is_skipped(hidden, term, reducer, skips):
    x, k = te.placeholder((7, 9)), te.reduce_axis((0, 9))
    s = te.compute((7, 9), lambda i, j: tir.Select(j <= i, x[i, j], float(hidden)), "s")
    y = te.compute((7,), lambda i: reducer(term(s, i, k), k), "y")
    sch = tir.Schedule(te.create_prim_func([x, y]))
    row, steps = sch.get_loops("y")
    sch.compute_at("s", row)
    sch.decompose_reduction("y", steps)
    before = sch.func
    sch.skip_masked(row)
    assert structural_equal(sch.func, before) != skips
    results = np.empty((2, 7), "float32")
    for func, result in zip((before, sch.func), results):
        interpret(func, normal(7, 9), result)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("rows", "width"), [(1, 64), (7, 24), (13, 16)])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.thinned
def test_a_few_rows_times_a_matrix_of_open_length(rows, width, is_transposed):
    length = tir.SizeVar("length", "int64")
    a = te.placeholder((2, rows, width if is_transposed else length))
    b = te.placeholder((2, length, width))
    c = topi.nn.batch_matmul(a, b, transpose_b=is_transposed) + 1.0
    schedule = dlight.ApplyDefaultSchedule(*dlight.CPU_RULES, target=Target("llvm"))
    mod = schedule(tm.IRModule({"main": te.create_prim_func([a, b, c])}))
    assert "_rf" in mod.script()
    kernel = tm.build(mod)
    for count in (0, 1, 7, 8, 64, 65, 171, 600):
        x, y = normal(2, rows, width if is_transposed else count), normal(2, count, width)
        expected = x @ (y.swapaxes(1, 2) if is_transposed else y) + 1
        kernel(x, y, result := np.empty_like(expected))
        np.testing.assert_allclose(result, expected, atol=1e-4)
