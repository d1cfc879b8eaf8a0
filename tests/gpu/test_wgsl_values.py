"""Each operation in WGSL gives TensorIR's value, on Vulkan and on OpenGL."""

import random
from functools import partial

import numpy as np
import pytest
from support.gpus import run_on
from support.loop_ir import DTYPES
from support.thread_kernels import applying, assert_agrees, math_functions, operations, pairs

from tensormill import tir
from tensormill.tir import op
from tensormill.tir.evaluate import Evaluator

pytestmark = pytest.mark.gpu
KINDS = ["vulkan", "opengl"]
WGSL_DTYPES = [*(dtype for dtype in DTYPES if dtype != "float64"), "float16"]
TINY = np.finfo("float32").tiny


def normal_pairs(dtype):
    """WGSL lets a device take a subnormal float32 for 0."""
    return [
        np.where(x == np.float32(1e-40), TINY, x) if dtype == "float32" else x for x in pairs(dtype)
    ]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *(("vulkan", dtype) for dtype in WGSL_DTYPES),
        *(("opengl", dtype) for dtype in ("bool", "int8", "int32", "int64", "float32")),
    ],
)
def test_every_operation_agrees_with_the_interpreter(kind, dtype):
    run = partial(run_on, f"{kind} -max_function_args=16")
    assert_agrees(run, operations(dtype, has_float64=False), normal_pairs(dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_every_math_function_is_within_a_few_last_places(kind):
    rng, count = np.random.default_rng(0), 3000
    any_bits = rng.integers(0, 1 << 32, (2, count), "uint32").view("float32")
    moderate = rng.standard_normal((2, count)) * 2.0 ** rng.integers(-6, 7, (2, count))
    near_one = [1 + rng.standard_normal(count) * 1e-3, rng.standard_normal(count) * 3e4]
    turns = [rng.integers(1, 1 << 20, count) * np.pi / 2, rng.integers(-9, 9, count)]
    special = np.array([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 89, -89, np.inf, -np.inf, np.nan])
    edges = [np.repeat(special, special.size), np.tile(special, special.size)]
    with np.errstate(all="ignore"):
        inputs = np.hstack([any_bits, moderate, near_one, turns, edges]).astype("float32")
    inputs[(np.abs(inputs) < TINY) & (inputs != 0)] = TINY
    formulas, x = math_functions("float32"), [tir.Var(name, "float32") for name in "ab"]
    func, _ = applying(formulas, list(inputs))
    *_, results = run_on(kind, func, *inputs, np.zeros((len(formulas), inputs.shape[1]), "float32"))
    wide = [tir.Var(name, "float64") for name in "ab"]
    for actual, formula, exact in zip(results, formulas, math_functions("float64"), strict=True):
        name = str(formula(*x))
        with np.errstate(all="ignore"):
            if "nextafter" in name:
                expected = np.nextafter(*inputs)
            else:
                values = dict(zip(wide, inputs.astype("float64")))
                expected = Evaluator(values)(exact(*wide)).astype("float32")
        if "fma" not in name:  # which may round twice
            np.testing.assert_allclose(actual, expected, rtol=6e-7, atol=TINY, err_msg=name)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_results_of_math_functions_are_exact(kind):
    bases, powers = (each.ravel().astype("float32") for each in np.mgrid[-12:13, 0:7])
    formulas = [op.power, lambda a, b: op.power(2.0, a), lambda a, b: op.exp2(a * b)]
    formulas += [lambda a, b: op.log2(op.exp2(a)), lambda a, b: op.hypot(3 * a, 4 * a)]
    formulas += [lambda a, b: op.log10(op.power(10.0, b))]
    assert_agrees(partial(run_on, kind), formulas, [bases, powers])


@pytest.mark.parametrize("kind", KINDS)
def test_narrow_floats_convert_exactly_and_round_to_nearest(kind):
    halves = np.arange(1 << 16).astype("uint16").view("float16")
    with np.errstate(all="ignore"):
        above = np.nextafter(halves, np.float16(np.inf)).astype("float32")
        ties = (halves.astype("float32") + above) / 2
    formulas = [lambda h, tie: h.astype("float32"), lambda h, tie: h * h]
    for narrow in ("float16", "bfloat16", "float8_e4m3fn"):
        for scale in (1, 1 + 2.0**-23, 1 - 2.0**-23):
            formulas.append(lambda h, tie, to=narrow, by=scale: (tie * by).astype(to))
    assert_agrees(partial(run_on, kind), formulas, [halves, ties])


@pytest.mark.parametrize("kind", KINDS)
def test_a_driver_cannot_apply_the_algebra_of_real_numbers(kind):
    zero, large = op.const(0.0), op.const(2.0**24)
    formulas = [
        lambda a, b: tir.Sub(tir.Add(a, b), a),
        lambda a, b: tir.Add(tir.Sub(a, b), b),
        lambda a, b: tir.Sub(a, a),
        lambda a, b: tir.Mul(a, zero),
        lambda a, b: tir.Add(tir.Add(a, large), -large),
        lambda a, b: tir.Mul(a, (b > 0).astype("float32")),
        lambda a, b: tir.Div(a, a),
        lambda a, b: tir.Not(a < b),
        lambda a, b: op.select(a < b, a, b),
        lambda a, b: op.isinf(a),
    ]
    assert_agrees(partial(run_on, kind), formulas, normal_pairs("float32"))


def random_formula(rng, depth):
    """A function of an int64 and a float32, which passes through any dtypes."""
    dtype = rng.choice(WGSL_DTYPES)
    if depth == 0:
        if rng.random() < 0.3:
            constant = op.const(rng.choice(normal_pairs(dtype)[0]).item(), dtype)
            return lambda a, b: constant
        is_first = rng.random() < 0.6
        return lambda a, b: (a if is_first else b).astype(dtype)
    operation = rng.choice(operations(dtype, has_float64=False))
    sides = [random_formula(rng, rng.randrange(depth)) for _ in range(2)]
    return lambda a, b: operation(*(tir.Cast(dtype, side(a, b)) for side in sides))


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_agree_with_the_interpreter(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    whole = numbers.integers(-(2**63), 2**63, 200) >> numbers.integers(0, 64, 200)
    real = (numbers.standard_normal(200) * 2.0 ** numbers.integers(-4, 66, 200)).astype("float32")
    real[:4] = np.nan, np.inf, -np.inf, 0
    formulas = [random_formula(rng, 4) for _ in range(12)]
    run = partial(run_on, f"{KINDS[seed % 2]} -max_function_args=16")
    assert_agrees(run, formulas, [whole, real], lanes=(1, 1, 4)[seed % 3])
