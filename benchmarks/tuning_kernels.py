"""Kernels to tune, written over either compiler's `te`. Each lists its inputs, then its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Kernel = Callable[[Any], list[Any]]


def matmul(te: Any, size: int = 1024) -> list[Any]:
    a, b = (te.placeholder((size, size), name=name) for name in "ab")
    k = te.reduce_axis((0, size), name="k")
    return [a, b, te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="c")]


def convolution_3d(te: Any) -> list[Any]:
    x = te.placeholder((1, 32, 10, 30, 30), name="x")
    w = te.placeholder((32, 32, 3, 3, 3), name="w")
    c = te.reduce_axis((0, 32), name="c")
    p, q, r = (te.reduce_axis((0, 3), name=name) for name in "pqr")

    def element(n: Any, o: Any, d: Any, i: Any, j: Any) -> Any:
        return te.sum(x[n, c, d + p, i + q, j + r] * w[o, c, p, q, r], [c, p, q, r])

    return [x, w, te.compute((1, 32, 8, 28, 28), element, name="y")]


def gram(te: Any) -> list[Any]:
    x, k = te.placeholder((768, 512), name="x"), te.reduce_axis((0, 512), name="k")
    return [x, te.compute((768, 768), lambda i, j: te.sum(x[i, k] * x[j, k], k), name="g")]


def stencil(te: Any) -> list[Any]:
    x = te.placeholder((1028, 1028), name="x")

    def smoothed(a: Any, size: int, name: str) -> Any:
        def element(i: Any, j: Any) -> Any:
            around = a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2]
            return 0.5 * a[i + 1, j + 1] + 0.125 * around

        return te.compute((size, size), element, name=name)

    return [x, smoothed(smoothed(x, 1026, "once"), 1024, "twice")]


def distances(te: Any) -> list[Any]:
    p, q = te.placeholder((1000, 128), name="p"), te.placeholder((600, 128), name="q")
    k = te.reduce_axis((0, 128), name="k")

    def squared(i: Any, j: Any) -> Any:
        return te.sum((p[i, k] - q[j, k]) * (p[i, k] - q[j, k]), k)

    sums = te.compute((1000, 600), squared, name="sums")
    return [p, q, te.compute((1000, 600), lambda i, j: te.sqrt(sums[i, j]), name="d")]


def einsum(te: Any) -> list[Any]:
    """ikb,ljk,lb->bij"""
    x, y = te.placeholder((60, 48, 12), name="x"), te.placeholder((20, 56, 48), name="y")
    z = te.placeholder((20, 12), name="z")
    k, m = te.reduce_axis((0, 48), name="k"), te.reduce_axis((0, 20), name="l")

    def element(b: Any, i: Any, j: Any) -> Any:
        return te.sum(x[i, k, b] * y[m, j, k] * z[m, b], [k, m])

    return [x, y, z, te.compute((12, 60, 56), element, name="e")]


UNFORESEEN: dict[str, Kernel] = {
    "3-D convolution": convolution_3d,
    "Gram matrix": gram,
    "two-stage stencil": stencil,
    "pairwise distances": distances,
    "einsum `ikb,ljk,lb->bij`": einsum,
}
