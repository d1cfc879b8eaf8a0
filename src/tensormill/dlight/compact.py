"""The rule for a CPU that has no vectors, one core and little memory."""

from __future__ import annotations

from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.contraction import products_of
from tensormill.dlight.inlining import inlined_schedule, top_blocks
from tensormill.dlight.product import Product
from tensormill.dlight.row_wise import schedule_stages
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.structure import Stage, usual_bytes
from tensormill.target import Target
from tensormill.tir import Buffer, PrimFunc


class Compact(ScheduleRule):
    """Products in small register tiles, and other stages row by row. No operand is copied."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        sch = inlined_schedule(func, may_convert=True) if target.is_small else None
        if sch is None:
            return None
        blocks = products_of(sch, may_convert=True)
        copies = [block for block in top_blocks(sch) if _is_larger_copy(sch, block, blocks)]
        others = [block for block in top_blocks(sch) if block not in (*blocks, *copies)]
        for block in blocks:
            product = Product(sch, block, target)
            others = [other for other in others if other != product.epilogue]
            product.tile()
        for block in reversed(copies):  # last, since their formulas would hide a product
            sch.compute_inline(block)
        for group in [[block] for block in others] if blocks else [others]:
            schedule_stages(sch, group, target)
        return sch


def _is_larger_copy(sch: Schedule, block: BlockRV, products: list[BlockRV]) -> bool:
    """Whether it pads a tensor, or widens the integers that a product reads."""
    stage = Stage(sch.get(block))
    if stage.is_reduction or stage.store.buffer in sch.func.buffers:
        return False
    largest = max((load.buffer for load in stage.loads), key=usual_bytes, default=None)
    widens = largest is not None and _is_packed(largest, stage.store.buffer)
    return stage.is_padding or (widens and set(sch.get_consumers(block)) <= set(products))


def _is_packed(source: Buffer, result: Buffer) -> bool:
    """Whether `source` holds the elements of `result` as bytes, or several to a word."""
    is_words = not source.dtype.is_float and usual_bytes(source) < usual_bytes(result)
    return is_words or source.dtype.bits <= 8 < result.dtype.bits
