"""Choosing the blocks and loops that a random step acts on."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

from tensormill import tir
from tensormill.schedule import BlockRV, LoopRV, Schedule, ScheduleError

Item = TypeVar("Item")
Step = Callable[[Schedule, Random], object]  # one primitive or a few, up to the first refusal


def pick(rng: Random, choices: Sequence[Item]) -> Item:
    if not choices:
        raise ScheduleError("nothing to choose from")
    return rng.choice(choices)


def all_blocks(sch: Schedule, parent: BlockRV | None = None) -> list[BlockRV]:
    """Every block but the root, nested ones too."""
    found = []
    for child in sch.get_child_blocks(parent or sch.get_block("root")):
        is_leaf = isinstance(sch.get(child).body, tir.BufferStore)
        found += [child] if is_leaf else [child, *all_blocks(sch, child)]
    return found


def some_block(
    sch: Schedule, rng: Random, wanted: Callable[[tir.Block], bool] = lambda block: True
) -> BlockRV:
    blocks = all_blocks(sch)
    return pick(rng, [block for block in blocks if wanted(sch.get(block))] or blocks)


def some_loop(sch: Schedule, rng: Random, block: BlockRV | None = None) -> LoopRV:
    return pick(rng, sch.get_loops(block or some_block(sch, rng)))
