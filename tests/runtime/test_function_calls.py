"""Calls from generated code to C, and to other functions of its module."""

import numpy as np
import pytest

import tensormill as tm
from tensormill import TVMError
from tensormill.script import from_source
from tensormill.script import ir as I
from tensormill.script import tir as T


@I.ir_module
class Kernels:
    @T.prim_func(private=True)
    def reverse(a: T.handle, b: T.handle, n: T.int32):
        A, B = T.match_buffer(a, (n,), "int32"), T.match_buffer(b, (n,), "int32")
        Held = T.alloc_buffer((n,), "int32")
        for i in T.parallel(n):
            Held[i] = A[i]
        for i in range(n):
            assert Held[i] >= 0, "a negative element"
            B[i] = Held[n - 1 - i]

    @T.prim_func
    def add_reversed_rows(a: T.handle, b: T.handle):
        m, n = T.int32(), T.int32()
        A, B = T.match_buffer(a, (m, n), "int32"), T.match_buffer(b, (m, n), "int32")
        Held = T.alloc_buffer((m, n), "int32")
        for i, j in T.grid(m, n):
            Held[i, j] = A[i, j] * 100
        for i in T.parallel(m):
            Kernels.reverse(T.address_of(A[i, 0]), T.address_of(B[i, 0]), n)
        for i, j in T.grid(m, n):
            B[i, j] += Held[i, j]

    @T.prim_func
    def total(a: T.handle) -> T.float32:
        m, n = T.int64(), T.int64()
        A = T.match_buffer(a, (m, n), "float32")
        Sum = T.alloc_buffer((1,), "float32")
        Sum[0] = 0.0
        for i, j in T.grid(m, n):
            Sum[0] += A[i, j]
        T.ret(Sum[0])

    @T.prim_func
    def mean(A: T.Buffer((2, 4), "float32")) -> T.float32:
        T.ret(Kernels.total(A.data) / 8.0)

    @T.prim_func
    def triangle(n: T.int32) -> T.int32:
        if n == 0:
            T.ret(0)
        T.ret(n + Kernels.triangle(n - 1))

    @T.prim_func(private=True)
    def clear(A: T.Buffer((4,), "int32")):
        for i in range(4):
            A[i] = 0

    @T.prim_func
    def clear_any(a: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n,), "int32")
        T.call_extern("int32", "clear", A.data)

    @T.prim_func
    def clear_at(address: T.handle):
        Kernels.clear(address)

    @T.prim_func
    def cbrt(A: T.Buffer((4,), "float64")):
        for i in T.vectorized(4):
            A[i] = T.call_pure_extern("float64", "cbrt", A[i])

    @T.prim_func
    def describe(Text: T.Buffer((16,), "uint8"), x: T.float32, y: T.int8) -> T.int32:
        T.ret(T.call_extern("int32", "snprintf", Text.data, T.int64(16), "%.2f %d", x, y))


@pytest.fixture(scope="module")
def lib(deploy):
    return deploy(Kernels)


def test_each_call_has_its_own_scratch(lib):
    values = np.random.default_rng(0).integers(0, 99, (40, 3000), dtype="int32")
    values.flags.writeable = False  # the callee only reads it
    out = np.zeros_like(values)
    lib["add_reversed_rows"](values, out)
    np.testing.assert_array_equal(out, values[:, ::-1] + 100 * values)


def test_a_failure_in_a_callee_reaches_the_caller(lib):
    with pytest.raises(TVMError, match="a negative element"):
        lib["add_reversed_rows"](np.full((8, 2), -1, "int32"), np.zeros((8, 2), "int32"))


def test_a_callee_takes_its_sizes_from_the_buffer_and_returns_a_value(lib):
    values = np.arange(8, dtype="float32").reshape(2, 4)
    assert (lib["total"](values), lib["mean"](values)) == (28, 3.5)


def test_recursion_works_and_is_bounded(lib):
    assert lib["triangle"](100) == 5050
    with pytest.raises(TVMError, match="nested over 200 deep"):
        lib["triangle"](-1)


def test_a_private_function_is_callable_only_from_inside(lib):
    values = np.ones(5, "int32")
    lib["clear_any"](values)
    assert values.tolist() == [0, 0, 0, 0, 1]
    assert not lib.implements_function("clear")
    with pytest.raises(TVMError, match="'A' of 'clear' needs 16 bytes, but gets 12"):
        lib["clear_any"](values[:3])
    values.flags.writeable = False
    with pytest.raises(TVMError, match="read-only"):
        lib["clear_any"](values)


def test_a_tensor_is_refused_for_a_pointer_that_is_passed_on(lib):
    with pytest.raises(TVMError, match="'address' is a raw pointer"):
        lib["clear_at"](np.ones(4, "int32"))


def test_c_functions_are_called_by_their_convention(lib):
    values, text = np.array([8.0, -27, 1, 0]), np.zeros(16, "uint8")
    lib["cbrt"](values)
    np.testing.assert_allclose(values, [2, -3, 1, 0])
    assert text[: lib["describe"](text, 1.5, -3)].tobytes() == b"1.50 -3"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('T.call_extern("int32", "no_such_symbol")', "no_such_symbol"),
        ('T.call_extern("int32", "llvm.trap")', "not the name of a C function"),
        ('T.call_extern("int32", "tensormill_fail")', "not the name of a C function"),
        ("Module.callee(A.data)", "takes 2 arguments"),
        ('T.call_tir("callee", A.data, A.data)', "must be of type int32, not handle"),
        ("Module.callee(B.data, 1)", "holds int32, but 'B' holds float32"),
        ("A[0] = Module.callee(A.data, 1)", "returns nothing"),
    ],
)
def test_a_call_that_cannot_work_is_refused_before_it_runs(statement, message):
    source = f"""
@I.ir_module
class Module:
    @T.prim_func
    def callee(A: T.Buffer((4,), "int32"), x: T.int32):
        A[0] = x

    @T.prim_func
    def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "float32")):
        {statement}
"""
    with pytest.raises(TVMError, match=message):
        tm.build(from_source(source))["main"]
