"""If, Loop and Scan, compiled once and compared with ONNX Runtime on several inputs."""

import time

import numpy as np
import pytest
from support.onnx_graphs import Graph, assert_same, check, type_of
from support.target_option import chosen_target

import tensormill as tm
from tensormill import relax
from tensormill.frontend.onnx import from_onnx

YES, NO = np.array(True), np.array(False)
COUNTER = {"i": type_of("int64", []), "going": type_of("bool", [])}


def branch(g, condition, then, otherwise, **options):
    return g.If(condition, then_branch=g.body(then), else_branch=g.body(otherwise), **options)


def test_branches_see_outer_values_and_may_give_different_shapes():
    g = Graph()
    x = g.Relu(g.input("x", ["n", 3]))
    positive = g.Greater(g.ReduceSum("x", keepdims=0), 0.0)
    y = branch(g, positive, lambda: [g.Concat(x, x, axis=0)], lambda: [g.Neg(x)])
    proto = g.model(g.MatMul(y, g.normal(3, 2)))
    proto.graph.node.reverse()  # so that only the branches tell that the Relu comes first
    check(proto, {"x": g.normal(2, 3) + 2}, {"x": g.normal(5, 3) - 1}, {"x": g.normal(0, 3)})


def test_a_constant_condition_leaves_one_branch():
    g = Graph()
    x = g.input("x", [2, "n"])
    is_pair = g.Equal(g.Gather(g.Shape(x), 0), 2)
    mod = from_onnx(g.model(branch(g, is_pair, lambda: [g.Neg(x)], lambda: [g.Exp(x)])))
    assert "exp" not in mod.script()
    assert relax.evaluate(mod, np.ones((2, 1), "float32")).tolist() == [[-1], [-1]]


def test_branches_of_different_ranks_give_an_output_or_else_specialise(tmp_path):
    g = Graph()
    x = g.input("x", ["n", "m"])
    is_one = g.Equal(g.Gather(g.Shape(x), 1), 1)
    y = branch(g, is_one, lambda: [g.Squeeze(x, [1])], lambda: [g.Identity(x)])
    feeds = [{"x": g.normal(*shape)} for shape in ((3, 1), (3, 2), (4, 1))]
    check(g.model(y), *feeds).save(tmp_path / "m.mill")
    assert check(g.model(g.Relu(y)), *feeds).dependence == "dimension 1 of 'x'"


def test_a_branch_that_cannot_run_fails_only_when_it_is_taken():
    g = Graph()
    x, c = g.input("x", [2, 3]), g.input("c", [], "bool")
    y = branch(g, c, lambda: [g.Reshape(x, [7], name="odd")], lambda: [g.Neg(x)])
    model, x = tm.compile_model(g.model(y)), g.normal(2, 3)
    assert_same(model.run({"x": x, "c": NO})[y], -x)
    with pytest.raises(tm.TVMError, match="'odd'"):
        model.run({"x": x, "c": YES})


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (lambda g: [g.Neg("lost")], "defines 'lost'"),
        (lambda g: [g.Cast("x", to=7)], "int64 in one case, and float32"),
        (lambda g: [g.Neg("x"), g.Neg("x")], "has 2 outputs"),
        (lambda g: [g.Twirl("x")], "Twirl: node"),
    ],
)
def test_a_malformed_branch_is_refused(then, message):
    g = Graph()
    x, c = g.input("x", [2]), g.input("c", [], "bool")
    with pytest.raises(tm.TVMError, match=message):
        from_onnx(g.model(branch(g, c, lambda: then(g), lambda: [g.Neg(x)])))


def test_a_loop_stops_on_its_count_or_its_condition_and_carries_a_growing_tensor():
    g = Graph()
    x, limit = g.input("x", ["n"]), g.input("limit", [])

    def step(i, going, grown, total):
        more = g.Add(total, g.Cast(i, to=1))
        return g.Less(more, limit), g.Concat(grown, x, axis=0), more, g.Mul(x, total)

    body = g.body(step, **COUNTER, grown="float32", total="float32")
    count, start = g.input("count", [], "int64"), g.input("start", [], "bool")
    proto = g.model(*g.Loop(count, start, x, 0.0, body=body, outputs=3))
    runs = [(5, 99.0, 2), (2**62, 7.0, 3), (1, 0.0, 0)]
    feeds = [
        {"x": g.normal(n), "limit": np.array(limit, "f"), "count": np.array(count), "start": YES}
        for count, limit, n in runs
    ]
    model = check(proto, *feeds)
    for never in ({"start": NO}, {"count": np.array(0)}, {"count": np.array(-3)}):
        grown, total, rows = model.run(feeds[0] | never).values()
        assert (grown.tolist(), total, rows.shape) == (feeds[0]["x"].tolist(), 0, (0, 2))


def test_with_a_count_alone_the_condition_of_the_body_is_ignored():
    g = Graph()
    body = g.body(lambda i, going: (g.Not(going), g.Identity(i)), **COUNTER)
    assert relax.evaluate(from_onnx(g.model(g.Loop(3, "", body=body)))).tolist() == [0, 1, 2]


def test_scan_outputs_of_one_known_size_stay_apart():
    g = Graph()
    body = g.body(lambda row: (g.Neg(row), g.Exp(row)), row=type_of("float32", [3]))
    rows = g.Scan(g.input("x", [4, 3]), body=body, num_scan_inputs=1, outputs=2)
    check(g.model(*rows), {"x": g.normal(4, 3)})


def test_scan_outputs_whose_shape_depends_on_data_must_agree():
    g = Graph()
    sizes = g.input("sizes", ["n", 1], "int64")
    body = g.body(lambda i, go: (g.Identity(go), g.Expand(i, g.Gather(sizes, i))), **COUNTER)
    proto = g.model(g.Loop(g.Gather(g.Shape(sizes), 0), "", body=body))
    model = check(proto, {"sizes": np.array([[2]] * 3)})
    assert next(iter(model.run({"sizes": np.zeros((0, 1), "int64")}).values())).shape == (0, 0)
    with pytest.raises(tm.TVMError, match="sizes 2 and 3"):
        model.run({"sizes": np.array([[2], [3]])})


def test_loops_nest_and_hold_branches():
    g = Graph()
    x = g.input("x", ["n"])

    def inner(j, on, b):
        is_even = g.Equal(g.Mod(j, 2), 0)
        return g.Identity(on), branch(g, is_even, lambda: [g.Add(b, x)], lambda: [g.Mul(b, 0.5)])

    def outer(i, going, a):
        body = g.body(inner, j=COUNTER["i"], on=COUNTER["going"], b="float32")
        result = g.Loop(i, "", a, body=body)
        return g.Identity(going), result, g.ReduceSum(result)

    body = g.body(outer, **COUNTER, a="float32")
    proto = g.model(*g.Loop(g.input("count", [], "int64"), "", x, body=body, outputs=2))
    check(proto, {"x": g.normal(3), "count": np.array(5)}, {"x": g.normal(1), "count": np.array(1)})


def test_a_long_loop_collects_in_linear_time():
    g, count = Graph(), 1000 if chosen_target().gpu else 100_000  # there each round is a launch
    x = g.input("x", [64])
    body = g.body(lambda i, go: (g.Identity(go), g.Add(x, g.Cast(i, to=1))), **COUNTER)
    model, started = tm.compile_model(g.model(g.Loop(count, "", body=body))), time.thread_time()
    (rows,) = model.run({"x": np.zeros(64, "float32")}).values()
    assert time.thread_time() - started < 10  # a copy in each round would move a terabyte
    np.testing.assert_array_equal(rows, np.arange(count)[:, None].repeat(64, 1))


def test_scan_takes_axes_and_directions():
    g = Graph()

    def step(state, a, b):
        new = g.Tanh(g.Add(g.Mul(state, a), b))
        return new, g.Identity(new), g.Neg(new)

    body = g.body(step, state="float32", a="float32", b="float32")
    inputs = g.input("h", [2]), g.input("p", [2, "t"]), g.input("q", ["u", 2])
    results = g.Scan(
        *inputs, body=body, num_scan_inputs=2, scan_input_axes=[-1, 0], outputs=3,
        scan_input_directions=[0, 1], scan_output_axes=[1, 0], scan_output_directions=[0, 1],
    )  # fmt: skip
    feeds = [{"h": g.normal(2), "p": g.normal(2, t), "q": g.normal(t, 2)} for t in (1, 6)]
    with pytest.raises(tm.TVMError, match="lengths 1 and 6"):
        check(g.model(*results), *feeds).run(feeds[0] | {"q": feeds[1]["q"]})


def test_scan_at_opset_8_has_a_batch_with_lengths():
    g = Graph(opset=8)
    body = g.body(lambda s, a: [new := g.Add(s, a), g.Identity(new)], s="float32", a="float32")
    inputs = g.input("lengths", [2], "int64"), g.input("h", [2, 3]), g.input("x", [2, 4, 3])
    proto = g.model(*g.Scan(*inputs, body=body, num_scan_inputs=1, directions=[1], outputs=2))
    check(proto, {"lengths": np.array([4, 2]), "h": g.normal(2, 3), "x": g.normal(2, 4, 3)})


def test_a_sum_that_starts_as_a_scalar_takes_the_rank_of_its_terms():
    g = Graph()
    x = g.input("x", ["n", 2])
    body = g.body(
        lambda i, going, total: [g.Identity(going), g.Add(total, g.Gather(x, i))],
        i="int64", going="bool", total="float32",
    )  # fmt: skip
    proto = g.model(g.Neg(g.Loop(g.Gather(g.Shape(x), 0), True, 0.0, body=body)))
    model = tm.compile_model(proto)
    for rows in (g.normal(1, 2), g.normal(4, 2)):
        assert_same(*model.run({x: rows}).values(), -rows.sum(0))
    with pytest.raises(tm.TVMError, match="must run at least once"):
        model.run({x: g.normal(0, 2)})
