"""Stages with more axes, other types, other reductions, and indices that are harder to follow."""

import math
from typing import Any

from fuzz.schedules.chain import Chain
from tensormill import te, tir
from tensormill.tir import op


def _convolve(chain: Chain, name: str) -> te.Tensor:
    x, rng = chain.last, chain.rng
    (rows, columns), stride, gap = x.shape, rng.choice([1, 2, 2]), rng.choice([1, 1, 2])

    def padding(i: Any, j: Any) -> tir.PrimExpr:
        inside = tir.all(i >= 1, j >= gap, j < columns + gap)
        return tir.if_then_else(inside, x[i - 1, j - gap], 0)

    padded = te.compute((rows + 1, columns + 2 * gap), padding, f"{name}_pad")
    weights, r, k = chain.new_input(2, 3), te.reduce_axis((0, 2), "r"), te.reduce_axis((0, 3), "k")
    return te.compute(
        (rows, (columns + stride - 1) // stride),
        lambda i, j: te.sum(padded[i + r, j * stride + k * gap] * weights[r, k], [r, k]),
        name,
    )


def _reshape(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    rows, columns = x.shape
    if chain.rng.random() < 0.5:
        flat = te.compute((rows * columns,), lambda i: x[i // columns, i % columns], f"{name}_flat")
        return te.compute((columns, rows), lambda i, j: flat[i * rows + j], name)
    return te.compute(
        (rows * columns // 3, 3),
        lambda i, j: x[(i * 3 + j) // columns, (i * 3 + j) % columns],
        name,
    )


def _pack(chain: Chain, name: str) -> te.Tensor:
    x, width = chain.last, chain.rng.choice([2, 3, 4])
    rows, columns = x.shape
    packed = te.compute(
        ((columns + width - 1) // width, rows, width),
        lambda o, i, j: tir.if_then_else(o * width + j < columns, x[i, o * width + j], 0),
        f"{name}_packed",
    )
    return te.compute(x.shape, lambda i, j: packed[j // width, i, j % width] + 1, name)


def _concatenate(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    (rows, columns), y = x.shape, chain.new_input(x.shape[0], chain.extent())
    return te.compute(
        (rows, columns + y.shape[1]),
        lambda i, j: tir.if_then_else(j < columns, x[i, j], y[i, j - columns]),
        name,
    )


def _slice(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    rows, columns = x.shape
    shape = tir.max(rows - 1, 0), (columns + 1) // 3
    return te.compute(shape, lambda i, j: x[i + 1, columns - 2 - j * 3], name)


def _repeat_edge(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    last = x.shape[1] - 1
    return te.compute(
        x.shape, lambda i, j: x[i, tir.max(j - 1, 0)] - x[i, tir.min(j + 2, last)], name
    )


def _gather(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    places = chain.new_input(x.shape[1], dtype="int32")
    if chain.rng.random() < 0.5:
        return te.compute(x.shape, lambda i, j: x[i, places[j] % x.shape[1]], name)

    def element(i: Any, j: Any) -> tir.PrimExpr:
        return tir.if_then_else(tir.all(places[j] >= 0, places[j] < x.shape[1]), x[i, places[j]], 1)

    return te.compute(x.shape, element, name)


def _triangle(chain: Chain, name: str) -> te.Tensor:
    x, zero = chain.last, tir.const(0, chain.dtype)
    choose = chain.rng.choice([tir.Select, tir.if_then_else])
    if chain.rng.random() < 0.5:
        return te.compute(x.shape, lambda i, j: choose((i + j) % 2 == 0, x[i, j], zero), name)
    return te.compute(x.shape, lambda i, j: choose(j <= i, x[i, j], zero), name)


def _partial_sums(chain: Chain, name: str) -> te.Tensor:
    x, k = chain.last, te.reduce_axis((0, chain.last.shape[0]), "k")

    def up_to(i: Any, j: Any) -> tir.PrimExpr:
        return te.sum(x[(r := te.reduce_axis((0, i), "r")), j], r)

    def where(i: Any, j: Any) -> tir.PrimExpr:
        return te.sum(x[k, j], k, where=k > i, init=x[i, j])

    return te.compute(x.shape, chain.rng.choice([up_to, where]), name)


def _convert(chain: Chain, name: str) -> te.Tensor:
    x, dtype = (
        chain.last,
        chain.rng.choice(["int8", "uint8", "int16", "float16", "bfloat16", "bool"]),
    )
    narrow = te.compute(x.shape, lambda i, j: (x[i, j] * 37).astype(dtype), f"{name}_narrow")
    return te.compute(x.shape, lambda i, j: narrow[i, j].astype("int8").astype(x.dtype), name)


def _divide(chain: Chain, name: str) -> te.Tensor:
    x, y = chain.last, chain.new_input(chain.last.shape[1], dtype="int32")
    return te.compute(
        x.shape, lambda i, j: (x[i, j].astype("int32") // y[j] + (i - j) % 3).astype(x.dtype), name
    )


def _outer_product(chain: Chain, name: str) -> te.Tensor:
    x, k = chain.last, te.reduce_axis((0, 2), "k")
    y = chain.new_input(2, x.shape[1])
    cube = te.compute((*x.shape, 2), lambda i, j, d: x[i, j] * y[d, j], f"{name}_cube")
    reduce = chain.rng.choice([te.min, te.max, te.sum])
    return te.compute(x.shape, lambda i, j: reduce(cube[i, j, k], k), name)


def _argmax(chain: Chain, name: str) -> te.Tensor:
    def combine(a: Any, b: Any) -> tuple[tir.PrimExpr, tir.PrimExpr]:
        keeps = tir.any(a[1] > b[1], tir.all(a[1] == b[1], a[0] < b[0]))
        return tir.Select(keeps, a[0], b[0]), tir.Select(keeps, a[1], b[1])

    argmax = te.comm_reducer(combine, lambda at, top: (tir.const(99, at), te.min_value(top)))
    x, k = chain.last, te.reduce_axis((0, chain.last.shape[1]), "k")
    at, top = te.compute(x.shape[:1], lambda i: argmax((k.var, x[i, k]), k), f"{name}_top")
    return te.compute(x.shape, lambda i, j: tir.Select(at[i] == j, top[i] + 1, x[i, j]), name)


def _square(chain: Chain, name: str) -> te.Tensor:
    """Both operands are one tensor."""
    x, k = chain.last, te.reduce_axis((0, chain.last.shape[1]), "k")
    rows = x.shape[0]
    return te.compute(
        (rows, rows), lambda i, j: te.sum(x[i, k] * (x[j, k] > 0).astype(x.dtype), k), name
    )


def _attend(chain: Chain, name: str) -> te.Tensor:
    """The scores lie so far apart that each exponential is exactly 0 or 1."""
    x, width = chain.last, chain.rng.choice([2, 99])
    values, last = chain.new_input(x.shape[1], dtype="float32"), x.shape[1] - 1
    r, k = (te.reduce_axis((0, x.shape[1]), letter) for letter in "rk")

    def score(i: Any, j: Any) -> tir.PrimExpr:
        shown = tir.all(j <= i, j >= tir.min(i - width, last))
        return tir.Select(shown, x[i, j].astype("float32") * 256, op.const(-math.inf))

    scores = te.compute(x.shape, score, f"{name}_scores")
    top = te.compute(x.shape[:1], lambda i: te.max(scores[i, r], r), f"{name}_top")
    weights = te.compute(x.shape, lambda i, j: te.exp(scores[i, j] - top[i]), f"{name}_exp")
    total = te.compute(x.shape[:1], lambda i: te.sum(weights[i, k] * values[k], k), f"{name}_sum")
    return te.compute(total.shape, lambda i: total[i].astype(x.dtype), name)


RARE_STAGES = [
    _convolve, _convolve, _reshape, _pack, _concatenate, _slice, _repeat_edge, _gather, _triangle,
    _partial_sums, _convert, _divide, _outer_product, _argmax, _square, _attend,
]  # fmt: skip
