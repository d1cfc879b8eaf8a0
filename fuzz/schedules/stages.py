"""The stages of a random kernel. Each takes a matrix, but for `broadcast`."""

import math

from fuzz.schedules.chain import Chain
from tensormill import te, tir
from tensormill.tir import op
from tensormill.tir.arith import Analyzer


def _elementwise(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    return te.compute(x.shape, lambda i, j: x[i, j] * 2 + 1, name)


def _residual(chain: Chain, name: str) -> te.Tensor:
    x, equal = chain.last, Analyzer().can_prove_equal
    y = chain.rng.choice(
        [s for s in chain.stages if s.ndim == 2 and all(map(equal, s.shape, x.shape))]
    )
    return te.compute(x.shape, lambda i, j: tir.max(x[i, j], 1) - y[i, j], name)


def _bias(chain: Chain, name: str) -> te.Tensor:
    x, bias = chain.last, chain.new_input(chain.last.shape[1])
    doubled = te.compute(bias.shape, lambda j: bias[j] * 2, f"{name}_bias")
    return te.compute(x.shape, lambda i, j: x[i, j] + doubled[j], name)


def _transpose(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    return te.compute(x.shape[::-1], lambda i, j: x[j, i] + 1, name)


def _flip(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    return te.compute(x.shape, lambda i, j: x[i, x.shape[1] - 1 - j], name)


def _rotate(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    return te.compute(x.shape, lambda i, j: x[i, (j - 2) % x.shape[1]], name)


def _resample(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    rows, columns = x.shape
    if chain.rng.random() < 0.5 and math.prod(op.const_int(n) or 7 for n in x.shape) < 40:
        return te.compute((rows, columns * 2), lambda i, j: x[i, j // 2], name)
    return te.compute((rows, (columns + 1) // 2), lambda i, j: x[i, j * 2], name)


def _pool(chain: Chain, name: str) -> te.Tensor:
    x, k = chain.last, te.reduce_axis((0, 2), "k")
    shape = x.shape[0] // 2, x.shape[1]
    return te.compute(shape, lambda i, j: te.sum(x[i * 2 + k, j], k), name)


def _padded(x: te.Tensor, name: str) -> te.Tensor:
    rows, columns = x.shape
    return te.compute(
        (rows, columns + 2),
        lambda i, j: tir.if_then_else(tir.all(j >= 1, j <= columns), x[i, j - 1], 0),
        name,
    )


def _pad(chain: Chain, name: str) -> te.Tensor:
    return _padded(chain.last, name)


def _stencil(chain: Chain, name: str) -> te.Tensor:
    x = _padded(chain.last, f"{name}_pad") if chain.rng.random() < 0.4 else chain.last
    rows, columns = x.shape
    shape = rows, tir.max(columns - 2, 0)
    if chain.rng.random() < 0.5:
        return te.compute(shape, lambda i, j: x[i, j] - x[i, j + 2], name)
    weights, k = chain.new_input(3), te.reduce_axis((0, 3), "k")
    return te.compute(shape, lambda i, j: te.sum(x[i, j + k] * weights[k], k), name)


def _matmul(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    y, k = chain.new_input(x.shape[1], chain.extent()), te.reduce_axis((0, x.shape[1]), "k")
    return te.compute((x.shape[0], y.shape[1]), lambda i, j: te.sum(x[i, k] * y[k, j], k), name)


def _reduce(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    r = te.reduce_axis((0, x.shape[0]), "r")
    k = te.reduce_axis((chain.rng.choice([0, 0, 1]), x.shape[1]), "k")
    match chain.rng.randrange(4):
        case 0:
            return te.compute((), lambda: te.sum(x[r, k], [r, k]), name)
        case 1:
            return te.compute(x.shape[1:], lambda j: te.sum(x[r, j], r), name)
        case 2 if op.const_int(k.dom.extent):
            return te.compute(x.shape[:1], lambda i: te.max(x[i, k], k), name)
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k], k), name)


def _center(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    k = te.reduce_axis((0, x.shape[1]), "k")
    total = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], k), f"{name}_total")
    return te.compute(x.shape, lambda i, j: x[i, j] - total[i], name)


def broadcast(chain: Chain, name: str) -> te.Tensor:
    x = chain.last
    y = chain.new_input(x.shape[0] if x.ndim else chain.extent(), chain.extent())
    return te.compute(y.shape, lambda i, j: y[i, j] + x(*[i][: x.ndim]), name)


STAGES = [
    _elementwise, _elementwise, _residual, _residual, _bias, _transpose, _flip, _rotate,
    _resample, _pad, _stencil, _stencil, _matmul, _matmul, _reduce, _reduce, _center,
    _pool,
]  # fmt: skip
