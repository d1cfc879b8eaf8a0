"""What the graph passes make of a model for a GPU, and that it then gives the right values."""

import numpy as np
import pytest
from support.gpus import require
from support.graph_stages import fused_kernels
from support.onnx_graphs import Graph, check
from support.random_networks import attention

from tensormill import relax
from tensormill.target import Target


def parameters(proto, kind="vulkan"):
    """For each kernel call, the dtypes of its tensors."""
    return [[str(b.dtype) for b in func.buffers] for _, func in fused_kernels(proto, kind)]


def small_network():
    g = Graph()
    x = g.input("x", ["n", 3, 9, 10])
    y = g.Relu(g.Conv(x, g.normal(8, 3, 3, 3), g.normal(8), pads=[1] * 4))
    y = g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    y = g.Softmax(g.Gemm(g.Flatten(y), g.normal(10, 160) / 40, g.normal(10), transB=1))
    return g.model(y), {"x": g.normal(3, 3, 9, 10)}


def packed_weights(rows):
    g = Graph()
    words = g.random.integers(0, 256, (512, 8, 16), "uint8")
    sizes = {"K": 256, "N": 512, "block_size": 32, "domain": "com.microsoft"}
    y = g.MatMulNBits(g.input("x", [rows, 256]), words, g.normal(512 * 8), **sizes)
    return g.model(y), {"x": g.normal(rows, 256)}


def quantized():
    g = Graph()

    def requantized(x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, np.uint8(120)), scale, np.uint8(120))

    def weights(*shape):
        return g.DequantizeLinear(g.random.integers(-127, 128, shape, "int8"), 2.0**-7, np.int8(0))

    y = g.Conv(requantized(g.input("x", [1, 4, 6, 7]), 2.0**-5), weights(12, 4, 3, 3), pads=[1] * 4)
    y = g.MatMul(g.Flatten(requantized(y, 2.0**-3)), weights(12 * 6 * 7, 10))
    return g.model(y), {"x": g.normal(1, 4, 6, 7)}


def many_inputs():
    g = Graph()
    xs = [g.input(f"x{at}", [9, 12]) for at in range(19)]
    return g.model(g.Concat(*xs, axis=1), g.Sum(g.MatMul(xs[0], g.normal(12, 12)), *xs))


@pytest.mark.parametrize("rows", [1, 20])
def test_packed_weights_are_unpacked_inside_the_product(rows):
    (kernel,) = parameters(packed_weights(rows)[0])
    assert "uint8" in kernel


def test_quantized_products_read_bytes():
    products = [dtypes for dtypes in parameters(quantized()[0]) if "int8" in dtypes]
    assert len(products) == 2
    assert all("uint8" in dtypes for dtypes in products)


def test_no_kernel_has_more_tensors_than_a_launch_takes():
    assert max(map(len, parameters(many_inputs()))) <= Target("vulkan").gpu.max_tensors


@pytest.mark.gpu
def test_a_wide_stack_is_made_in_pieces():
    arrays = list(np.arange(60, dtype="float32").reshape(10, 2, 3))
    params = [relax.Var(f"x{at}", relax.TensorStructInfo((2, 3), "float32")) for at in range(10)]
    with (builder := relax.BlockBuilder()).function("main", params):
        builder.emit_func_output(builder.emit(relax.op.stack(params, axis=-2)))
    vm = relax.VirtualMachine(relax.build(builder.get(), "vulkan"), require("vulkan"))
    np.testing.assert_array_equal(vm["main"](*arrays).numpy(), np.stack(arrays, axis=-2))


@pytest.mark.parametrize("scale", ["q", "both", "scores", "divisor"])
def test_attention_is_three_kernels_with_its_scale_and_its_mask(scale):
    g = Graph()
    q, k, v = (g.input(name, ["b", 4, "n", 16]) for name in "qkv")
    mask = g.input("mask", ["n", "n"], "bool")
    k = g.Transpose(k, perm=[0, 1, 3, 2])
    y = attention(g, q, k, v, scale, lambda scores: g.Where(mask, scores, -1e4))
    assert len(parameters(g.model(y))) == 3


def test_a_norm_keeps_its_last_steps_from_the_product_after_it():
    g = Graph()
    y = g.Mul(g.Softmax(g.input("x", [20, 16])), g.normal(16))
    norm, product = fused_kernels(g.model(g.MatMul(y, g.normal(16, 24))), "vulkan")
    assert "multiply" in norm[0] and "multiply" not in product[0]


def test_a_float16_convolution_takes_its_padding_and_its_epilogue():
    g = Graph()
    weights, bias = (g.normal(*shape).astype("float16") for shape in [(8, 4, 3, 3), (8,)])
    y = g.Conv(g.input("x", [1, 4, 9, 9], "float16"), weights, bias, pads=[1] * 4)
    assert len(parameters(g.model(g.Relu(y)))) == 1


def test_filters_become_a_matrix_and_nothing_is_packed():
    kernels = fused_kernels(small_network()[0], "cuda")
    weights = [list(map(int, b.shape)) for _, func in kernels for b in func.buffers[1:-1]]
    assert [3, 3, 3, 8] in weights and [160, 10] in weights


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kind, build",
    [
        ("opengl", small_network),
        ("vulkan", quantized),
        ("vulkan", lambda: packed_weights(1)),
    ],
)
def test_a_model_matches_onnx_runtime(kind, build):
    require(kind)
    check(*build(), target=kind)
