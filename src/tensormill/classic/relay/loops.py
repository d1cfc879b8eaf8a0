"""Loops, as functions that call themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensormill.classic.relay.expr import Expr, Function, If, Let, Tuple, Var
from tensormill.classic.relay.ty import TupleType

__all__ = ["while_loop"]


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Any], loop_bodies: Callable[..., Sequence[Expr]]
) -> Expr:
    """A function from the first values of `loop_vars` to the tuple of their last ones."""
    loop = Var("while_loop")
    types = tuple(each.checked_type for each in loop_vars)
    names = (getattr(each, "name_hint", f"arg{at}") for at, each in enumerate(loop_vars))
    state = tuple(map(Var, names, types))
    body = If(cond(*state), loop(*loop_bodies(*state)), Tuple(state))
    return Let(loop, Function(state, body, TupleType(types)), loop)
