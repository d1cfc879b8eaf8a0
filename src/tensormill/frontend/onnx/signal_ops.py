"""ONNX's Fourier transforms, windows and mel filters."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.steps import as_type, dtype_of, only, stated_type, widened
from tensormill.frontend.spectra import fourier_transform
from tensormill.relax import Expr
from tensormill.relax.op import elementwise as ew
from tensormill.relax.op.manipulate import PermuteDims
from tensormill.relax.op.signal import CosineWindow, Frames, MelWeights
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import normalize_axis


@converts("DFT")
def dft(node: Node) -> Expr:
    rank = rank_of(node[0])
    given = node.attr("axis", 1) if node.opset < 20 else only(node.integers(2) or [-2], "the axis")
    axis = normalize_axis(given, rank)
    if axis == rank - 1:
        raise InvalidValueError("the last axis holds the parts of a number, and is not a signal")
    inverse, onesided = bool(node.attr("inverse", 0)), bool(node.attr("onesided", 0))
    samples = shape_of(node[0])[axis]
    length = simplify(2 * (samples - 1)) if inverse and onesided else samples
    if node.optional(1) is not None:
        length = only(node.extents(1), "dft_length")
    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    signals = node.emit(PermuteDims(tuple(order)), widened(node, node[0]))
    result = _transform(node, signals, length, inverse, onesided)
    result = node.emit(PermuteDims(tuple(map(order.index, range(rank)))), result)
    return as_type(node, result, dtype_of(node[0]))


@converts("STFT")
def stft(node: Node) -> Expr:
    signal, window = widened(node, node[0]), node.optional(2)
    if rank_of(signal) != 3 or (window is not None and rank_of(window) != 1):
        raise InvalidValueError("the signal must have rank 3, and the window rank 1")
    length = shape_of(signal)[1] if window is None else shape_of(window)[0]
    if node.optional(3) is not None:
        stated = only(node.extents(3), "frame_length")
        if window is None:
            length = stated
        node.require(stated == length, "frame_length is {0}, but the window {1}", stated, length)
    frames = node.emit(Frames(length, only(node.extents(1), "frame_step")), signal)
    if window is not None:
        frames = node.emit(ew.Multiply(), frames, node.reshape(widened(node, window), [length, 1]))
    result = _transform(node, frames, length, False, bool(node.attr("onesided", 1)))
    return as_type(node, result, dtype_of(node[0]))


def _transform(node: Node, x: Expr, length: PrimExpr, inverse: bool, onesided: bool) -> Expr:
    parts = shape_of(x)[-1]
    node.require(length > 0, "a transform cannot have length {0}", length)
    node.require(op.any(parts == 1, parts == 2), "a number has 1 or 2 parts, not {0}", parts)
    return fourier_transform(node.builder, x, length, inverse, onesided)


@converts("HannWindow", "HammingWindow", "BlackmanWindow")
def window(node: Node) -> Expr:
    weights: tuple[float, ...] = (0.5, -0.5)
    if node.op_type == "BlackmanWindow":
        weights = 0.42, -0.5, 0.08
    elif node.op_type == "HammingWindow":
        alpha = 25 / 46 if node.opset < 29 else 0.54
        weights = node.attr("alpha", alpha), -node.attr("beta", 1 - alpha)
    dtype = stated_type(node, "output_datatype", "float32")
    operator = CosineWindow(weights, bool(node.attr("periodic", 1)), dtype)
    return node.emit(operator, only(node.extents(0), "the size"))


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Expr:
    bands, length = only(node.extents(0), "num_mel_bins"), only(node.extents(1), "dft_length")
    operator = MelWeights(bands, length, stated_type(node, "output_datatype", "float32"))
    return node.emit(operator, *(node.reshape(scalar, ()) for scalar in node.inputs[2:]))
