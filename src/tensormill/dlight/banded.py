"""The rule for a depthwise convolution, with the convolution that feeds it if there is one.

Such a kernel does little arithmetic for each element, so memory would bound it. A task takes a
band of rows and a chunk of channels from the first stage to the last, and they stay in its cache.
The rows that two bands both read are computed twice.
"""

from __future__ import annotations

import math

from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.contraction import products_of
from tensormill.dlight.inlining import inlined_schedule, loops_below, readers, top_blocks
from tensormill.dlight.knobs import even_shares, knob
from tensormill.dlight.product import Product, epilogue_of
from tensormill.dlight.row_wise import schedule_stages
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.structure import Stage, match_contraction, match_depthwise, match_stages
from tensormill.target import Target
from tensormill.target.tiling import Band, band_height
from tensormill.tir import PrimFunc, op

_CHUNK_BYTES = 128  # the least of a pixel that is worth fetching: a pair of cache lines


class Banded(ScheduleRule):
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        has_depthwise = any(map(match_depthwise, match_stages(func) or ()))
        sch = inlined_schedule(func, tunable) if has_depthwise else None
        products = products_of(sch) if sch else []
        if sch is None or not 1 <= len(products) <= 2:
            return None
        *feeding, last = products
        stage, blocks = Stage(sch.get(last)), top_blocks(sch)
        window = match_depthwise(stage)
        padding = [block for block in sch.get_producers(last) if _is_own_padding(sch, block)]
        if window is None or not all(_feeds(sch, each, [*padding, last][0]) for each in feeding):
            return None
        outer, itemsize = stage.spatial.index(window.rows), stage.store.buffer.dtype.itemsize
        depthwise = Product(sch, last, target, len(stage.spatial) - 2, is_resident=True)
        widths = [Product.width_of(sch, block, target) for block in feeding]
        least = math.lcm(depthwise.width, *widths)
        usual = least if feeding else math.lcm(least, _CHUNK_BYTES // itemsize)
        multiples = (least * count for count in even_shares(-(-window.channels // least)))
        chunk = min(knob(sch, usual, multiples), window.channels)
        images = op.const_int(op.product(axis.dom.extent for axis in stage.spatial[:outer]))
        rows, tasks = op.const_int(window.rows.dom.extent), -(-window.channels // chunk)
        row_bytes = window.row_size * chunk * itemsize
        band = Band(rows, window.stride, window.reach, row_bytes, tasks * (images or 1))
        height = knob(sch, band_height(target, band), even_shares(rows, least=2))

        *batch, row = sch.get_loops(depthwise.store)[: outer + 1]
        *between, channel = loops_below(sch, depthwise.store, row)
        bands, row = sch.split(row, [None, height])
        chunks, channel = sch.split(channel, [None, chunk])
        sch.reorder(bands, chunks, row, *between, channel)
        depthwise.tile(chunks)
        for block in padding:
            sch.compute_inline(block)
        tiled = [depthwise]
        for block in feeding:
            # The tiles of a whole image may run on from one row into the next.
            apart = outer if height == rows else len(stage.spatial) - 2
            tiled.append(Product(sch, block, target, apart, is_resident=True))
            sch.compute_at(tiled[-1].store, chunks, preserve_unit_loops=True)
            tiled[-1].tile(chunks)
        if any(product.is_parallel for product in tiled):
            sch.parallel(sch.fuse(*batch, bands, chunks))
        done = [*products, *padding, *(product.epilogue for product in tiled)]
        for block in (block for block in blocks if block not in done):
            schedule_stages(sch, [block], target)
        return sch


def _is_own_padding(sch: Schedule, block: BlockRV) -> bool:
    stage = Stage(sch.get(block))
    is_scratch = stage.store.buffer not in sch.func.buffers
    return stage.is_padding and is_scratch and len(sch.get_consumers(block)) == 1


def _feeds(sch: Schedule, product: BlockRV, reader: BlockRV) -> bool:
    """Whether `reader` alone reads the result of `product` and its epilogue, by the same axes."""
    end = epilogue_of(sch, product) or product
    first, last, taker = (Stage(sch.get(block)) for block in (product, end, reader))
    found, reads = match_contraction(first), readers(sch, end)
    is_private = sch.get_consumers(end) == [reader] and last.store.buffer not in sch.func.buffers
    if not is_private or len(reads) != 1 or found is None or found.batch:
        return False
    is_image = len(reads[0][1].indices) == len(taker.store.indices)
    keeps_order = end == product or last.plain_axes(readers(sch, product)[0][1]) == last.axes
    return is_image and keeps_order and len(first.spatial) == len(taker.spatial)
