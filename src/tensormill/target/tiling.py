"""Tile sizes for contractions. The weight packer and the schedule rule both ask here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensormill.base.dtype import FLOAT32, INT32, DataType
from tensormill.target.dot_products import dot_instruction
from tensormill.target.target import Target

CACHE_LINE = 64
USUAL_SIDE = 56  # of an image whose size is open
WINOGRAD_TILES = (2, 4)
# What one core gets from memory, and what it spends on a vector at each of Winograd's points.
_BYTES_PER_CYCLE = 4
_TRANSFORM_CYCLES = 5
_PREPARING_CYCLES = 6  # for each transformed weight, where that is made in every run
_LONG_RUN_BYTES = 1024
_SCALAR_WIDTH = 4  # of a tile, where there are no vectors
_SHARED_CACHE_BYTES = 4 << 20  # what one kernel may count on, of the last cache


def cache_budget(target: Target) -> int:
    """The bytes that a task may count on finding close by: half of a core's second cache."""
    return target.cache_bytes // 2


def panel_width(
    target: Target,
    dtype: DataType,
    columns: int | None,
    rows: int | None = None,
    exact: bool = False,
) -> int:
    """The columns of a register tile, for a product of this size (None: not known).

    With `exact`, the width divides `columns`.
    """
    if target.is_small:
        most = columns & -columns if exact and columns else columns
        return min(_SCALAR_WIDTH, most or _SCALAR_WIDTH)
    lanes = target.vector_lanes(dtype)
    widest = lanes * (4 if target.vectors.registers >= 32 else 2)
    if columns is None:
        return min(widest, max(16, 2 * lanes))
    if exact:
        return min(widest, columns & -columns or 1)

    def cost(width: int) -> float:
        height = tile_rows(target, dtype, width, rows)
        return -(-columns // width) * _tile_cost(height, width // lanes, rows)

    uneven = [3 * lanes] if columns % (3 * lanes) == 0 else []  # it has no form with a tail
    return min([widest, 2 * lanes, *uneven, lanes], key=cost)


def panel_widths(
    target: Target, dtype: DataType, columns: int | None, exact: bool = False
) -> list[int]:
    """Those that are worth a trial, beside `panel_width`."""
    lanes = target.vector_lanes(dtype)
    if target.is_small or lanes == 1:
        return []

    def fits(vectors: int) -> bool:
        if exact or vectors == 3:
            return bool(columns) and (columns or 0) % (vectors * lanes) == 0
        return columns is None or vectors * lanes < 2 * columns

    return [vectors * lanes for vectors in (1, 2, 3, 4) if fits(vectors)]


def streaming_width(target: Target, dtype: DataType, columns: int | None) -> int:
    """For one row times a matrix that is read as it lies: long runs, and some for each core."""
    share = min((columns or 0) // (2 * target.cores), _LONG_RUN_BYTES // dtype.itemsize)
    return 1 << share.bit_length() >> 1


def stream_count(target: Target, width: int, panels: int) -> int:
    """How many panels one row takes at once. Memory serves several streams faster than one."""
    vectors = -(-width // target.vector_lanes(FLOAT32))

    def cost(count: int) -> float:  # half a task more, since no two cores keep in step
        return (-(-panels // (count * target.cores)) + 0.5) * (count + 0.25)

    fitting = (n for n in range(2, 5) if n * vectors + 4 <= target.vectors.registers)
    return min([1, *(count for count in fitting if panels % count == 0)], key=cost)


def tile_rows(target: Target, dtype: DataType, width: int, rows: int | None) -> int:
    """The rows of a register tile that is `width` wide, for a product with `rows` of them."""
    # Cortex-M has 32 registers for floats and 13 for the rest; Hexagon has 32 for everything.
    if target.is_small or target.vector_lanes(dtype) == 1:
        most = 4 if dtype is FLOAT32 else 1 if target.is_small else 2
        return min(range(1, most + 1), key=lambda n: -(-(rows or 12) // n) * (n + 1))
    vectors = -(-width // target.vector_lanes(dtype))
    # Beside the accumulators: a row of the panel, a broadcast, and a product if that is made apart.
    dot = dot_instruction(target) if dtype is INT32 else None
    others = vectors + 1 + (dot is not None and not dot.accumulates)
    # More than eight rows would run out of general registers for their addresses.
    most = max(1, min((target.vectors.registers - others) // vectors, 8))
    return min(range(1, most + 1), key=lambda height: _tile_cost(height, vectors, rows))


def grouped_tile_rows(target: Target, width: int, rows: int | None) -> int:
    """For quantized weights, whose decoding takes half of the registers."""
    vectors = -(-width // target.vector_lanes(INT32))
    most = max(min(target.vectors.registers // (2 * vectors), 8), 1)
    return most if rows is None else -(-rows // -(-max(rows, 1) // most))


def tile_heights(target: Target, dtype: DataType, width: int, rows: int | None) -> list[int]:
    """Those that are worth a trial, beside `tile_rows`. The tallest reload the panel's row."""
    vectors = -(-width // target.vector_lanes(dtype))
    most = min((target.vectors.registers - 2) // vectors, 14, rows or 14)
    return [n for n in range(-(-most // 3), most + 1) if n and -(rows or n) % n <= (rows or n) // 4]


def _tile_cost(height: int, vectors: int, rows: int | None) -> float:
    """For one step along the reduction, in multiply-adds of a vector."""
    # Two units with a latency of four need eight sums, and in practice more to be kept busy.
    return (-(-rows // height) if rows else 1 / height) * (max(height * vectors, 9.5) + 0.5)


def suits_winograd(target: Target, image: Sequence[int], channels: int, filters: int) -> bool:
    """Whether the transforms have whole vectors to work on, and the image more than one tile."""
    return min(channels, filters) >= target.vector_lanes(FLOAT32) and min(image[1:]) > 2


def winograd_tile(
    target: Target, image: Sequence[int], channels: int, filters: int, is_constant: bool
) -> int | None:
    """The side of the tiles that make a 3×3 convolution quickest; None if it is best done directly.

    `image` is the batch, height and width of the result. Costs are in cycles of one core.
    """
    lanes, (batch, height, width) = target.vector_lanes(FLOAT32), image

    def product(rows: int, points: int) -> float:
        weights = points * channels * filters
        arithmetic = weights * max(rows, 4) / (target.multiply_add_units * lanes)
        traffic = weights * 4 / _BYTES_PER_CYCLE
        return max(arithmetic, traffic) + min(arithmetic, traffic) / 4

    def cost(tile: int) -> float:
        tiles, points = batch * -(-height // tile) * -(-width // tile), (tile + 2) ** 2
        vectors = sum(count // lanes + count % lanes for count in (channels, filters))
        preparing = 0 if is_constant else _PREPARING_CYCLES * points * channels * filters
        return product(tiles, points) + tiles * points * vectors * _TRANSFORM_CYCLES + preparing

    best = min(WINOGRAD_TILES, key=cost)
    return best if cost(best) < 0.85 * product(batch * height * width, 9) else None


class Band(NamedTuple):
    """A window that slides down an image, in a result of `rows` rows (None: not known)."""

    rows: int | None
    stride: int
    reach: int
    row_bytes: int  # what a task holds for each row of the image
    tasks: int  # for each band


def band_height(target: Target, band: Band) -> int:
    """The rows of the result for one task: few overlaps, but in cache and on every core."""
    rows = band.rows or USUAL_SIDE

    def cost(height: int) -> float:
        read = (height - 1) * band.stride + band.reach
        spill = max(read * band.row_bytes / cache_budget(target), 1)
        # Half a task more, since no two cores keep in step.
        return (-(-band.tasks * -(-rows // height) // target.cores) + 0.5) * read * spill

    return min((-(-rows // count) for count in range(1, min(rows, 64) + 1)), key=cost)


def runs_by_rows_of_tiles(target: Target, tiles: int | None, transformed_bytes: int | None) -> bool:
    """Whether to take Winograd's tiles a row at a time, and so read all the weights for each.

    That pays if a row has `tiles` enough, and the whole transformed image would leave the caches.
    """
    room = min(_SHARED_CACHE_BYTES, 4 * target.cache_bytes)  # a small second cache misses sooner
    return (tiles or USUAL_SIDE) >= 12 and (transformed_bytes or math.inf) > room
