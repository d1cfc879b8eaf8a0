"""The ways to spell the padding round a window."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.topi.utils import for_each_axis, get_const_tuple

__all__ = ["get_pad_tuple", "get_pad_tuple1d", "get_pad_tuple3d", "get_pad_tuple_generic"]


def get_pad_tuple_generic(padding: Any, kernel: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The counts before each axis, and those after.

    `padding` is one count, one for each axis, those before and then after, "VALID" or "SAME".
    """
    rank = len(kernel)
    if isinstance(padding, str):
        if padding not in ("VALID", "SAME"):
            raise InvalidValueError(f'padding is "VALID", "SAME" or integers, not {padding!r}')
        totals = [size - 1 if padding == "SAME" else 0 for size in get_const_tuple(kernel)]
        return [(total + 1) // 2 for total in totals], [total // 2 for total in totals]
    if isinstance(padding, Iterable) and len(counts := get_const_tuple(padding)) == 2 * rank:
        return list(counts[:rank]), list(counts[rank:])
    both = for_each_axis(padding, rank, "the padding of both sides")
    return list(both), list(both)


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """For two axes: top, left, bottom and right."""
    before, after = get_pad_tuple_generic(padding, kernel)
    return *before, *after


get_pad_tuple1d = get_pad_tuple3d = get_pad_tuple
