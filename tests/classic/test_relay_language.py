"""Relay's bindings, branches, functions, types and text, and the ways to walk a graph."""

import pickle
import sys

import numpy as np
import pytest
from tensormill.relay.loops import while_loop

import tensormill as tm
from tensormill import relay, te
from tensormill.ir import structural_equal
from tensormill.relax.evaluation import evaluate

INT = relay.scalar_type("int32")
ONE, ZERO = relay.const(1), relay.const(0)


def typed(expr, functions=None):
    return relay.transform.InferType()(tm.IRModule.from_expr(expr, functions))


def compiled(mod):
    vm = tm.relax.VirtualMachine(tm.compile(relay.to_relax(mod), "llvm"), tm.cpu())
    return lambda *args: vm["main"](*(tm.nd.array(np.asarray(x)) for x in args))


def value(mod, *args):
    return evaluate(relay.to_relax(mod), *map(np.asarray, args))


def test_a_global_function_calls_itself_and_its_result_is_inferred():
    mod, fib, n, builder = (
        tm.IRModule(),
        relay.GlobalVar("fib"),
        relay.var("n", INT),
        relay.ScopeBuilder(),
    )
    with builder.if_scope(n > ONE):
        builder.ret(fib(n - ONE) + fib(builder.let("m", n - relay.const(2))))
    with builder.else_scope():
        builder.ret(n)
    mod[fib] = relay.Function([n], builder.get())
    mod["main"] = relay.Function([m := relay.var("m")], mod.get_global_var("fib")(m))
    assert relay.transform.InferType()(mod)["main"].checked_type == relay.FuncType([INT], INT)
    assert compiled(mod)(np.int32(10)).numpy() == 55


def test_two_functions_call_each_other():
    even, odd, functions = relay.GlobalVar("even"), relay.GlobalVar("odd"), {}
    for own, other in ((even, odd), (odd, even)):
        n = relay.var("n", INT)
        functions[own] = relay.Function(
            [n], relay.If(n > ZERO, other(n - ONE), relay.const(own == even))
        )
    mod = typed(even(relay.var("k", INT)), functions)
    assert [value(mod, np.int32(k)) for k in (6, 7)] == [True, False]


def test_a_loop_captures_a_value_and_grows_a_tensor():
    row, count = relay.var("row", shape=(1, 3)), relay.var("count", INT)
    state = relay.var("i", INT), relay.var("rows", shape=(relay.Any(), 3))
    loop = while_loop(
        lambda i, rows: i < count,
        state,
        lambda i, rows: [i + ONE, relay.concatenate([rows, row * i.astype("float32")], 0)],
    )
    mod = typed(relay.Function([row, count], relay.TupleGetItem(loop(ZERO, row), 1)))
    assert str(mod["main"].ret_type) == "Tensor[(?, 3), float32]"
    data = np.float32([[1, 2, 3]])
    np.testing.assert_array_equal(
        compiled(mod)(data, np.int32(3)).numpy(), data * [[1], [0], [1], [2]]
    )


def test_a_function_is_an_argument():
    f, x, y, z = (
        relay.var("f", relay.FuncType([INT], INT)),
        *(relay.var(name, INT) for name in "xyz"),
    )
    twice = relay.GlobalVar("twice")
    mod = typed(twice(relay.Function([y], y * z), z), {twice: relay.Function([f, x], f(f(x)))})
    assert compiled(mod)(np.int32(3)).numpy() == 27


def test_a_local_function_takes_its_types_from_its_call():
    f, x, y = relay.var("f"), relay.var("x"), relay.var("y", shape=(2,))
    mod = typed(relay.Let(f, relay.Function([x], x * x + y), f(f(y))))
    assert mod["main"].body.var.checked_type == relay.FuncType([y.checked_type], y.checked_type)
    np.testing.assert_array_equal(value(mod, np.float32([1, 2])), [5, 38])


def test_a_local_function_with_an_open_extent_takes_any_size():
    x, y = relay.var("x", shape=(relay.Any(),)), relay.var("y", shape=(2,))
    doubled = relay.Function([x], relay.concatenate([x, x]))
    np.testing.assert_array_equal(value(typed(doubled(doubled(y))), np.float32([1, 2])), [1, 2] * 4)


def test_a_value_that_both_branches_use_is_computed_once():
    x = y = relay.var("x", INT)
    for _ in range(40):
        y = relay.If(x > ZERO, y + ONE, y - ONE)
    assert value(typed(y), np.int32(-2)) == -42


def test_open_extents():
    x, w = relay.var("x", shape=(relay.Any(), 2, 3)), relay.var("w")
    mod = typed(relay.nn.dense(relay.reshape(x, (0, -1)), w, units=4))
    assert str(mod["main"].checked_type).endswith(
        "Tensor[(4, 6), float32]) -> Tensor[(?, 4), float32]"
    )
    assert (
        compiled(mod)(np.ones((5, 2, 3), "float32"), np.ones((4, 6), "float32")).numpy().sum()
        == 120
    )
    n = te.size_var("n")
    assert relay.transpose(relay.var("x", shape=(n, 3))).checked_type == relay.TensorType((3, n))
    with pytest.raises(tm.TVMError, match="no concrete shape"):
        x.checked_type.concrete_shape  # noqa: B018


def test_branches_of_different_sizes_keep_the_extents_that_they_share():
    x, y = relay.var("x", shape=(relay.Any(), 3)), relay.var("y", shape=(2, 3))
    mod = typed(relay.If(relay.var("c", "bool"), x, y))
    assert mod["main"].ret_type == x.checked_type


X = relay.var("x", shape=(2,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: relay.If(X, X, X), "the condition must be"),
        (lambda: relay.If(relay.const(True), X, ONE), "one branch is"),
        (lambda: relay.Function([], X), "free variables 'x'"),
        (lambda: relay.Function([X], X, INT), "the result must be"),
        (lambda: relay.Function([relay.var("unused")], ONE), "%unused cannot be inferred"),
        (lambda: relay.Function([n := relay.var("n", INT)], n)(X), "argument 0 of the function"),
        (lambda: relay.Function([], ONE)(X), "takes 0 arguments, not 1"),
        (lambda: relay.Let(v := relay.var("v", INT), X, v), "%v must be"),
        (lambda: relay.Let(v := relay.var("v"), X, relay.Let(v, -X, v)), "defined twice"),
        (lambda: relay.Let(v := relay.var("v"), v + X, v), "%v"),
        (lambda: relay.TupleGetItem(relay.Tuple([X]), 1), "no field 1"),
        (lambda: X(X), "cannot be called"),
        (lambda: relay.GlobalVar("lost")(X), "no function 'lost'"),
        (lambda: relay.Function([X], relay.GlobalVar("main")(X)), "give it a ret_type"),
        (lambda: relay.var("x", shape=(-1, 3)), "relay.Any"),
        (lambda: relay.const(np.array([2**40])), "too large for int32"),
        (lambda: relay.var("x", shape=3), "must be a tuple"),
    ],
)
def test_an_ill_typed_program_is_refused_at_its_line(make, message):
    with pytest.raises(tm.TVMError, match=message) as caught:
        typed(make())
    assert caught.value.at.source_name == __file__


def test_the_text():
    x, c, v = relay.var("x", shape=(2, 3)), relay.var("c", "bool"), relay.var("v")
    shared = relay.nn.leaky_relu(x, 0.5)
    first = relay.Let(v, relay.sum(shared, axis=1), v * relay.const(2.5))
    func = relay.Function([x, c], relay.If(c, first, relay.max(shared + relay.const([1.0]), 1)))
    assert (
        tm.IRModule.from_expr(func)
        .astext(False)
        .startswith(
            """#[version = "0.0.5"]
def @main(%x: Tensor[(2, 3), float32], %c: Tensor[(), bool]) {
  %0 = nn.leaky_relu(%x, alpha=0.5f);
  if (%c) {
    let %v = sum(%0, axis=[1]);
    multiply(%v, 2.5f)
  } else {
    %1 = add(%0, meta[relay.Constant][0] /* ty=Tensor[(1), float32] */);
    max(%1, axis=[1])
  }
}"""
        )
    )
    assert str(-x) == "free_var %x: Tensor[(2, 3), float32];\nnegative(%x)"
    assert "#[metadata]" in func.astext()


def test_equality_and_saving():
    def network(name, alpha):
        x = relay.var(name, shape=(relay.Any(), 3))
        return relay.Function([x], relay.nn.leaky_relu(x, alpha) + relay.const([1.0]))

    func = network("x", 0.5)
    assert structural_equal(func, network("y", 0.5)) and func != network("x", 0.5)
    assert tm.ir.structural_hash(func) == tm.ir.structural_hash(network("y", 0.5))
    assert not structural_equal(func, network("x", 0.25))
    assert structural_equal(func, pickle.loads(pickle.dumps(func)))
    assert structural_equal(func, tm.ir.load_json(tm.ir.save_json(func)))


def test_variables_and_binding():
    x, y, v = (relay.var(name, shape=(2,)) for name in "xyv")
    func = relay.Function([x, y], let := relay.Let(v, y - x, v * x))
    assert relay.analysis.free_vars(let) == [y, x] and relay.analysis.bound_vars(let) == [v]
    assert relay.analysis.well_formed(func) and not relay.analysis.well_formed(let + v)
    bound = relay.bind_params_by_name(func, {"y": np.float32([5, 7]), "other": 0})
    np.testing.assert_array_equal(value(typed(bound), np.float32([1, 2])), [4, 10])
    assert structural_equal(relay.bind(x + y, {x: y}), y + y)
    with pytest.raises(tm.TVMError, match=r"'y' is Tensor\[\(2\), float32\], but its value"):
        relay.bind_params_by_name(func, {"y": np.zeros(3, "float32")})


def test_a_deep_graph_is_typed_printed_and_mutated():
    class Flip(relay.ExprMutator):
        def visit_call(self, call):
            new = super().visit_call(call)
            return relay.subtract(*new.args) if call.op.name == "add" else new

    class Count(relay.ExprVisitor):
        calls = 0

        def visit_call(self, call):
            self.calls += 1
            super().visit_call(call)

    limit, depth, y = sys.getrecursionlimit(), 1100, relay.var("x", INT)
    for _ in range(depth):
        y = y + ONE
    mod = typed(Flip().visit(y))
    (counter := Count()).visit(mod["main"])
    assert counter.calls == depth == str(mod).count("subtract(")
    assert relay.ExprMutator().visit(y) is y and sys.getrecursionlimit() == limit
    assert structural_equal(
        relay.transform.ToGraphNormalForm()(relay.transform.ToANormalForm()(mod)), mod
    )


def test_what_we_lack_imports_and_says_so_when_it_is_used():
    from tensormill.relay.op.contrib.dnnl import partition_for_dnnl
    from tensormill.relay.qnn import op

    for use in (
        op.conv2d,
        relay.quantize.qconfig,
        relay.RefCreate,
        relay.transform.gradient,
        partition_for_dnnl,
    ):
        with pytest.raises(NotImplementedError, match="does not offer relay"):
            use()
