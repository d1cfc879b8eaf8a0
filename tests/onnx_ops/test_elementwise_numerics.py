"""Elementwise operators at the ends of their ranges, as constants and at run time."""

import math

import numpy as np
import pytest
from support.onnx_checks import assert_all_same, compiled, folded_and_compiled, on_inputs
from support.onnx_graphs import Graph, check

import tensormill as tm

EXTREMES = [-np.inf, -1e30, -200, -20, -1, -0.3, -1e-9, 0, 1e-9, 0.3, 0.4, 1, 25, 200, 1e30, np.inf]


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_signs_of_integer_division(dtype):
    large = np.iinfo(dtype).max - 2
    a = np.array([7, -7, 7, -7, large, -large, 0], dtype)
    b = np.array([2, 2, -2, -2, 3, 3, -5], dtype)
    expected = [(a - np.fmod(a, b)) // b, np.mod(a, b), np.fmod(a, b)]
    for outputs in folded_and_compiled(
        lambda g, a, b: [g.Div(a, b), g.Mod(a, b), g.Mod(a, b, fmod=1)], a, b
    ):
        assert_all_same(outputs, expected)


def test_shape_arithmetic_has_the_same_signs():
    g = Graph()
    n = g.Sub(g.Shape(g.input("x", ["n"])), [5])
    outputs = g.Div(n, [2]), g.Div(n, [-2]), g.Mod(n, [-3]), g.Mod(n, [3], fmod=1), g.Pow(n, [3])
    check(g.model(*outputs), *({"x": g.normal(n)} for n in (0, 2, 5, 9)))


def test_powers_of_mixed_dtypes():
    base, exponent = np.array([3, -3, 2, -1], "int64"), np.array([39, 3, 0, 255], "uint8")
    floats, odd = np.array([-1, -1, 2, 0.5], "float32"), np.array([2**24 + 1, 2**24, -2, 3])

    def build(g, base, exponent, floats, odd):
        return [g.Pow(base, exponent), g.Pow(floats, odd), g.Pow(g.Abs(base), floats)]

    expected = [[3**39, -27, 1, -1], np.float32([-1, 1, 0.25, 0.125]), [0, 0, 4, 1]]
    for outputs in folded_and_compiled(build, base, exponent, floats, odd):
        assert_all_same(outputs, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
def test_activations_are_accurate_everywhere(dtype, tolerance):
    data = np.array([*EXTREMES, np.nan], dtype)
    x = data.astype("float64")
    with np.errstate(all="ignore"):
        softplus = np.logaddexp(x, 0)
        formulas = {
            "Softplus": softplus,
            "Mish": x * np.tanh(softplus),
            "Elu": np.where(x < 0, np.expm1(x), x),
            "Celu": np.where(x < 0, np.expm1(x), x),
            "Softsign": x / (1 + abs(x)),
            "Expm1": np.expm1(x),
            "Log1p": np.log1p(x),
            "Swish": x / (1 + np.exp(-x)),
            "Relu": np.maximum(x, 0),
            "Sign": np.sign(x),
            "HardSigmoid": np.clip(x * np.float32(0.2) + 0.5, 0, 1),  # an attribute has 32 bits
        }
        expected = [formula.astype(dtype) for formula in formulas.values()]
    for outputs in folded_and_compiled(
        lambda g, x: [getattr(g, name)(x) for name in formulas], data, opset=29
    ):
        for name, ours, theirs in zip(formulas, outputs, expected):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=1e-36, err_msg=name)


def test_float16_rounds_once():
    x = np.array([60000, 1, -2048], "float16")
    matrix = np.full((1, 2), 300, "float16")

    def build(g, x, matrix):
        return [
            g.Mean(x, x, x),
            g.Sum(x, x, g.Neg(x)),
            g.Gemm(matrix, matrix, transB=1, alpha=0.125),
        ]

    for outputs in folded_and_compiled(build, x, matrix):
        assert_all_same(outputs, [x, x, np.float16([[22500]])])


def test_operators_of_old_opsets():
    g = Graph(opset=9)
    x, n = g.input("x", ["n", 3]), g.input("n", ["n"], "int32")
    outputs = [
        g.Clip(x, min=-0.5),
        g.Shrink(n, lambd=1.5, bias=1.0),
        g.Selu(x),
        g.Hardmax(g.Reshape(x, [1, -1, 3])),
        g.Dropout(x, ratio=0.9),
        *g.TopK(x, k=2, outputs=2),
        g.Scatter(x, [[2, 0]], np.float32([[7, 8]]), axis=1),
        g.Pad(x, pads=[0, 1, 0, 2], mode="edge"),
        g.Pad(x, pads=[1, 0, 0, -1], value=2.5),
        g.ReduceL1(x, axes=[0], keepdims=0),
    ]
    check(g.model(*outputs), {"x": g.normal(5, 3), "n": np.arange(-2, 3, dtype="int32")})


@pytest.mark.parametrize("shape", [(), (0, 2)])
def test_scalars_and_empty_tensors(shape):
    x = np.full(shape, 0.5, "float32")

    def build(g, x):
        return [g.Mish(x), g.Mean(x, x), g.IsInf(x, detect_positive=0), g.Clip(x, 1.0)]

    expected = [x * np.tanh(np.log1p(np.exp(x))), x, x < 0, x + x]
    assert_all_same(compiled(*on_inputs(build, x)), expected)


def test_division_by_zero_is_an_error():
    proto, feeds = on_inputs(lambda g, a: [g.Mod(a, a)], np.array([1, 0]))
    with pytest.raises(tm.TVMError, match="division by zero"):
        compiled(proto, feeds)


@pytest.mark.parametrize("target", [None, pytest.param("opencl", marks=pytest.mark.gpu)])
def test_the_tails_that_gelu_keeps_are_rounded_correctly(target):
    x = np.linspace(-10, -2.5, 1001, dtype="float32")
    proto, feeds = on_inputs(lambda g, x: [g.Erf(x), g.Tanh(x)], x)
    model = tm.compile_model(proto, target) if target else tm.compile_model(proto)
    outputs = model.run(feeds).values()
    for ours, function in zip(outputs, (math.erf, math.tanh)):
        np.testing.assert_allclose(ours, list(map(function, x)), rtol=0, atol=0.75 * 2**-24)
