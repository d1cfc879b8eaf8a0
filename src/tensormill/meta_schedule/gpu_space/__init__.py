"""The schedules for a GPU that follow from a kernel's structure.

The heaviest reduction goes to tiles or to teams of threads. The default rules take the rest.
"""

from __future__ import annotations

from collections.abc import Mapping

from tensormill.meta_schedule.gpu_space.reduction import heaviest_reduction
from tensormill.meta_schedule.gpu_space.teams import TeamSketch
from tensormill.meta_schedule.gpu_space.tiles import TileSketch
from tensormill.meta_schedule.sketch import Sketch
from tensormill.target import Target
from tensormill.tir import PrimFunc


def gpu_sketches(func: PrimFunc, target: Target, sizes: Mapping[str, int]) -> list[Sketch]:
    """There are none unless `func` is a sequence of plain stages, and one of them reduces."""
    reduction = heaviest_reduction(func, sizes)
    if reduction is None:
        return []
    tiles: list[Sketch] = [TileSketch(reduction, target)] if reduction.spatial else []
    return [*tiles, TeamSketch(reduction, target)]
