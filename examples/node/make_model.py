"""Write edges.onnx: Sobel's edge detector, for images of any size."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

across = np.outer([1, 2, 1], [-1, 0, 1]).astype("float32")
filters = numpy_helper.from_array(np.stack([across, across.T])[:, None], "filters")
nodes = [
    helper.make_node("Conv", ["image", "filters"], ["slopes"], pads=[1, 1, 1, 1]),
    helper.make_node("ReduceL2", ["slopes"], ["edges"], axes=[1]),
]
image, edges = (
    helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, "height", "width"])
    for name in ("image", "edges")
)
graph = helper.make_graph(nodes, "edges", [image], [edges], [filters])
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "edges.onnx")
