"""`ir.Range`, which as in TVM is built from its two ends, while its fields are min and extent."""

from __future__ import annotations

from typing import Any

from tensormill.tir import expr as e


class _StandsForTheNode(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, e.Range)

    def __call__(cls, begin: Any, end: Any = None, span: Any = None) -> e.Range:
        ends = (0, begin) if end is None else (begin, end)
        return e.Range.between(*ends).replace(span=span)


class Range(metaclass=_StandsForTheNode):
    """`Range(begin, end)` is the integers in [begin, end), and `Range(end)` starts at 0."""

    from_min_extent = staticmethod(e.Range.from_min_extent)
