"""The smallest case of each fault that random graphs have shown."""

import platform

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.gpus import require
from support.onnx_checks import compiled, on_inputs
from support.onnx_graphs import Graph, check

import tensormill as tm


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_a_float16_convolution_is_rounded_after_its_bias(kind):
    x, weights = np.float16([[[2048], [1]]]), np.ones((1, 2, 1), "float16")
    weights = weights if kind == "Conv" else weights.swapaxes(0, 1)
    model = on_inputs(lambda g, x: [getattr(g, kind)(x, weights, np.float16([-2048]))], x)
    assert compiled(*model)[0].tolist() == [[[1]]]


@pytest.mark.parametrize("shape", [(1, 5, 0, 3), (2, 0, 3, 3)])
def test_lrn_of_an_empty_image(shape):
    model = on_inputs(lambda g, x: [g.LRN(x, size=3)], np.zeros(shape, "float32"))
    assert compiled(*model)[0].shape == shape


def test_a_float_attribute_that_is_left_out_is_still_a_float32():
    model = on_inputs(lambda g, x: [g.LeakyRelu(x)], np.float64([-1]))
    assert compiled(*model)[0].tolist() == [-float(np.float32(0.01))]


def test_hardmax_along_an_open_axis_that_may_be_empty():
    g = Graph()
    model = tm.compile_model(g.model(g.Hardmax(g.input("x", [2, "n"]))))
    [empty] = model.run({"x": np.zeros((2, 0), "float32")}).values()
    [marks] = model.run({"x": np.float32([[1, 2], [-np.inf, -np.inf]])}).values()
    assert (empty.shape, marks.tolist()) == ((2, 0), [[0, 1], [1, 0]])


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_a_rule_tiles_a_product_whose_rows_are_a_difference_of_sizes(target):
    if target == "opencl":
        require(target)
    g = Graph()
    rows = g.Slice(g.input("x", [3, 2, 8]), g.input("start", [1], "int64"), [2**63 - 1])
    feeds = ({"x": g.normal(3, 2, 8), "start": np.int64([start])} for start in (1, -9, 3))
    check(g.model(g.MatMul(rows, g.normal(8, 32))), *feeds, target=target)


def test_a_rule_tiles_a_convolution_of_a_reversed_slice_of_an_open_axis():
    g = Graph()
    rows = g.Slice(g.input("x", [1, 1, "n"]), [2], [-(2**63) + 1], [2], [-2])
    feeds = ({"x": g.normal(1, 1, n)} for n in (1, 5))
    check(g.model(g.Conv(rows, g.normal(3, 1, 1), strides=[2])), *feeds)


def test_a_rule_merges_reduced_axes_of_which_one_is_a_difference_of_sizes():
    g = Graph()
    x = g.Slice(g.input("x", [16, 16]), [-1], g.input("end", [1], "int64"), [1], [-1])
    feeds = ({"x": g.normal(16, 16), "end": np.int64([end])} for end in (-99, 3))
    check(g.model(g.ReduceLogSumExp(g.Mul(x, x), [0, 1])), *feeds)


@pytest.mark.parametrize("target", ["llvm", "c", "opencl", "vulkan"])
@pytest.mark.parametrize("factor", [np.int32(1103515245), np.int64(6364136223846793005)])
def test_a_hash_of_positions_wraps_though_the_positions_are_never_stored(factor, target):
    if target in ("opencl", "vulkan"):
        require(target)
    g, number = Graph(), type(factor)
    kind = helper.np_dtype_to_tensor_dtype(factor.dtype)
    count = g.Cast(g.Squeeze(g.Shape(g.input("x", ["n"]))), to=kind)
    outputs = (
        last(g.Mul(g.Range(number(0), count, number(1)), factor))
        for last in (g.Abs, lambda hashes: g.Mod(hashes, number(7)))
    )
    model = tm.compile_model(g.model(*outputs), target)
    sizes, rests = model.run({"x": np.zeros(37, "float32")}).values()
    hashes = np.arange(37, dtype=factor.dtype) * factor
    assert (sizes.tolist(), rests.tolist()) == (abs(hashes).tolist(), (hashes % 7).tolist())


@pytest.mark.parametrize("has_constant_weights", [True, False])
@pytest.mark.parametrize(
    ("x", "weights", "expected"),
    [
        ([1, np.nan, 3], [1, 2, 3], [1, 2, np.nan, np.nan, np.nan, 6, 9]),
        ([1, 2], [np.inf, 2, 3, 4], [np.inf, 2, np.inf, 8, 6, 8]),
    ],
)
def test_an_exact_transposed_convolution_spreads_no_nan(x, weights, expected, has_constant_weights):
    g, feeds = Graph(), {"x": np.float32([[x]]), "w": np.float32([[weights]])}
    w = feeds.pop("w") if has_constant_weights else g.input("w", feeds["w"].shape)
    model = g.model(g.ConvTranspose(g.input("x", [1, 1, "n"]), w, strides=[2]))
    [result] = tm.compile_model(model, exact=True).run(feeds).values()
    np.testing.assert_array_equal(result, [[expected]])


def test_a_rule_merges_an_axis_whose_extent_is_simpler_where_it_is_not_empty():
    g = Graph()
    x = g.input("x", [3, "n", 16])
    tail = g.Slice(x, g.Neg(g.Gather(g.Shape(x), [1])), [2**63 - 1], [-1])
    feeds = ({"x": g.normal(3, n, 16)} for n in (5, 20, 0))
    check(g.model(g.Einsum(tail, g.normal(4, 1), equation="abc,yz->y")), *feeds)


def test_a_rule_takes_a_few_rows_times_their_own_transpose():
    g = Graph()
    x = g.input("x", [5, 16])
    narrow = "llvm -mcpu=nehalem" if platform.machine() == "x86_64" else "llvm"
    check(g.model(g.MatMul(x, g.Transpose(x))), {"x": g.normal(5, 16)}, target=narrow)


def test_an_empty_batch_that_is_flattened_together_with_its_channels():
    def build(g, x):
        rows = g.Flatten(g.Conv(x, g.normal(3, 5, 2, 2)), axis=2)
        return [g.MatMul(rows, g.normal(1, 2))]

    assert compiled(*on_inputs(build, np.zeros((0, 5, 2, 2), "float32")))[0].shape == (0, 2)


@pytest.mark.parametrize("factor", [np.int32(1000000007), np.int64(6364136223846793005)])
def test_a_hash_of_an_open_size_wraps(factor):
    g, kind = Graph(), helper.np_dtype_to_tensor_dtype(factor.dtype)
    hashed = g.Mul(g.Cast(g.Shape(g.input("x", ["n"])), to=kind), factor)
    model = g.model(g.Cast(hashed, to=TensorProto.INT64), g.Mod(hashed, type(factor)(7)))
    wide, rest = tm.compile_model(model).run({"x": np.zeros(6, "float32")}).values()
    expected = np.array([6], factor.dtype) * factor
    assert (wide.tolist(), rest.tolist()) == (expected.tolist(), (expected % 7).tolist())


def test_a_rule_merges_an_axis_whose_extent_is_a_difference_of_sizes():
    g = Graph()
    start = g.input("start", [1], "int64")
    tail = g.Slice(g.input("x", [2, 5, 2, "n"]), start, [2**63 - 1], [-1])
    model = g.model(g.Conv(tail, g.normal(15, 1, 3, 3), group=5, pads=[1] * 4))
    check(model, *({"x": g.normal(2, 5, 2, 7), "start": np.array([at])} for at in (1, -2)))
