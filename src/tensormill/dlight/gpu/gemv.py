"""The rules for a few rows times a matrix, which take as long as it takes to read the matrix.

Each element of the matrix is read once, as part of a vector, and neighbouring threads read
neighbouring vectors. Whatever makes the operands, such as dequantisation, is computed in the sum.
Several threads share the depth of each column; their totals meet in shared memory.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tensormill.base.errors import InvalidValueError
from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.gpu.product import (
    Product,
    inline_all_but,
    match_product,
    size,
    stage_result,
    sums_of_products,
    usual_size,
)
from tensormill.dlight.gpu.sizes import WARP
from tensormill.dlight.gpu.stages import schedule_stages
from tensormill.dlight.inlining import loops_below, top_blocks
from tensormill.dlight.knobs import knob, powers_of_two
from tensormill.dlight.product import epilogue_of
from tensormill.schedule import BlockRV, Schedule
from tensormill.target import Target
from tensormill.target.gpus import Gpu
from tensormill.tir import PrimFunc

_MOST_ROWS = 8
_THREADS = 128
_VECTOR_BYTES, _MOST_LANES = 16, 8
_SUM_BYTES = 256  # of a thread
_BUSY_THREADS = 1 << 14  # so many keep a GPU of the middle class at work


class GEMV(ScheduleRule):
    """For a number of rows that is known, and at most eight."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        found = sums_of_products(func, tunable) if target.gpu is not None else None
        if found is None or target.gpu is None:
            return None
        sch, sums = found
        plans = []
        for block in sums:
            product = self._as_rows_times_matrix(match_product(sch, block))
            if product is None:
                return None
            shares = _shares(sch, product, self._rows_at_once(product) or 1, target.gpu)
            if shares is None:
                return None
            plans.append((block, product, shares))
        inline_all_but(sch, [])
        stores = [_with_epilogue(sch, block, product) for block, product, _ in plans]
        others = [block for block in top_blocks(sch) if block not in [*sums, *stores]]
        for store, (block, _, shares) in zip(stores, plans):
            _share_out(sch, block, store, shares)
        schedule_stages(sch, others, target)
        return sch

    def _rows_at_once(self, product: Product) -> int | None:
        rows = size(product.rows)
        return rows if rows is not None and rows <= _MOST_ROWS else None

    def _as_rows_times_matrix(self, product: Product | None) -> Product | None:
        if product is None or not product.columns:
            return None
        # The windows of an image overlap, so `Matmul` is better even for a few filters.
        if usual_size(product.rows) > usual_size(product.columns) and len(product.depth) == 1:
            turned = replace(
                product, a=product.b, b=product.a, rows=product.columns, columns=product.rows
            )
            product = turned if self._rows_at_once(turned) else product
        return product if self._rows_at_once(product) else None


class LowBatchGEMV(GEMV):
    """For an open number of rows that is expected to be small. It takes `bucket` at a time."""

    def __init__(self, bucket: int = 4) -> None:
        if not isinstance(bucket, int) or not 2 <= bucket <= 2 * _MOST_ROWS:
            raise InvalidValueError(f"bucket must be from 2 to {2 * _MOST_ROWS}, not {bucket!r}")
        self.bucket = bucket

    def _rows_at_once(self, product: Product) -> int | None:
        return self.bucket if size(product.rows) is None else None


class _Shares(NamedTuple):
    """How one block of threads divides its work."""

    is_along_depth: bool  # as the matrix lies
    rows: int  # of each thread
    column_lanes: int
    depth_lanes: int
    across: int  # threads, each with columns of its own
    deep: int  # threads that share the depth of those columns


def _shares(sch: Schedule, product: Product, rows: int, gpu: Gpu) -> _Shares | None:
    """None unless two threads can share the depth, with two steps or more for each."""
    matrix, columns, depth = product.b, usual_size(product.columns), usual_size(product.depth)
    dtype, total_bytes = matrix.source.dtype, rows * product.stage.store.buffer.dtype.itemsize
    # Several weights may be packed in an integer.
    widest = _MOST_LANES if dtype.is_integer else min(_VECTOR_BYTES // dtype.itemsize, _MOST_LANES)
    most_sums = _power_below(_SUM_BYTES // total_bytes)
    is_along_depth = not product.lies_along(matrix, product.columns)
    if is_along_depth:
        limit = min(widest, most_sums, _power_below(depth // 4))
        depth_lanes = product.lanes(matrix, product.depth, limit)
        results = columns * usual_size(product.batch)
        # Where there are plenty, a thread takes several columns, for one reading of the rows.
        plenty = results * WARP // (2 * _BUSY_THREADS)
        most = min(columns, 4, most_sums // depth_lanes)
        column_lanes = knob(sch, _power_below(min(plenty, most)), powers_of_two(1, most))
    else:
        column_lanes = product.lanes(matrix, product.columns, min(widest, most_sums))
        depth_lanes = 1
    room = gpu.max_shared_bytes // (2 * total_bytes * column_lanes)
    most, groups = min(4 * _THREADS, gpu.max_threads, room), -(-columns // column_lanes)
    threads = knob(sch, min(_THREADS, most), powers_of_two(WARP, most))
    if is_along_depth:
        deep = min(threads, max(WARP, _BUSY_THREADS // results), depth // (2 * depth_lanes))
    else:  # a run of 128 bytes is read at full speed, and short runs leave work for more blocks
        deep = min(threads // min(groups, max(8, WARP // column_lanes)), depth // 4)
    others = powers_of_two(2, min(threads, depth // (2 * depth_lanes)))
    deep = knob(sch, max(_power_below(deep), 2), others)
    across = min(threads // deep, groups)
    shares = _Shares(is_along_depth, rows, column_lanes, depth_lanes, across, deep)
    return shares if across and depth >= 4 else None


def _power_below(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def _with_epilogue(sch: Schedule, block: BlockRV, product: Product) -> BlockRV:
    """The block that stores the results, by the axes [batch, rows, columns] that there are."""
    epilogue = epilogue_of(sch, block)
    groups = filter(None, (product.batch, product.rows, product.columns, product.depth))
    product.collapse(sch, block, *groups)
    return stage_result(sch, block, epilogue)


def _share_out(sch: Schedule, block: BlockRV, store: BlockRV, shares: _Shares) -> None:
    *batch, n = sch.get_loops(store)
    m = batch.pop() if shares.rows > 1 else sch.add_unit_loop(n)
    row_tiles, rows = sch.split(m, [None, shares.rows])
    column_tiles, columns = sch.split(n, [None, shares.across * shares.column_lanes])
    sch.reorder(column_tiles, row_tiles, rows, columns)
    in_lanes, in_threads = _partial_sums(sch, block, shares)
    sch.compute_at(block, columns)
    sch.compute_at(in_threads, row_tiles, preserve_unit_loops=True)

    own = loops_below(sch, in_threads, row_tiles)
    lanes = [own.pop()] if shares.depth_lanes > 1 else []
    *own_rows, n, deep = own
    across, column = sch.split(n, [None, shares.column_lanes])
    threads = [across, deep] if shares.is_along_depth else [deep, across]
    sch.reorder(*threads, *own_rows, column, *lanes)
    sch.compute_at(in_lanes, threads[-1], preserve_unit_loops=True)
    for loop in [*own_rows, column, *lanes]:
        sch.unroll(loop)
    if lanes:
        sch.decompose_reduction(in_threads, lanes[0])

    *own_rows, column, steps, lane = loops_below(sch, in_lanes, threads[-1])
    *inner, vector = [*own_rows, *([column, lane] if shares.is_along_depth else [lane, column])]
    sch.reorder(steps, *inner, vector)
    for loop in inner:
        sch.unroll(loop)
    sch.vectorize(vector)
    sch.decompose_reduction(in_lanes, steps)
    sch.bind(sch.fuse(*threads), "threadIdx.x")

    sch.decompose_reduction(block, sch.get_loops(block)[-1])
    results, most = shares.rows * shares.across * shares.column_lanes, shares.across * shares.deep
    writers = next(count for count in range(most, 0, -1) if results % count == 0)
    _, thread = sch.split(sch.fuse(rows, columns), [None, writers])
    sch.bind(thread, "threadIdx.x")
    sch.bind(sch.fuse(*batch, column_tiles, row_tiles), "blockIdx.x")


def _partial_sums(sch: Schedule, block: BlockRV, shares: _Shares) -> tuple[BlockRV, BlockRV]:
    """The block that sums in each lane of a thread, and that which shares each thread's total."""
    _, place = sch.split(sch.get_loops(block)[-1], [None, shares.deep * shares.depth_lanes])
    in_lanes = sch.rfactor(place, factor_axis=-1, in_place=True)
    if shares.depth_lanes == 1:
        in_threads = sch.cache_write(in_lanes, 0, "local")
    else:
        owner, _ = sch.split(sch.get_loops(block)[-1], [shares.deep, None])
        in_threads = sch.rfactor(owner, factor_axis=-1, in_place=True)
        sch.set_scope(in_lanes, 0, "local")
    sch.set_scope(in_threads, 0, "shared")
    # The totals of neighbouring columns then lie in different banks.
    sch.storage_align(in_threads, 0, axis=-2, factor=2, offset=1)
    return in_lanes, in_threads
