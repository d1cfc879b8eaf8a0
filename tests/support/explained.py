"""Models for the tests of reports and drawings, and ways to read a report back."""

import base64
import gzip
import json
import re
import runpy

import numpy as np

from support.onnx_graphs import Graph
from tensormill.script import from_source

HOSTILE = [
    "</script><script>console.error('ran')</script>",
    '"><img src=x onerror=console.error(1)>, <!--',
    "\x1b[31m\x00\u202e\n]]>&amp;\\N\\",
    '"]; n0 -> n0; $data ${script} 漢字',
]


def hostile_model():
    g = Graph()
    x = g.input(HOSTILE[0], [HOSTILE[1], 4])
    for name in HOSTILE:
        x = g.Relu(x, name=name)
    proto = g.model(x)
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = HOSTILE[2]
    proto.graph.name = HOSTILE[0]
    return proto


def two_layers():
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", ["batch", 8]), g.normal(8, 16), name="first"), name="act")
    return g.model(g.Softmax(g.MatMul(hidden, g.normal(16, 4), name="second"), name="scores"))


def long_model(nodes):
    """Residual layers of five nodes, which all read one input, as a transformer's read its mask."""
    g = Graph()
    x, mask = g.input("x", [2, 8]), g.input("mask", [2, 8])
    weights = g.constant(np.eye(8, dtype="float32"))
    for layer in range(nodes // 5):
        inner = g.Mul(g.Relu(g.MatMul(x, weights, name=f"layer{layer}/matmul")), mask)
        x = g.Tanh(g.Add(x, inner))
    return g.model(x)


def contents(report):
    """The data of a report's page, and the texts that they refer to."""
    data, texts = (
        re.search(f'<script id="{name}"[^>]*>(.*?)</script>', report.html(), re.S)[1]
        for name in ("data", "texts")
    )
    return json.loads(data), json.loads(gzip.decompress(base64.b64decode(texts)))


def pasted(kernel, folder):
    """What its program gives when run from a file, and what the report says that it gives."""
    (folder / "pasted.py").write_text(kernel.program)
    return runpy.run_path(str(folder / "pasted.py"))["sch"].func, from_source(kernel.after)
