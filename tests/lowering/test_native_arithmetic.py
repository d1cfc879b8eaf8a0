"""Every operation on every dtype: native code against the interpreter, at the edge values."""

import math
from functools import partial

import numpy as np
import pytest
from support.formulas import formulas_for
from support.loop_ir import DTYPES, assert_same, edge_pairs, edge_values, elementwise, run

import tensormill
from tensormill import te, tir
from tensormill.tir import op
from tensormill.tir.evaluate import Evaluator


def natively(formulas, inputs, lanes):
    func, arguments = elementwise(formulas, inputs, lanes)
    return run(tensormill.build(func), arguments)[len(inputs) :]


def assert_agrees(formulas, inputs, lanes, rtol=0.0):
    operands = {tir.Var("x", array.dtype.name): array for array in inputs}
    for formula, actual in zip(formulas, natively(formulas, inputs, lanes)):
        expr = formula(*operands)
        with np.errstate(all="ignore"):
            assert_same([actual], [Evaluator(operands)(expr)], rtol, str(expr))


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.thinned
def test_operations_and_casts_agree_with_the_interpreter(dtype, lanes):
    inputs = [np.append(array, array[:1]) for array in edge_pairs(dtype)]
    assert_agrees(formulas_for(dtype), inputs, lanes)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_functions_agree_with_the_interpreter(dtype, lanes):
    formulas = [tir.exp, tir.log, tir.sqrt, tir.erf, tir.tanh, tir.sin, tir.cos, tir.sigmoid]
    formulas += [tir.floor, tir.ceil, tir.nearbyint, lambda x: op.copysign(2.0, x)]
    formulas += [lambda x, power=power: tir.power(x, power) for power in (1.5, 2.0, 3.0, -1.0)]
    assert_agrees(formulas, [edge_values(dtype)], lanes, 1e-6 if dtype == "float32" else 1e-14)


def test_a_float_constant_is_rounded_to_its_own_dtype_only():
    single, double = tir.FloatImm("float32", 0.1), op.cast(0.1, "float64")
    results = natively([lambda x: single, lambda x: double], [np.zeros(1, "float32")], 1)
    assert_same(results, [np.float32([0.1]), np.float64([0.1])])


@pytest.mark.parametrize(
    ("function", "reference", "ulps"),
    [
        (tir.exp, np.exp, 2),
        (tir.tanh, np.tanh, 3),
        (tir.erf, np.vectorize(math.erf), 3),
        (tir.log, np.log, 2),
        (tir.log1p, np.log1p, 2),
    ],
    ids=["exp", "tanh", "erf", "log", "log1p"],
)
def test_inline_functions_are_accurate_over_all_of_float32(function, reference, ulps):
    everywhere = np.arange(0, 2**32, 20011, np.uint64).astype(np.uint32).view(np.float32)
    dense = [np.linspace(-110, 95, 100_001), np.linspace(-10, 10, 100_001)]
    x = np.concatenate([everywhere, edge_values("float32"), *map(np.float32, dense)])
    (actual,) = natively([function], [x], 8)
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    error = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= ulps, f"at {x[finite][error.argmax()]}"
    np.testing.assert_array_equal(actual[np.isinf(x)], rounded[np.isinf(x)])


def test_the_inline_sigmoid_is_accurate_down_to_the_least_normal_number():
    x = np.concatenate([np.linspace(-110, 30, 100_001, dtype="float32"), edge_values("float32")])
    (actual,) = natively([tir.sigmoid], [x], 8)
    with np.errstate(all="ignore"):
        exact = 1 / (1 + np.exp(-x.astype(np.float64)))
    np.testing.assert_allclose(actual, exact, rtol=3e-7, atol=np.finfo("float32").tiny)
    assert (actual[x == -np.inf], actual[x == np.inf]) == (0, 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extremes_of_whole_vectors_pass_a_nan_on(dtype):
    assert_agrees([op.max, op.min], edge_pairs(dtype), lanes=8)


READS = {
    "every other": (lambda a, i: a[2 * i + 1], lambda x: x[1::2]),
    "clamped": (lambda a, i: a[op.min(i + 19, 31)], lambda x: x[np.minimum(range(19, 35), 31)]),
    "padded": (
        lambda a, i: op.if_then_else(i >= 11, op.const(7, a.dtype), a[i + 21]),
        lambda x: np.pad(x[21:], (0, 5), constant_values=7),
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("read", READS)
def test_vectors_that_reach_the_end_of_their_buffer(read, dtype):
    element, reference = READS[read]
    a = te.placeholder((32,), dtype)
    sch = tir.Schedule(te.create_prim_func([a, te.compute((16,), partial(element, a), "B")]))
    sch.vectorize(sch.split(sch.get_loops("B")[0], [None, 8])[1])
    x = np.arange(32, dtype=dtype)
    result = run(tensormill.build(sch.func), [x, np.zeros(16, dtype)])[1]
    np.testing.assert_array_equal(result, reference(x))
