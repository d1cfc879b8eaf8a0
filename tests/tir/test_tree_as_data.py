import json

import numpy as np
import pytest

import tensormill as tm
from tensormill import arith, ir, te, tir
from tensormill.cli.demo_network import demo_network
from tensormill.frontend.onnx import from_onnx
from tensormill.tir import functor, stmt_functor
from tensormill.tir.stmt import serial_loop


def matmul(rows=4):
    a, b = te.placeholder((rows, 5), name="A"), te.placeholder((5, 6), name="B")
    k = te.reduce_axis((0, 5), "k")
    return te.create_prim_func(
        [a, b, te.compute((rows, 6), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")]
    )


def product_by(func, rows=4):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((rows, 5), "float32"), random.standard_normal((5, 6), "float32")
    c = np.zeros((rows, 6), "float32")
    tm.build(func)(a, b, c)
    return a, b, c


def test_a_visit_gives_children_first_and_no_buffer():
    x, buffer = tir.Var("x", "int32"), tir.decl_buffer((8,), "int32")
    loop = serial_loop(x, tir.const(8), tir.BufferStore(buffer, x * 2, [x]))
    seen = []
    stmt_functor.post_order_visit(loop, lambda node: seen.append(type(node).__name__))
    assert seen == ["IntImm", "IntImm", "Var", "IntImm", "Mul", "BufferStore", "For"]
    seen.clear()
    stmt_functor.pre_order_visit(loop, lambda node: seen.append(node) or isinstance(node, tir.For))
    assert [type(node) for node in seen] == [tir.For, tir.IntImm, tir.IntImm, tir.BufferStore]


def test_ir_transform_and_a_mutator_rewrite_alike():
    @functor.mutator
    class SumsForProducts(functor.PyStmtExprMutator):
        def visit_mul_(self, node):
            node = super().visit_mul_(node)
            return node.a + node.b

    func = matmul()
    by_function = stmt_functor.ir_transform(func.body, None, lambda n: n.a + n.b, ["tir.Mul"])
    ir.assert_structural_equal(by_function, SumsForProducts().visit_stmt(func.body))
    a, b, c = product_by(func.with_body(by_function))
    np.testing.assert_allclose(c, a.sum(1)[:, None] + b.sum(0), atol=1e-5)


def test_a_visitor_goes_on_where_it_has_no_method():
    @functor.visitor
    class Extents(functor.PyStmtExprVisitor):
        def __init__(self):
            self.found = []

        def visit_for_(self, loop):
            self.found.append(int(loop.extent))
            self.visit_stmt(loop.body)

    (visitor := Extents()).visit_stmt(matmul().body)
    assert visitor.found == [4, 6, 5]


def test_mistakes_in_a_rewrite_are_explained():
    body, x = matmul().body, tir.Var("x", "int32")
    misspelt = type("Misspelt", (functor.PyStmtExprVisitor,), {"visit_bufferload_": None})
    for attempt, message in [
        (
            lambda: stmt_functor.ir_transform(body, None, None, ["tir.Fro"]),
            "did you mean 'tir.For'",
        ),
        (
            lambda: stmt_functor.ir_transform(body, lambda n: x, None, ["tir.For"]),
            "cannot be replaced",
        ),
        (lambda: stmt_functor.post_order_visit(matmul(), print), "pass func.body"),
        (lambda: stmt_functor.substitute(x + 1, {x: tir.const(0.5)}), "cannot become float32"),
        (lambda: functor.visitor(misspelt), "did you mean 'visit_buffer_load_'"),
    ]:
        with pytest.raises(tm.TVMError, match=message):
            attempt()


def test_a_variable_that_is_defined_twice_equals_two_variables():
    buffer, (i, j, k) = tir.decl_buffer((4,), "int32"), (tir.Var(name, "int32") for name in "ijk")

    def fill(var, value):
        return serial_loop(var, tir.const(4), tir.BufferStore(buffer, value, [var]))

    shared, apart = tir.SeqStmt([fill(i, i)] * 2), tir.SeqStmt([fill(j, j), fill(k, k)])
    assert ir.structural_equal(shared, apart)
    assert ir.structural_hash(shared) == ir.structural_hash(apart)
    leaking = tir.SeqStmt([fill(j, j), fill(k, j)])
    assert ir.get_first_structural_mismatch(shared, leaking)[0] == "<root>.seq[1].body.value"


def test_json_keeps_kernels_lowered_code_and_graphs():
    special = tir.const(float("nan")) + tir.const(-0.0) * tir.const(1e-45)
    graph = from_onnx(demo_network())
    for original in (
        matmul(te.var("n")),
        tm.lower(matmul()).with_attr("note", "é"),
        special,
        graph,
    ):
        ir.assert_structural_equal(ir.load_json(ir.save_json(original)), original)
    a, b, c = product_by(ir.load_json(ir.save_json(matmul())))
    np.testing.assert_allclose(c, a @ b, atol=1e-5)


def test_damaged_json_loads_or_is_refused():
    text, random, refused = ir.save_json(matmul()), np.random.default_rng(0), 0
    for place in random.integers(len(text), size=300):
        try:
            ir.load_json(text[:place] + random.choice(list('019"[]{}x,')) + text[place + 1 :])
        except tm.TVMError:
            refused += 1
    assert refused > 200
    with pytest.raises(tm.TVMError, match="format version 2"):
        ir.load_json(json.dumps({**json.loads(text), "version": 2}))


def test_a_dump_shows_each_class_and_field():
    x = tir.Var("x", "int32")
    assert ir.dump(x * x + 1).splitlines() == [
        "Add()",
        "  a: Mul()",
        "    a: Var(name='x', dtype='int32')",
        "    b: Var(name='x', dtype='int32')",
        "  b: IntImm(dtype='int32', value=1)",
    ]


def test_specialize_fixes_every_use_of_a_dimension():
    func = matmul(te.var("n"))
    fixed = func.specialize({func.params[0]: tir.decl_buffer((4, 5))})
    ir.assert_structural_equal(fixed, matmul(4))
    with pytest.raises(tm.TVMError, match="dimension 0 of 'C' would be both 4 and 3"):
        func.specialize(
            {func.params[0]: tir.decl_buffer((4, 5)), func.params[2]: tir.decl_buffer((3, 6))}
        )


def test_specialize_removes_a_scalar_parameter():
    n, scale = te.var("n"), te.var("scale", "float32")
    y = te.compute((n * 2,), lambda i: i.astype("float32") * scale)
    fixed = te.create_prim_func([y, n, scale]).specialize({n: 3, scale: 0.5})
    assert int(fixed.buffers[0].shape[0]) == 6
    tm.build(fixed)(result := np.zeros(6, "float32"))
    np.testing.assert_array_equal(result, np.arange(6) / 2)


def test_flops_count_a_multiply_add_as_two():
    assert tir.analysis.estimate_tir_flops(tm.IRModule({"main": matmul()})) == 2 * 4 * 5 * 6
    with pytest.raises(tm.TVMError, match="specialize"):
        tir.analysis.estimate_tir_flops(matmul(te.var("n")))


def test_a_block_shows_its_regions():
    block = next(b for b in ir.walk(matmul(), tir.Block) if b.name_hint == "C")
    assert [region.buffer.name for region in (*block.reads, *block.writes)] == ["A", "B", "C"]
    assert [r.min for r in block.writes[0].region] == [axis.var for axis in block.iter_vars[:2]]
    assert {var.name for var in tir.analysis.undefined_vars(block)} == {"A", "B", "C"}


def test_the_analyzer_answers_tvms_queries():
    analyzer, x, y = arith.Analyzer(), tir.Var("x", "int32"), tir.Var("y", "int32")
    analyzer.update(x, arith.ConstIntBound(0, 3))
    ir.assert_structural_equal(analyzer.simplify((y * 4 + x) // 4), y)
    assert analyzer.const_int_bound(2 - x * 3) == arith.ConstIntBound(-7, 2)
    assert analyzer.const_int_bound(y) == arith.ConstIntBound(-(2**31), 2**31 - 1)
    assert analyzer.modular_set(x * 6 + y * 9 - 1) == arith.ModularSet(3, 2)
    reach = analyzer.int_set(10 - y * 2, {y: arith.IntervalSet(1, 4)})
    assert (int(reach.min_value), int(reach.max_value)) == (2, 8)
    with analyzer.constraint_scope(y > 5):
        assert analyzer.can_prove(y > x)
    assert not analyzer.can_prove(y > x)


def test_a_function_is_built_from_nodes_as_in_tvm():
    i, buffer = tir.Var("i", "int32"), tir.decl_buffer((4,), "int32", "B")
    fill = tir.For(i, 0, 4, tir.ForKind.SERIAL, tir.BufferStore(buffer, i + 1, [i]))
    check = tir.AssertStmt(buffer[3] < 4, tir.StringImm("not in {1, 2, 3}"), tir.Evaluate(0))
    func = tir.PrimFunc([buffer], tir.stmt_seq(fill, check)).with_attr("global_symbol", "fill")
    assert (func.attrs.global_symbol, func.body[1], len(func.body)) == ("fill", check, 2)
    with pytest.raises(tm.TVMError, match=r"not in \{1, 2, 3\}"):
        tm.build(func)(result := np.zeros(4, "int32"))
    assert result.tolist() == [1, 2, 3, 4]


def test_float_constants_fold_to_what_their_dtype_gives():
    a, b = np.float32(0.1), np.float32(3)
    assert arith.Analyzer().simplify(tir.const(a) / tir.const(b) + tir.const(b)).value == a / b + b


def test_a_thread_axis_over_the_loops_own_variable_parses_back():
    i, buffer = tir.Var("i", "int32"), tir.decl_buffer((4,), "int32")
    axis = tir.IterVar((0, 4), i, tir.IterVar.ThreadIndex, "threadIdx.x")
    loop = tir.For(i, 0, 4, tir.ForKind.THREAD_BINDING, tir.BufferStore(buffer, i, [i]), axis)
    func = tir.PrimFunc([buffer], loop)
    ir.assert_structural_equal(tm.script.from_source(func.script()), func)


def test_the_bound_of_the_least_integer_is_not_empty():
    bound = arith.Analyzer().const_int_bound(tir.const(-(2**63), "int64"))
    assert bound.min_value == bound.max_value == bound.NEG_INF


def test_a_multiple_of_a_loaded_integer_keeps_only_its_powers_of_two():
    loaded = tir.decl_buffer((1,), "int32")[0]
    steps = arith.Analyzer().modular_set(loaded * 6 + 3)
    assert (steps.coeff, steps.base) == (2, 1)
