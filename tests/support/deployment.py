"""Small networks, and a C program that runs an exported model."""

import io
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.onnx_graphs import Graph, assert_same, onnxruntime_outputs
from tensormill.base import toolchain

DRIVER = Path(__file__).with_name("c_driver.c")
BAD_ARGUMENT, RUN_FAILED, OUT_OF_MEMORY, WRONG_CPU = range(1, 5)


class Failure(NamedTuple):
    status: int
    message: str


def convolutional_network(batch="batch"):
    """The model, and inputs for it."""
    g = Graph()
    x = g.input("image", [batch, 3, 12, 12])
    x = g.Relu(g.Conv(x, g.normal(16, 3, 3, 3) / 4, g.normal(16), pads=[1] * 4))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    y = g.Conv(x, g.normal(16, 1, 3, 3) / 3, pads=[1] * 4, group=16)
    x = g.Relu(g.Add(x, g.Conv(y, g.normal(16, 16, 1, 1) / 4)))
    scores = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.normal(16, 10) / 8, g.normal(10))
    image = g.normal(batch if isinstance(batch, int) else 2, 3, 12, 12)
    return g.model(g.Softmax(scores)), {"image": image}


def transformer_block(length="length"):
    """The model, and inputs for it."""
    g, width, heads = Graph(opset=20), 32, 2
    x = g.input("tokens", [1, length, width])

    def dense(x, rows, columns):
        return g.Add(g.MatMul(x, g.normal(rows, columns) / rows**0.5), g.normal(columns))

    def normalized(x):
        return g.LayerNormalization(x, g.normal(width), g.normal(width))

    def by_head(order):
        split = g.Reshape(dense(x, width, width), np.array([1, -1, heads, width // heads]))
        return g.Transpose(split, perm=order)

    weights = g.Softmax(g.Mul(g.MatMul(by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1])), 0.25))
    mixed = g.Transpose(g.MatMul(weights, by_head([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = normalized(g.Add(x, dense(g.Reshape(mixed, np.array([1, -1, width])), width, width)))
    y = normalized(g.Add(y, dense(g.Gelu(dense(y, width, 2 * width)), 2 * width, width)))
    return g.model(y), {"tokens": g.normal(1, length if isinstance(length, int) else 7, width)}


def build_driver(library, triple=None, options=(), sources=(), header=None):
    """The path of a program, beside a library with the prefix `net`."""
    library = Path(library)
    cc = toolchain.compiler_for(triple, "a test") if triple else toolchain.compiler("a test")
    program, header = library.with_name("driver"), header or library.with_suffix(".h")
    flags = [f'-DHEADER="{header}"', f"-Wl,-rpath,{library.parent}", "-pthread", "-lm"]
    toolchain.run([*cc, "-std=c99", "-o", program, DRIVER, *sources, library, *flags, *options])
    return program


def encoded(model, *all_feeds):
    """What the driver reads."""
    arrays = (np.asarray(feeds[spec.name]) for feeds in all_feeds for spec in model.inputs)
    return b"".join(np.array([x.ndim, *x.shape], "int64").tobytes() + x.tobytes() for x in arrays)


def decoded(model, answer):
    """For each run, a list of outputs or a `Failure`."""
    stream, results = io.BytesIO(answer), []

    def take(count, dtype="int64"):
        return np.frombuffer(stream.read(int(count) * np.dtype(dtype).itemsize), dtype)

    def tensor(spec):
        shape = take(take(1)[0])
        return take(shape.prod(), spec.dtype).reshape(shape)

    while stream.tell() < len(answer):
        if status := int(take(1)[0]):
            results.append(Failure(status, stream.read(take(1)[0]).decode()))
        else:
            results.append([tensor(spec) for spec in model.outputs])
    return results


def run_driver(command, model, *all_feeds):
    """`command` is the program, with an emulator before it or the number of threads after it."""
    given = encoded(model, *all_feeds)
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    return decoded(model, done.stdout)


def assert_runs_right(command, model, proto, *all_feeds, tolerance=1e-4):
    """ONNX Runtime is the oracle."""
    for outputs, feeds in zip(run_driver(command, model, *all_feeds), all_feeds, strict=True):
        assert not isinstance(outputs, Failure), outputs
        for actual, expected in zip(outputs, onnxruntime_outputs(proto, feeds), strict=True):
            assert_same(actual, expected, tolerance)
