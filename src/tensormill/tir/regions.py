"""The regions that one instance of a block reads and writes, for `Block.reads` and `.writes`."""

from __future__ import annotations

from typing import Any

from tensormill.ir import walk
from tensormill.tir.access import by_buffer, find_accesses, touched_range
from tensormill.tir.expr import BufferLoad, Range
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import Allocate, Block, BufferRegion


def block_regions(block: Any, written: bool) -> list[BufferRegion]:
    """One region for each buffer from outside the block, in the order of first use.

    As in TVM, a reduction with an init does not count as reading its own result, unless its
    init does.
    """
    scope = Scope(block)
    own = {buffer.data for inner in walk(block, Block) for buffer in inner.alloc_buffers}
    own.update(inner.buffer_var for inner in walk(block, Allocate))
    started_from = {load.buffer for load in walk(block.init, BufferLoad)} if block.init else ()
    regions = []
    for buffer, accesses in by_buffer(find_accesses(block, scope)).items():
        chosen = [access for access in accesses if access.is_write == written]
        is_result = block.init is not None and any(access.is_write for access in accesses)
        if (
            not chosen
            or buffer.data in own
            or (is_result and not written and buffer not in started_from)
        ):
            continue
        ranges = []
        for axis, extent in enumerate(buffer.shape):
            found = touched_range(chosen, axis, scope)
            ranges.append(
                Range(*(p.to_expr(extent.dtype) for p in found)) if found else Range.of(extent)
            )
        regions.append(BufferRegion(buffer, tuple(ranges)))
    return regions
