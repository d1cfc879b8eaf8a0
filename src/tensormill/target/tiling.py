"""Tile sizes for contractions. The weight packer and the schedule rule both ask here."""

from __future__ import annotations

from tensormill.base.dtype import DataType
from tensormill.target.target import Target

# What a core can keep close by. Half of the smallest L2 cache that is common today.
CACHE_BUDGET = 256 * 1024
CACHE_LINE = 64


def panel_width(target: Target, dtype: DataType, columns: int | None, exact: bool = False) -> int:
    """The columns of a register tile, for a product with `columns` of them (None: not known).

    With `exact`, the width divides `columns`.
    """
    lanes = target.vector_lanes(dtype)
    widest = lanes * (4 if target.vectors.registers >= 32 else 2)
    if columns is None:
        return min(widest, max(16, 2 * lanes))
    if exact:
        return min(widest, columns & -columns or 1)
    # A narrower panel loads more for each multiply-add, so it must save real padding.
    widths = [width for width in (widest, widest // 2, widest // 4) if width >= lanes]
    return min(widths, key=lambda width: -(-columns // width) * (width + lanes / 2))


def tile_rows(target: Target, dtype: DataType, width: int, rows: int | None) -> int:
    """The rows of a register tile that is `width` wide, for a product with `rows` of them."""
    vectors = -(-width // target.vector_lanes(dtype))
    # Beside the accumulators: a row of the panel, and a broadcast. More than eight rows would
    # run out of general registers for their addresses.
    most = max(1, min((target.vectors.registers - vectors - 2) // vectors, 8))
    if rows is None:
        return most

    def cost(height: int) -> float:
        # Eight independent sums keep two multiply-add units with a latency of four busy.
        return -(-rows // height) * (max(height * vectors, 8) + 0.5)

    return min(range(1, most + 1), key=cost)
