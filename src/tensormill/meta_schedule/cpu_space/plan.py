"""How one nest is run.

    for tasks, in the order `sweep`:                  parallel
        the nests that are attached to this one
        for blocks of `depth` steps of the reduction:
            copies of operands
            for the tiles of a task, in the order `order`:
                for steps of the reduction, in the order `steps`:
                    a tile of sums, in registers
                the epilogue, and the store

An attached nest has no tasks of its own: it computes what one task of its host needs.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

Order = tuple[int, ...]


class Copy(IntEnum):
    """Where an operand is copied, so that a tile finds it in the order in which it is read."""

    NEVER = 0
    AT_ROOT = 1
    IN_TASK = 2
    IN_PANEL = 3  # in the outermost loop over tiles


class Tile(NamedTuple):
    """What is written out in the innermost code. Along `axis`, which may reduce, it is vectors."""

    axis: int
    width: int
    sides: tuple[int, ...]  # along each spatial axis; the width is one of them, if that is spatial

    @staticmethod
    def of(value: tuple[int, ...]) -> Tile:
        return Tile(value[0], value[1], value[2:])

    @property
    def reduces(self) -> bool:
        return self.axis >= len(self.sides)


class Plan(NamedTuple):
    tile: Tile
    host: int | None  # the nest in whose tasks it runs, if not in its own
    region: tuple[int, ...]  # the extents of what one task computes
    tiles: tuple[int, ...]  # in a task, along each spatial axis
    tasks: tuple[int, ...]  # along each spatial axis
    sweep: Order
    order: Order
    steps: Order
    depth: int  # along the first of `steps`; 0 if the reduction is not cut
    unrolled: int  # steps of the reduction, at most
    copies: tuple[Copy, ...]  # for each operand of the step
