"""Declaring a lowering pass, and binding values so that each is computed once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass, PassContext, each_function
from tensormill.tir.arith import Analyzer
from tensormill.tir.expr import (
    Call,
    PrimExpr,
    Var,
)
from tensormill.tir.nesting import allow_nesting
from tensormill.tir.stmt import (
    LetStmt,
    PrimFunc,
    Stmt,
)


def function_pass(name: str, change: Callable[[PrimFunc], PrimFunc]) -> Pass:
    def run(func: PrimFunc) -> PrimFunc:
        allow_nesting(func)
        return change(func)

    return each_function(PrimFunc, f"tir.{name}", run)


def pass_options(key: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The table that the current context's config has under `key`, over `defaults`."""
    given = PassContext.current().config.get(key, {})
    for name, value in given.items():
        if name not in defaults:
            hint = did_you_mean(str(name), defaults) or f"it has {', '.join(defaults)}"
            raise InvalidValueError(f"{key!r} has no option {name!r}", hint=hint)
        if not isinstance(value, int):
            raise InvalidTypeError(f"{name!r} of {key!r} must be a bool or an int, not {value!r}")
    return {**defaults, **given}


def has_effect(expr: Node) -> bool:
    return any(call.op.get_attr("effect") for call in walk(expr, Call))


def bind_all(values: Mapping[Var, PrimExpr], body: Stmt) -> Stmt:
    """`body` under a binding for each of `values`, the first outermost."""
    for var, value in reversed(list(values.items())):
        body = LetStmt(var, value, body)
    return body


def read_once(value: PrimExpr, name: str, bindings: dict[Var, PrimExpr]) -> PrimExpr:
    """`value` if it never changes; otherwise a variable for it, which is added to `bindings`."""
    if Analyzer().is_pure(value):
        return value
    var = Var(name, value.dtype)
    bindings[var] = value
    return var
