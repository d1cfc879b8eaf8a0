"""Kernels for each of the GPU rules that are not about products, with what NumPy says of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensormill import dlight, te, tir, topi
from tensormill.dlight import gpu
from tensormill.target import Target
from tensormill.te.prim_func import create_kernel


@dataclass(frozen=True)
class Kernel:
    rule: dlight.ScheduleRule
    inputs: str  # a word for each input, and a letter or a digit for each of its axes
    build: Callable
    expected: Callable

    @property
    def letters(self):
        return sorted(set(filter(str.isalpha, self.inputs)))

    def _shapes(self, sizes):
        words = self.inputs.split()
        return [[int(c) if c.isdigit() else sizes[c] for c in word.strip(".")] for word in words]

    def func(self, sizes, open_letters=""):
        extents = {c: tir.Var(c, "int64") if c in open_letters else n for c, n in sizes.items()}
        inputs = [te.placeholder(shape, "float32") for shape in self._shapes(extents)]
        results = self.build(*inputs)
        tensors = inputs + (results if isinstance(results, list) else [results])
        return create_kernel(tensors).with_attr("global_symbol", "main")

    def scheduled(self, target, sizes, open_letters=""):
        return self.rule.apply(self.func(sizes, open_letters), Target(target), False).func

    def arrays(self, sizes):
        """The arguments of a call, and what the last of them must be afterwards."""
        rng = np.random.default_rng(list(sizes.values()))
        inputs = [rng.standard_normal(shape, "float32") for shape in self._shapes(sizes)]
        results = self.expected(*(x.astype("float64") for x in inputs))
        results = list(map(np.asarray, results if isinstance(results, list) else [results]))
        blanks = [
            np.full(x.shape, 77, "float32" if x.dtype.kind == "f" else x.dtype) for x in results
        ]
        return inputs + blanks, results

    def check(self, run, sizes):
        """`run` takes the arguments, and returns them as the kernel leaves them."""
        arguments, results = self.arrays(sizes)
        for actual, wanted in zip(run(*arguments)[-len(results) :], results):
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4 * scale)


def _softmax(x, axis):
    shares = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return shares / shares.sum(axis, keepdims=True)


def _standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _windows(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


def _extremes(x):
    """One reduction of pairs."""
    both = te.comm_reducer(
        lambda a, b: (tir.min(a[0], b[0]), tir.max(a[1], b[1])),
        lambda *dtypes: (tir.max_value(dtypes[0]), tir.min_value(dtypes[1])),
    )
    k = te.reduce_axis((0, x.shape[1]))
    return list(te.compute(x.shape[:1], lambda i: both((x[i, k], x[i, k]), axis=k)))


def _places(x):
    """Whole numbers from 0 to 2, for NumPy and for TOPI."""
    if isinstance(x, np.ndarray):
        return (x > 0).astype("int64") + (x > 1)
    return te.compute(x.shape, lambda *i: (x[i] > 0).astype("int64") + (x[i] > 1).astype("int64"))


def _scattered(data, places, updates):
    np.add.at(data, (np.arange(len(data))[:, None], _places(places)), updates)
    return data


_ONE, _MANY, _TILES, _ANY = gpu.Reduction(), gpu.GeneralReduction(), gpu.Transpose(), gpu.Fallback()

KERNELS = {
    "row sums": Kernel(_ONE, "mn", lambda x: topi.sum(x, 1), lambda x: x.sum(1)),
    "column sums": Kernel(_ONE, "mn", lambda x: topi.sum(x, 0), lambda x: x.sum(0)),
    "total": Kernel(_ONE, "mn", topi.sum, np.sum),
    "middle maxima": Kernel(
        _ONE, "2mn",
        lambda x: topi.exp(topi.max(x, 1, keepdims=True)),
        lambda x: np.exp(x.max(1, keepdims=True)),
    ),
    "RMS norm": Kernel(
        gpu.RMSNorm(), "mn n",
        lambda x, w: topi.nn.rms_norm(x, w, [1], 1e-5),
        lambda x, w: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * w,
    ),
    "pool": Kernel(
        _ONE, "12mn",
        lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
        lambda x: _windows(x).max((4, 5)),
    ),
    "softmax": Kernel(_MANY, "2mn", topi.nn.softmax, lambda x: _softmax(x, -1)),
    "down softmax": Kernel(_MANY, "mn", lambda x: topi.nn.softmax(x, 0), lambda x: _softmax(x, 0)),
    "layer norm": Kernel(
        _MANY, "mn mn n n",
        lambda x, y, w, b: topi.nn.layer_norm(x + y, w, b, [1]),
        lambda x, y, w, b: _standardized(x + y, 1) * w + b,
    ),
    "group norm": Kernel(
        _MANY, "m6n 6 6",
        lambda x, w, b: topi.nn.group_norm(x, w, b, 2, 1, [2]),
        lambda x, w, b: (
            _standardized(x.reshape(len(x), 2, -1), 2).reshape(x.shape) * w[:, None] + b[:, None]
        ),
    ),
    "transpose": Kernel(_TILES, "mn", topi.transpose, np.transpose),
    "transposed operands": Kernel(
        _TILES, "m2n n2m m2n",
        lambda x, y, z: topi.transpose(x * z, [2, 1, 0]) + y, lambda x, y, z: (x * z).T + y,
    ),
    "broadcast": Kernel(_ANY, "m1 n .", lambda x, y, z: x * y + z, lambda x, y, z: x * y + z),
    "scalar": Kernel(_ANY, ".", topi.exp, np.exp),
    "stages": Kernel(_ANY, "mn", topi.nn.softmax, lambda x: _softmax(x, -1)),
    "extremes": Kernel(_ANY, "mn", _extremes, lambda x: [x.min(1), x.max(1)]),
    "argmax": Kernel(_MANY, "mn", lambda x: topi.argmax(x, 1), lambda x: np.int32(x.argmax(1))),
    "cumsum": Kernel(_ANY, "mn", lambda x: topi.cumsum(x, 1), lambda x: x.cumsum(1)),
    "sort": Kernel(_ANY, "mn", topi.sort, np.sort),
    "scatter": Kernel(
        _ANY, "m3 mn mn",
        lambda x, at, y: topi.scatter_elements(x, _places(at), y, 1, "add"), _scattered,
    ),
}  # fmt: skip
