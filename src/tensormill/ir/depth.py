"""Passes recurse along what nests, so a deep tree needs room on Python's stack."""

from __future__ import annotations

import sys
from typing import Any

from tensormill.base import limits
from tensormill.ir.span import Span

SHALLOW = 32  # so many levels fit within Python's usual limit
# At the limits that is well within a thread's native stack, of which some frames take a share.
_FRAMES_PER_LEVEL = 10
_OTHER_FRAMES = 1000

_deepest: dict[limits.Limit, int] = {}


def allow_depth(limit: limits.Limit, levels: int, at: object = None, weight: int = 1) -> None:
    """Refuse `levels` past `limit`, or raise the recursion limit to what they need.

    The kinds of nesting add up. A level of this kind takes `weight` times the usual frames.
    """
    if levels > limit.most:
        limit.require(levels, at or Span.of_caller(), "split it into parts")
    if levels * weight > SHALLOW:
        _deepest[limit] = max(levels * weight, _deepest.get(limit, 0))
        needed = _OTHER_FRAMES + _FRAMES_PER_LEVEL * sum(list(_deepest.values()))
        sys.setrecursionlimit(max(needed, sys.getrecursionlimit()))


def allow_scopes(levels: int, at: object = None) -> None:
    allow_depth(limits.SCOPES, levels, at, weight=4)


def written_length(expr: Any, enough: int) -> int:
    """How many nodes an expression has with what is shared written out, to just past `enough`."""
    count, pending = 0, [expr]
    while pending and count <= enough:
        count += 1
        pending += [part for part in pending.pop().children() if hasattr(part, "_depth")]
    return count
