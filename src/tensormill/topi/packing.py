"""Weights in panels: one axis is cut into tiles, and the place within a tile becomes the last axis.

With `axes=(1, 0)` and `tile=16`, a matrix W[k, n] is stored as P[n // 16, k, n % 16].
"""

from __future__ import annotations

from collections.abc import Sequence

from tensormill import te
from tensormill.tir import PrimExpr, op


def pack(data: te.Tensor, axes: Sequence[int], tile: int) -> te.Tensor:
    """Order the axes as `axes`, and tile the first of them. The last tile is filled with zeros."""
    tiled, *others = (data.shape[axis] for axis in axes)

    def element(*at: PrimExpr) -> PrimExpr:
        position = at[0] * tile + at[-1]
        source = dict(zip(axes, (position, *at[1:-1])))
        return op.if_then_else(position < tiled, data[[source[i] for i in range(data.ndim)]], 0)

    return te.compute([op.ceildiv(tiled, tile), *others, op.int64(tile)], element, "pack")


def unpack(packed: te.Tensor, axes: Sequence[int], extent: PrimExpr) -> te.Tensor:
    """The tensor that was packed; its tiled axis had size `extent`."""
    tile = packed.shape[-1]
    extents = dict(zip(axes, (extent, *packed.shape[1:-1])))

    def element(*at: PrimExpr) -> PrimExpr:
        position, *others = (at[axis] for axis in axes)
        return packed(position // tile, *others, position % tile)

    return te.compute([extents[axis] for axis in range(len(axes))], element, "unpack")
