"""Choosing the codes, scales and offsets for a matrix; `topi.groups` gives the format."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.host import on_every_core
from tensormill.topi.groups import CODES, GROUP, code_words

_CHUNK = 1 << 17  # weights at once, so that the many sweeps stay in cache
_LARGEST = 2.0**100  # beyond it a number stands for infinity, as in a mask
_MOST_EVENING = 16
_FITS = {4: 3, 8: 0}  # rounds of least squares, by the bits of a code


@np.errstate(all="ignore")
def row_sizes(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Of matrices side by side, each given by its columns, which all count the same."""
    squares = np.zeros(matrices[0].shape[1], np.float32)
    for columns in matrices:
        step = max(_CHUNK // len(squares), 1)
        for start in range(0, len(columns), step):
            chunk = np.square(columns[start : start + step].astype(np.float32))
            squares += np.einsum("i,ij", np.nan_to_num(1 / chunk.sum(1), posinf=0), chunk)
    sizes = np.nan_to_num(np.sqrt(squares / np.median(squares)), nan=1)
    return sizes.clip(1 / _MOST_EVENING, _MOST_EVENING)


def encode_groups(
    columns: np.ndarray, bits: int, divisors: np.ndarray | None = None
) -> np.ndarray | None:
    """The stored form of the transpose of `columns / divisors`; None unless all is finite."""
    count, depth = columns.shape
    groups, step = -(-depth // GROUP), max(_CHUNK // depth, 1)
    stored = np.empty((count, groups, code_words(bits) + 1), np.uint32)

    def encode(start: int) -> bool:
        rows = columns[start : start + step].astype(np.float32, order="C")
        if divisors is not None:
            rows /= divisors
        if depth % GROUP:  # repeating the last row leaves the range of its group as it is
            rows = np.pad(rows, ((0, 0), (0, -depth % GROUP)), "edge")
        values = rows.reshape(-1, GROUP)
        stored[start : start + step] = _words(values, bits).reshape(len(rows), groups, -1)
        return bool(values.min() > -_LARGEST and values.max() < _LARGEST)

    is_finite = all(on_every_core(encode, range(0, count, step)))
    return stored.view(np.int32).transpose(1, 2, 0) if is_finite else None


@np.errstate(all="ignore")
def _words(values: np.ndarray, bits: int) -> np.ndarray:
    """For each row of `values`, which is one group."""
    span, low, high = CODES[bits], values.min(1), values.max(1)
    scale = (high - low) / (len(span) - 1)
    offset = low - span[0] * scale
    for _ in range(_FITS[bits]):
        scale, offset = _fitted(values, _codes(values, scale, offset, span), scale, offset)
    # The codes are chosen last, and so make up for the rounding of these.
    offset = offset.astype(DataType("bfloat16").numpy)
    if not _FITS[bits]:  # a fit clips the extremes on purpose, and this must not
        reach = np.maximum(high - offset.astype(np.float32), offset.astype(np.float32) - low)
        scale = reach * ((1 + 2**-8) / span[-1])
    scale = scale.astype(DataType("bfloat16").numpy)
    codes = _codes(values, scale.astype(np.float32), offset.astype(np.float32), span)
    fields = codes.astype(np.int32).view(np.uint32) & (1 << bits) - 1
    planes = fields.reshape(len(values), -1, code_words(bits))
    words = sum(planes[:, at] << at * bits for at in range(planes.shape[1]))
    header = scale.view(np.uint16).astype(np.uint32) << 16 | offset.view(np.uint16)
    return np.column_stack([words, header])


def _codes(values: np.ndarray, scale: np.ndarray, offset: np.ndarray, span: range) -> np.ndarray:
    inverse = np.nan_to_num(1 / scale, posinf=0)
    codes = values - offset[:, None]
    codes *= inverse[:, None]
    return np.rint(codes, out=codes).clip(span[0], span[-1], out=codes)


def _fitted(
    values: np.ndarray, codes: np.ndarray, scale: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The line through (code, value) with the least squared error; the old one if there is none."""
    mean_code, mean = (np.einsum("ij->i", each) / GROUP for each in (codes, values))
    spread = np.einsum("ij,ij->i", codes, codes) / GROUP - mean_code**2
    slope = (np.einsum("ij,ij->i", codes, values) / GROUP - mean_code * mean) / spread
    start = mean - slope * mean_code
    is_sound = np.isfinite(start) & (slope > 0)
    return np.where(is_sound, slope, scale), np.where(is_sound, start, offset)
