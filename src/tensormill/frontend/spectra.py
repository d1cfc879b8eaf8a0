"""Fourier transforms for the importers, by whichever method is quicker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.relax import BlockBuilder, Constant, Expr
from tensormill.relax import op as ops
from tensormill.relax.folding import tensor_of
from tensormill.relax.op.index import SliceAxis
from tensormill.relax.op.manipulate import Reshape
from tensormill.relax.op.nn.padding import Pad
from tensormill.relax.op.signal import FourierTransform
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer

# Up to these lengths a product with the basis is quicker than the FFT, which is not vectorized,
# and does over six times the work if the length is not a power of two.
_LONGEST_BASIS, _LONGEST_BASIS_OF_TWOS = 2048, 512
# With fewer rows than this, reading the basis takes longer than the FFT.
_FEWEST_ROWS = 16


def fourier_transform(
    builder: BlockBuilder, x: Expr, length: PrimExpr, inverse: bool, onesided: bool
) -> Expr:
    """Along the last axis but one, which is first cut or filled with zeros to fit `length`.

    The last axis has the real part, and perhaps the imaginary one. The inverse divides by `length`.
    A one-sided transform gives the first half of the bins; its inverse takes them, and gives reals.
    """
    *outer, samples, parts = x.struct_info.shape.values
    half, rows = _size(length // 2 + 1), _size(op.product(outer))
    gives_reals = inverse and onesided
    used = _size(op.min(samples, half if gives_reals else length))
    made = half if onesided and not inverse else length
    made_parts = 1 if gives_reals else 2
    x = _head(builder, _reshaped(builder, x, [rows, samples, parts]), 1, used)
    if gives_reals:
        x = _with_mirror_images(builder, x, length)
    n, most, bins, width = (op.const_int(size) or 0 for size in (length, used, made, parts))
    longest = _LONGEST_BASIS_OF_TWOS if n.bit_count() == 1 else _LONGEST_BASIS
    is_tall = (op.const_int(rows) or _FEWEST_ROWS) >= _FEWEST_ROWS
    if 0 < n <= longest and most and width and is_tall:
        rotations = _rotations(n, inverse)[:, :width, :made_parts]
        basis = rotations[np.outer(np.arange(most), np.arange(bins)) % n].transpose(0, 2, 1, 3)
        matrix = Constant(basis.astype(x.struct_info.dtype.numpy).reshape(most * width, -1))
        result = ops.matmul(_reshaped(builder, x, [rows, most * width]), matrix)
    else:
        widths = tuple(map(_size, (0, 0, 0, length - used, 0, 2 - parts)))
        padded = _reshaped(builder, Pad(widths)(x), [rows, length, 2])
        whole = builder.leaf(FourierTransform(inverse)(padded))
        result = _head(builder, _head(builder, whole, 1, made), 2, made_parts)
    return _reshaped(builder, result, [*outer, made, made_parts])


def _size(size: Any) -> PrimExpr:
    return Analyzer().simplify(op.int64(size))


def _reshaped(builder: BlockBuilder, x: Expr, shape: Sequence[Any]) -> Expr:
    return builder.leaf(Reshape()(builder.leaf(x), tuple(map(_size, shape))))


def _head(builder: BlockBuilder, x: Expr, axis: int, count: Any) -> Expr:
    if op.is_const(_size(x.struct_info.shape.values[axis] - count), 0):
        return x
    return builder.leaf(SliceAxis(axis, op.int64(0), _size(count))(x))


def _with_mirror_images(builder: BlockBuilder, spectra: Expr, length: PrimExpr) -> Expr:
    """Double each bin whose conjugate is left out: both add the same to the real signal."""
    count, dtype = spectra.struct_info.shape.values[1], spectra.struct_info.dtype
    bins = _reshaped(builder, ops.arange(count), [count, 1])
    zero, whole = (tensor_of([_size(n)], (), "int64") for n in (0, length))
    is_paired = ops.logical_and(ops.greater(bins, zero), ops.less(bins, whole - bins))
    factors = (Constant(np.array(factor, dtype.numpy)) for factor in (2, 1))
    return builder.leaf(spectra * ops.where(is_paired, *factors))


def _rotations(n: int, inverse: bool) -> np.ndarray:
    """For each root of unity, the 2 × 2 matrix that multiplies a row of two parts by it."""
    roots = np.exp((2j if inverse else -2j) * np.pi * np.arange(n) / n)
    # Exact zeros keep real the bins that are so by symmetry.
    cos, sin = (np.where(abs(x) < 1e-12, 0, x) for x in (roots.real, roots.imag))
    return np.stack([cos, sin, -sin, cos], axis=1).reshape(n, 2, 2) / (n if inverse else 1)
