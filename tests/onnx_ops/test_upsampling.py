"""ConvTranspose and Resize through the whole compiler, against ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_graphs import Graph, check, check_evaluated

from tensormill import TVMError
from tensormill.frontend.onnx import from_onnx


def scales(*values):
    return np.float32([1, 1, *values])


@pytest.mark.slow
def test_a_decoder_with_open_sizes():
    g = Graph()
    x = g.input("x", ("n", 8, "h", "w"))
    up = g.Relu(g.ConvTranspose(x, g.normal(8, 4, 2, 2), g.normal(4), strides=[2, 2]))
    same = g.ConvTranspose(x, g.normal(8, 2, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER", group=2)
    sized = g.Resize(g.Conv(x, g.normal(4, 8, 1, 1)), "", "", g.Shape(up), mode="linear")
    joined = g.Concat(up, same, sized, g.Resize(x, "", scales(2, 2)), axis=1)
    proto = g.model(g.Conv(joined, g.normal(3, 20, 3, 3), pads=[1] * 4))
    check(proto, {"x": g.normal(1, 8, 5, 3)}, {"x": g.normal(2, 8, 1, 4)})


@pytest.mark.parametrize("opset", [10, 19])
def test_scales_that_do_not_give_whole_sizes(opset):
    g = Graph(opset)
    x, roi = g.input("x", (1, 2, 10, "w")), [""] * (opset > 10)
    outputs = [
        g.Resize(x, *roi, scales(*each), mode=mode)
        for mode in ("nearest", "linear")
        for each in [(0.7, 0.6), (1.05, 2.5)]
    ]
    check(g.model(*outputs), {"x": g.normal(1, 2, 10, 7)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([scales(2)], "for 4 axes"),
        ([scales(2, 0)], "a scale must be"),
        ([scales(2, 2), np.array([1, 1, 4, 4])], "either scales or sizes"),
        (["s"], "constants="),
    ],
)
def test_a_resize_that_is_refused(inputs, message):
    g = Graph()
    g.input("s", (4,))
    with pytest.raises(TVMError, match=message):
        from_onnx(g.model(g.Resize(g.input("x", (1, 1, 2, 2)), "", *inputs)))


def test_an_open_axis_that_turns_out_to_keep_its_size_is_not_shifted():
    g, nothing = Graph(11), np.float32([])
    options = {"mode": "linear", "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    y = g.Resize(g.input("x", [1, "c", "h", "w"]), nothing, nothing, [1, 2, 8, 4], **options)
    check_evaluated(g.model(y), {"x": g.normal(1, 2, 4, 4)})
