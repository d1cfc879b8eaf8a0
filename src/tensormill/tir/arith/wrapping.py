"""Arithmetic on a loaded integer wraps, and must still do so once a formula replaces the load.

It would then look like index arithmetic, which is taken not to overflow. So what may overflow is
done on unsigned numbers, which the analyzer leaves alone.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from tensormill.base import limits
from tensormill.ir import Node, rule, walk
from tensormill.ir.rewriting import Rule
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir.arith.analyzer import Analyzer, is_index
from tensormill.tir.arith.headroom import leaves


def still_wrapping(readers: Iterable[Node], analyzer: Analyzer) -> Rule:
    """The rule to apply to `readers` together with the one that replaces their loads."""
    unchanged = {part for reader in readers for part in walk(reader, e.BinaryOp)}

    @functools.cache
    def is_loaded(expr: Node) -> bool:
        """Whether it stays data, whichever branches are taken."""
        match expr:
            case e.BufferLoad() | e.ProducerLoad():
                return True
            case e.Select() | e.Call(op=builtin.IF_THEN_ELSE):
                sides = [side for side in expr.children()[1:] if not isinstance(side, e.IntImm)]
                return all(map(is_loaded, sides)) if sides else is_loaded(expr.children()[0])
        return any(map(is_loaded, expr.children()))

    @rule
    def wrap(expr: e.Add | e.Sub | e.Mul) -> e.PrimExpr | None:
        if expr in unchanged or not is_index(expr) or is_loaded(expr) or _fits(expr, analyzer):
            return None
        a, b = (op.cast(operand, f"u{expr.dtype}") for operand in (expr.a, expr.b))
        return op.cast(type(expr)(a, b), expr.dtype)

    return wrap


def _fits(expr: e.PrimExpr, analyzer: Analyzer) -> bool:
    poly, inside = analyzer.poly(expr), analyzer.fork()
    for leaf in leaves(poly):
        inside.limit(leaf, leaf.expr.dtype.limits)
        if isinstance(leaf.expr, e.Var) and analyzer.is_size(leaf.expr):
            inside.limit(leaf, (-limits.ELEMENTS.most, limits.ELEMENTS.most))
    (low, high), (least, greatest) = inside.interval(poly), expr.dtype.limits
    return least <= low and high <= greatest
