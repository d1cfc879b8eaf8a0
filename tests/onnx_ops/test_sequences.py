"""Sequences and optionals, inside a model and as its inputs and outputs."""

import numpy as np
import pytest
from onnx import helper
from support.onnx_graphs import Graph, assert_same, check, type_of

import tensormill as tm
from tensormill import relax
from tensormill.frontend.onnx import from_onnx

ROWS = helper.make_sequence_type_proto(type_of("float32", [None, 2]))
COUNTER = {"i": type_of("int64", []), "going": type_of("bool", [])}


def test_a_sequence_of_known_length_is_a_tuple():
    g = Graph()
    parts = g.SplitToSequence(g.input("x", [5, "n"]), 2)
    proto = g.model(g.SequenceErase(g.SequenceInsert(parts, g.Neg(g.SequenceAt(parts, -1)), 0), 1))
    check(proto, {"x": (x := g.normal(5, 3))})
    assert_same(list(relax.evaluate(from_onnx(proto), x)), [-x[4:], x[2:4], x[4:]])


def test_one_compile_serves_sequences_of_any_length_and_can_be_saved(tmp_path):
    g = Graph()
    rows, at = g.typed_input("rows", ROWS), g.input("at", [], "int64")
    longer = g.SequenceInsert(rows, g.Relu(g.SequenceAt(rows, at)), at)
    proto = g.model(
        g.SequenceErase(longer), g.ConcatFromSequence(longer, axis=0), g.SequenceLength(longer)
    )
    feeds = [
        {"rows": [g.normal(n, 2) for n in sizes], "at": np.array(at)}
        for sizes, at in [((1,), 0), ((3, 0, 2), -1), ((2, 4, 1, 1), 1)]
    ]
    check(proto, *feeds).save(tmp_path / "m.mill")
    model = tm.load_model(tmp_path / "m.mill")
    assert str(model.inputs[0]) == "rows: sequence of float32[?, 2]"
    assert [len(x) for x in model.run(feeds[1])[model.outputs[0].name]] == [3, 0, 2]
    for wrong, message in [
        ({"at": np.array(1)}, "position 1 is outside a sequence of length 1"),
        ({"rows": [g.normal(1, 3)]}, "item 0 is float32.1, 3."),
        ({"rows": [np.ones((1, 2))]}, "item 0 is float64"),
        ({"rows": g.normal(1, 2)}, "is a list of arrays"),
    ]:
        with pytest.raises(tm.TVMError, match=message):
            model.run(feeds[0] | wrong)


@pytest.mark.thinned
@pytest.mark.parametrize("split", [None, "size", "sizes"])
def test_an_open_axis_is_split_and_joined(split):
    g = Graph()
    given = [g.input("split", ["k"] if split == "sizes" else [], "int64")] if split else []
    parts = g.SplitToSequence(g.input("x", [2, "n"]), *given, axis=1, keepdims=int(bool(split)))
    proto = g.model(parts, g.ConcatFromSequence(parts, axis=-1, new_axis=int(not split)))
    more = {"split": np.array([1, 0, 4] if split == "sizes" else 2)} if split else {}
    check(proto, {"x": g.normal(2, 5), **more})


def test_a_loop_appends_to_a_sequence_and_reads_it_back():
    g = Graph()
    x = g.input("x", [1, 2])

    def step(i, going, rows):
        later = g.body(lambda: [g.Concat(g.SequenceAt(rows, -1), x, axis=0)])
        row = g.If(g.Greater(i, 0), then_branch=later, else_branch=g.body(lambda: [g.Neg(x)]))
        return g.Identity(going), g.SequenceInsert(rows, row)

    body = g.body(step, **COUNTER, rows=ROWS)
    proto = g.model(g.Loop(g.input("count", [], "int64"), "", g.SequenceEmpty(), body=body))
    check(proto, *({"x": g.normal(1, 2), "count": np.array(n)} for n in (0, 1, 4)))


def test_an_optional_is_none_or_its_content():
    g = Graph()
    bias = g.typed_input("bias", helper.make_optional_type_proto(type_of("float32", [2])))
    x = g.input("x", [2])
    added = g.body(lambda: [g.Optional(g.Add(x, g.OptionalGetElement(bias)))])
    nothing = g.body(lambda: [g.Optional(type=type_of("float32", [2]))])
    y = g.If(g.OptionalHasElement(bias), then_branch=added, else_branch=nothing)
    model, x = tm.compile_model(g.model(y)), g.normal(2)
    assert_same(model.run({"x": x, "bias": x})[y], x + x)
    assert model.run({"x": x, "bias": None}) == model.run({"x": x}) == {y: None}
    with pytest.raises(tm.TVMError, match="the optional is empty"):
        tm.compile_model(g.model(g.OptionalGetElement(bias))).run({"x": x})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, s: g.Relu(s), "cannot be a sequence of float32"),
        (lambda g, s: g.SequenceAt(s, 1), "position 1 is outside"),
        (lambda g, s: g.SequenceInsert(s, [1]), "cannot take a tensor of int64"),
        (lambda g, s: g.ConcatFromSequence(g.SequenceErase(s), axis=0), "is empty"),
    ],
)
def test_a_wrong_use_of_a_sequence_is_refused(build, message):
    g = Graph()
    with pytest.raises(tm.TVMError, match=message):
        from_onnx(g.model(build(g, g.SequenceConstruct(g.input("x", [2])))))


def test_a_split_into_ones_drops_its_axis_as_pytorch_means_it_to():
    g = Graph()
    rows = g.SplitToSequence(g.input("x", [3, "n"]), 1, keepdims=0)
    x = g.normal(3, 2)
    assert_same(list(relax.evaluate(from_onnx(g.model(rows)), x)), list(x))


def test_parts_whose_sizes_are_one_repeated_number_have_a_known_shape():
    g = Graph()
    counts = g.input("counts", ["n"], "int64")
    ones = g.ConstantOfShape(g.Shape(counts), value=helper.make_tensor("one", 7, [1], [1]))
    shape = g.Concat(g.SequenceAt(g.SplitToSequence(counts, ones), -1), [2], axis=0)
    proto = g.model(g.Expand(1.0, shape))
    assert_same(relax.evaluate(from_onnx(proto), np.array([1, 3])), np.ones((3, 2), "float32"))
