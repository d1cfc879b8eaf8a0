"""Holding a graph to the limits, before any pass recurses into it."""

from __future__ import annotations

from tensormill.base import limits
from tensormill.ir import IRModule, Node
from tensormill.ir.depth import allow_scopes
from tensormill.relax.expr import Function, If, SeqExpr, While
from tensormill.relax.normalizer import is_nested


def require_within_limits(mod: IRModule) -> None:
    for name, func in mod.functions_of(Function).items():
        count, pending = 0, [(func.body, 0)]
        while pending:
            sequence, depth = pending.pop()
            for value in (binding.value for binding in sequence.bindings()):
                count += 1
                limits.NODES.require(count, value.span or f"function {name!r}")
                if isinstance(value, (If, While, Function)):
                    allow_scopes(depth + 1, value.span or f"function {name!r}")
                    pending += [(body, depth + 1) for body in _bodies(value)]


def has_nested_calls(mod: IRModule) -> bool:
    bodies = (func.body for func in mod.functions_of(Function).values())
    values = (x for body in bodies for x in (body.body, *(b.value for b in body.bindings())))
    return any(map(is_nested, values))


def _bodies(scope: Node) -> list[SeqExpr]:
    return [part for part in scope.children() if isinstance(part, SeqExpr)]
