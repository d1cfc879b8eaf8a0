"""Operators whose places or sizes are data."""

import numpy as np
import pytest
from support.onnx_checks import (
    assert_all_same,
    check_by_reference,
    compiled,
    folded_and_compiled,
    on_inputs,
)
from support.onnx_graphs import Graph, check

import tensormill as tm


def test_reshape_to_a_shape_that_is_data():
    g = Graph()
    x, shape = g.input("x", ["n", 3, 4]), g.input("shape", [2], "int64")
    outputs = (
        g.Reshape(x, shape),
        g.Reshape(x, g.Concat(g.Slice(g.Abs(shape), [0], [1]), [-1], axis=0)),
    )
    data, shapes = g.normal(2, 3, 4), ([6, 4], [-1, 8], [0, -1], [8, 0])
    model = check(g.model(*outputs), *({"x": data, "shape": np.array(s)} for s in shapes))
    for wrong, problem in (([-1, -1], "at most one"), ([5, -1], "elements"), ([-2, -12], "be -2")):
        with pytest.raises(tm.TVMError, match=problem):
            model.run({"x": data, "shape": np.array(wrong)})


def test_slice_with_bounds_that_are_data():
    g = Graph()
    x, start, end = (
        g.input("x", ["n"]),
        g.input("start", [1], "int64"),
        g.input("end", [1], "int64"),
    )
    proto = g.model(*(g.Slice(x, start, end, [0], [step]) for step in (1, 3, -2)))
    model, limit = tm.compile_model(proto), 2**63 - 1
    for n in (0, 7):
        data = g.normal(n)
        for first in (-3, 0, 2, 9, limit):
            for last in (-limit - 1, -9, -1, 0, 5, limit):
                outputs = model.run(
                    {"x": data, "start": np.array([first]), "end": np.array([last])}
                )
                assert_all_same(outputs.values(), [data[first:last:step] for step in (1, 3, -2)])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_that_are_data(mode):
    g = Graph(opset=19)
    x, pads = g.input("x", ["n", 5]), g.input("pads", [4], "int64")
    counts = [1, 2, 0, 3], [0, -1, 2, 2], [-1, 2, -1, -2]
    feeds = ({"x": g.normal(4, 5), "pads": np.array(each)} for each in counts)
    check_by_reference(g.model(g.Pad(x, pads, 1.5, mode=mode)), *feeds)


def test_rearrangements_of_open_sizes():
    g = Graph(opset=28)
    x = g.input("x", ["n", 8, "h", "w"])
    outputs = [
        *(
            kind(x, blocksize=2, mode=mode)
            for kind in (g.DepthToSpace, g.SpaceToDepth)
            for mode in ("DCR", "CRD")
        ),
        g.CenterCropPad(x, [5, 3], axes=[-1, 2]),
        g.EyeLike(g.Flatten(x), k=1, dtype=6),
    ]
    feeds = ({"x": g.normal(*shape)} for shape in [(2, 8, 2, 8), (1, 8, 6, 2)])
    model = check_by_reference(g.model(*outputs), *feeds)
    with pytest.raises(tm.TVMError, match="size 3 is no multiple of 2"):
        model.run({"x": g.normal(1, 8, 3, 2)})


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_range_of_data(dtype):
    g = Graph()
    names = [g.input(name, [], dtype) for name in ("start", "limit", "delta")]

    def feeds(*bounds):
        return {name: np.array(bound, dtype) for name, bound in zip(names, bounds)}

    model = check(g.model(g.Range(*names)), feeds(1, 8, 2.5), feeds(9, -1, -3), feeds(3, 1, 1))
    with pytest.raises(tm.TVMError, match="must not be 0"):
        model.run(feeds(0, 1, 0))


@pytest.mark.parametrize(("start", "delta"), [(0, 1), (0, 2), (1, 1)])
def test_a_count_in_floats_needs_no_float64(start, delta):
    g = Graph()
    proto = g.model(g.Range(np.float32(start), g.input("limit", []), np.float32(delta)))
    check(proto, *({"limit": np.array(limit, "float32")} for limit in (7, 4.5, 1e-9, -3)))
    tm.compile_model(proto, "vulkan")  # which would refuse float64


def test_sizes_that_depend_on_the_elements():
    g = Graph()
    x = g.input("x", ["n", 2])
    is_positive = g.Greater(g.Gather(x, 0, axis=1), 0.0)
    outputs = [
        g.NonZero(x),
        g.GatherND(x, g.Transpose(g.NonZero(x))),
        g.Compress(x, is_positive, axis=0),
        g.Compress(x, is_positive),
        *g.Unique(x, outputs=4, sorted=0),
        *g.Unique(x, outputs=4, axis=0),
    ]
    data = np.round(g.normal(9, 2)) + 0
    check_by_reference(g.model(*outputs), {"x": data}, {"x": data[:1] * 0}, {"x": data[:0]})


@pytest.mark.parametrize("value", [0, 2])
def test_non_zero_of_a_scalar(value):
    for outputs in folded_and_compiled(lambda g, x: [g.NonZero(x)], np.array(value)):
        assert_all_same(outputs, [np.zeros((0, int(value != 0)), "int64")])


@pytest.mark.parametrize(("opset", "last"), [(9, [5, 5, 5]), (11, [5, 5, 7])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, last):
    arrays = np.float32([1.9, 3, -1]), np.float32(3.5), np.int32([5, 7])
    for outputs in folded_and_compiled(lambda g, *x: [g.OneHot(*x)], *arrays, opset=opset):
        assert_all_same(outputs, [np.int32([[5, 7, 5], [5, 5, 5], last])])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float64"])
def test_a_scattered_mean_does_not_overflow(dtype):
    limits = np.finfo(dtype) if dtype == "float64" else np.iinfo(dtype)
    data = np.array([limits.max, limits.min, 3], dtype)
    updates = np.array([limits.max, limits.max - 4, limits.min + 1], dtype)

    def build(g, data, updates):
        return [g.ScatterElements(data, [0, 0, -2], updates, reduction="mean")]

    expected = np.array([limits.max - 2, limits.min, 3], dtype)
    for outputs in folded_and_compiled(build, data, updates, opset=29):
        assert_all_same(outputs, [expected])


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda g, x, at: g.ScatterND(x, g.Unsqueeze(at, [1]), x), "index 4 is out of range"),
        (lambda g, x, at: g.ReverseSequence(x, at, batch_axis=0, time_axis=1), "length 4 is out"),
        (lambda g, x, at: g.TensorScatter(x, x, at, axis=1), "from index 4 on do not fit"),
        (lambda g, x, at: g.Compress(x, [False, False, True], axis=0), "index 2 is out of range"),
    ],
)
def test_a_place_outside_is_an_error(build, problem):
    arrays = np.ones((2, 3), "float32"), np.array([0, 4])
    proto, feeds = on_inputs(lambda *given: [build(*given)], *arrays, opset=24)
    with pytest.raises(tm.TVMError, match=problem):
        compiled(proto, feeds)
