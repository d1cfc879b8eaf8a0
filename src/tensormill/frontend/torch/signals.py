"""ATen's Fourier transforms and windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tensormill.frontend.spectra import fourier_transform
from tensormill.frontend.torch.complex_numbers import (
    Complex,
    converts_complex,
    interleaved,
    taken_apart,
)
from tensormill.frontend.torch.node import Node, converts, rank_of, shape_of
from tensormill.frontend.torch.tensors import inverse
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.op.signal import CosineWindow
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer


def _transformed(
    node: Node,
    x: Expr,
    lengths: dict[int, PrimExpr],
    normalization: int,
    is_inverse: bool,
    halved: int | None = None,
) -> Expr:
    """Along each axis of `lengths` in turn. The last axis of `x` has the parts of a number.

    The result is divided by the number of points to the power of half of `normalization`.
    """
    last = rank_of(x) - 1
    for axis, length in lengths.items():
        node.require(length > 0, "a transform cannot have length {0}", length)
        order = (*(other for other in range(last) if other != axis), axis, last)
        settings = length, is_inverse, axis == halved
        spectra = fourier_transform(node.builder, node.permute(x, order), *settings)
        x = node.permute(spectra, inverse(order))
    if power := is_inverse - normalization / 2:  # our inverse has divided by the number already
        points = op.cast(op.product(list(lengths.values())), "float64")
        factor = Analyzer().simplify(op.power(points, op.const(power, "float64")))
        x = node.emit(x * node.tensor(factor))
    return x


@converts_complex("_fft_r2c")
def from_reals(node: Node, x: Expr, dims: Sequence[int], normalization: int, half: bool) -> Complex:
    lengths = {axis: shape_of(x)[axis] for axis in reversed(dims)}
    x, halved = node.reshape(node.tensor(x), [*shape_of(x), 1]), dims[-1] if half else None
    return taken_apart(node, _transformed(node, x, lengths, normalization, False, halved))


@converts_complex("_fft_c2c")
def between(node: Node, x: Complex, dims: Sequence[int], normalization: int, forward: bool) -> Any:
    lengths = {axis: node.shape[axis] for axis in dims}
    result = _transformed(node, interleaved(node, x), lengths, normalization, not forward)
    return taken_apart(node, result)


@converts_complex("_fft_c2r")
def to_reals(node: Node, x: Complex, dims: Sequence[int], normalization: int, last: Any) -> Expr:
    lengths = {axis: node.shape[axis] for axis in dims}
    result = _transformed(node, interleaved(node, x), lengths, normalization, True, dims[-1])
    return node.reshape(result, node.shape)


def _window(weights: Sequence[float], node: Node, size: Any, periodic: bool = True) -> Expr:
    if op.is_const(node.shape[0], 1):  # even a periodic one
        return node.broadcast(node.tensor(1), node.shape)
    window = CosineWindow(tuple(weights), periodic, node.dtype)(node.shape[0])
    if isinstance(size, int):
        return window
    return ops.where(node.tensor(size == 1, "bool"), node.tensor(1, node.dtype), window)


converts("blackman_window", "blackman_window.periodic")(
    functools.partial(_window, (0.42, -0.5, 0.08))
)


@converts("hamming_window", "hamming_window.periodic")
@converts("hamming_window.periodic_alpha", "hamming_window.periodic_alpha_beta")
def hamming(node: Node, size: Any, periodic: bool = True, a: float = 0.54, b: float = 0.46) -> Expr:
    return _window((a, -b), node, size, periodic)


@converts("fft_rfftfreq")
def frequencies(node: Node, count: Any, spacing: float) -> Expr:
    return node.tensor(ops.arange(node.shape[0])) / (node.tensor(count) * node.tensor(spacing))


@converts("fft_fftfreq")
def signed_frequencies(node: Node, count: Any, spacing: float) -> Expr:
    half, whole = (node.tensor(each, "int64") for each in (count // 2, count))
    bins = ops.floor_mod(ops.arange(node.shape[0]) + half, whole) - half
    return node.tensor(bins) / (node.tensor(count) * node.tensor(spacing))
