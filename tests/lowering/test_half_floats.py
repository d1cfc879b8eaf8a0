"""float16 and bfloat16 against NumPy and ml_dtypes, with and without the CPU's conversions."""

import operator
import platform

import ml_dtypes
import numpy as np
import pytest
from support.loop_ir import DTYPES, edge_values, elementwise, interpreted, loop, run, store

import tensormill
from tensormill import tir
from tensormill.tir.stmt import make_prim_func

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
PLAIN_CPU = "llvm -mcpu=x86-64" if platform.machine() == "x86_64" else "llvm"
CASES = [("float16", "llvm", 1), ("float16", "llvm", 5), ("float16", PLAIN_CPU, 4)]
CASES += [("bfloat16", "llvm", 1), ("bfloat16", "llvm", 8)]
every_case = pytest.mark.parametrize(("dtype", "target", "lanes"), CASES)


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(TYPES[dtype])


def assert_identical(actual, expected, label):
    """Equal, the sign of a zero included, though any NaN will do for another."""
    assert actual.dtype == expected.dtype, label
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected, label)
    np.testing.assert_array_equal(
        *(np.signbit(a[expected == 0]) for a in (actual, expected)), label
    )


def assert_matches(pairs, inputs, target, lanes):
    func, arguments = elementwise([formula for formula, _ in pairs], inputs, lanes)
    results = run(tensormill.build(func, target=target), arguments)[len(inputs) :]
    with np.errstate(all="ignore"):
        for position, (actual, (_, reference)) in enumerate(zip(results, pairs)):
            assert_identical(actual, reference(*inputs), f"formula {position}")


@every_case
def test_every_value_widens_exactly(dtype, target, lanes):
    casts = [lambda x, to=to: x.astype(to) for to in ("float32", "float64")]
    pairs = [(cast, cast) for cast in casts] + [(tir.isnan, np.isnan), (tir.isinf, np.isinf)]
    other = "bfloat16" if dtype == "float16" else "float16"
    pairs.append((lambda x: x.astype(other), lambda x: x.astype("float32").astype(TYPES[other])))
    pairs.append((lambda x: tir.reinterpret("int16", x), lambda x: x.view("int16")))
    assert_matches(pairs, [every_value(dtype)], target, lanes)


@every_case
def test_narrowing_rounds_to_nearest_on_both_sides_of_every_tie(dtype, target, lanes):
    with np.errstate(all="ignore"):
        exact = every_value(dtype).astype(np.float64)
        ties = np.append((exact[:-1] + exact[1:]) / 2, [65520.0, 3.39e38, 1e300, 1e-300])
        doubles = np.concatenate([exact, *(ties * k for k in (1, 1 + 1e-12, 1 - 1e-12, 1 + 2e-7))])
        inputs = [doubles, doubles.astype(np.float32), doubles.astype(np.int32)]
        nudges = np.random.default_rng(0).integers(-1, 2, len(doubles))
        inputs.append(np.concatenate([exact, *[ties] * 4]).astype(np.int64) + nudges)
    pairs = [
        (lambda *xs, at=at: xs[at].astype(dtype), lambda *xs, at=at: xs[at].astype(TYPES[dtype]))
        for at in range(len(inputs))
    ]
    assert_matches(pairs, inputs, target, lanes)


@every_case
def test_each_operation_rounds_once(dtype, target, lanes):
    a = every_value(dtype)
    kind, b = a.dtype.type, np.random.default_rng(0).permutation(a)
    same = [operator.add, operator.sub, operator.mul, operator.truediv, operator.lt, operator.ne]
    pairs = [(each, each) for each in (*same, lambda a, b: a * b + a, lambda a, b: -a)]
    pairs += [
        (lambda a, b: a * 0.1, lambda a, b: a * kind(0.1)),
        (lambda a, b: tir.sqrt(a), lambda a, b: np.sqrt(a)),
        (lambda a, b: tir.floor(a), lambda a, b: np.floor(a)),
        (lambda a, b: tir.max(a, 1), lambda a, b: np.maximum(a, kind(1))),
        (lambda a, b: tir.if_then_else(a < b, a, b), lambda a, b: np.where(a < b, a, b)),
        (tir.nextafter, np.nextafter),
    ]
    assert_matches(pairs, [a, b], target, lanes)


@every_case
def test_casts_and_functions_agree_with_the_interpreter(dtype, target, lanes):
    with np.errstate(all="ignore"):
        x = edge_values("float32").astype(TYPES[dtype])
    formulas = [lambda x, to=to: x.astype(to).astype(dtype) for to in DTYPES]
    formulas += [tir.round, tir.nearbyint, tir.log, tir.atan, tir.rsqrt, tir.abs, lambda x: x % 3]
    formulas += [lambda x: tir.ldexp(x, 3), lambda x: tir.copysign(2, x), lambda x: tir.pow(x, 3)]
    func, arguments = elementwise(formulas, [x], lanes)
    results = run(tensormill.build(func, target=target), arguments)
    for position, pair in enumerate(zip(results, interpreted(func, arguments))):
        assert_identical(*pair, f"array {position}")


@pytest.mark.parametrize("dtype", TYPES)
def test_scalars_and_scratch_agree_with_the_interpreter(dtype):
    a, b, held = (tir.decl_buffer([6], dtype) for _ in range(3))
    scale, part = tir.Var("scale", dtype), tir.Var("part", dtype)
    fill = loop(6, lambda i: store(held, i, tir.sigmoid(a[i]) * scale), tir.ForKind.PARALLEL)
    use = loop(6, lambda i: tir.LetStmt(part, held[5 - i], store(b, i, part // 0.25 + part)))
    block = tir.Block([], [], [], "root", tir.SeqStmt([fill, use]), alloc_buffers=[held])
    func = make_prim_func([a, b], tir.BlockRealize([], True, block), [scale])
    arguments = [np.linspace(-2, 3, 6).astype(TYPES[dtype]), np.zeros(6, TYPES[dtype]), 3.3]
    expected = interpreted(func, arguments)[1]
    assert np.all(expected > 0)
    assert_identical(run(tensormill.build(func), arguments)[1], expected, dtype)


def test_a_c_function_is_refused_a_16_bit_float():
    a = tir.decl_buffer([1], "float16")
    func = make_prim_func([a], store(a, 0, tir.call_extern("float16", "cbrtf", a[0])))
    with pytest.raises(tensormill.TVMError, match="cannot take or return a 16-bit float"):
        tensormill.build(func)


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_an_integer_beside_a_tie_is_rounded_once(source):
    """Through a float32, it would first be rounded onto the tie."""
    limits = np.iinfo(source)
    powers = range(9, limits.max.bit_length())
    # bfloat16 keeps 8 bits, so this tie lies between 2^power and its neighbour.
    cases = [
        (2**p + 2 ** (p - 8) + off, 2**p + (off > 0) * 2 ** (p - 7))
        for p in powers
        for off in (-1, 0, 1)
    ]
    cases += [(-given, -rounded) for given, rounded in cases if limits.min]
    given, rounded = zip(*cases)
    func, arguments = elementwise([lambda x: x.astype("bfloat16")], [np.array(given, source)])
    assert run(tensormill.build(func), arguments)[1].astype(float).tolist() == list(rounded)
