"""More than 2³¹ elements, where an index of 32 bits wraps round."""

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill import te
from tensormill.script import tir as T

pytestmark = pytest.mark.slow
ROWS, COLUMNS = 32_771, 65_539
SHAPES = pytest.mark.parametrize("shape", [[ROWS, COLUMNS], ["r", "c"]], ids=["fixed", "open"])
PLACES = np.array([0, 2**30 + 1, 2**31 - 1, 2**31, 2**31 + 12_345, ROWS * COLUMNS - 1])
VALUES = np.arange(1, len(PLACES) + 1, dtype="int8")
AT = np.divmod(PLACES, COLUMNS)


@pytest.fixture(scope="module")
def x():
    """Zeros that were never written take no memory."""
    array = np.zeros((ROWS, COLUMNS), "int8")
    array[AT] = VALUES
    return array


def run(make, shape, x, **feeds):
    g = Graph()
    inputs = [g.input(name, list(value.shape), value.dtype.name) for name, value in feeds.items()]
    model = tm.compile_model(g.model(make(g, g.input("x", shape, "int8"), *inputs)))
    (result,) = model.run({"x": x, **feeds}).values()
    return result


def assert_only(result, at, values):
    np.testing.assert_array_equal(result[at], values)
    assert np.count_nonzero(result) == len(values)


@SHAPES
def test_elementwise(x, shape):
    assert_only(run(lambda g, x: g.Add(x, x), shape, x), AT, 2 * VALUES)


@SHAPES
def test_transpose(x, shape):
    assert_only(run(lambda g, x: g.Transpose(x), shape, x), AT[::-1], VALUES)


@SHAPES
@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_reduction(x, shape, axes):
    result = run(lambda g, x: g.ReduceMax(x, axes, keepdims=0), shape, x)
    np.testing.assert_array_equal(result, x.max(tuple(axes)))


@SHAPES
def test_gather_of_rows_by_32_bit_indices(x, shape):
    rows = AT[0].astype("int32")
    np.testing.assert_array_equal(run(lambda g, x, i: g.Gather(x, i), shape, x, rows=rows), x[rows])


@pytest.mark.parametrize("shape", [[ROWS * COLUMNS], ["n"]], ids=["fixed", "open"])
def test_one_long_axis(x, shape):
    flat, places = x.reshape(-1), np.r_[PLACES, -1]
    np.testing.assert_array_equal(
        run(lambda g, x, i: g.Gather(x, i), shape, flat, i=places), flat[places]
    )
    assert run(lambda g, x: g.ArgMax(x, keepdims=0), shape, flat) == PLACES[-1]


@pytest.mark.parametrize("shape", [[ROWS * COLUMNS], ["n"]], ids=["fixed", "open"])
@pytest.mark.parametrize(
    "bounds", [(2**31, 2**63 - 1, 1), (2**31 - 5, 2**31 + 5, 2), (0, 2**62, 2**31 + 12_345)]
)
def test_slice(x, shape, bounds):
    (start, end, step), flat = bounds, x.reshape(-1)
    result = run(lambda g, x: g.Slice(x, [start], [end], [0], [step]), shape, flat)
    np.testing.assert_array_equal(result, flat[start:end:step])


def doubling(shape):
    a = te.placeholder(shape, "int8", "a")
    return te.create_prim_func([a, te.compute(shape, lambda i, j: a[i, j] + a[i, j], "b")])


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_kernel_with_32_bit_shapes(x, is_open, is_fused):
    shape = (
        [te.var(name, "int32") for name in "rc"] if is_open else [T.int32(ROWS), T.int32(COLUMNS)]
    )
    sch = tm.tir.Schedule(doubling(shape))
    rows, columns = sch.get_loops(sch.get_block("b"))
    outer, lanes = sch.split(sch.fuse(rows, columns) if is_fused else columns, [None, 64])
    sch.parallel(outer if is_fused else rows)
    sch.vectorize(lanes)
    tm.build(sch.mod)(x, result := np.zeros(x.shape, "int8"))
    assert_only(result, AT, 2 * VALUES)


def test_a_length_that_a_32_bit_variable_cannot_hold_is_refused(x):
    a = te.placeholder([te.var("n", "int32")], "int8", "a")
    built = tm.build(te.create_prim_func([a, te.compute(a.shape, lambda i: a[i], "b")]))
    with pytest.raises(tm.TVMError, match=str(x.size)):
        built(x.reshape(-1), np.zeros(x.size, "int8"))
