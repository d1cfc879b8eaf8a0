"""The rule for a product whose sum goes by groups, as one with quantized weights does.

It is tiled as any product is. For each group, a tile of integers is summed in registers, and then
scaled and added to the tile of floats.
"""

from __future__ import annotations

from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.inlining import inlined_schedule, top_blocks
from tensormill.dlight.product import Product
from tensormill.dlight.product_plan import Plan, plan_for_groups
from tensormill.dlight.row_wise import schedule_stages
from tensormill.lowering.lone_rows import MAY_BE_ALONE
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Contraction, Stage, match_grouped_product, match_stages
from tensormill.target import Target
from tensormill.tir import PrimFunc


class GroupedProduct(ScheduleRule):
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        is_grouped = match_grouped_product(match_stages(func) or ())
        sch = inlined_schedule(func, tunable) if is_grouped else None
        if sch is None:
            return None
        blocks = top_blocks(sch)
        dots, total = (block for block in blocks if Stage(sch.get(block)).is_reduction)
        product = _ByGroups(sch, dots, total, target)
        product.tile()
        for block in blocks:
            if block not in (dots, total, product.epilogue):
                schedule_stages(sch, [block], target)
        return sch


class _ByGroups(Product):
    def __init__(self, sch: Schedule, dots: BlockRV, total: BlockRV, target: Target) -> None:
        self._dots = dots
        super().__init__(sch, total, target)

    def _match(self, stage: Stage) -> Contraction:
        found = match_grouped_product([Stage(self.sch.get(self._dots)), stage])
        assert found is not None
        return found

    def _planned(
        self, stage: Stage, product: Contraction, target: Target, is_resident: bool
    ) -> Plan:
        return plan_for_groups(self.sch, Stage(self.sch.get(self._dots)), stage, product, target)

    def _sum_in_registers(self, ahead: LoopRV | None) -> None:
        sch = self.sch
        rows, group, lanes = sch.get_loops(self.block)[-3:]
        sch.reorder(group, rows, lanes)
        sch.compute_at(self._dots, group, preserve_unit_loops=True)
        own_rows, _, own_lanes, step = sch.get_loops(self._dots)[-4:]
        self._write_out(self._dots, own_rows, [step], own_lanes, self._lanes)
        if self._plan.may_have_one_row:
            sch.annotate(own_rows, MAY_BE_ALONE, 1)
        if ahead is not None:
            loads = Stage(sch.get(self._dots)).loads
            matrix = Stage(sch.get(self.block)).loads[self._operand].buffer
            sch.prefetch(self._dots, [x.buffer for x in loads].index(matrix), ahead, own_rows)
        self._write_out(self.block, rows, [group], lanes, self._lanes)
