"""Finding a tensor of the source model in what a kernel has written.

Passes leave no record of how they rearrange a tensor, so each way that fits the shapes is offered,
and the values decide.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tensormill.debug.closeness import distances

_HIGHEST_RANK = 6  # whose every order of axes is tried
_PROBES = 32
_BYTES = {"int8", "uint8"}

Arrangement = Callable[[np.ndarray], np.ndarray]


def arrangements(stored: np.ndarray, wanted: np.ndarray) -> Iterator[Arrangement]:
    """Ways to give `stored` the form of `wanted`: reshaped, transposed, cut, or out of panels."""
    is_of_bytes = wanted.dtype.name in _BYTES and stored.dtype.name in (*_BYTES, "int16")
    if not (stored.dtype == wanted.dtype or is_of_bytes) or stored.size < wanted.size:
        return
    if stored.size == wanted.size:
        yield lambda array: _retyped(array, wanted).reshape(wanted.shape)
    if wanted.size:
        for panels in (None, *range(stored.ndim - 1)):
            yield from _transposed(stored, wanted, panels)


def _transposed(
    stored: np.ndarray, wanted: np.ndarray, panels: int | None
) -> Iterator[Arrangement]:
    """`panels` is an axis that counts panels, whose lanes are the last axis."""

    def whole(array: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
        array = _retyped(array, wanted)
        if panels is not None:
            array = np.moveaxis(array, -1, panels + 1).reshape(merged)
        return array.squeeze().transpose(order)

    def arranged(order: tuple[int, ...], cut: Any, array: np.ndarray) -> np.ndarray:
        return whole(array, order)[*cut, ...].reshape(wanted.shape)

    merged, piece = list(stored.shape), wanted.squeeze()
    if panels is not None:
        merged[panels] *= (lanes := merged.pop())
    shape = [size for size in merged if size != 1]
    if len(shape) != piece.ndim or len(shape) > _HIGHEST_RANK:
        return
    for order in itertools.permutations(range(piece.ndim)):
        spare = {axis: shape[old] - piece.shape[axis] for axis, old in enumerate(order)}
        match [axis for axis in spare if spare[axis]]:
            case []:
                yield partial(arranged, order, ())
            case [axis] if panels is None or spare[axis] < lanes:
                # The last panel has spare lanes; a concatenation has other pieces.
                is_piece = panels is None
                start = _likeliest_start(whole(stored, order), piece, axis) if is_piece else 0
                cut = *[slice(None)] * axis, slice(start, start + piece.shape[axis])
                yield partial(arranged, order, cut)


def _retyped(stored: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For a dot product, bytes are widened, or move by 128 to the other signedness."""
    if stored.dtype == wanted.dtype or stored.dtype == np.int16:
        return stored.astype(wanted.dtype, copy=False)
    return np.asarray(stored.view(np.uint8) ^ np.uint8(128)).view(wanted.dtype)


def _likeliest_start(whole: np.ndarray, piece: np.ndarray, axis: int) -> int:
    cuts: Any = np.lib.stride_tricks.sliding_window_view(whole, piece.shape[axis], axis)
    cuts = np.moveaxis(np.moveaxis(cuts, axis, 0), -1, axis + 1)
    places = np.random.default_rng(0).integers(0, piece.size, _PROBES)
    probes = np.unravel_index(places, piece.shape)
    return int(np.argmin(distances(cuts[:, *probes], piece[probes]).sum(1, dtype=np.float64)))
