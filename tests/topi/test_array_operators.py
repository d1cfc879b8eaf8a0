import numpy as np
import pytest
from support.tensor_expressions import check, compiled, evaluated

import tensormill
from tensormill import TVMError, te, tir, topi
from tensormill.topi import testing

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 3, 4, 6), "float32")
ROW, M = X[0, 0], Y[0]
UNIT = np.tanh(X) * np.float32(0.9)
INTS, SMALL = RNG.integers(-9, 9, (3, 4), "int32"), RNG.integers(1, 4, 4, "int32")
TIES = np.array([[1, 3, 3, 0], [-np.inf] * 4, [2, np.nan, 5, np.nan]], "float32")
PICKS = np.array([[0, 2, 1], [2, 2, 0]], "int64")
WILD = np.array([-5, -1, 2, 7, 99], "int32")
FLAGS = INTS > -6
UNARY = """abs negative sign floor ceil trunc exp sin cos tan sinh cosh tanh asin acos atan
asinh atanh isnan isinf isfinite"""
BINARY = """add subtract multiply floor_divide maximum minimum left_shift right_shift
bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor equal
not_equal less less_equal greater greater_equal"""


def i32(array):
    return np.asarray(array, "int32")


def f32(array):
    return np.asarray(array, "float32")


@pytest.mark.parametrize("name", UNARY.split())
def test_a_function_of_one_tensor_is_numpys(name):
    check(getattr(topi, name), [UNIT], getattr(np, name)(UNIT))


@pytest.mark.parametrize("name", BINARY.split())
def test_a_function_of_two_tensors_broadcasts_as_numpys(name):
    check(getattr(topi, name), [INTS, SMALL], getattr(np, name)(INTS, SMALL))
    check(lambda x: getattr(topi, name)(x, 2), [INTS], getattr(np, name)(INTS, 2))


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "mean", "argmax", "argmin"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, True), (-1, False)])
def test_a_reduction_is_numpys(name, axis, keepdims):
    expected = getattr(np, name)(X, axis, keepdims=keepdims)
    expected = i32(expected) if name.startswith("arg") else expected
    check(lambda x: getattr(topi, name)(x, axis, keepdims), [X], expected)


CASES = {
    "operators": (lambda x, r: (2 - x) * r / 4 + -x, [X, ROW], (2 - X) * ROW / 4 - X),
    "scalars": (lambda x: np.float32(2) * x + tir.const(3.0) * x, [X], 5 * X),
    "whole_comparison": (lambda x: (x > 0).astype("int32"), [X], i32(X > 0)),
    "integer_division": (lambda a, b: [a / b, a // b, a % b, topi.mod(a, b)], [INTS, SMALL],
        [i32(INTS / SMALL), INTS // SMALL, INTS % SMALL, np.fmod(INTS, SMALL)]),
    "power": (lambda x: topi.power(2.0, x), [X], 2**X),
    "clip": (lambda x: topi.clip(x, -0.5, 1), [X], X.clip(-0.5, 1)),
    "where": (lambda x, r: topi.where(x > 0, x, r), [X, ROW], np.where(X > 0, X, ROW)),
    "elemwise_sum": (lambda x, y: topi.elemwise_sum([x, y, x]), [X, Y], X + Y + X),
    "reinterpret": (lambda x: topi.reinterpret(x, "int32"), [X], X.view("int32")),
    "full": (lambda x: [topi.full((2,), "int32", 7), topi.full_like(x, 2)], [M],
        [i32([7, 7]), M * 0 + 2]),
    "arange": (lambda: [topi.arange(4), topi.arange(9, 1, -3, "int32"), topi.arange(1, 2, 0.3)], [],
        [f32(range(4)), i32([9, 6, 3]), f32([1, 1.3, 1.6, 1.9])]),
    "eye": (lambda: topi.eye(3, 4, 1), [], f32(np.eye(3, 4, 1))),
    "all_and_any": (lambda x: [topi.all(x, 1), topi.any(x)], [FLAGS], [FLAGS.all(1), FLAGS.any()]),
    "ties": (lambda x: [topi.argmax(x, 1), topi.argmin(x, 1), topi.argmax(x, 1, False, True)],
        [TIES], [i32(TIES.argmax(1)), i32(TIES.argmin(1)), i32([2, 3, 3])]),
    "logsumexp": (lambda x: topi.logsumexp(x * 99, 1), [X], np.logaddexp.reduce(X * 99, 1)),
    "collapse_sum": (lambda x: topi.collapse_sum(x, (x.shape[1], 1)), [X], X.sum((0, 2))[:, None]),
    "cumsum": (lambda x: [topi.cumsum(x), topi.cumsum(x, 1, "int64", True)], [INTS],
        [i32(INTS.cumsum()), INTS.cumsum(1) - INTS]),
    "cumprod": (lambda x: topi.cumprod(x, 0), [X], X.cumprod(0)),
    "reshape": (lambda x: topi.reshape(x, x.shape[::-1]), [X], X.reshape(6, 4, 3)),
    "transpose": (lambda x: [topi.transpose(x), topi.transpose(x, (-1, 0, 1))], [X],
        [X.T, X.transpose(2, 0, 1)]),
    "expand_dims": (lambda x: topi.expand_dims(x, -1, 2), [M], M[:, :, None, None]),
    "squeeze": (lambda x: [topi.squeeze(x), topi.squeeze(x, -1)], [X[:1, :, :1]],
        [X[0, :, 0], X[:1, :, 0]]),
    "broadcast_to": (lambda r, x: topi.broadcast_to(r, x.shape), [ROW, X], ROW + 0 * X),
    "concatenate": (lambda x, y: topi.concatenate((x, y), -1), [X, Y], np.concatenate([X, Y], -1)),
    "stack": (lambda x, y: topi.stack([x, y], -1), [X, Y], np.stack([X, Y], -1)),
    "split": (lambda x: topi.split(x, 3, 2) + topi.split(x, [1, 3], 1), [X],
        np.split(X, 3, 2) + np.split(X, [1, 3], 1)),
    "flip": (lambda x: topi.flip(x, 1), [X], X[:, ::-1]),
    "tile": (lambda x: [topi.tile(x, (2, 1, 3)), topi.tile(x, (2,))], [M],
        [np.tile(M, (2, 1, 3)), np.tile(M, 2)]),
    "repeat": (lambda x: topi.repeat(x, 3, 1), [X], X.repeat(3, 1)),
    "meshgrid": (lambda a, b: topi.meshgrid([a, b], "xy"), [ROW, M[:, 0]],
        np.meshgrid(ROW, M[:, 0])),
    "trilu": (lambda x, k: [topi.trilu(x, k, True), topi.trilu(x, -1, False)], [X, i32(1)],
        [np.triu(X, 1), np.tril(X, -1)]),
    "shape": (lambda x: [topi.shape(x), topi.ndarray_size(x)], [X], [i32(X.shape), i32(X.size)]),
    "sequence_mask": (lambda x, n: topi.sequence_mask(x, n, -1), [X, SMALL],
        testing.sequence_mask(X, SMALL, -1, 0)),
    "take": (lambda x, i: [topi.take(x, i), topi.take(x, i, 1, mode="wrap")], [X, WILD],
        [X.take(WILD, mode="clip"), X.take(WILD, 1, mode="wrap")]),
    "take_nan": (lambda x, i: topi.take(x, i, 0, mode="nan"), [ROW, WILD],
        np.where(WILD == 2, ROW[2], np.nan)),
    "take_batched": (lambda x, i: topi.take(x, i, 1, 1), [X[:2], PICKS],
        np.stack([X[0][PICKS[0]], X[1][PICKS[1]]])),
    "gather": (lambda x, i: topi.gather(x, 0, i), [M, PICKS], testing.gather_python(M, 0, PICKS)),
    "adv_index": (lambda x, i, j: topi.adv_index(x, [i, j]), [X, PICKS, PICKS[0]],
        X[PICKS, PICKS[0]]),
    "one_hot": (lambda i: topi.one_hot(i, 5, -1, 3, 0, "float32"), [WILD],
        testing.one_hot(WILD, 5, -1, 3, 0, "float32")),
    "strided_slice": (lambda x: topi.strided_slice(x, [1, -1, -99], [99, 0, -1], [1, -2, 2]), [X],
        X[1:, -1:0:-2, :-1:2]),
    "matmul": (lambda a, b: [topi.matmul(a, b, True), topi.matmul(a, b, transp_b=True)], [M, X[0]],
        [M.T @ X[0], M @ X[0].T]),
    "tensordot": (lambda x, m: [topi.tensordot(x, m, 2), topi.tensordot(x, m, ([1], [0]))], [X, M],
        [np.tensordot(X, M, 2), np.tensordot(X, M, (1, 0))]),
    "tiled_layout": (lambda x: topi.layout_transform(x, "NCW", "NWC3c"), [X],
        np.pad(X, [(0, 0), (0, 2), (0, 0)]).reshape(3, 2, 3, 6).transpose(0, 3, 1, 2)),
}  # fmt: skip


@pytest.mark.thinned
@pytest.mark.parametrize("case", CASES)
def test_an_operator_agrees_with_numpy(case):
    check(*CASES[case])
    check(*CASES[case], evaluated, "int64")
    check(*CASES[case], compiled, "int32")


def test_coordinates_come_first_in_gather_nd():
    check(topi.gather_nd, [X, PICKS], testing.gather_nd_python(X, PICKS))


def test_a_tiled_layout_is_undone():
    check(lambda x: topi.layout_transform(x, "NC6c", "CN"), [X], X.reshape(3, 24).T)


def test_slices_are_pythons_whatever_the_bounds():
    for _ in range(150):
        begin, end = RNG.integers(-8, 9, (2, 1)).tolist()
        steps, mode = [int(RNG.choice([-3, -1, 1, 2]))], RNG.choice(["end", "size"])
        check(
            lambda x: topi.strided_slice(x, begin, end, steps, [-1], mode),  # noqa: B023
            [M],
            testing.strided_slice_python(M, begin, end, steps, mode, [-1]),
        )


@pytest.mark.parametrize(
    ("subscripts", "arrays"),
    [
        ("ii", [M[:, :4]]),
        ("ii->i", [M[:, :4]]),
        ("kj,ij", [M, X[0]]),
        ("...ij,...kj->...ik", [X, Y[:1]]),
        ("abc,bc,j->a", [X, ROW[None], ROW]),
    ],
)
def test_einsum_is_numpys(subscripts, arrays):
    expected = np.einsum(subscripts, *arrays)
    check(lambda *xs: topi.einsum(subscripts, *xs), arrays, expected)


def test_what_is_required_of_open_dimensions_is_checked_at_each_call():
    n, m = te.var("n"), te.var("m")
    a, b = te.placeholder((2, n)), te.placeholder((m, 3))
    out = topi.nn.relu(topi.matmul(a, b))
    sch = tir.Schedule(te.create_prim_func([a, b, out]))
    sch.parallel(sch.get_loops(sch.get_block("T_matmul"))[0])
    kernel, result = tensormill.build(sch.mod)["main"], np.zeros((2, 3), "float32")
    left, right = M[:2].copy(), X[:, 0].T.copy()
    kernel(left, right, result)
    np.testing.assert_allclose(result, np.maximum(left @ right, 0), atol=1e-5)
    with pytest.raises(TVMError, match=r"inner dimensions.*6 and 5"):
        kernel(left, right[:5], result)
    with pytest.raises(TVMError, match=r"inner dimensions.*6 and 5"):
        te.evaluate(out, {a: left, b: right[:5]})


def test_an_open_size_stays_as_it_was_written():
    n = te.var("n")
    assert topi.utils.get_const_tuple(topi.reshape(te.placeholder((n, 6)), (n, 2, 3)).shape) == (
        n,
        2,
        3,
    )


A, I = te.placeholder((3, 4), name="A"), te.placeholder((2,), "int32")  # noqa: E741


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: A + topi.transpose(A), "do not broadcast"),
        (lambda: topi.broadcast_to(A, (3, 1)), "size 4 to 1"),
        (lambda: topi.exp(2.0), "expected a tensor"),
        (lambda: topi.sum(A, 2), "out of range"),
        (lambda: topi.all(A), "tensor of bool"),
        (lambda: topi.argmax(te.placeholder((0,))), "0 elements"),
        (lambda: topi.squeeze(A, 0), "has size 3"),
        (lambda: topi.split(A, 2), "2 equal parts"),
        (lambda: topi.split(A, [2, 9]), "from 9 to 3"),
        (lambda: topi.take(A, I, mode="raise"), "not 'raise'"),
        (lambda: topi.take(A, A), "must be integers"),
        (lambda: topi.strided_slice(A, [0], [2], [0]), "must not be 0"),
        (lambda: topi.einsum("ij->k", A), "must name"),
        (lambda: topi.einsum("ijk", A), "does not fit"),
        (lambda: topi.layout_transform(A, "NC", "NH"), "different axes"),
        (lambda: topi.utils.get_const_int(te.var("n")), "not a constant"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(TVMError, match=message):
        mistake()
