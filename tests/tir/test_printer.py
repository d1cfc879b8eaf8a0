"""What the printer writes is Python, and means what the IR means."""

import ast
import random

import pytest
from support.loop_ir import loop, store

from tensormill import IRModule, TVMError, tir
from tensormill.tir import Var, op
from tensormill.tir.stmt import make_prim_func

ODD_NAMES = ["", "for", "None", "T", "range", "3d", 'a"b\\', "x\ny = 1", "é😀\0\ud800", "{0}"]


def test_a_function_prints_as_tvmscript():
    n = tir.SizeVar("n")
    a, b = tir.decl_buffer([4], name="a"), tir.decl_buffer([n, 4], name="b")
    body = loop(n, lambda i: loop(4, lambda j: store(b, (i, j), tir.exp(a[j]) * 0.1)))
    assert make_prim_func([a, b], body).script().splitlines() == [
        "@T.prim_func(private=True)",
        'def main(a: T.Buffer((4,), "float32"), b_handle: T.handle):',
        "    n = T.int32(is_size_var=True)",
        '    T.func_attr({"tir.noalias": True})',
        '    b = T.match_buffer(b_handle, (n, 4), "float32")',
        "    for i, i_1 in T.grid(n, 4):",
        "        b[i, i_1] = T.exp(a[i_1]) * T.float32(0.1)",
    ]


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_any_name_prints_as_distinct_identifiers_and_exact_strings(name):
    a, b = (tir.decl_buffer([1], name=name) for _ in range(2))
    block = tir.Block((), (), (), name, store(a, 0, b[0]), annotations={name: name})
    func = make_prim_func([a, b], tir.BlockRealize((), op.const(True), block), [Var(name)])
    tree = ast.parse(IRModule({name: func}).script())
    (definition,) = tree.body[0].body
    parameters = {argument.arg for argument in definition.args.args}
    assert len(parameters - {"T", "range"}) == 3
    constants = [each.value for each in ast.walk(tree) if isinstance(each, ast.Constant)]
    assert constants.count(name) == 4


def test_empty_bodies_print_as_python():
    for empty in (IRModule(), tir.SeqStmt(())):
        assert isinstance(ast.parse(empty.script()).body[0].body[0], ast.Pass)


def test_parentheses_keep_the_shape_of_an_expression():
    symbols = {
        tir.Add: "+", tir.Sub: "-", tir.Mul: "*", tir.FloorDiv: "//", tir.FloorMod: "%",
    }  # fmt: skip
    rng, x = random.Random(0), Var("x")

    def drawn(depth):
        if depth == 0:
            return rng.choice([(x, "x"), (op.const(-3), "(-3)")])
        kind = rng.choice(list(symbols))
        (a, a_text), (b, b_text) = drawn(rng.randrange(depth)), drawn(rng.randrange(depth))
        if isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm):
            a, a_text = x, "x"  # the parser would fold two constants, so they print as a call
        return kind(a, b), f"({a_text} {symbols[kind]} {b_text})"

    cases = [drawn(5) for _ in range(200)]
    cases.append((tir.EQ(x < 1, x < 2), "(x < 1) == (x < 2)"))
    cases.append((tir.And(tir.Or(x < 1, x > 2), x < 3), "(x < 1 or x > 2) and x < 3"))
    for expr, text in cases:
        assert ast.dump(ast.parse(expr.script())) == ast.dump(ast.parse(text))


def test_special_floats_print_exactly():
    texts = [op.const(value).script() for value in (-0.0, float("-inf"), float("nan"), 1e-45)]
    assert texts == [f"T.float32({text})" for text in ("-0.0", '"-inf"', '"nan"', "1e-45")]


def test_options_change_the_spelling():
    a = tir.decl_buffer([2], name="tir")
    body = tir.AssertStmt(op.const(True), "T.kept", loop(2, lambda i: store(a, i, a[0])))
    func = make_prim_func([a], body).replace(attrs={})
    text = func.script(name="copy", tir_prefix="tir", indent_spaces=1, print_line_numbers=True)
    assert text.splitlines() == [
        "1 @tir.prim_func(private=True)",
        '2 def copy(tir_1: tir.Buffer((2,), "float32")):',
        '3  tir.Assert(tir.bool(True), "T.kept")',
        "4  for i in range(2):",
        "5   tir_1[i] = tir_1[0]",
    ]
    with pytest.raises(TVMError, match="did you mean 'indent_spaces'"):
        func.show(indent_space=2)
