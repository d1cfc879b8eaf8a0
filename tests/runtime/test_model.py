import gc

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm


def test_inputs_and_outputs_name_their_open_dimensions(model):
    assert [str(spec) for spec in model.inputs] == ["x: float32[rows, 40]", "ids: int64[rows]"]
    assert [spec.shape for spec in model.outputs] == [("rows", 72), ("rows",)]


def test_one_compile_serves_every_size_and_results_stay_valid(lookup):
    model = tm.compile_model(lookup.proto)
    runs = [(feeds := lookup.feeds(rows, rows), model.run(feeds)) for rows in (7, 0, 1, 500, 7, 6)]
    del model
    gc.collect()
    for feeds, outputs in runs:
        lookup.assert_right(outputs, feeds)
        assert all(array.flags.writeable for array in outputs.values())


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    shifted = memory[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    assert not shifted.flags.aligned
    return shifted


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


LAYOUTS = {
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("change", [*LAYOUTS.values(), read_only, np.ndarray.tolist])
def test_any_layout_of_an_input_works(model, lookup, change):
    feeds = lookup.feeds(9)
    lookup.assert_right(model.run({name: change(array) for name, array in feeds.items()}), feeds)


@pytest.mark.parametrize("change", [np.asarray, *LAYOUTS.values()])
def test_out_receives_the_result(model, lookup, change):
    feeds, given = lookup.feeds(9), change(np.zeros((9, 72), "float32"))
    outputs = model.run(feeds, out={lookup.names[0]: given})
    assert outputs[lookup.names[0]] is given
    lookup.assert_right(outputs, feeds)


def test_out_may_be_an_input():
    g = Graph()
    result = g.Transpose(g.input("x", [20, 20]))
    x = g.normal(20, 20)
    expected = x.T.copy()
    tm.compile_model(g.model(result)).run({"x": x}, out={result: x})
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((8, 72), "float32"), "dimension 0 of the output .* must have size 9, not 8"),
        (np.zeros((9, 72)), "must have dtype float32, not float64"),
        (read_only(np.zeros((9, 72), "float32")), "writable"),
    ],
)
def test_a_wrong_out_is_refused(model, lookup, given, message):
    with pytest.raises(tm.TVMError, match=message):
        model.run(lookup.feeds(9), out={lookup.names[0]: given})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": None}, r"missing input: ids: int64\[rows\]"),
        ({"idz": np.zeros(3, "int64")}, "unknown input 'idz'\nhint: did you mean 'ids'"),
        ({"x": np.zeros((3, 40))}, "'x' must have dtype float32, not float64"),
        ({"x": np.zeros((3, 40), "float16")}, "'x' must have dtype float32, not float16"),
        ({"x": "text"}, "'x' must have dtype float32"),
        ({"ids": [0.5, 1, 2]}, "'ids' must have dtype int64, not float64"),
        ({"ids": [[1], [2, 3]]}, "input 'ids' is not an array of int64"),
        ({"x": np.zeros(40, "float32")}, "'x' must have rank 2, not 1"),
        ({"x": np.zeros((3, 41), "float32")}, "dimension 1 of 'x' must have size 40, not 41"),
        (
            {"ids": np.zeros(4, "int64")},
            "size 3, not 4: it is 'rows', the same as dimension 0 of 'x'",
        ),
        (
            {"ids": np.array([0, 10, 1])},
            "(?s)index 10 is out of range .* size 10.*Gather node 'embed'",
        ),
        ({"ids": np.array([0, -11, 1])}, "index -11 is out of range"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_model_usable(model, lookup, changes, message):
    feeds = lookup.feeds(3)
    wrong = {name: value for name, value in {**feeds, **changes}.items() if value is not None}
    with pytest.raises(tm.TVMError, match=message):
        model.run(wrong)
    lookup.assert_right(model.run(feeds), feeds)


def test_feeds_must_be_a_dict(model):
    with pytest.raises(tm.TVMError, match="dict from input name to array"):
        model.run(np.zeros((3, 40), "float32"))


def test_an_impossible_allocation_is_an_error():
    g = Graph()
    x = g.input("x", ["n", 0])
    rows = g.Shape(x, end=1)
    model = tm.compile_model(g.model(g.ConstantOfShape(g.Concat(rows, rows, axis=0))))
    for count in (2**23, 2**31, 2**32):  # the last two overflow a count of bytes
        with pytest.raises(tm.TVMError, match=r"out of memory|too large"):
            model.run({"x": np.zeros((count, 0), "float32")})
    assert next(iter(model.run({"x": np.zeros((3, 0), "float32")}).values())).shape == (3, 3)
