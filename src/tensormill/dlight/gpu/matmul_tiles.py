"""The sizes of a matrix product's tiles, from its shape and the limits of the GPU.

Every choice that fits is timed on a simple model of a GPU, and the quickest wins.
Large tiles read less for each multiply-add, but pad more, and may leave much of the GPU idle.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensormill.dlight.gpu.sizes import WARP
from tensormill.dlight.knobs import knobs, powers_of_two
from tensormill.schedule import Schedule
from tensormill.target.gpus import Gpu

ROW_PADDING = 4  # of a shared tile, so that its columns lie in different banks

_SIDES = (4, 8, 16, 32, 64, 128)
_MOST_THREADS = 256
_SAFE_THREADS = 64  # for a device of unknown make; on POCL, 256 take 1.6 times as long
_SUM_BYTES = 256  # of a thread: 64 registers, which leaves room for its operands
_SHORTEST_PART, _MOST_PARTS = 128, 64

# A target does not say how many multiprocessors it has, so a choice must suit few and many.
_UNITS = (4, 64)
_LANES_OF_A_UNIT, _THREADS_OF_A_UNIT = 128, 512
_SHARED_READ, _GLOBAL_READ, _PARTIAL_SUM = 2, 16, 64  # for one element, in multiply-adds
_FETCH_CYCLES, _LAUNCH_CYCLES = 400, 4000


class Shape(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


class Tiles(NamedTuple):
    rows: int  # of one block of threads
    columns: int
    depth: int  # of the slices that it holds in shared memory
    thread_rows: int  # of the sums that one thread keeps in registers
    thread_columns: int
    parts: int  # into which the depth is cut, each for blocks of its own

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns)


def choose_tiles(shape: Shape, itemsize: int, gpu: Gpu, is_known: bool) -> Tiles | None:
    """None if the GPU has room for no tile. Unless `is_known`, the shape is partly a guess."""
    # An open size may turn out far larger, which is as if the GPU were smaller.
    units = _UNITS if is_known else (1, *_UNITS)
    choices = _choices(shape, itemsize, gpu, is_known)
    return min(
        choices, key=lambda tiles: math.prod(_cycles(shape, tiles, n) for n in units), default=None
    )


def tuned_tiles(
    sch: Schedule, usual: Tiles, shape: Shape, itemsize: int, gpu: Gpu, is_known: bool
) -> Tiles:
    def fits(tiles: Tiles) -> bool:
        shared = (tiles.rows + tiles.columns + 2 * ROW_PADDING) * tiles.depth * itemsize
        has_registers = tiles.thread_rows * tiles.thread_columns * itemsize <= _SUM_BYTES
        return (
            has_registers
            and shared <= gpu.max_shared_bytes
            and 0 < tiles.threads <= gpu.max_threads
        )

    return knobs(
        sch, usual, fits,
        thread_rows=powers_of_two(1, 8),
        thread_columns=powers_of_two(2, 8),
        rows=sides_for(shape.rows, _SIDES),
        columns=sides_for(shape.columns, _SIDES),
        depth=sides_for(shape.depth, (4, 8, 16, 32)),
        parts=cuts_of(shape.depth) if is_known else (),
    )  # fmt: skip


def sides_for(extent: int, sides: Sequence[int]) -> list[int]:
    """Those that padding would not fill by half."""
    return [side for side in sides if side < 2 * extent]


def cuts_of(depth: int) -> list[int]:
    """Into how many equal parts it may be cut."""
    most = min(depth // _SHORTEST_PART, _MOST_PARTS)
    return [1, *(n for n in range(2, most + 1) if depth % (n * 16) == 0)]


def _choices(shape: Shape, itemsize: int, gpu: Gpu, is_known: bool) -> Iterator[Tiles]:
    cuts = cuts_of(shape.depth) if is_known else [1]
    most_threads = min(gpu.max_threads, _MOST_THREADS if gpu.warp_size > 1 else _SAFE_THREADS)
    for rows, columns, thread_rows in itertools.product(_SIDES, _SIDES, (8, 4, 2, 1)):
        room = gpu.max_shared_bytes // ((rows + columns + 2 * ROW_PADDING) * itemsize)
        depth = next((n for n in (16, 8, 4, 2) if n <= room and n < 2 * shape.depth), 0)
        tiles = Tiles(rows, columns, depth, thread_rows, min(columns, 8), 1)
        fits = thread_rows * tiles.thread_columns * itemsize <= _SUM_BYTES
        if depth and fits and 0 < tiles.threads <= most_threads:
            yield from (tiles._replace(parts=parts) for parts in cuts)


def _cycles(shape: Shape, tiles: Tiles, units: int) -> float:
    """How long the busiest of so many multiprocessors takes."""
    places = shape.batch * -(-shape.rows // tiles.rows) * -(-shape.columns // tiles.columns)
    blocks = -(-places * tiles.parts // units)
    threads = blocks * -(-tiles.threads // WARP) * WARP
    step = 1 + _SHARED_READ * (1 / tiles.thread_rows + 1 / tiles.thread_columns)
    step += _GLOBAL_READ * (1 / tiles.rows + 1 / tiles.columns)
    each_slice = tiles.depth * tiles.thread_rows * tiles.thread_columns * step
    each_slice *= -(-threads // _LANES_OF_A_UNIT)
    each_slice += _FETCH_CYCLES * -(-threads // _THREADS_OF_A_UNIT)
    cycles = each_slice * -(-shape.depth // (tiles.parts * tiles.depth))
    if tiles.parts == 1:
        return cycles
    partial_sums = blocks * tiles.rows * tiles.columns
    return cycles + _LAUNCH_CYCLES + partial_sums * _PARTIAL_SUM / _LANES_OF_A_UNIT
