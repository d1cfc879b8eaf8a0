"""Finding a tensor of the source model in what a kernel has written.

Passes leave no record of how they rearrange a tensor, so each way that fits the shapes is offered,
and the values decide.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tensormill.debug.closeness import distances

_HIGHEST_RANK = 6  # whose every order of axes is tried
_PROBES = 32
_BYTES = {"int8", "uint8"}

Arrangement = Callable[[np.ndarray], np.ndarray]


def arrangements(stored: np.ndarray, wanted: np.ndarray) -> Iterator[Arrangement]:
    """Ways to give `stored` the form of `wanted`: reshaped, transposed, or cut along one axis."""
    is_of_bytes = {stored.dtype.name, wanted.dtype.name} <= _BYTES
    if not (stored.dtype == wanted.dtype or is_of_bytes) or stored.size < wanted.size:
        return
    shape, piece = stored.squeeze().shape, wanted.squeeze()
    unmoved = tuple(range(len(shape)))
    if stored.size == wanted.size:
        yield partial(_arranged, wanted, unmoved, ())
    if len(shape) != piece.ndim or len(shape) > _HIGHEST_RANK or not piece.size:
        return
    for order in itertools.permutations(unmoved):
        match [axis for axis in unmoved if shape[order[axis]] != piece.shape[axis]]:
            case [] if order != unmoved:
                yield partial(_arranged, wanted, order, ())
            case [axis]:  # a piece of a concatenation, or of products that were combined
                whole = _retyped(stored, wanted).squeeze().transpose(order)
                start = _likeliest_start(whole, piece, axis)
                cut = *[slice(None)] * axis, slice(start, start + piece.shape[axis])
                yield partial(_arranged, wanted, order, cut)


def _arranged(
    wanted: np.ndarray, order: tuple[int, ...], cut: tuple[slice, ...], stored: np.ndarray
) -> np.ndarray:
    return _retyped(stored, wanted).squeeze().transpose(order)[*cut, ...].reshape(wanted.shape)


def _retyped(stored: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Bytes move by 128, to have the signedness that a dot product takes."""
    if stored.dtype == wanted.dtype:
        return stored
    return np.asarray(stored.view(np.uint8) ^ np.uint8(128)).view(wanted.dtype)


def _likeliest_start(whole: np.ndarray, piece: np.ndarray, axis: int) -> int:
    cuts = np.lib.stride_tricks.sliding_window_view(whole, piece.shape[axis], axis)
    cuts = np.moveaxis(np.moveaxis(cuts, axis, 0), -1, axis + 1)
    places = np.random.default_rng(0).integers(0, piece.size, _PROBES)
    probes = np.unravel_index(places, piece.shape)
    return int(np.argmin(distances(cuts[:, *probes], piece[probes]).sum(1, dtype=np.float64)))
