"""A built function refuses arguments that do not match its signature, and says why."""

import re

import numpy as np
import pytest
from support.loop_ir import loop, store

import tensormill
from tensormill import TVMError, tir
from tensormill.tir.stmt import make_prim_func


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.fixture(scope="module")
def scale():
    n, factor = tir.SizeVar("n"), tir.Var("factor", "float32")
    a, b = tir.decl_buffer([n, 2], name="a"), tir.decl_buffer([n], name="b")
    body = loop(n, lambda i: store(b, i, a[i, 1] * factor))
    return tensormill.build(make_prim_func([a, b], body, [factor]))


def test_open_sizes_come_from_the_arguments(scale):
    for size in (0, 3):
        result = zeros(size)
        scale(zeros(size, 2) + 2, result, 1.5)
        assert result.tolist() == [3.0] * size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([zeros(3, 2)], "expected 3 arguments, but got 1"),
        ([zeros(3, 2), 4, 1.0], "'b' must be a tensor"),
        ([zeros(3, 2), zeros(3), zeros(1)], "'factor' must be a float"),
        ([zeros(3, 2, dtype="int8"), zeros(3), 1.0], "'a' must have dtype float32, not int8"),
        ([zeros(6), zeros(3), 1.0], "'a' must have rank 2, not 1"),
        ([zeros(3, 5), zeros(3), 1.0], "dimension 1 of 'a' must have size 2, not 5"),
        ([zeros(3, 2), zeros(4), 1.0], "size 3, not 4: it is 'n', the same as dimension 0 of 'a'"),
        ([zeros(3, 2), zeros(6)[::2], 1.0], "must be contiguous"),
        ([zeros(2**31, 0), zeros(3), 1.0], "2147483648, which does not fit in int32"),
    ],
)
def test_a_wrong_argument_is_named(scale, arguments, message):
    with pytest.raises(TVMError, match=re.escape(message)):
        scale(*arguments)


@pytest.mark.parametrize(
    ("var", "wrong", "message"),
    [
        (tir.Var("x", "int8"), 128, "does not fit in int8"),
        (tir.Var("x", "uint64"), -1, "must not be negative"),
        (tir.SizeVar("x", "int64"), -4, "must not be negative"),
        (tir.Var("x"), 1.5, "must be an integer"),
    ],
)
def test_a_scalar_must_be_a_value_of_its_variable(var, wrong, message):
    out, result = tir.decl_buffer([], var.dtype), zeros(dtype=str(var.dtype))
    built = tensormill.build(make_prim_func([out], store(out, (), var // 3), [var]))
    built(result, 127)
    assert result == 42
    with pytest.raises(TVMError, match=message):
        built(result, wrong)


def test_a_size_that_no_argument_gives_is_refused():
    a = tir.decl_buffer([tir.SizeVar("n") * 2])
    with pytest.raises(TVMError, match="no argument gives the value of 'n'"):
        tensormill.build(make_prim_func([a], store(a, 0, 1.0)))


@pytest.mark.parametrize("name", ['a"b\\c\n{0} %s é', "exp", "llvm.trap", "tensormill_fail"])
def test_names_stay_text(name):
    a, result = tir.decl_buffer([2], name=name), zeros(2)
    func = make_prim_func([a], loop(2, lambda i: store(a, i, 1.0), tir.ForKind.PARALLEL))
    built = tensormill.build(tensormill.IRModule({name: func}))[name]
    built(result)
    assert result.tolist() == [1, 1]
    with pytest.raises(TVMError, match=re.escape(f"{name!r} must have rank 1")):
        built(zeros())
