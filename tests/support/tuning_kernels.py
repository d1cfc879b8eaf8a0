"""Small kernels of many structures, each beside NumPy's way to the same result.

A kernel is a function of its inputs, first as tensor expressions and then as arrays. A name in a
shape is an open dimension.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensormill import te


class Example(NamedTuple):
    shapes: list
    compute: object
    reference: object
    dtype: str = "float32"

    def func(self):
        names = {n: te.var(n) for shape in self.shapes for n in shape if isinstance(n, str)}
        inputs = [te.placeholder([names.get(n, n) for n in x], self.dtype) for x in self.shapes]
        return te.create_prim_func([*inputs, self.compute(*inputs)])

    def inputs(self, sizes):
        """Small whole numbers, so that every order of summation is exact."""
        rng = np.random.default_rng(0)
        shapes = ([sizes.get(n, n) for n in shape] for shape in self.shapes)
        return [rng.integers(-3, 4, shape).astype(self.dtype) for shape in shapes]


def over(*extents):
    return [te.reduce_axis((0, extent)) for extent in extents]


def product(a, b):
    (k,) = over(a.shape[1])
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")


def dense_layer(a, b, bias):
    c = product(a, b)
    return te.compute(c.shape[::-1], lambda j, i: te.max(c[i, j] + bias[j], 0))


def gram(x):
    (k,) = over(x.shape[1])
    return te.compute(x.shape[:1] * 2, lambda i, j: te.sum(x[i, k] * x[j, k], k))


def max_plus(a, b):
    (k,) = over(a.shape[1])
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.max(a[i, k] + b[k, j], k))


def convolution(x, w):
    channels, side, _ = map(int, x.shape)

    def padded(c, i, j):
        is_inside = te.all(i > 0, i <= side, j > 0, j <= side)
        return te.if_then_else(is_inside, x[c, i - 1, j - 1], 0.0)

    image, (c, p, q) = te.compute((channels, side + 2, side + 2), padded), over(*w.shape[1:])
    shape = w.shape[0], side, side
    return te.compute(
        shape, lambda o, i, j: te.sum(image[c, i + p, j + q] * w[o, c, p, q], [c, p, q])
    )


def convolved(x, w):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    return np.einsum("cijpq,ocpq->oij", windows, w)


def pooling(x):
    p, q = over(3, 3)
    shape = x.shape[0], x.shape[1] // 2, x.shape[2] // 2
    return te.compute(shape, lambda c, i, j: te.max(x[c, 2 * i + p, 2 * j + q], [p, q]))


def einsum(x, y, z):
    k, m = over(x.shape[1], z.shape[0])
    shape = x.shape[2], x.shape[0], y.shape[1]
    return te.compute(shape, lambda b, i, j: te.sum(x[i, k, b] * y[m, j, k] * z[m, b], [k, m]))


def pointwise(x, w):
    (c,) = over(x.shape[0])
    return te.compute((w.shape[0], *x.shape[1:]), lambda o, i, j: te.sum(x[c, i, j] * w[o, c], c))


def blur(x):
    (p,), (rows, columns) = over(3), x.shape
    across = te.compute((rows, columns - 2), lambda i, j: x[i, j] + 2 * x[i, j + 2])
    down = te.compute((rows - 2, columns - 2), lambda i, j: te.sum(across[i + p, j], p))
    return te.compute((rows - 3, columns - 2), lambda i, j: down[i + 1, j] - down[i, j])


def blurred(x):
    return np.diff(sliding_window_view(x[:, :-2] + 2 * x[:, 2:], 3, 0).sum(-1), axis=0)


def row_statistics(x):
    k, m = over(x.shape[1], x.shape[1])
    top = te.compute(x.shape[:1], lambda i: te.max(x[i, k], k))
    gap = te.compute(x.shape, lambda i, j: x[i, j] - top[i])
    spread = te.compute(x.shape[:1], lambda i: te.sum(gap[i, m] * gap[i, m], m))
    return te.compute(x.shape, lambda i, j: gap[i, j] * spread[i])


def scaled_rows(x):
    gap = x - x.max(1, keepdims=True)
    return gap * (gap * gap).sum(1, keepdims=True)


def total(x):
    i, j = over(*x.shape)
    return te.compute((), lambda: te.sum(x[i, j], [i, j]))


def column_sums(x):
    (i,) = over(x.shape[0])
    return te.compute(x.shape[1:], lambda j: te.sum(x[i, j], i))


def looked_up(table, places):
    (k,) = over(places.shape[0])
    shape = table.shape[0], places.shape[1]
    return te.compute(shape, lambda i, j: te.sum(table[i, places[k, j] + 3], k))


EXAMPLES = {
    "dense layer": Example(
        [(29, 48), (48, 43), (43,)], dense_layer, lambda a, b, c: np.maximum(a @ b + c, 0).T
    ),
    "open product": Example([("m", "k"), ("k", "n")], product, np.matmul),
    "gram": Example([(48, 37)], gram, lambda x: x @ x.T),
    "max-plus": Example([(13, 17), (17, 19)], max_plus, lambda a, b: (a[..., None] + b).max(1)),
    "convolution": Example([(6, 14, 14), (20, 6, 3, 3)], convolution, convolved),
    "pooling": Example(
        [(5, 9, 33)],
        pooling,
        lambda x: sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2].max((3, 4)),
    ),
    "einsum": Example(
        [(9, 10, 6), (5, 18, 10), (5, 6)], einsum, lambda *x: np.einsum("ikb,ljk,lb->bij", *x)
    ),
    "pointwise": Example(
        [(12, 7, 7), (10, 12)], pointwise, lambda *x: np.einsum("cij,oc->oij", *x), "int32"
    ),
    "blur": Example([(37, 52)], blur, blurred),
    "row statistics": Example([("m", 45)], row_statistics, scaled_rows),
    "total": Example([(263, 257)], total, np.sum),
    "column sums": Example([("k", 23)], column_sums, lambda x: x.sum(0)),
    "transpose": Example(
        [(35, 42)], lambda x: te.compute((42, 35), lambda i, j: x[j, i]), np.transpose
    ),
    "lookup": Example([(11, 7), (9, 21)], looked_up, lambda t, at: t[:, at + 3].sum(1), "int32"),
}
