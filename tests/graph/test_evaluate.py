"""The reference evaluation, against plain Python."""

import sys

import numpy as np
import pytest

import tensormill as tm
from tensormill import relax
from tensormill.base.errors import TVMError
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T

X = np.float32([3, 1, 3, 0])


@I.ir_module
class Language:
    @R.function
    def triangle(k: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
        if R.equal(k, R.const(0, "int64")):
            total = k
        else:
            total = k + Language.triangle(k - R.const(1, "int64"))
        return total

    @R.function
    def sizes(x: R.Tensor(("n",), "float32"), s: R.Shape(["m"]), k: R.Prim(value="p")):
        n, m, p = T.int64(), T.int64(), T.int64()
        return R.shape([n * 4, m + n]), R.prim_value(p - n)

    @R.function
    def doubled(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n * 2",), "float32")):
        return R.concat([x, x]) + y

    @R.function
    def vague(x: R.Tensor(dtype="float32"), y: R.Object):
        z = R.match_cast(y, R.Tensor(ndim=1, dtype="float32"))
        return R.unique(x + z), R.nonzero(z)

    @T.prim_func(private=True)
    def add_one(A: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = A[i] + T.float32(1)

    @R.function
    def in_place(x: R.Tensor((4,), "float32")):
        a = R.call_tir_inplace(Language.add_one, x, 0, R.Tensor((4,), "float32"))
        b = R.call_tir_inplace(Language.add_one, R.const(X), 0, R.Tensor((4,), "float32"))
        return a, b

    @R.function
    def scaler(x: R.Tensor(("n",), "float32")):
        n = T.int64()

        @R.function
        def scale(y: R.Tensor((n,), "float32")):
            return x * y

        return scale

    @R.function(pure=False)
    def effects(x: R.Tensor((), "int64")):
        R.print(x, format="got {}")
        R.assert_op(x > R.const(0, "int64"), x, format="{} is not positive")
        return R.call_packed("evaluate_test.repeat", x, R.str("ab"), R.shape([2]))


def run(name, *args, mod=Language):
    return relax.evaluate(mod[name], *args, module=mod)


@pytest.mark.slow
def test_a_graph_recurses_more_deeply_than_python():
    depth = sys.getrecursionlimit()
    assert run("triangle", np.int64(depth)) == depth * (depth + 1) // 2


def test_shapes_and_scalars_are_values():
    shape, scalar = run("sizes", X, [3], 10)
    assert (tuple(shape), scalar) == ((16, 7), 6)


def test_shapes_may_be_unknown_or_depend_on_the_data():
    values, places = run("vague", X.reshape(4, 1), tm.runtime.tensor(X))
    np.testing.assert_array_equal(values, np.unique(X[:, None] + X))
    np.testing.assert_array_equal(places, np.nonzero(X))


def test_an_in_place_call_changes_an_argument_and_never_a_constant():
    for _ in range(2):
        results = run("in_place", given := X.copy())
        np.testing.assert_array_equal([given, *results], [X + 1] * 3)


@pytest.mark.parametrize("mod", [Language, relax.transform.LambdaLift()(Language)])
def test_a_closure_keeps_its_values_and_its_dimensions(mod):
    scale = run("scaler", X, mod=mod)
    np.testing.assert_array_equal(scale(X), X * X)
    with pytest.raises(TVMError, match="must be"):
        scale(X[:2])


def test_effects_happen_in_order(capsys):
    tm.register_global_func("evaluate_test.repeat", lambda x, text, s: text * int(x.numpy() * s[0]))
    assert run("effects", np.int64(1)) == "abab"
    tm.remove_global_func("evaluate_test.repeat")
    with pytest.raises(AssertionError, match="-1 is not positive"):
        run("effects", np.int64(-1))
    assert capsys.readouterr().out == "got 1\ngot -1\n"


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("doubled", [X, X], "'y' must be .* is 8"),
        ("doubled", [X.astype("float64"), X], "'x' must be"),
        ("doubled", [X], "takes 2 arguments"),
        ("vague", [X, X.reshape(2, 2)], "'z' must be"),
        ("vague", [X, X[:3]], "add of"),
        ("add_one", [X], "expected a Relax function"),
    ],
)
def test_refusals(name, args, message):
    with pytest.raises(TVMError, match=message):
        run(name, *args)


def test_an_operator_written_as_loops_folds_a_constant_with_any_strides():
    data = np.float32([[3, 1, 2], [0, 5, 4]]).T
    builder = relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output(relax.op.cumsum(relax.op.sort(relax.Constant(data), axis=0), 0))
    folded = relax.transform.FoldConstant()(builder.get())
    np.testing.assert_array_equal(relax.evaluate(folded), np.sort(data, 0).cumsum(0))
