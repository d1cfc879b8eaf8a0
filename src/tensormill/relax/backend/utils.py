"""Checks that the patterns of many code generators share."""

from __future__ import annotations

from tensormill.relax.expr import DataflowVar
from tensormill.relax.transform.fuse_by_pattern import PatternCheckContext

__all__ = ["has_leaking_intermediate_variables"]


def has_leaking_intermediate_variables(context: PatternCheckContext) -> bool:
    """Whether the match would have more results than its root."""
    *inner, _ = members = context.matched_bindings
    users = (user for var in inner for user in context.var_usages[var])
    leaves_block = not all(isinstance(var, DataflowVar) for var in inner)
    return leaves_block or not all(user in members for user in users)
