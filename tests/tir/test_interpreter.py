"""The interpreter against NumPy and Python, since all else is checked against the interpreter."""

import numpy as np
import pytest
from support.loop_ir import elementwise, interpreted, loop, store

from tensormill import TVMError, te, tir
from tensormill.base.dtype import INT32
from tensormill.tir import decl_buffer, op
from tensormill.tir.stmt import make_prim_func, root_block


def results(formula, *inputs):
    return interpreted(*elementwise([formula], inputs))[-1].tolist()


def test_a_reduction_over_open_sizes_matches_numpy():
    m, k = te.size_var("m"), te.size_var("k")
    a, b, r = te.placeholder([m, k]), te.placeholder([k, 2]), te.reduce_axis((1, k))
    product = te.compute([m, 2], lambda i, j: te.sum(a[i, r] * b[r, j], r))
    func = te.create_prim_func([a, b, te.compute([m, 2], lambda i, j: tir.tanh(product[i, j]))])
    rng = np.random.default_rng(0)
    x, y, out = (rng.standard_normal(shape, np.float32) for shape in [(3, 5), (5, 2), (3, 2)])
    tir.interpret(func, x, y, out)
    np.testing.assert_allclose(out, np.tanh(x[:, 1:] @ y[1:]), atol=1e-6)


@pytest.mark.parametrize(
    ("divide", "expected"),
    [
        (tir.floordiv, [3, -4, -4, 3, 0, -(2**31)]),
        (tir.floormod, [1, 1, -1, -1, 0, 0]),
        (tir.truncdiv, [3, -3, -3, 3, 0, -(2**31)]),
        (tir.truncmod, [1, -1, 1, -1, 0, 0]),
    ],
)
def test_integer_division_rounds_as_named_and_so_does_folding(divide, expected):
    a, b = np.int32([7, -7, 7, -7, 7, -(2**31)]), np.int32([2, 2, -2, -2, 0, -1])
    assert results(divide, a, b) == expected
    folded = [op.const_int(divide(x, y)) for x, y in zip(a, b)]
    assert folded == [*expected[:4], None, expected[5]]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("int8", [1, -1, 127, 127, -128, 0]),
        ("uint8", [1, 0, 255, 255, 0, 0]),
        ("int64", [1, -1, 300, 2**63 - 1, -(2**63), 0]),
    ],
)
def test_a_cast_from_float_truncates_and_saturates(dtype, expected):
    values = np.float32([1.9, -1.9, 300, 2.0**63, -np.inf, np.nan])
    assert results(lambda x: x.astype(dtype), values) == expected


@pytest.mark.parametrize("extremum", [tir.min, tir.max])
def test_an_extremum_keeps_nan_from_either_side(extremum):
    assert np.isnan(results(extremum, np.float32([np.nan, 1]), np.float32([1, np.nan]))).all()


def test_only_the_chosen_side_of_if_then_else_is_loaded():
    a, b = decl_buffer([3], name="a"), decl_buffer([3])
    arguments = [np.float32([1, 2, 3]), np.zeros(3, "float32")]

    def shifted(choose):
        return make_prim_func([a, b], loop(3, lambda i: store(b, i, choose(i > 0, a[i - 1], 9.0))))

    assert interpreted(shifted(tir.if_then_else), arguments)[1].tolist() == [9, 1, 2]
    with pytest.raises(TVMError, match="index -1 is out of bounds for axis 0 of 'a'"):
        interpreted(shifted(op.select), arguments)


def test_masked_lanes_load_zero_and_store_nothing():
    a, b = decl_buffer([2]), decl_buffer([3])
    lanes = tir.Ramp(op.const(0), op.const(1), 4)
    body = tir.BufferStore(b, tir.BufferLoad(a, [lanes], lanes < 1), [lanes], lanes < 2)
    arrays = interpreted(make_prim_func([a, b], body), [np.float32([5, 6]), np.float32([7, 7, 7])])
    assert arrays[1].tolist() == [5, 0, 7]


def test_a_read_before_any_write_shows():
    out, fresh = decl_buffer([]), decl_buffer([])
    func = make_prim_func([out], root_block(store(out, (), fresh[()]), [fresh]))
    assert np.isnan(interpreted(func, [np.zeros((), "float32")])[0])


def test_a_view_of_another_dtype_sees_the_bits():
    a, out = decl_buffer([1]), decl_buffer([1], "int32")
    bits = a.replace(dtype=INT32)
    func = make_prim_func([a, out], tir.DeclBuffer(bits, store(out, 0, bits[0])))
    assert interpreted(func, [np.float32([1]), np.int32([0])])[1].tolist() == [0x3F800000]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros(2, "float32")], "expected 2 arguments"),
        ([np.zeros(3, "float32"), 1], r"'a' must be float32 of shape \(2,\)"),
        ([[0.0, 0.0], 1], "'a' must be a NumPy array"),
        ([np.zeros(4, "float32")[::2], 1], "contiguous"),
        ([np.zeros(2, "float32"), -3], "x is -3"),
    ],
)
def test_wrong_arguments_and_failed_checks_are_errors(arguments, message):
    x = tir.Var("x")
    func = make_prim_func(
        [decl_buffer([2], name="a")], tir.AssertStmt(x > 0, "x is {0}", shown=[x]), [x]
    )
    with pytest.raises(TVMError, match=message):
        tir.interpret(func, *arguments)
