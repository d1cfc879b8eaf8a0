import ast

import numpy as np
import pytest
from support.graph_stages import fused_kernels, imported, operator_names
from support.onnx_graphs import Graph, check

from tensormill.driver.pipeline import graph_pipeline
from tensormill.relax import Constant, transform
from tensormill.relax.host import lower_to_host
from tensormill.target import Target

IMAGE = (1, 8, 6, 5)


def image_graph(shape=IMAGE):
    g = Graph()
    return g, g.input("x", shape)


def conv(g, x, channels=8):
    return g.Conv(x, g.normal(8, channels, 3, 3) / 8, g.normal(8), pads=[1] * 4)


def batch_norm(g, x):
    return g.BatchNormalization(x, *g.normal(3, 8), abs(g.normal(8)) + 0.5)


def checked_kernels(g, *outputs, shape=IMAGE):
    """The kernels of the model, once it has given the right answer."""
    proto = g.model(*outputs)
    check(proto, {"x": g.normal(*shape)})
    return [name for name, _ in fused_kernels(proto)]


def after_folding(proto):
    mod = transform.DecomposeInferenceNorms()(imported(proto))
    return operator_names(transform.FoldScaleAxis()(transform.FoldConstant()(mod)))


def test_a_batch_norm_folds_into_the_weights_and_one_bias():
    g, x = image_graph()
    y = batch_norm(g, conv(g, x))
    assert after_folding(g.model(y)) == ["conv2d", "add"]
    checked_kernels(g, y)


@pytest.mark.parametrize("obstacle", ["second user", "activation", "other axis", "infinity"])
def test_a_scale_that_cannot_fold_stays(obstacle):
    g, x = image_graph()
    y = conv(g, x)
    scale = g.normal(5) if obstacle == "other axis" else g.normal(8, 1, 1)
    if obstacle == "infinity":
        scale[3] = np.inf
    scaled = g.Mul(g.Relu(y) if obstacle == "activation" else y, scale)
    outputs = [scaled, y] if obstacle == "second user" else [scaled]
    assert "multiply" in after_folding(g.model(*outputs))
    checked_kernels(g, *outputs)


def test_a_constant_minus_a_product_keeps_its_sign():
    g, x = image_graph()
    checked_kernels(g, g.Mul(g.Sub(g.normal(8, 1, 1), conv(g, x)), g.normal(8, 1, 1)))


def residual_network(shape=(1, 3, 6, 5)):
    g, x = image_graph(shape)
    y = g.Relu(batch_norm(g, conv(g, x, channels=3)))
    y = g.MaxPool(y, kernel_shape=[2, 2])
    for _ in range(2):
        inner = g.Relu(batch_norm(g, conv(g, y)))
        y = g.Relu(g.Add(batch_norm(g, conv(g, inner)), y))
    return g, g.Gemm(g.Flatten(g.GlobalAveragePool(y)), g.normal(10, 8), g.normal(10), transB=1)


def test_a_residual_network_transposes_once_and_has_no_lone_elementwise_kernel():
    kernels = checked_kernels(*residual_network(), shape=(1, 3, 6, 5))
    assert sum("permute_dims" in name for name in kernels) == 1
    assert sum("conv" in name for name in kernels) == 5
    anchors = ("conv", "pool", "mean", "matmul", "permute_dims")
    assert all(any(anchor in name for anchor in anchors) for name in kernels)


@pytest.mark.parametrize(("axis", "transposes"), [(1, 1), (2, 2)])
def test_only_a_flatten_of_whole_images_moves_into_the_next_weights(axis, transposes):
    g, x = image_graph((2, 8, 6, 5))
    y = g.MatMul(g.Flatten(conv(g, x), axis=axis), g.normal(240 if axis == 1 else 30, 7))
    mod = transform.FoldConstant()(transform.ConvertToChannelsLast()(imported(g.model(y))))
    assert operator_names(mod).count("permute_dims") == transposes
    checked_kernels(g, y, shape=(2, 8, 6, 5))


@pytest.mark.parametrize(("second", "kernels"), [([0, 3, 1, 2], 0), ([0, 2, 3, 1], 1)])
def test_only_inverse_transposes_cancel(second, kernels):
    g, x = image_graph()
    y = g.Transpose(g.Transpose(x, perm=[0, 2, 3, 1]), perm=second)
    assert len(checked_kernels(g, y)) == kernels


def packed(proto):
    return transform.PackWeights(Target("llvm"))(imported(proto))


def test_shared_weights_are_packed_once():
    g, x = image_graph((3, 13))
    weights = g.constant(g.normal(13, 13))
    y = g.MatMul(g.MatMul(x, weights), weights)
    mod = packed(g.model(y))
    assert operator_names(mod) == ["unpack", "matmul"] * 2
    args = (arg for b in mod["main"].bindings() for arg in getattr(b.value, "args", ()))
    assert len({arg for arg in args if isinstance(arg, Constant)}) == 1
    assert len(checked_kernels(g, y, shape=(3, 13))) == 2


def test_inputs_vectors_and_left_operands_are_not_packed():
    g, x = image_graph((13, 13))
    y = g.MatMul(g.MatMul(g.normal(5, 13), g.MatMul(x, x)), g.normal(13))
    assert operator_names(packed(g.model(y))) == ["matmul"] * 3
    checked_kernels(g, y, shape=(13, 13))


@pytest.mark.parametrize(
    ("step", "kernels"),
    [
        (lambda g, x: g.Reshape(x, [4, -1]), 0),
        (lambda g, x: g.Transpose(x, perm=[1, 2, 0, 3]), 0),
        (lambda g, x: g.Slice(x, [0], [99], [1]), 0),
        (lambda g, x: g.Transpose(x, perm=[0, 1, 3, 2]), 1),
        (lambda g, x: g.Slice(x, [0], [7], [1]), 1),
        (lambda g, x: g.Slice(x, [-1], [-99], [1], [-1]), 1),
    ],
)
def test_only_what_moves_no_element_is_a_view(step, kernels):
    g, x = image_graph()
    assert len(checked_kernels(g, step(g, x))) == kernels


def test_a_view_keeps_its_storage_alive():
    g, x = image_graph((6, 6))
    view = g.Reshape(g.MatMul(x, x), [36])
    y = x
    for _ in range(3):
        y = g.MatMul(y, g.normal(6, 6))
    checked_kernels(g, g.Add(g.Reshape(y, [36]), view), shape=(6, 6))


@pytest.mark.parametrize(("is_output", "kernels"), [(False, 1), (True, 2)])
def test_a_diamond_is_an_epilogue_unless_its_source_is_an_output(is_output, kernels):
    g, x = image_graph((7, 13))
    product = g.MatMul(x, g.normal(13, 19))
    outputs = [g.Mul(product, g.Sigmoid(product)), *[product] * is_output]
    assert len(checked_kernels(g, *outputs, shape=(7, 13))) == kernels


def test_a_product_plus_its_transpose_is_not_an_epilogue():
    g, x = image_graph((7, 13))
    product = g.MatMul(x, g.normal(13, 7))
    assert len(checked_kernels(g, g.Add(product, g.Transpose(product)), shape=(7, 13))) == 2


@pytest.mark.parametrize("second_axis", [0, 1])
def test_reductions_share_a_kernel_only_along_the_same_rows(second_axis):
    g, x = image_graph((7, 40))
    centred = g.Sub(x, g.ReduceMean(x, [1]))
    y = g.Div(centred, g.ReduceSum(g.Abs(centred), [second_axis]))
    assert (len(checked_kernels(g, y, shape=(7, 40))) == 1) == (second_axis == 1)


def test_a_long_run_of_reductions_is_cut_into_several_kernels():
    g, y = image_graph((5, 30))
    for _ in range(12):
        y = g.LogSoftmax(y)
    assert 1 < len(checked_kernels(g, y, shape=(5, 30))) < 12


@pytest.mark.parametrize("parts", [32, 321])
def test_only_a_concat_of_very_many_tensors_takes_several_kernels(parts):
    g, x = image_graph((2, 3))
    y = g.Concat(x, *g.normal(parts - 1, 2, 3), axis=1)
    assert (len(checked_kernels(g, y, shape=(2, 3))) == 1) == (parts == 32)


def test_outputs_may_be_inputs_constants_and_each_other():
    g, x = image_graph()
    y = g.Relu(x)
    outputs = [g.Identity(x), g.Identity(g.normal(3)), y, g.Identity(y), g.Reshape(y, [-1])]
    assert len(checked_kernels(g, *outputs)) == 1


@pytest.mark.slow
def test_a_chain_longer_than_the_stack_is_deep_compiles():
    g, y = image_graph((3, 5))
    for _ in range(600):
        y = g.Neg(g.Add(y, 0.5))
    assert len(checked_kernels(g, y, shape=(3, 5))) < 100


@pytest.mark.parametrize(
    "diamond",
    [
        lambda g, y: g.Add(y, y),
        lambda g, y: g.Slice(g.Concat(y, g.Neg(y), axis=0), [2], [7]),
        lambda g, y: g.Sub(g.Abs(y), g.Relu(y)),
        lambda g, y: g.Max(y, g.Transpose(y)),
        lambda g, y: g.Where(g.Less(y, 0.0), g.Neg(y), y),
    ],
)
@pytest.mark.thinned
def test_stacked_diamonds_do_not_grow_exponentially(diamond):
    g, y = image_graph((5, 5))
    for _ in range(40):
        y = diamond(g, y)
    checked_kernels(g, y, shape=(5, 5))


def test_every_stage_and_the_host_function_print_as_python():
    g, y = residual_network(("batch size", 3, 6, 5))
    mod = imported(g.model(y))
    for step in graph_pipeline(Target("llvm")).passes:
        assert ast.parse(str(mod)).body
        mod = step(mod)
    assert "R.call_tir" in ast.unparse(ast.parse(str(mod)))
    assert "arena" in ast.unparse(ast.parse(str(lower_to_host(mod).func)))
