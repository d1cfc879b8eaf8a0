"""Name the parts of a graph that match patterns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensormill.classic.relay.dataflow_pattern import partition
from tensormill.classic.relay.expr import Function
from tensormill.classic.relay.transform.infer_type import builtin_pass
from tensormill.ir.transform import Pass


def MergeComposite(pattern_table: Iterable[Sequence[Any]]) -> Pass:
    """Each row is (name, pattern) or (name, pattern, check); an earlier one chooses first."""
    rows = list(pattern_table)

    def change(func: Function) -> Function:
        for name, pattern, *check in rows:
            func = partition(pattern, func, {"Composite": name}, *check)
        return func

    return builtin_pass("MergeComposite", 0, change)
