"""Corners of the operators in which compilers and runtimes have gone wrong."""

import numpy as np
import pytest
from support.onnx_graphs import Graph, assert_same, check

import tensormill as tm

LEAST, GREATEST = -(2**63), 2**63 - 1


def test_prelu_aligns_its_slope_with_the_last_axis_and_expand_goes_both_ways():
    g = Graph()
    x = g.input("x", [1, 3, 1, 3])
    check(g.model(g.PRelu(x, g.normal(3)), g.Expand(x, [2, 1, 4, 1])), {"x": g.normal(1, 3, 1, 3)})


def test_integer_division_has_the_same_signs_when_folded_and_when_run():
    g = Graph()
    a, b = np.array([7, -7, 7, -7, 0, -6]), np.array([2, 2, -2, -2, 5, 3])
    pairs = [(g.input("a", [6], "int64"), g.input("b", [6], "int64")), (a, b), ("a", np.array(-4))]
    results = [r for p in pairs for r in (g.Div(*p), g.Mod(*p), g.Mod(*p, fmod=1))]
    check(g.model(*results), {"a": a, "b": b})


def test_integer_division_by_zero_fails_and_by_minus_one_wraps():
    g = Graph()
    a, b = g.input("a", [1], "int64"), g.input("b", [1], "int64")
    model = tm.compile_model(g.model(g.Div(a, b), g.Mod(a, b)))
    outputs = model.run({"a": np.array([LEAST]), "b": np.array([-1])})
    assert [each.item() for each in outputs.values()] == [LEAST, 0]
    with pytest.raises(tm.TVMError, match="division by zero"):
        model.run({"a": np.array([1]), "b": np.array([0])})


def test_nan_is_true_is_unequal_and_stays_on_its_side_of_a_where():
    g = Graph()
    x = g.input("x", [4])
    root = g.Sqrt(x)
    results = g.Cast(root, to=9), g.Equal(root, root), g.Where(g.Greater(x, 0.0), root, 2.0)
    check(g.model(*results), {"x": np.array([np.nan, -1, 0, 4], "float32")})


def test_zeros_of_either_sign_stay_apart():
    g = Graph()
    x = g.input("x", [2])
    check(g.model(g.Div(x, 0.0), g.Div(x, -0.0)), {"x": np.array([1, -1], "float32")})


def test_zeros_from_a_pad_count_in_a_pool():
    g = Graph()
    padded = g.Pad(g.input("x", [1, 2, 4, 4]), [0, 0, 1, 1] * 2)
    pools = g.MaxPool(padded, kernel_shape=[3, 3]), g.AveragePool(padded, kernel_shape=[3, 3])
    check(g.model(*pools), {"x": -np.abs(g.normal(1, 2, 4, 4))})


def test_ceil_mode_drops_a_window_in_the_padding_and_averages_a_partial_one():
    g = Graph(19)
    x = g.input("x", [1, 2, "length"])
    window = {"kernel_shape": [3], "strides": [3], "pads": [1, 1], "ceil_mode": 1}
    means = [g.AveragePool(x, count_include_pad=flag, **window) for flag in (0, 1)]
    feeds = [{"x": g.normal(1, 2, length)} for length in range(2, 9)]
    check(g.model(g.MaxPool(x, **window), *means), *feeds)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding_follows_open_sizes(mode):
    g = Graph()
    x = g.input("x", [1, 2, "height", "width"])
    result = g.Conv(x, g.normal(3, 2, 2, 3), auto_pad=mode, strides=[1, 2])
    check(g.model(result), {"x": g.normal(1, 2, 4, 6)}, {"x": g.normal(1, 2, 3, 7)})


def test_windows_without_padding_shrink_open_sizes():
    g = Graph()
    x = g.Relu(g.Conv(g.input("x", ["n", 2, "height", "width"]), g.normal(8, 2, 3, 3)))
    x = g.Conv(g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), g.normal(4, 8, 2, 2))
    check(g.model(x), {"x": g.normal(1, 2, 7, 7)}, {"x": g.normal(2, 2, 12, 17)})


@pytest.mark.parametrize("extent", [5, "n"])
def test_slices_clamp_their_bounds_in_both_directions(extent):
    g = Graph()
    x = g.input("x", [extent])
    cuts = [(-1, 0, -1), (GREATEST, LEAST, -2), (1, 3, -1), (-9, 9, 3), (2, 2**31 - 1, 1),
            (LEAST, -1, GREATEST), (3, -9, LEAST + 1)]  # fmt: skip
    results = [g.Slice(x, [start], [end], [0], [step]) for start, end, step in cuts]
    check(g.model(*results), *({"x": g.normal(n)} for n in ([5] if extent == 5 else range(7))))


def test_transposes_that_do_not_cancel_stay():
    g = Graph()
    x = g.input("x", [3, 3, 3])
    middle = g.Transpose(x, perm=[1, 2, 0])
    product = g.MatMul(g.Transpose(x, perm=[0, 1, 2]), g.normal(3, 3))
    check(g.model(middle, g.Transpose(middle, perm=[1, 2, 0]), product), {"x": g.normal(3, 3, 3)})


def test_layer_norm_survives_a_mean_far_larger_than_the_spread():
    g = Graph()
    x = g.normal(2, 32) + 3000
    proto = g.model(g.LayerNormalization(g.input("x", [2, 32]), np.ones(32, "float32")))
    centred = x - x.mean(1, "float64", keepdims=True)
    (actual,) = tm.compile_model(proto).run({"x": x}).values()
    np.testing.assert_allclose(actual, centred / centred.std(1, keepdims=True), atol=2e-3)


def test_gemm_of_any_rank_begins_at_opset_29():
    g = Graph(28)
    with pytest.raises(tm.TVMError, match="two matrices"):
        tm.compile_model(g.model(g.Gemm(g.input("x", [2, 2, 3]), g.normal(3, 2))))


def test_split_takes_a_long_list_of_sizes():
    g = Graph()
    parts = g.Split(g.input("x", [140]), [2] * 70, outputs=70)
    check(g.model(parts[0], parts[69]), {"x": g.normal(140)})


def test_an_infinite_factor_scales_like_any_other():
    g = Graph()
    proto = g.model(g.HardSigmoid(g.input("x", [2]), alpha=float("inf")))
    (actual,) = tm.compile_model(proto).run({"x": np.array([-1, 1], "float32")}).values()
    assert_same(actual, np.array([0, 1], "float32"))


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12])
def test_old_opsets_take_attributes_and_flatten_a_softmax(opset):
    g = Graph(opset)
    x = g.input("x", ["n", 3, 4])
    results = [
        g.Softmax(x),
        g.LogSoftmax(x, axis=0),
        g.Squeeze(g.Unsqueeze(x, axes=[0, 2]), axes=[2]),
        g.ReduceSum(x, axes=[1], keepdims=0),
        *g.Split(x, axis=2, split=[1, 3], outputs=2),
        g.Dropout(x),
    ]
    if opset < 11:
        results += [g.Clip(x, min=-0.5), g.Pad(x, pads=[0, 1, -1, 0, 0, 2], value=1.5)]
    if opset < 10:
        results.append(g.Slice(x, starts=[1, -3], ends=[99, -1], axes=[1, 2]))
    check(g.model(*results), {"x": g.normal(2, 3, 4)})
