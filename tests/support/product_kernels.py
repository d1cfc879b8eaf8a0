"""Kernels with a product in them, each with its value in NumPy, for the GPU rules."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support import layers
from tensormill import te, topi
from tensormill.dlight import gpu
from tensormill.target import Target


@dataclass(frozen=True)
class Case:
    """A shape is a tuple of numbers and of letters, for which each use gives sizes."""

    rule: object
    inputs: list  # of (shape, dtype)
    compute: Callable
    expected: Callable

    def scheduled(self, target, sizes, open_letters=""):
        extents = sizes | {letter: te.var(letter, "int64") for letter in open_letters}
        inputs = [te.placeholder([extents.get(n, n) for n in s], d) for s, d in self.inputs]
        func = te.create_prim_func([*inputs, self.compute(*inputs)])
        sch = self.rule.apply(func, Target(target), False)
        assert sch is not None, "the rule did not take the kernel"
        return sch.func

    def check(self, run, sizes):
        """`run` takes the arrays, of which the last is for the result, and returns that."""
        rng = np.random.default_rng(0)
        inputs = [_drawn(rng, [sizes.get(n, n) for n in s], d) for s, d in self.inputs]
        expected = self.expected(*inputs)
        actual = run(*inputs, np.full_like(expected, 77, order="C"))
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected)
            return
        tolerance = max(1e-5, np.finfo(expected.dtype).eps)
        scale = float(np.abs(expected).max(initial=1))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def _drawn(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def _floats(*shapes, dtype="float32"):
    return [(tuple(shape), dtype) for shape in shapes]


def _layer(rule, turn_a=False, turn_b=False, dtype="float32"):
    def expected(a, b, bias):
        a, b = (x.T if is_turned else x for x, is_turned in ((a, turn_a), (b, turn_b)))
        return np.maximum((a.astype(float) @ b).astype(dtype) + bias, 0)

    return Case(
        rule,
        _floats("km" if turn_a else "mk", "nk" if turn_b else "kn", "n", dtype=dtype),
        lambda a, b, bias: topi.nn.relu(topi.matrix_product(a, b, turn_a, turn_b) + bias),
        expected,
    )


def _of_bytes(rule):
    return Case(
        rule,
        [("mk", "uint8"), ("kn", "int8")],
        lambda a, b: topi.matrix_product(a, b, out_dtype="int32"),
        lambda a, b: a.astype("int32") @ b.astype("int32"),
    )


def _of_nibbles(rule):
    """Eight weights to a word, and a scale for every sixteen."""

    def compute(x, words, scales):
        def weight(n, k):
            nibble = words[n, k // 8] >> (k % 8 * 4).astype("uint32") & 15
            return (nibble.astype("float32") - 7) * scales[n, k // 16]

        return topi.nn.dense(x, te.compute([words.shape[0], 80], weight))

    def expected(x, words, scales):
        nibbles = (words[..., None] >> np.arange(0, 32, 4, "uint32") & 15).reshape(len(words), 80)
        return (x @ ((nibbles - 7.0) * scales.repeat(16, 1)).T).astype("float32")

    inputs = [(("m", 80), "float32"), (("n", 10), "uint32"), (("n", 5), "float32")]
    return Case(rule, inputs, compute, expected)


def _convolution(layout, channels, filters, groups=1, dtype="float32", **window):
    weight_layout = "OIHW" if layout == "NCHW" else "HWIO"
    data = {"N": 2, "C": channels, "H": "m", "W": "n"}
    weights = {"O": filters, "I": channels // groups, "H": 3, "W": 2}
    window = {"strides": 1, "padding": 2, "dilation": 1} | window

    def expected(x, w):
        x, w = layers.in_layout(x, layout, "NCHW"), layers.in_layout(w, weight_layout, "OIHW")
        return layers.in_layout(layers.conv(x, w, groups=groups, **window), "NCHW", layout)

    return Case(
        gpu.Matmul(),
        _floats(map(data.get, layout), map(weights.get, weight_layout), dtype=dtype),
        lambda x, w: topi.nn.conv(x, w, *window.values(), groups, layout),
        expected,
    )


def _attention(rule):
    """Four heads of queries share two of keys and values, all in one kernel."""

    def compute(q, k, v, mask):
        def shared(x):
            return te.compute([4, *x.shape[1:]], lambda h, i, j: x[h // 2, i, j])

        scores = topi.matrix_product(q, shared(k), transpose_b=True) * 0.25 + mask
        return topi.matrix_product(topi.nn.softmax(scores), shared(v))

    def expected(q, k, v, mask):
        scores = q.astype(float) @ k.repeat(2, 0).swapaxes(1, 2) * 0.25 + mask
        return (layers.softmax(scores) @ v.repeat(2, 0)).astype("float32")

    return Case(rule, _floats((4, "m", 12), (2, "n", 12), (2, "n", 9), "n"), compute, expected)


def _batched(rule):
    def compute(a, b):
        return topi.transpose(topi.matrix_product(a, b), (2, 0, 1, 3))

    def expected(a, b):
        return (a @ b).transpose(2, 0, 1, 3)

    return Case(rule, _floats((2, 1, "m", "k"), (2, 3, "k", "n")), compute, expected)


def _gram(x):
    return topi.matrix_product(x, x, transpose_b=True)


# These need more than eight rows, and the others at most eight.
MATRICES = {
    "plain": _layer(gpu.Matmul()),
    "turned": _layer(gpu.Matmul(), turn_a=True, turn_b=True),
    "bytes": _of_bytes(gpu.Matmul()),
    "nibbles": _of_nibbles(gpu.Matmul()),
    "gram": Case(gpu.Matmul(), _floats("mk"), _gram, lambda x: x @ x.T),
    "attention": _attention(gpu.Matmul()),
    "channels_last": _convolution("NHWC", 8, 10, strides=2),
    "channels_first": _convolution("NCHW", 3, 5, dilation=2, padding=3),
    "groups": _convolution("NHWC", 12, 18, groups=3, dtype="float16"),
}
VECTORS = {
    "by_columns": _layer(gpu.GEMV()),
    "by_rows": _layer(gpu.GEMV(), turn_b=True),
    "half": _layer(gpu.GEMV(), turn_b=True, dtype="float16"),
    "bytes": _of_bytes(gpu.GEMV()),
    "nibbles": _of_nibbles(gpu.GEMV()),
    "batched": _batched(gpu.GEMV()),
}
LOW_BATCH = _layer(gpu.LowBatchGEMV(4), turn_b=True)
