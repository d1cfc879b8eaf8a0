"""The target "c", against the interpreter."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from support.formulas import formulas_for
from support.loop_ir import (
    DTYPES,
    assert_same,
    edge_pairs,
    edge_values,
    elementwise,
    interpreted,
    loop,
    run,
    store,
)
from support.onnx_graphs import Graph, check

import tensormill as tm
from fuzz.schedules import FUZZER
from tensormill import tir
from tensormill.contrib import cc
from tensormill.tir import builtin, op
from tensormill.tir.evaluate import Evaluator
from tensormill.tir.stmt import make_prim_func, sequence

toolchain = pytest.mark.toolchain


@pytest.fixture
def sanitized(tmp_path, capfd):
    """Builds the saved C with checks for undefined behaviour, none of which may fire."""

    def build(func):
        tm.build(func, "c").save(tmp_path / "kernel.c")
        checks = ["-std=c11", "-fsanitize=undefined,float-cast-overflow", "-fno-strict-aliasing"]
        cc.create_shared(tmp_path / "kernel.so", tmp_path / "kernel.c", checks)
        return tm.runtime.load_module(tmp_path / "kernel.so")

    yield build
    assert "runtime error" not in capfd.readouterr().err


def assert_agrees(build, formulas, inputs, rtol=0.0):
    func, arguments = elementwise(formulas, inputs)
    operands = {tir.Var("x", array.dtype.name): array for array in inputs}
    for formula, actual in zip(formulas, run(build(func), arguments)[len(inputs) :], strict=True):
        expr = formula(*operands)
        with np.errstate(all="ignore"):
            expected = np.broadcast_to(Evaluator(operands)(expr), actual.shape)
        assert_same([actual], [expected], rtol, str(expr))


def assert_keeps_result(func, arguments):
    assert_same(run(tm.build(func, "c"), arguments), interpreted(func, arguments))


@toolchain
@pytest.mark.parametrize("dtype", [*DTYPES, "float16"])
def test_every_operation_is_defined_and_agrees_with_the_interpreter(dtype, sanitized):
    formulas = formulas_for(dtype)
    if "int" in dtype:
        least, greatest = (op.const(int(n), dtype) for n in edge_values(dtype)[[0, -1]])
        formulas += [op.bitwise_and, op.bitwise_xor, lambda a, b: ~a, lambda a, b: op.popcount(a)]
        formulas += [lambda a, b: op.clz(a), lambda a, b: tir.Sub(least, a)]
        formulas += [lambda a, b: tir.Mul(op.select(a < b, greatest, least), greatest)]
        formulas += [lambda a, b: tir.Mod(a, op.const(100, dtype)) * 3 - (a - (b - a))]
    with np.errstate(over="ignore"):
        inputs = edge_pairs(dtype)
    assert_agrees(sanitized, formulas, inputs)


@toolchain
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_math_function_agrees_with_the_interpreter(dtype, sanitized):
    functions = [each for each in vars(builtin).values() if isinstance(each, tm.ir.Op)]
    formulas = [lambda a, b: op.call(dtype, builtin.LDEXP, a, op.const(3, "int32"))]
    for function in functions:
        if function.get_attr("libm") and function is not builtin.LDEXP:
            count = getattr(function.get_attr("numpy"), "nin", 1)
            formulas.append(lambda *x, f=function, n=count: op.call(dtype, f, *x[:n]))
    assert len(formulas) > 30
    assert_agrees(sanitized, formulas, edge_pairs(dtype), 1e-6 if dtype == "float32" else 1e-14)


@toolchain
def test_constants_keep_their_values(sanitized):
    numbers = [0.1, -0.0, 1e-40, 3e38, 123456789.0, np.inf, -np.inf, np.nan]
    formulas = [lambda x, n=n, d=d: op.const(n, d) for n in numbers for d in ("float32", "float64")]
    assert_agrees(sanitized, formulas, [np.zeros(1, "float32")])


@toolchain
def test_a_product_is_rounded_before_it_is_added():
    x = np.float32([1 + 2.0**-12])
    assert_agrees(lambda func: tm.build(func, "c"), [lambda a, b: a * a - b], [x, x * x])


@toolchain
def test_the_lanes_of_a_store_all_read_before_any_writes():
    a, picks = tir.decl_buffer([8], "int32"), tir.decl_buffer([4], "int32")
    low, shifted = (tir.Ramp(op.const(first), op.const(1), 4) for first in (0, 1))
    mask = picks[low] != op.const(2, "int32x4")
    reverse = tir.Shuffle((a[low],), tuple(map(op.const, (3, 2, 1, 0))))
    body = [
        tir.BufferStore(a, a[low] * a[shifted], (shifted,)),
        tir.BufferStore(a, reverse, (low,), mask),
        tir.BufferStore(picks, low + 10, (picks[low],)),
    ]
    arguments = [np.arange(2, 10, dtype="int32"), np.int32([1, 2, 3, 0])]
    assert_keeps_result(make_prim_func([a, picks], sequence(body)), arguments)


@toolchain
def test_a_while_loop_tests_its_condition_afresh():
    a = tir.decl_buffer([2], "int64")
    square = a[0] * a[0]
    steps = sequence([store(a, 0, a[0] + 1), store(a, 1, a[1] + a[0])])
    body = tir.While(square + square < 1000, steps)
    assert_keeps_result(make_prim_func([a], body), [np.zeros(2, "int64")])


NAMES = ["new", "int", "context", "sinf", "INT32_MAX", "int32_t", "tm_add_int32", "__asm__", "t"]
NAMES += ["linux", "", "1st", "a b", "a_b", "名前", '*/ "??/\n#error', "true", "tensormill_fail"]


@toolchain
def test_any_name_is_safe():
    buffers = [tir.decl_buffer([3], "float32", name=name) for name in NAMES]
    body = loop(3, lambda i: [store(b, i, op.sin(b[i] * 0) + n) for n, b in enumerate(buffers)])
    func = make_prim_func(buffers, body)
    built = tm.build(tm.IRModule({name or "main": func for name in [*NAMES[-6:], "free"]}), "c")
    arrays = [np.ones(3, "float32") for _ in NAMES]
    for name in NAMES[-6:]:
        assert [array[0] for array in run(built[name], arrays)] == list(range(len(NAMES)))
    arrays[-3] = np.ones(3, "int32")
    with pytest.raises(tm.TVMError) as refusal:
        built["free"](*arrays)
    assert f"{NAMES[-3]!r} must have dtype float32, not int32" in str(refusal.value)


@toolchain
def test_a_failed_check_stops_the_kernel_and_shows_its_values():
    a = tir.decl_buffer([4], "int32")

    def step(i):
        return [tir.AssertStmt(a[i] > 0, "{1} at {0}", shown=(i, a[i])), store(a, i, 0)]

    array = np.int32([1, 2, -7, 4])
    with pytest.raises(tm.TVMError, match="-7 at 2"):
        tm.build(make_prim_func([a], loop(4, step)), "c")(array)
    assert array.tolist() == [0, 0, -7, 4]


@toolchain
@pytest.mark.parametrize("seed", range(12))
def test_random_schedules_keep_the_result(seed):
    FUZZER.check(replace(FUZZER.generate(seed), target="c"))


@toolchain
def test_a_model_compiles_and_runs():
    g = Graph()
    y = g.Softmax(g.Add(g.MatMul(g.input("x", ["rows", 9]), g.normal(9, 20)), g.normal(20)))
    check(g.model(y), {"x": g.normal(7, 9)}, target="c")


@toolchain
def test_functions_call_each_other_and_c_and_python():
    tm.register_func("tests.c.twice", lambda n: 2 * n, override=True)
    mod = tm.script.from_source(CALLS)
    array = np.zeros(2, "int32")
    assert tm.build(mod, "c")["main"](array, 5) == 120
    assert array.tolist() == [10, 7]
    with pytest.raises(tm.TVMError, match="nested over 200 deep"):
        tm.build(mod, "c")["main"](array, 1000)


CALLS = """
@I.ir_module
class Calls:
    @T.prim_func(private=True)
    def factorial(n: T.int32) -> T.int32:
        if n <= 1:
            return 1
        return n * Calls.factorial(n - 1)

    @T.prim_func
    def main(A: T.Buffer((2,), "int32"), n: T.int32) -> T.int32:
        A[0] = T.call_packed("tests.c.twice", n)
        A[1] = T.call_extern("int32", "abs", -2 - n)
        return Calls.factorial(n)
"""


def scaling():
    a = tir.decl_buffer([4, 8], "float32", name="A")
    body = loop(
        4, lambda i: loop(8, lambda j: store(a, (i, j), a[i, j] * 2), tir.ForKind.VECTORIZED)
    )
    return make_prim_func([a], body)


def test_the_source_reads_like_the_kernel_and_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    built = tm.build(scaling(), "c")
    assert "for (int32_t i_1 = 0; i_1 < 8; ++i_1) {" in built.get_source()
    assert "= A[(int64_t)i * 8 + (int64_t)i_1] * 2.0f;" in built.inspect_source("c")
    with pytest.raises(tm.TVMError, match=r"needs a C compiler(.|\n)*install gcc"):
        built(np.zeros((4, 8), "float32"))


def test_a_compiler_that_cannot_be_run_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "absent-cc"))
    with pytest.raises(tm.TVMError, match=r"cannot run .*absent-cc"):
        tm.build(scaling(), "c")(np.zeros((4, 8), "float32"))
