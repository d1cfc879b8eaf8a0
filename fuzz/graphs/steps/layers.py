"""Products of matrices, and the layers that are made of them."""

from typing import Any

import numpy as np

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Extent, Tensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def scale_for(depth: Extent) -> float:
    """Of weights that keep a sum of so many products near 1."""
    return float(max(np.max(depth), 1)) ** -0.5


def projection(g: Builder, x: Tensor, columns: Extent) -> Tensor:
    require(x.rank)
    return g.MatMul(x, g.weights((x.shape[-1], columns), x.dtype, scale_for(x.shape[-1])))


def matmul(g: Builder, x: Tensor) -> Tensor:
    require(x.rank)
    depth, batch = x.shape[-1], g.within(x.shape[:-2])
    swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    if x.rank == 1:
        return g.MatMul(g.weights([g.extent(), depth][g.r.randrange(2) :], x.dtype), x)
    return g.one_way(
        lambda: projection(g, x, g.extent()),
        lambda: projection(g, x, g.size()),
        lambda: g.MatMul(x, g.weights((*batch, depth, g.extent()), x.dtype, scale_for(depth))),
        lambda: g.MatMul(g.weights((*batch, g.extent(), x.shape[-2]), x.dtype, 0.3), x),
        lambda: g.MatMul(x, g.weights([depth], x.dtype, scale_for(depth))),
        lambda: g.MatMul(x, g.Transpose(x, perm=swapped)),
    )()


def gemm(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 2)
    turns_a, turns_b, columns = g.r.randrange(2), g.r.randrange(2), g.extent()
    rows, depth = x.shape[:: 1 - 2 * turns_a]
    weights = g.weights((depth, columns)[:: 1 - 2 * turns_b], x.dtype, scale_for(depth))
    bias = g.weights(g.within((rows, columns)), x.dtype) if g.chance(0.8) else None
    factors = {"alpha": g.maybe(0.5, -2.0, 0.0), "beta": g.maybe(0.0, 2.0)}
    return g.Gemm(x, weights, bias, transA=turns_a, transB=turns_b, **factors)


def einsum(g: Builder, x: Tensor) -> Tensor:
    require(x.rank)
    own = "abcdef"[: x.rank]
    extents = dict(zip(own, x.shape)) | {"y": g.extent(9), "z": g.extent(9)}
    terms = [g.r.sample(list(extents), g.r.randint(1, 3)) for _ in range(g.one_of(0, 1, 1, 1, 2))]
    others = [g.weights([extents[letter] for letter in term], x.dtype) for term in terms]
    used = sorted(set(own).union(*terms))
    kept = "".join(g.r.sample(used, g.r.randint(0, min(len(used), 4))))
    equation = ",".join([own, *map("".join, terms)]) + g.usually(f"->{kept}", "")
    return g.Einsum(x, *others, equation=equation)


def determinant(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.least(-2) and np.max(x.shape[-2]) <= 4)
    return g.Det(projection(g, x, x.shape[-2]))


def recurrence(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 3 and min(array.size for array in x.arrays) > 0 and x.size < 1000)
    kind, hidden = g.one_of(*_GATES), g.size(24)
    direction = g.maybe("reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), _GATES[kind] * hidden
    shapes = (ways, rows, x.shape[2]), (ways, rows, hidden)
    weights = [g.weights(shape, x.dtype, scale_for(shape[2])) for shape in shapes]
    state = ways, x.shape[1], hidden
    settings: dict[str, Any] = {
        "B": g.maybe(g.weights((ways, 2 * rows), x.dtype)),
        "sequence_lens": g.usually(None, g.between(x.shape[1:2], "int32", 1, x.least(0) + 1)),
        "initial_h": g.maybe(g.weights(state, x.dtype)),
        "clip": g.usually(None, 0.7),
    }
    if kind == "GRU":
        settings["linear_before_reset"] = g.maybe(1)
    if kind == "LSTM":
        settings["initial_c"] = g.maybe(g.weights(state, x.dtype))
        settings["P"] = g.usually(None, g.weights((ways, 3 * hidden), x.dtype))
    made = g.add(kind, x, *weights, hidden_size=hidden, direction=direction, results=2, **settings)
    return g.r.choice(made)


def attention(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 4 and g.opset >= 23 and isinstance(x.shape[1], int))
    (batch, heads, queries, width), keys = x.shape, g.one_of(x.shape[2], g.extent(37, 1))
    shared = g.one_of(heads, 1)
    k, v = (g.weights((batch, shared, keys, n), x.dtype) for n in (width, g.size(17)))
    mask_shape = (*g.within((batch, heads)), queries, keys)
    mask = g.maybe(g.weights(mask_shape, g.one_of(x.dtype, "bool")))
    settings = {"is_causal": g.maybe(1), "scale": g.maybe(0.3), "softcap": g.usually(None, 2.0)}
    return g.Attention(x, k, v, mask, **settings)


def rotation(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 4 and isinstance(x.shape[3], int) and x.shape[3] % 2 == 0)
    cos, sin = (g.weights((50, x.least(3) // 2), x.dtype) for _ in range(2))
    positions = g.between((x.shape[0], x.shape[2]), "int64", 0, 50)
    return g.RotaryEmbedding(x, cos, sin, positions, interleaved=g.maybe(1))


def fourier(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 2 and min(array.size for array in x.arrays) > 0 and x.size < 500)
    signal = g.Unsqueeze(x, axes=[2])
    if g.chance(0.6):
        return g.DFT(signal, dft_length=g.maybe(4, 7, 16), axis=1, onesided=g.maybe(1))
    size = g.r.randint(1, x.least(1))
    window = g.add(g.one_of("HannWindow", "HammingWindow", "BlackmanWindow"), size)
    return g.STFT(signal, g.one_of(1, 2, 5), window, onesided=g.maybe(0))


STEPS = {
    matmul: 10, gemm: 6, einsum: 3, determinant: 1, recurrence: 4, attention: 8, rotation: 5,
    fourier: 2,
}  # fmt: skip
