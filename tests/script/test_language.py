"""What a script means, checked by running it; and where its Python values come from."""

import linecache
import runpy
import textwrap

import numpy as np
import pytest

import tensormill as tm
from tensormill import tir
from tensormill.ir import assert_structural_equal
from tensormill.script import from_source
from tensormill.script import ir as I
from tensormill.script import tir as T

SIZE = 100  # a local of the same name must win


def result(func, *inputs, size=4, dtype="int32"):
    output = np.zeros(size, dtype)
    tir.interpret(func, *inputs, output)
    return output.tolist()


def test_a_matmul_with_open_sizes_compiles():
    @T.prim_func
    def matmul(a: T.handle, b: T.handle, c: T.handle) -> None:
        """A docstring is no statement."""
        m, n = T.int64(), T.int64()
        A, B = T.match_buffer(a, (m, 3)), T.match_buffer(b, (3, n))
        C = T.match_buffer(c, (m, n))
        for i, j, k in T.grid(m, n, 3):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0
                C[vi, vj] += A[vi, vk] * B[vk, vj]

    a, b = np.arange(6, dtype="float32").reshape(2, 3), np.ones((3, 5), "float32")
    c = np.full((2, 5), 7, "float32")
    tm.build(matmul)["matmul"](a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    assert matmul.body.block.name_hint == "root"


def test_python_values_decide_while_parsing():
    def make(weights, SIZE, doubles):
        @T.prim_func
        def f(A: T.Buffer((SIZE,), "int32")):
            for i in range(4):
                terms = [w * i for w in weights if w]
                total = T.meta_var(sum(terms))
                if doubles:
                    scale = 2
                else:
                    scale = 1
                    T.evaluate(weights[0])
                A[i] = total * scale + (lambda x, y=1: x + y)(len(terms))

        return f

    assert result(make([1, 0, 2], 4, True)) == [3, 9, 15, 21]
    assert result(make([5], 4, False)) == [2, 7, 12, 17]


def test_conditions_follow_python():
    @T.prim_func
    def f(A: T.Buffer((8,), "int32")):
        for i in range(8):
            if 1 < i <= 3 or i in (5, 7):
                A[i] = 1 if not (i > 2 and i < 4) else -i // 2
            elif i not in [0, 1] and SIZE:
                A[i] = -i % 5

    assert result(f, size=8) == [0, 0, 1, -2, 1, 1, 4, 1]


def test_a_binding_keeps_the_value_that_it_read_and_a_swap_swaps():
    @T.prim_func
    def f(A: T.Buffer((4,), "int32")):
        A[0], A[1] = 1, 2
        old = A[0]
        A[0], A[1] = A[1], A[0]
        old += 10
        A[2] = old

    assert result(f) == [2, 1, 11, 0]


def test_a_python_float_is_rounded_once_to_its_buffer():
    @T.prim_func
    def f(A: T.Buffer((2,), "float64")):
        A[0] = 0.1
        third: T.float64 = 1 / 3
        A[1] = third

    assert result(f, size=2, dtype="float64") == [0.1, 1 / 3]


def test_parameters_that_share_a_type_are_distinct():
    Row = T.Buffer((4,), "int32")

    @T.prim_func
    def f(A: Row, B: Row):
        for i in range(4):
            B[i] = A[3 - i]

    assert result(f, np.arange(4, dtype="int32")) == [3, 2, 1, 0]


def test_a_shape_may_use_a_later_parameter():
    f = from_source("""
        @T.prim_func
        def f(A: T.Buffer((n,), "int32"), n: T.int32):
            A[n - 1] = n
    """)
    assert f.buffers[0].shape[0] is f.params[1]


def test_a_buffer_made_in_a_loop_belongs_to_the_iteration():
    @T.prim_func
    def f(A: T.Buffer((4,), "int32")):
        for i in T.parallel(4):
            own = T.alloc_buffer((), "int32")
            own[()] = i
            A[i] = own[()]

    assert isinstance(f.body.body, tir.Allocate)
    assert result(f) == [0, 1, 2, 3]


def test_a_block_does_not_count_its_own_storage_as_written():
    @T.prim_func
    def f(A: T.Buffer((4,), "int32")):
        with T.block("b"):
            own = T.decl_buffer((1,), "int32")
            own[0] = 1
            A[0] = own[0]

    assert [region.buffer.name for region in f.body.block.writes] == ["A"]


def test_a_hygienic_macro_sees_its_own_names_and_another_its_callers():
    i = 3

    @T.macro
    def put(A, value=1):
        hidden = value + 1
        A[i] = hidden

    @T.macro(hygienic=False)
    def put_here(A):
        A[i] += hidden  # noqa: F821

    @T.macro
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    @T.prim_func
    def f(A: T.Buffer((4,), "int32")):
        for i in range(2):
            hidden = power(i + 2, 3)
            put(A, value=hidden)
            put_here(A)

    assert result(f) == [8, 27, 0, 28]


def test_a_text_may_import_define_values_and_use_macros():
    f = from_source(
        """
        from tvm.script import tir as K
        length = 2 * half

        @K.macro
        def fill(A, *values):
            A[0], A[3] = values

        @K.prim_func
        def f(A: K.Buffer[(length,), "int32"]):
            fill(A, 5, 6)
        """,
        extra_vars={"half": 2},
    )
    assert result(f) == [5, 0, 0, 6]


def test_functions_of_a_module_call_each_other():
    step = 3

    @I.ir_module
    class Module:
        @T.prim_func
        def main(A: T.Buffer((4,), "int32")):
            cls = Module
            cls.add(A.data, step)
            Module.add(A.data, A[0])

        @T.prim_func(private=True)
        def add(A: T.Buffer((4,), "int32"), amount: T.int32):
            for i in range(4):
                A[i] += amount + i

    assert Module["main"].attrs["global_symbol"] == "main"
    assert "global_symbol" not in Module["add"].attrs
    values = np.zeros(4, "int32")
    tm.build(Module)["main"](values)
    assert values.tolist() == [6, 8, 10, 12]


PROGRAM = """
from __future__ import annotations
from tensormill.script import ir as I, tir as T

def make(size):
    @T.prim_func
    def 加一(数据: T.Buffer((size,), "int32")):
        for é in range(4):
# a comment at the margin
            数据[é] = é + 1

    @I.ir_module
    class Module:
        @T.prim_func
        def 加一(数据: T.Buffer((size,), "int32")):
            for é in range(4):
                数据[é] = é + 1

    return 加一, Module

func, mod = make(4)
"""


def in_a_file(text, tmp_path, monkeypatch):
    (tmp_path / "kernel.py").write_text(text, encoding="utf-8")
    return runpy.run_path(str(tmp_path / "kernel.py"))


def in_a_notebook(text, tmp_path, monkeypatch):
    """IPython keeps a cell only in `linecache`."""
    entry = (len(text), None, text.splitlines(keepends=True), "<cell-1>")
    monkeypatch.setitem(linecache.cache, "<cell-1>", entry)
    exec(compile(text, "<cell-1>", "exec"), names := {"__name__": "__main__"})
    return names


@pytest.mark.parametrize("run", [in_a_file, in_a_notebook])
@pytest.mark.parametrize("indent", ["    ", "\t"], ids=["spaces", "tabs"])
def test_lazy_annotations_and_any_names_work_anywhere(run, indent, tmp_path, monkeypatch):
    names = run(PROGRAM.replace("    ", indent), tmp_path, monkeypatch)
    assert result(names["func"]) == [1, 2, 3, 4]
    assert_structural_equal(names["mod"]["加一"], names["func"])
    assert_structural_equal(from_source(names["mod"].script()), names["mod"])


def test_a_function_without_source_says_what_to_do():
    text = textwrap.dedent("""
        @T.prim_func
        def f():
            pass
    """)
    with pytest.raises(tm.error.DiagnosticError, match="from_source"):
        exec(text, {"T": T})
