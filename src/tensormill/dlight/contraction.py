"""The rules for kernels with matrix products or convolutions in them."""

from __future__ import annotations

import math

from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.few_rows import match_few_rows
from tensormill.dlight.inlining import inlined_schedule, loops_below, top_blocks
from tensormill.dlight.product import Product, contraction_of, epilogue_of, widen_panels_as_read
from tensormill.dlight.row_wise import loops_through, schedule_stages, shared_depth, vectorize_stage
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.structure import Stage, match_contraction, match_stages
from tensormill.target import Target
from tensormill.tir import PrimFunc, op


class Contraction(ScheduleRule):
    """Each product in register tiles, and the stages round it one after another."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        sch = inlined_schedule(func, tunable)
        products = [b for b in products_of(sch) if not _is_dots(sch, b, target)] if sch else []
        if sch is None or not products:
            return None
        for block in products:
            widen_panels_as_read(sch, block, target)
        others = [block for block in top_blocks(sch) if block not in products]
        for block in products:
            epilogue = epilogue_of(sch, block)
            others = [other for other in others if other != epilogue]
            if streaming := match_few_rows(sch, block, target):
                streaming()
            else:
                Product(sch, block, target).tile()
        for block in others:
            schedule_stages(sch, [block], target)
        return sch


class ContractionChain(ScheduleRule):
    """Products that share their batch axes with the stages between them, as in attention.

    One task runs the whole chain for one place in the batch, so nothing leaves its cache.
    """

    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        is_chain = sum(map(bool, map(match_contraction, match_stages(func) or ()))) > 1
        sch = inlined_schedule(func, tunable) if is_chain else None
        if sch is None:
            return None
        blocks, contractions = top_blocks(sch), products_of(sch)
        batches = (_leading_batch(Stage(sch.get(block))) for block in contractions)
        depth = min(shared_depth(sch, blocks), *batches)
        if depth == 0:
            return None
        products = {
            block: Product(sch, block, target, depth, is_resident=True) for block in contractions
        }
        absorbed = [product.epilogue for product in products.values()]
        *earlier, last = (block for block in blocks if block not in absorbed)
        end = products[last].store if last in products else last
        row = sch.fuse(*loops_through(sch, end, Stage(sch.get(end)).spatial[depth - 1]))
        for block in [last, *reversed(earlier)]:
            own = products[block].store if block in products else block
            if own != end:
                sch.compute_at(own, row, preserve_unit_loops=block in products)
            if block in products:
                products[block].tile(row)
        for block in (each for each in [*earlier, last] if each not in products):
            vectorize_stage(sch, block, loops_below(sch, block, row), target)
        sch.parallel(row)
        sch.skip_masked(row)
        return sch


def products_of(sch: Schedule, may_convert: bool = False) -> list[BlockRV]:
    return [x for x in top_blocks(sch) if match_contraction(Stage(sch.get(x)), may_convert)]


def _is_dots(sch: Schedule, block: BlockRV, target: Target) -> bool:
    """Whether it is one row times a transposed matrix, which is quickest as plain sums."""
    stage = Stage(sch.get(block))
    product, depth = match_contraction(stage), stage.axes[-1]
    if product is None or product.m or not depth.is_reduction or match_few_rows(sch, block, target):
        return False
    is_long = (op.const_int(depth.dom.extent) or math.inf) >= 8 * target.vector_lanes(
        product.b.dtype
    )
    return is_long and stage.stride(product.a, depth) == stage.stride(product.b, depth) == 1


def _leading_batch(stage: Stage) -> int:
    product = contraction_of(stage)
    return [*(axis in product.batch for axis in stage.spatial), False].index(False)
