"""The public builder makes what the parser makes, and another dialect needs only its tables."""

import ast

import pytest

from tensormill import TVMError, tir
from tensormill.ir import assert_structural_equal
from tensormill.script import from_source
from tensormill.script.ir_builder import IRBuilder
from tensormill.script.ir_builder import ir as I
from tensormill.script.ir_builder import tir as T
from tensormill.script.parser.core import Dialect
from tensormill.script.parser.entry import FunctionDecorator


def test_frames_build_what_the_parser_builds():
    with IRBuilder() as builder, I.ir_module(), T.prim_func():
        T.func_name("clip")
        data = T.arg("A", T.buffer((4, 4), "int32"))
        with T.grid(4, 4) as loops, T.block("clip"):
            axes = IRBuilder.name_many(["vi", "vj"], T.axis.remap("SS", loops))
            with T.LetStmt(data[axes]) as value, T.If(value < 0):
                with T.Then():
                    T.buffer_store(data, 0, axes)
                with T.Else():
                    T.evaluate(value)
    expected = from_source("""
        @I.ir_module
        class Module:
            @T.prim_func
            def clip(A: T.Buffer((4, 4), "int32")):
                for i, j in T.grid(4, 4):
                    with T.block("clip"):
                        vi, vj = T.axis.remap("SS", [i, j])
                        value = A[vi, vj]
                        if value < 0:
                            A[vi, vj] = 0
                        else:
                            T.evaluate(value)
    """)
    assert_structural_equal(builder.get(), expected)


def test_a_builder_can_make_one_statement():
    with IRBuilder() as builder, T.parallel(2, 6) as i:
        T.evaluate(i)
    assert_structural_equal(builder.get(), tir.For(i, 2, 4, tir.ForKind.PARALLEL, tir.Evaluate(i)))


def test_frames_out_of_place_are_refused():
    with pytest.raises(TVMError, match="nothing is being built"):
        T.serial(4)
    with pytest.raises(TVMError, match=r"in its T\.Then"), IRBuilder(), T.If(True):
        T.evaluate(0)
    with pytest.raises(TVMError, match=r"one T\.Then"), IRBuilder(), T.If(True):
        T.Else()
    assert not IRBuilder.is_in_scope()


def test_another_dialect_shares_a_module_with_tensor_ir():
    def define(p, node):
        with T.prim_func():
            T.func_name(node.name)
            p.visit(node.body)

    negating = Dialect(
        "Negating",
        {ast.Return: lambda p, node: T.evaluate(p.eval(node.value))},
        {ast.Constant: lambda p, node: -node.value},
        define=define,
        declare=lambda p, node: I.decl_function(node.name, tir.PrimFunc((), tir.Evaluate(0))),
    )
    text = """
        @I.ir_module
        class Module:
            @other
            def a():
                return 1 + 2

            @T.prim_func
            def b():
                T.evaluate(1 + 2)
    """
    mod = from_source(text, {"other": FunctionDecorator(negating)})
    assert [mod[name].body.value.value for name in "ab"] == [-3, 3]
