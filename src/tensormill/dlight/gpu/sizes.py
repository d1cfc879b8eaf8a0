"""How many threads a piece of work gets."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensormill.target import Target
from tensormill.target.gpus import Gpu
from tensormill.tir import PrimExpr, op

WARP = 32  # threads that read adjacent elements do so in one transaction
_BLOCK = 256
_USUAL_EXTENT = 256


def limits(target: Target) -> Gpu:
    assert target.gpu is not None
    return target.gpu


def estimate(extents: Iterable[PrimExpr]) -> int:
    """The product of `extents`, with a guess for each that is open."""
    return math.prod(_USUAL_EXTENT if n is None else n for n in map(op.const_int, extents))


def block_size(target: Target, work: PrimExpr | int | None = None) -> int:
    """A power of two that the target allows, and no more than `work` items need."""
    most = 1 << min(limits(target).max_threads, _BLOCK).bit_length() - 1
    items = op.const_int(work) if isinstance(work, PrimExpr) else work
    return most if items is None else min(most, 1 << max(items - 1, 0).bit_length())
