"""Rules that cut up the loops of a reduction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensormill import tir
from tensormill.base.errors import InvalidValueError
from tensormill.ir import walk
from tensormill.meta_schedule.schedule_rule.base import ScheduleRule
from tensormill.meta_schedule.schedule_rule.placing import succeeds
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.block_axes import has_reduction, match_reduction
from tensormill.schedule.pure_blocks import is_plain_nest
from tensormill.schedule.tree import Tree, distinct_loads
from tensormill.tir import Block, op

# The note on a copy that the threads of a block are to share, with the lanes that each takes.
COOPERATIVE_FETCH = "meta_schedule.cooperative_fetch"


class ReuseType(NamedTuple):
    """A cache in `scope`, after one of `levels` of tiles. `req` is "no", "may" or "must"."""

    req: str
    levels: Sequence[int]
    scope: str

    def as_dict(self) -> dict[str, Any]:
        return self._asdict()


@dataclass
class MultiLevelTiling(ScheduleRule):
    """Tile a reduction that reads something more than once.

    `structure`, such as "SSRSRS", has a letter for each level of spatial or reduction loops. The
    first levels are bound to `tile_binds`. `filter_fn(sch, block)` picks the blocks, if given.
    """

    structure: str
    tile_binds: Sequence[str] | None = None
    max_innermost_factor: int | None = None
    vector_load_lens: Sequence[int] | None = None
    reuse_read: ReuseType | None = None
    reuse_write: ReuseType | None = None
    filter_fn: Callable[[Schedule, BlockRV], bool] | None = None

    def __post_init__(self) -> None:
        if set(self.structure) != {"S", "R"}:
            raise InvalidValueError(f"a structure is made of S and R, unlike {self.structure!r}")
        for reuse in filter(None, (self.reuse_read, self.reuse_write)):
            if reuse.req not in ("no", "may", "must"):
                raise InvalidValueError(f'req must be "no", "may" or "must", not {reuse.req!r}')
            if not all(1 <= level <= len(self.structure) for level in reuse.levels):
                raise InvalidValueError(f"{self.structure!r} has no levels {list(reuse.levels)}")

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        is_wanted = self.filter_fn(sch, block) if self.filter_fn else _reuses(sch.get(block))
        if not is_wanted or not is_untouched(sch, block):
            return [sch]
        levels = self._tile(sch, block)
        written = _branches(sch, self.reuse_write, levels, _cache_result, block)
        read = (_branches(s, self.reuse_read, levels, self._cache_operands, block) for s in written)
        return [each for branches in read for each in branches]

    def _tile(self, sch: Schedule, block: BlockRV) -> list[list[LoopRV]]:
        levels: list[list[LoopRV]] = [[] for _ in self.structure]
        for loop, axis in zip(sch.get_loops(block), sch.get(block).iter_vars):
            letter = "R" if axis.is_reduction else "S"
            own = [level for level, kind in zip(levels, self.structure) if kind == letter]
            factors = sch.sample_perfect_tile(loop, len(own), self.max_innermost_factor or -1)
            for level, part in zip(own, sch.split(loop, factors)):
                level.append(part)
        sch.reorder(*(loop for level in levels for loop in level))
        for level, thread_axis in zip(levels, self.tile_binds or ()):
            if level:
                level[:] = [sch.fuse(*level)]
                sch.bind(level[0], thread_axis)
        return levels

    def _cache_operands(self, sch: Schedule, block: BlockRV, loop: LoopRV, scope: str) -> bool:
        node = sch.get(block)
        written = {region.buffer for region in node.writes}
        for at, region in enumerate(node.reads):
            if region.buffer in written:
                continue
            copy = sch.cache_read(block, at, scope, [block])
            sch.compute_at(copy, loop, preserve_unit_loops=True)
            if rank := len(region.buffer.shape):
                sch.fuse(*sch.get_loops(copy)[-rank:])
            if self.tile_binds and rank:
                lengths = self.vector_load_lens or [1]
                lanes = sch.sample_categorical(lengths, [1 / len(lengths)] * len(lengths))
                sch.annotate(copy, COOPERATIVE_FETCH, lanes)
        return True


def _branches(
    sch: Schedule,
    reuse: ReuseType | None,
    levels: Sequence[Sequence[LoopRV]],
    add_cache: Callable[[Schedule, BlockRV, LoopRV, str], bool],
    block: BlockRV,
) -> Iterator[Schedule]:
    if reuse is None or reuse.req == "no":
        yield sch
        return
    for level in reuse.levels:
        branch = sch.copy()
        if levels[level - 1] and add_cache(branch, block, levels[level - 1][-1], reuse.scope):
            yield branch
    if reuse.req == "may":
        yield sch


def _cache_result(sch: Schedule, block: BlockRV, loop: LoopRV, scope: str) -> bool:
    """A consumer that can follow tile by tile takes the place of a copy in the same memory."""
    consumers = sch.get_consumers(block)
    may_follow = scope == "global" and [has_reduction(sch.get(x)) for x in consumers] == [False]
    if may_follow and succeeds(sch.reverse_compute_at, consumers[0], loop, True):
        return True
    return succeeds(lambda: sch.reverse_compute_at(sch.cache_write(block, 0, scope), loop, True))


def _reuses(block: Block) -> bool:
    """Whether it is a reduction in which different results read one element."""
    if not has_reduction(block) or match_reduction(block) is None:
        return False
    spatial = {
        a.var for a in block.iter_vars if not (a.is_reduction or op.is_const(a.dom.extent, 1))
    }
    return any(
        spatial - {var for index in load.indices for var in walk(index, tir.Var)}
        for load in distinct_loads(block)
    )


def is_untouched(sch: Schedule, block: BlockRV) -> bool:
    tree = Tree(sch.func)
    realize = tree.blocks[sch.get(block).uid]
    return is_plain_nest(tree, realize) and len(sch.get_loops(block)) == len(realize.iter_values)


@dataclass
class AddRFactor(ScheduleRule):
    """Where results are too few for the cores, also try partial sums along either part of the
    reduction: the outer for the cores, the inner for the lanes."""

    max_jobs_per_core: int = 16
    max_innermost_factor: int | None = None

    def apply(self, sch: Schedule, block: BlockRV) -> list[Schedule]:
        node = sch.get(block)
        results, steps = (
            math.prod(
                op.const_int(a.dom.extent) or 0 for a in node.iter_vars if a.is_reduction == r
            )
            for r in (False, True)
        )
        is_narrow = 0 < results < min(steps, self.max_jobs_per_core * self._aim.cores)
        if not is_narrow or match_reduction(node) is None or not is_untouched(sch, block):
            return [sch]
        cut = sch.copy()
        pairs = list(zip(cut.get_loops(block), node.iter_vars))
        spatial, reducing = ([x for x, a in pairs if a.is_reduction == r] for r in (False, True))
        cut.reorder(*spatial, *reducing)
        fused = cut.fuse(*reducing)
        parts = cut.split(fused, cut.sample_perfect_tile(fused, 2, self.max_innermost_factor or -1))
        branches = [(cut.copy(), part) for part in parts]
        return [*(each for each, part in branches if succeeds(each.rfactor, part, -1)), sch]
