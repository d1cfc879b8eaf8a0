"""What is inferred when the rank or the sizes of an operand are not stated."""

import inspect

import numpy as np
import pytest
from support.relax_ops import assert_same, compiled, inferred, module_of, normal

from tensormill import relax
from tensormill.base.errors import TVMError
from tensormill.relax import op

X = normal(3, 4)
ANY_RANK, MATRIX = (relax.TensorStructInfo(dtype="float32", ndim=rank) for rank in (-1, 2))
ROW, ONE = relax.const([1]), relax.const(1.0, "float32")

# For each operator, a call and the same in NumPy.
CALLS = {
    "add": (lambda x: x + x, X + X),
    "less": (lambda x: x < ONE, X < 1),
    "where": (lambda x: op.where(x < ONE, x, ONE), np.minimum(X, 1)),
    "astype": (lambda x: x.astype("int8"), np.int8(X)),
    "ones_like": (op.ones_like, X * 0 + 1),
    "tril": (op.tril, np.tril(X)),
    "reshape": (lambda x: op.reshape(x, (2, 6)), X.reshape(2, 6)),
    "flatten": (op.flatten, X.ravel()),
    "permute_dims": (op.permute_dims, X.T),
    "concat": (lambda x: op.concat([x, x]), np.vstack([X, X])),
    "split": (lambda x: op.split(x, 2, 1), tuple(np.split(X, 2, 1))),
    "take": (lambda x: op.take(x, ROW, 0), X[[1]]),
    "strided_slice": (lambda x: op.strided_slice(x, [1], [1], [3]), X[:, 1:3]),
    "index_put": (lambda x: op.index_put(x, [ROW], ONE), np.stack([X[0], X[1] * 0 + 1, X[2]])),
    "view": (lambda x: op.memory.view(x, dtype="int32"), X.view("int32")),
    "sum": (op.sum, X.sum()),
    "max": (lambda x: op.max(x, 1), X.max(1)),
    "median": (lambda x: op.median(x, 0), (np.median(X, 0), X.argsort(0)[1])),
    "cumsum": (op.cumsum, X.cumsum()),
    "argmax": (lambda x: op.argmax(x, 0), X.argmax(0)),
    "argsort": (op.argsort, np.int32(X.argsort())),
    "topk": (op.topk, (X.max(1, keepdims=True), np.int32(X.argmax(1, keepdims=True)))),
    "matmul": (lambda x: op.matmul(x, op.permute_dims(x)), X @ X.T),
}


def leaves(info, value):
    return zip(info.fields, value, strict=True) if isinstance(value, tuple) else [(info, value)]


@pytest.mark.parametrize("name", CALLS)
def test_an_unknown_rank_still_gives_the_dtype(name):
    build, expected = CALLS[name]
    for info, value in leaves(inferred(build, ANY_RANK), expected):
        assert info.dtype == value.dtype.name and info.ndim in (-1, value.ndim)


@pytest.mark.thinned
@pytest.mark.parametrize("name", CALLS)
def test_a_rank_is_enough_to_compile(name):
    build, expected = CALLS[name]
    mod = module_of(build, [MATRIX])
    for info, value in leaves(mod["main"].ret_struct_info, expected):
        assert (info.dtype, info.ndim) == (value.dtype.name, value.ndim)
    assert_same(compiled(mod)("main", X), expected)


def test_a_scalar_parameter_serves_as_an_index_or_a_value():
    def build(x, k):
        return [op.take(x, k, 0), op.full((2,), k), op.tril(x, k)]

    run = compiled(module_of(build, [X, relax.PrimStructInfo("int64")]))
    assert_same(run("main", X, -1), (X[-1], np.int64([-1, -1]), np.tril(X, -1)))


def test_a_kernel_needs_the_rank():
    with pytest.raises(TVMError, match=r"exp needs the rank"):
        compiled(module_of(op.exp, [ANY_RANK]))


def test_an_operator_has_its_own_name_and_signature():
    assert (op.sum.__name__, str(inspect.signature(op.sum))) == (
        "sum",
        "(x, axis=None, keepdims=False)",
    )
    assert inspect.signature(op.unique).parameters["sorted"].default is True
