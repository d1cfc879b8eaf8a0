import numpy as np
import pytest

from fuzz.schedules.runs import compiled, interpreted
from tensormill import TVMError, te, tir
from tensormill.ir import walk

X = np.random.default_rng(0).integers(-3, 4, (4, 5)).astype("float32")


def rows(reducer, start=0):
    def define(x):
        k = te.reduce_axis((start, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: reducer(x[i, k], k))

    return define


def gram(x):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute((x.shape[0],) * 2, lambda i, j: te.sum(x[i, k] * x[j, k], k))


def total(x):
    axes = [te.reduce_axis((0, extent)) for extent in x.shape]
    return te.compute((), lambda: te.sum(x[axes], axes))


def padded(x):
    m, n = x.shape
    return te.compute(
        (m, n + 3), lambda i, j: tir.if_then_else(tir.all(j >= 1, j <= n), x[i, j - 1], 9)
    )


def one_axis_twice(x):
    k = te.reduce_axis((0, x.shape[1]))
    top = te.compute(x.shape[:1], lambda i: te.max(x[i, k], k))
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k] - top[i], k))


CASES = {
    "elementwise": (lambda x: te.compute(x.shape, lambda *i: x[i] * 2 - 1), X * 2 - 1),
    "transpose": (lambda x: te.compute(x.shape[::-1], lambda i, j: x[j, i]), X.T),
    "floor_modulo": (
        lambda x: te.compute(x.shape, lambda i, j: x[i, (j - 2) % x.shape[1]]),
        np.roll(X, 2, 1),
    ),
    "scalar": (lambda x: te.compute(x.shape, lambda *i: x[i] + te.scalar(2.0)()), X + 2),
    "sum_from_two": (rows(te.sum, 2), X[:, 2:].sum(1)),
    "empty_max": (rows(te.max, 5), np.full(4, -np.inf, "float32")),
    "prod": (rows(te.prod), X.prod(1)),
    "min": (rows(te.min), X.min(1)),
    "gram": (gram, X @ X.T),
    "total": (total, np.asarray(X.sum())),
    "padded": (padded, np.pad(X, ((0, 0), (1, 2)), constant_values=9)),
    "one_axis_twice": (one_axis_twice, (X - X.max(1, keepdims=True)).sum(1)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("shape", [X.shape, (te.var("m"), te.size_var("n", "int64"))])
def test_every_way_to_run_a_definition_agrees_with_numpy(case, shape):
    define, expected = CASES[case]
    x = te.placeholder(shape)
    y = define(x)
    np.testing.assert_array_equal(te.evaluate(y, {x: X}), expected, strict=True)
    func = te.create_prim_func([x, y])
    tir.verify_well_formed(func)
    for run in (interpreted, compiled):
        _, result = run(func, [X, np.full(expected.shape, 99, "float32")])
        np.testing.assert_array_equal(result, expected)


def test_a_large_tensor_is_evaluated_in_pieces_that_join():
    data = np.random.default_rng(1).integers(-9, 9, (90, 70)).astype("int32")
    x = te.placeholder(data.shape, "int32")
    np.testing.assert_array_equal(te.evaluate(gram(x), {x: data}), data @ data.T)


def test_a_long_chain_does_not_recurse():
    y = x = te.placeholder(2)
    for _ in range(1500):
        y = te.compute(2, lambda i, y=y: y[i] + 1)
    np.testing.assert_array_equal(te.evaluate(y, {x: np.zeros(2, "float32")}), [1500, 1500])


def test_each_block_gets_a_name_of_its_own():
    x = te.placeholder(3)
    y = te.compute(3, lambda i: x[i], "root")
    z = te.compute(3, lambda i: y[i], "root")
    names = [block.name_hint for block in walk(te.create_prim_func([x, z]).body, tir.Block)]
    assert len(set(names)) == 3


A = te.placeholder((4,), name="A")
K = te.reduce_axis((0, 4))
SHIFTED = te.compute((4,), lambda i: A[i + 1], "shifted")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: A[0, 0], "1 dimensions, but 2"),
        (lambda: A[0.5], "must be integers"),
        (lambda: te.placeholder((-1,)), "size -1"),
        (lambda: te.placeholder((2.5,)), "cannot have a dimension"),
        (lambda: te.compute((4, 4), lambda i: A[i]), "2 indices"),
        (lambda: te.compute((), lambda: te.sum(A[K], K) + 1), "whole body"),
        (lambda: te.compute((4,), lambda i: te.sum(A[i], axis=i)), "reduce_axis made"),
        (lambda: te.sum(A[K], [K, K]), "twice"),
        (lambda: te.create_prim_func([SHIFTED]), "'A' is used, but is not an argument"),
        (lambda: te.create_prim_func(SHIFTED), "not a list"),
        (lambda: te.create_prim_func([A, A, SHIFTED]), "twice"),
        (lambda: te.create_prim_func([A, [SHIFTED]]), "is a list"),
        (lambda: te.evaluate(SHIFTED, {}), "'A' was given no value"),
        (lambda: te.evaluate(SHIFTED, {A: np.zeros(5, "float32")}), r"of shape \(4,\)"),
        (lambda: te.evaluate(SHIFTED, {A: np.zeros(4)}), "must be float32"),
        (lambda: te.evaluate(SHIFTED, {A: np.zeros(4, "float32")}), "index 4 is out of bounds"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(TVMError, match=message):
        mistake()
