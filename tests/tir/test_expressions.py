"""Building expressions and buffers by TVM's names."""

import operator

import numpy as np
import pytest

from tensormill import TVMError, ir, tir
from tensormill.tir.evaluate import Evaluator

i, x = tir.Var("i", "int32"), tir.Var("x", "float32")
grid = tir.decl_buffer((4, 16), name="grid")
ramp = tir.Ramp(i, 1, 4)


def value(expr, at=0):
    with np.errstate(all="ignore"):
        return Evaluator({i: np.int32(at)}, lambda _: np.arange(64.0).reshape(4, 16))(expr)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_folded_bit_operations_equal_the_unfolded_ones(dtype):
    binary = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
    unary = [lambda a, _, f=f: f(a) for f in (operator.invert, tir.popcount, tir.clz)]
    numbers = np.array([0, 1, 7, 8, 100, -1, -128]).astype(dtype)
    a, b = tir.Var("a", dtype), tir.Var("b", dtype)
    for build in (*binary, *unary):
        for left in numbers:
            for right in numbers:
                folded, unfolded = build(tir.const(left), tir.const(right)), build(a, b)
                assert folded.dtype == unfolded.dtype
                assert folded.value == Evaluator({a: left, b: right})(unfolded), str(unfolded)


def test_bit_operators_on_conditions_are_logical():
    condition = ((i > 0) & ~(i > 3)) ^ (i.equal(2) | (i == 7))
    assert [at for at in range(9) if value(condition, at)] == [1, 3, 7]


def test_a_python_number_may_stand_on_either_side():
    assert [value(e, 3) for e in (1 << i, 64 >> i, 6 & i, 4 | i, 1 ^ i)] == [8, 8, 2, 7, 2]


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("int32", "uint32", "uint32"),
        ("int64", "uint8", "int64"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32x4", "float64", "float64x4"),
    ],
)
def test_the_common_dtype_does_not_depend_on_the_order(left, right, common):
    a, b = tir.Var("a", left), tir.Var("b", right)
    assert ((a + b).dtype, (b + a).dtype) == (common, common)


def test_a_number_that_is_too_large_widens_the_expression():
    assert value(i * 2654435761, 3) == 3 * 2654435761
    assert value(i.astype("uint8") < 256, 255)


def test_constants_convert_to_python():
    half, three = tir.const(0.5), tir.IntImm("int32", 3)
    assert (float(half), int(three), float(three)) == (0.5, 3, 3.0)
    assert half < 1 and half == 0.5 and three == 3.0 and not half > three
    assert tir.LT(1, three) and tir.EQ(3, three) and not tir.NE(3, three)
    with pytest.raises(TVMError, match="not known until"):
        bool(i < 3)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_limits_of_a_float_are_finite(dtype):
    limits = np.finfo(dtype)
    assert (tir.min_value(dtype).value, tir.max_value(dtype).value) == (limits.min, limits.max)
    assert tir.infinity(dtype).value == np.inf


def test_a_range_is_built_from_its_ends():
    spans = [ir.Range(2, 7), ir.Range(5), ir.Range.from_min_extent(2, 7)]
    spans.append(tir.IterVar((2, 7), "k", tir.IterVar.CommReduce).dom)
    assert [(int(s.min), int(s.extent)) for s in spans] == [(2, 5), (0, 5), (2, 7), (2, 5)]
    assert all(isinstance(span, ir.Range) for span in spans)


def test_an_axis_makes_its_variable_from_a_name():
    axis = tir.IterVar(ir.Range(tir.const(4, "int64")), "k", tir.IterVar.DataPar)
    thread = tir.IterVar(None, "tx", tir.IterVar.ThreadIndex, "threadIdx.x")
    assert (axis.var.name, axis.var.dtype, thread.dom) == ("k", "int64", None)


def test_an_intrinsic_may_be_called_by_its_name():
    for call in (tir.Call("float32", "tir.exp", [x]), tir.call_intrin("float32", "tir.exp", x)):
        assert ir.structural_equal(call, tir.exp(x))


def test_a_slice_is_a_vector_load():
    np.testing.assert_array_equal(value(grid[1, i : i + 4], 2), [18, 19, 20, 21])
    np.testing.assert_array_equal(value(grid[0, 1::7]), [1, 8, 15])
    np.testing.assert_array_equal(value(grid.vload([2, i], "float32x2"), 3), [35, 36])
    assert value(grid[1, 2:3]) == 18


def test_other_slices_are_a_region():
    region = grid[1:3, :i].region
    assert [(value(r.min), value(r.extent, 5)) for r in region] == [(1, 2), (0, 5)]


def test_offsets_follow_the_strides():
    view = tir.decl_buffer((3, 4), strides=(10, 2), elem_offset=5, data=grid.data)
    assert [value(b.offset_of([2, i])[0], 3) for b in (grid, view)] == [35, 31]
    assert [int(b.get_flattened_buffer().shape[0]) for b in (grid, view)] == [64, 30]
    assert isinstance(tir.decl_buffer(8, offset_factor=4).elem_offset, tir.Var)


REFUSALS = [
    (lambda: x & 1, "takes integers, not float32"),
    (lambda: tir.exp(i), "takes floats, not int32"),
    (lambda: tir.atan2(x), "takes 2 operands"),
    (lambda: tir.infinity("int32"), "no infinity"),
    (lambda: tir.reinterpret("int64", x), "sizes differ"),
    (lambda: tir.IntImm("int8", 300), "does not fit in int8"),
    (lambda: tir.IntImm("float32", 1), "cannot be a float32"),
    (lambda: tir.FloatImm("float32", "one"), "not a constant"),
    (lambda: tir.const("3", "int32"), "needs a number"),
    (lambda: tir.Var("v", 3), "not a dtype"),
    (lambda: tir.Select(i, x, x), "needs a bool"),
    (lambda: tir.Cast("float32x8", ramp), "cannot cast int32x4"),
    (lambda: ramp + tir.Ramp(i, 1, 8), "number of lanes"),
    (lambda: tir.Broadcast(ramp, 2), "from scalars"),
    (lambda: tir.Shuffle([ramp], [4]), "from 0 to 3"),
    (lambda: tir.vectorlow("int32x4", ramp), "make a int32x2"),
    (lambda: tir.if_then_else(ramp < 2, 1, 0), "use Select"),
    (lambda: tir.Let(i, x, i), "cannot bind 'i'"),
    (lambda: tir.Call("float32", "tir.expp", [x]), "tir.exp"),
    (lambda: tir.Call("float64", "tir.exp", [x]), "gives float32, not float64"),
    (lambda: tir.call_intrin("int32", "tir.popcount", i, i), "too many"),
    (lambda: tir.decl_buffer((4, 4), strides=[1]), "2 dimensions, but 1 strides"),
    (lambda: tir.decl_buffer((4,), buffer_type="auto_broadcast"), "not supported"),
    (lambda: tir.decl_buffer((2.5,)), "must be integers"),
    (lambda: x + grid[0:2, 0:4], "only the last index"),
    (lambda: grid[0, 8:0:-1], "positive constant"),
    (lambda: grid.vload([0, 0], "int32x4"), "holds float32"),
    (lambda: grid.access_ptr("x"), "access mask"),
    (lambda: tir.address_of(x), "a buffer or one of its elements"),
]


@pytest.mark.parametrize(("build", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_a_malformed_expression_is_refused(build, message):
    with pytest.raises(TVMError, match=message):
        build()
