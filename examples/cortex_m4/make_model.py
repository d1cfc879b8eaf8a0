"""Write an int8 keyword spotter with seeded weights, and the samples that the firmware checks.

The network has the layers of MLPerf Tiny's DS-CNN. It is not trained, so it spots nothing.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

FEATURES = 1, 1, 49, 10  # a second of sound: 49 frames of 10 cepstral coefficients
CHANNELS, BLOCKS, WORDS = 64, 4, 12
SAMPLES = 2

random = np.random.default_rng(0)


def network():
    nodes, weights = [], []

    def layer(kind, data, shape=None, **attributes):
        name = f"{kind.lower()}{len(nodes)}"
        operands = [data]
        if shape is not None:
            filters = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
            for role, values in (("weights", filters), ("bias", random.normal(0, 0.1, shape[0]))):
                operands.append(f"{name}_{role}")
                weights.append(numpy_helper.from_array(values.astype("float32"), operands[-1]))
        nodes.append(helper.make_node(kind, operands, [name], name, **attributes))
        return name

    def convolution(data, shape, **attributes):
        return layer("Relu", layer("Conv", data, shape, **attributes))

    x = convolution("features", (CHANNELS, 1, 10, 4), strides=[2, 2], pads=[4, 1, 5, 1])
    for _ in range(BLOCKS):
        x = convolution(x, (CHANNELS, 1, 3, 3), group=CHANNELS, pads=[1, 1, 1, 1])
        x = convolution(x, (CHANNELS, CHANNELS, 1, 1))
    x = layer("Flatten", layer("AveragePool", x, kernel_shape=[25, 5]))
    nodes.append(
        helper.make_node("Softmax", [layer("Gemm", x, (WORDS, CHANNELS), transB=1)], ["words"])
    )
    features, words = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("features", FEATURES), ("words", (1, WORDS)))
    )
    graph = helper.make_graph(nodes, "keywords", [features], [words], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def sound():
    """Each has its own loudness and colour, so that the results differ."""
    colour = random.normal(0, 1, FEATURES[-1])
    return {"features": random.normal(colour, random.uniform(0.2, 1), FEATURES).astype("float32")}


class Calibration(quantization.CalibrationDataReader):
    remaining = (sound() for _ in range(16))

    def get_next(self):
        return next(self.remaining, None)


def c_table(name, rows):
    lines = (", ".join(f"{number!s}f" for number in row.reshape(-1)) for row in rows)
    body = "".join(f"  {{{line}}},\n" for line in lines)
    return f"static const float {name}[{len(rows)}][{rows[0].size}] = {{\n{body}}};\n"


def main(folder):
    model = folder / "keywords.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(network(), original := Path(scratch, "float.onnx"))
        quantization.quantize_static(original, model, Calibration(), per_channel=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    feeds = [sound() for _ in range(SAMPLES)]
    samples = c_table("samples", [each["features"] for each in feeds])
    expected = c_table("expected", [session.run(None, each)[0] for each in feeds])
    (folder / "samples.h").write_text(f"/* With ONNX Runtime's results. */\n{samples}{expected}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
