"""`arith.Analyzer` as TVM's users know it: it takes Python numbers, and has their queries."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tensormill.arith.bounds import ConstIntBound, IntervalSet, ModularSet, ProofStrength
from tensormill.base.errors import InvalidTypeError
from tensormill.tir import op
from tensormill.tir.arith import analyzer
from tensormill.tir.arith.polynomial import Poly
from tensormill.tir.expr import PrimExpr, Range, Var


class Analyzer:
    """Simplifies and bounds expressions. Index arithmetic is taken not to overflow."""

    def __init__(self) -> None:
        self._known = analyzer.Analyzer()
        self._known.is_size = lambda var: False

    def bind(self, var: Var, expr: Any, allow_override: bool = False) -> None:
        """From here on `var` lies in a `Range`, or equals an expression."""
        self._known.bind(var, expr if isinstance(expr, Range) else op.cast(expr, var.dtype))

    def update(self, var: Var, info: ConstIntBound, override: bool = False) -> None:
        if not isinstance(info, ConstIntBound):
            raise InvalidTypeError(
                f"cannot learn from a {type(info).__name__}: give a ConstIntBound"
            )
        if info.min_value > ConstIntBound.NEG_INF:
            self._known.assume_nonnegative(Poly.of(var) - info.min_value)
        if info.max_value < ConstIntBound.POS_INF:
            self._known.assume_nonnegative(-Poly.of(var) + info.max_value)

    @contextlib.contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        """Take `constraint` as true inside the `with` block."""
        outer, self._known = self._known, self._known.fork().assuming(op.convert(constraint))
        try:
            yield
        finally:
            self._known = outer

    def simplify(self, expr: Any, steps: int = 2) -> PrimExpr:
        return self._known.simplify(op.convert(expr))

    rewrite_simplify = canonical_simplify = simplify

    def can_prove(self, expr: Any, strength: ProofStrength = ProofStrength.DEFAULT) -> bool:
        """True if proved. False means only that it is not known."""
        return self._known.can_prove(expr)

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        lhs, rhs = op.matched(lhs, rhs)
        return self._known.can_prove_equal(lhs, rhs) or self.can_prove(lhs == rhs)

    def _poly(self, expr: Any) -> tuple[Poly, PrimExpr]:
        value = op.convert(expr)
        if not value.dtype.is_integer:
            raise InvalidTypeError(f"{value} is {value.dtype}, and only integers have bounds")
        return self._known.poly(value), value

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        poly, value = self._poly(expr)
        (low, high), (least, greatest) = self._known.interval(poly), value.dtype.limits
        ends, most = (max(low, least), min(high, greatest)), ConstIntBound.POS_INF
        return ConstIntBound(*(int(min(max(end, -most), most)) for end in ends))

    def modular_set(self, expr: Any) -> ModularSet:
        poly, value = self._poly(expr)
        step = (poly - poly.offset).content
        if step and not self._known.is_pure(value):  # it may wrap
            step = math.gcd(step, 2**value.dtype.bits)
        return ModularSet(step, poly.offset % step if step else poly.offset)

    def int_set(self, expr: Any, dom_map: Mapping[Var, IntervalSet]) -> IntervalSet:
        """An interval that holds `expr` while the variables range over their intervals."""
        known, value = self._known.fork(), self._poly(expr)[1]
        for var, domain in dom_map.items():
            if domain.min_value is not None and domain.max_value is not None:
                known.set_range(var, known.poly(domain.min_value), known.poly(domain.max_value))
        extremes = known.extremes(known.poly(value), set(dom_map))
        if extremes is None:
            return IntervalSet(None, None)
        return IntervalSet(*(end.to_expr(value.dtype) for end in extremes))
