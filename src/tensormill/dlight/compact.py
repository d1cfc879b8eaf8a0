"""The rule for a CPU that has no vectors, one core and little memory."""

from __future__ import annotations

from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.contraction import products_of
from tensormill.dlight.inlining import inlined_schedule, top_blocks
from tensormill.dlight.product import Product
from tensormill.dlight.row_wise import schedule_stages
from tensormill.schedule import Schedule
from tensormill.schedule.structure import Stage
from tensormill.target import Target
from tensormill.tir import PrimFunc


class Compact(ScheduleRule):
    """Products in small register tiles, and other stages row by row. No operand is copied."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        sch = inlined_schedule(func, may_convert=True) if target.is_small else None
        if sch is None:
            return None
        blocks = products_of(sch, may_convert=True)
        padding = [
            block for block in top_blocks(sch) if _is_padded_copy(sch, Stage(sch.get(block)))
        ]
        others = [block for block in top_blocks(sch) if block not in (*blocks, *padding)]
        for block in blocks:
            product = Product(sch, block, target)
            others = [other for other in others if other != product.epilogue]
            product.tile()
        for block in reversed(padding):  # last, since a choice between loads hides a product
            sch.compute_inline(block)
        for group in [[block] for block in others] if blocks else [others]:
            schedule_stages(sch, group, target)
        return sch


def _is_padded_copy(sch: Schedule, stage: Stage) -> bool:
    return stage.is_padding and stage.store.buffer not in sch.func.buffers
