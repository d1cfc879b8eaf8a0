"""The intrinsics and vector expressions, interpreted and as native code, against NumPy."""

import ctypes
import math
import operator

import numpy as np
import pytest
from support.loop_ir import (
    assert_same,
    edge_pairs,
    elementwise,
    interpreted,
    loop,
    run,
    store,
)

import tensormill
from tensormill import tir
from tensormill.ir import walk
from tensormill.tir.stmt import make_prim_func, sequence

VECTORIZED = tir.ForKind.VECTORIZED
INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
NUMPY_NAMES = {f"a{name}": f"arc{name}" for name in INVERTIBLE}
UNARY = "exp2 log2 log10 log1p tan sinh cosh asin acos atan asinh acosh atanh trunc fabs"
UNARY += " isnan isinf isfinite"
BINARY = "atan2 hypot nextafter fmod copysign pow logaddexp"


def assert_gives(func, arguments, expected, rtol=0.0):
    """`expected` is what the last arrays hold afterwards."""
    for results in (interpreted(func, arguments), run(tensormill.build(func), arguments)):
        assert_same(results[-len(expected) :], expected, rtol)


def assert_matches(pairs, inputs, lanes, rtol=0.0):
    func, arguments = elementwise([formula for formula, _ in pairs], inputs, lanes)
    with np.errstate(all="ignore"):
        expected = [reference(*inputs) for _, reference in pairs]
    assert_same(run(tensormill.build(func), arguments)[len(inputs) :], expected, rtol)
    operands = {tir.Var("x", array.dtype.name): array for array in inputs}
    with np.errstate(all="ignore"):
        evaluate = tir.evaluate.Evaluator(operands)
        assert_same([evaluate(formula(*operands)) for formula, _ in pairs], expected, rtol)


def of_first(*functions):
    return tuple(lambda a, b, function=function: function(a) for function in functions)


def namesakes(name):
    return getattr(tir, name), getattr(np, NUMPY_NAMES.get(name, name))


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 1), ("float32", 4), ("float64", 2)])
def test_math_functions_match_numpy(dtype, lanes):
    pairs = [of_first(*namesakes(name)) for name in UNARY.split()]
    pairs += map(namesakes, BINARY.split())
    pairs += [of_first(tir.exp10, lambda x: 10**x), of_first(tir.rsqrt, lambda x: 1 / np.sqrt(x))]
    assert_matches(pairs, edge_pairs(dtype), lanes, 1e-6 if dtype == "float32" else 1e-14)


@pytest.mark.parametrize("lanes", [1, 4])
def test_rounding_and_scaling_are_exact(lanes):
    x = np.float32([0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609, -0.7, 3])
    n = np.int64([0, 1, -3, 126, 2**40, -(2**40), -149, 4])
    scaled = np.float32([0.5, 3, 0.3125, math.ldexp(-2.5, 126), np.inf, 0, -1e-45, 48])
    pairs = [
        of_first(tir.round, lambda _: np.float32([1, 2, 3, -3, 0, 8388609, -1, 3])),
        of_first(tir.nearbyint, np.rint),
        (tir.ldexp, lambda *_: scaled),
        (lambda x, n: tir.nextafter(x, 1), lambda x, n: np.nextafter(x, np.float32(1))),
        (lambda x, n: tir.floor(n), lambda x, n: n),
    ]
    assert_matches(pairs, [x, n], lanes)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_bit_operations_match_numpy(dtype, lanes):
    width = np.iinfo(dtype).bits

    def counting(count):
        return lambda array: np.array([count(f"{n % 2**width:0{width}b}") for n in array.tolist()])

    same = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
    pairs = [(each, each) for each in (*same, lambda a, b: ~a)]
    pairs.append(of_first(tir.popcount, counting(lambda bits: bits.count("1"))))
    pairs.append(of_first(tir.clz, counting(lambda bits: width - len(bits.lstrip("0")))))
    assert_matches(pairs, edge_pairs(dtype), lanes)


def test_division_by_zero_gives_zero():
    divisions = [tir.div, tir.truncmod, tir.indexdiv, tir.indexmod, tir.ceildiv]
    pairs = [(each, lambda a, b: b) for each in divisions]
    pairs += [of_first(lambda a, each=each: each(a, 0), np.zeros_like) for each in divisions]
    assert_matches(pairs, [np.int32([7, -7, 0, -(2**31)]), np.zeros(4, "int32")], 1)


def test_a_fixed_point_product_is_rounded():
    x, shift = np.int32([1000, -1000, 3, -3, 2**30]), np.int32([0, -2, 0, 1, -5])
    pair = (
        lambda x, s: tir.q_multiply_shift(x, 3 << 29, 31, s),
        lambda x, s: np.floor(x * 0.75 * 2.0**s + 0.5),
    )
    assert_matches([pair], [x, shift], 1)


def test_a_predicate_keeps_an_access_inside_its_buffer():
    a = tir.decl_buffer([6], "int32")

    def double(i):
        active = tir.get_active_lane_mask("uint1x4", i * 4, 6)
        return a.vstore(i * 4, a.vload(i * 4, "int32x4", active) * 2, active)

    data = np.arange(6, dtype="int32")
    assert_gives(make_prim_func([a], loop(2, double)), [data], [data * 2])


def test_hints_do_not_change_the_result():
    a = tir.decl_buffer([6], "int32")
    fill = loop(8, lambda i: tir.IfThenElse(tir.likely(i < 6), store(a, i, i)), VECTORIZED)
    body = sequence([tir.Evaluate(tir.assume(a[0] >= 0)), store(a, 0, tir.undef()), fill])
    assert_gives(make_prim_func([a], body), [np.ones(6, "int32")], [np.arange(6)])


def test_lanes_can_be_rearranged():
    a, out = tir.decl_buffer([2, 8], "int32"), tir.decl_buffer([4, 8], "int32")
    row, other = a[0, :], a[1, :]
    halves = tir.vectorhigh("int32x4", row), tir.vectorlow("int32x4", other)
    rows = [
        tir.vectorcombine("int32x8", *halves),
        tir.Shuffle([row, a[1, 7], halves[1]], [8, 0, 12, 7, 7, 9, 1, 2]),
        tir.Broadcast(tir.Shuffle([other], [3]), 8),
        tir.reinterpret("int32x8", tir.reinterpret("int64x4", row) >> 32),
    ]
    body = sequence([out.vstore([at, 0], value) for at, value in enumerate(rows)])
    expected = [range(4, 12), [15, 0, 11, 7, 7, 8, 1, 2], [11] * 8, [1, 0, 3, 0, 5, 0, 7, 0]]
    arguments = [np.arange(16, dtype="int32").reshape(2, 8), np.zeros((4, 8), "int32")]
    assert_gives(make_prim_func([a, out], body), arguments, [np.array(expected)])


def test_a_slice_of_a_row_needs_no_gather():
    a = tir.decl_buffer([4, 16])
    func = make_prim_func([a], loop(4, lambda i: a.vstore([i, 8], a[i, 0:8] * 2)))
    for lowered in tensormill.driver.lower_for_backend(
        tensormill.IRModule.from_expr(func)
    ).functions.values():
        for access in walk(lowered, (tir.BufferLoad, tir.BufferStore)):
            assert access.indices[0].dtype.lanes == 1 or isinstance(access.indices[0], tir.Ramp)
    data = np.arange(64, dtype="float32").reshape(4, 16)
    assert_gives(func, [data], [np.hstack([data[:, :8], data[:, :8] * 2])])


def test_bindings_in_a_vectorized_loop_hold_a_value_for_each_lane():
    a, out = tir.decl_buffer([16], "int32"), tir.decl_buffer([6], "int32")
    j, k, v = (tir.Var(name, "int32") for name in "jkv")

    def body(i):
        total = tir.Let(v, a[k + i], v * v) + tir.Let(v, a[j], v * v)
        return tir.IfThenElse(
            i < 6, tir.LetStmt(j, i * 2, tir.LetStmt(k, a[j], store(out, i, total)))
        )

    func = make_prim_func([a, out], loop(8, body, VECTORIZED))
    data, i = np.random.default_rng(0).integers(0, 10, 16, "int32"), np.arange(6)
    expected = data[data[i * 2] + i] ** 2 + data[i * 2] ** 2
    assert_gives(func, [data, np.zeros(6, "int32")], [expected])
    assert "int32x8" in tensormill.lower(func).script()


def test_a_call_in_a_vectorized_loop_is_made_for_each_lane():
    out, libc = tir.decl_buffer([4], "int32"), ctypes.CDLL(None)
    draws = loop(4, lambda i: store(out, i, tir.call_extern("int32", "rand")), VECTORIZED)
    built = tensormill.build(make_prim_func([out], draws))
    libc.srand(1)
    expected = [libc.rand() for _ in range(4)]
    libc.srand(1)
    assert run(built, [np.zeros(4, "int32")])[0].tolist() == expected


def test_addresses_reach_the_elements_that_they_name():
    a, held, out = (tir.decl_buffer([2, 4], "int16") for _ in range(3))

    def copy(target, source, count):
        return tir.Evaluate(tir.call_extern("handle", "memcpy", target, source, np.int64(count)))

    steps = [
        copy(tir.address_of(held[0, 1]), a.access_ptr("r", offset=1), 14),
        copy(out.access_ptr("w"), tir.address_of(held[0, 2]), 12),
    ]
    block = tir.Block([], [], [], "root", sequence(steps), alloc_buffers=[held])
    built = tensormill.build(make_prim_func([a, out], tir.BlockRealize([], True, block)))
    results = run(built, [np.arange(8, dtype="int16").reshape(2, 4), np.zeros((2, 4), "int16")])
    assert results[1].tolist() == [[2, 3, 4, 5], [6, 7, 0, 0]]


def test_a_buffer_of_vectors_takes_an_array_with_one_more_dimension():
    a, held, out = (tir.decl_buffer([3], "float32x4") for _ in range(3))
    steps = [
        loop(3, lambda i: store(held, i, a[i] * 2 + i)),
        held.vstore(1, held[0:2]),
        loop(3, lambda i: store(out, i, held[i]), VECTORIZED),
    ]
    block = tir.Block([], [], [], "root", sequence(steps), alloc_buffers=[held])
    func = make_prim_func([a, out], tir.BlockRealize([], True, block))
    data = np.arange(12, dtype="float32").reshape(3, 4)
    expected = (data * 2 + np.arange(3)[:, None])[[0, 0, 1]]
    assert_gives(func, [data, np.zeros_like(data)], [expected])
