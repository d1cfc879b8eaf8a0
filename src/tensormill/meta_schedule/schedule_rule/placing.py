"""Rules that say where a block is computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensormill import tir
from tensormill.ir import walk
from tensormill.meta_schedule.schedule_rule.base import ScheduleRule
from tensormill.schedule import BlockRV, Schedule, ScheduleError
from tensormill.schedule.block_axes import has_reduction
from tensormill.schedule.tree import distinct_loads
from tensormill.tir import Block, builtin


def succeeds(step: Callable[..., object], *arguments: object) -> bool:
    """Take a step if it is legal. The primitives' own checks are the test of that."""
    try:
        step(*arguments)
    except ScheduleError:
        return False
    return True


@dataclass
class AutoInline(ScheduleRule):
    """Inline a block that does not reduce, into its consumers or else into its producer.

    With `require_injective`, each read must use each axis; with `require_ordered`, in the block's
    order. `disallow_op` names calls, such as "tir.exp", that keep a block apart.
    """

    into_producer: bool
    into_consumer: bool
    inline_const_tensor: bool
    disallow_if_then_else: bool
    require_injective: bool
    require_ordered: bool
    disallow_op: Sequence[str] | None = None

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        node = sch.get(block)
        if self.inline_const_tensor and not node.reads:
            succeeds(sch.compute_inline, block)
        elif self._allows(node):
            is_gone = self.into_consumer and succeeds(sch.compute_inline, block)
            if not is_gone and self.into_producer:
                succeeds(sch.reverse_compute_inline, block)
        return [sch]

    def _allows(self, block: Block) -> bool:
        barred = {getattr(each, "name", each) for each in self.disallow_op or ()}
        if self.disallow_if_then_else:
            barred.add(builtin.IF_THEN_ELSE.name)
        if any(call.op.name in barred for call in walk(block, tir.Call)):
            return False
        axes = [a.var for a in block.iter_vars if not tir.op.is_const(a.dom.extent, 1)]
        places = {var: at for at, var in enumerate(axes)}
        for load in distinct_loads(block):
            used = [
                places[v] for index in load.indices for v in walk(index, tir.Var) if v in places
            ]
            if self.require_injective and len(set(used)) < len(axes):
                return False
            if self.require_ordered and used != sorted(used):
                return False
        return True


class InlineConstantScalars(ScheduleRule):
    """Inline a block that reads nothing and writes one value."""

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        node = sch.get(block)
        if not node.reads and [region.buffer.shape for region in node.writes] == [()]:
            succeeds(sch.compute_inline, block)
        return [sch]


class RandomComputeLocation(ScheduleRule):
    """Sample a place for a block that still has its own nest, and has one consumer."""

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        loops = sch.get_loops(block)
        is_alone = bool(loops) and len(sch.get_child_blocks(loops[0])) == 1
        is_tiled = has_reduction(sch.get(block)) and len(loops) > len(sch.get(block).iter_vars)
        if is_alone and not is_tiled and len(sch.get_consumers(block)) == 1:
            succeeds(sch.compute_at, block, sch.sample_compute_location(block), True)
        return [sch]
