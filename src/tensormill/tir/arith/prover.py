"""Proving that a polynomial is never negative, from the ranges of variables and known facts.

Intervals settle most questions. The rest go by elimination: the innermost atom is replaced by a
bound on it, again and again, until intervals can decide. Division by zero is taken not to happen.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Self

from tensormill.tir import builtin
from tensormill.tir.arith.polynomial import Atom, Compound, Leaf, Poly
from tensormill.tir.expr import Call, FloorDiv, FloorMod, Max, Min, SizeVar, Var

Interval = tuple[float, float]  # both ends included; integers or infinities

_EVERYTHING: Interval = (-math.inf, math.inf)
_MAX_ELIMINATIONS = 6


class Prover:
    def __init__(self) -> None:
        self.ranges: dict[Var, tuple[Poly, Poly]] = {}  # first and last value, outer loops first
        self._facts: list[Poly] = []  # each is at least zero
        self._limits: dict[Atom, Interval] = {}
        self._forget()

    def _forget(self) -> None:
        """Drop what was worked out, since more is known now."""
        self._intervals: dict[Atom, Interval] = {}
        self._verdicts: dict[Poly, bool] = {}

    def fork(self) -> Self:
        """A copy that can be told more without changing this one."""
        other = copy.copy(self)
        other.ranges, other._limits = dict(self.ranges), dict(self._limits)
        other._facts = list(self._facts)
        other._forget()
        return other

    def set_range(self, var: Var, first: Poly, last: Poly) -> None:
        """From here on `var` lies in [first, last], which therefore is not empty."""
        self.assume_nonnegative(last - first)
        if first.is_pure and last.is_pure:
            self.ranges[var] = (first, last)
        self._limits[Leaf.of_var(var)] = (self.interval(first)[0], self.interval(last)[1])
        self._forget()

    def assume_nonnegative(self, poly: Poly) -> None:
        # A fact about memory would not survive a store.
        if poly.constant is not None or not poly.is_pure or self.interval(poly)[0] >= 0:
            return
        self._facts.append(poly)
        varying = (poly - poly.offset).terms
        if len(varying) == 1:
            ((monomial, scale),) = varying.items()
            if len(monomial) == 1:
                bound = poly.offset // abs(scale)
                self._narrow(monomial[0], (-bound, math.inf) if scale > 0 else (-math.inf, bound))
            elif scale > 0 > poly.offset and all(self._atom_interval(a)[0] >= 0 for a in monomial):
                for atom in monomial:
                    self._narrow(atom, (1, math.inf))
        self._forget()

    def limit(self, atom: Atom, interval: Interval) -> None:
        """From here on `atom` lies in `interval` too."""
        self._narrow(atom, interval)
        self._forget()

    def _narrow(self, atom: Atom, interval: Interval) -> None:
        low, high = self._limits[atom] = _intersect(self._atom_interval(atom), interval)
        divisor = atom.b.constant if isinstance(atom, Compound) and atom.kind is FloorDiv else None
        if isinstance(atom, Compound) and divisor is not None and divisor > 0:
            if interval[0] > -math.inf:
                self.assume_nonnegative(atom.a - int(low) * divisor)
            if interval[1] < math.inf:
                self.assume_nonnegative(-atom.a + (int(high) + 1) * divisor - 1)

    def interval(self, poly: Poly) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in poly.terms.items():
            term: Interval = (coefficient, coefficient)
            for atom in monomial:
                term = _multiply(term, self._atom_interval(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _atom_interval(self, atom: Atom) -> Interval:
        known = self._intervals.get(atom)
        if known is None:
            known = _intersect(self._limits.get(atom, _EVERYTHING), self._natural_interval(atom))
            self._intervals[atom] = known
        return known

    def _natural_interval(self, atom: Atom) -> Interval:
        if isinstance(atom, Leaf):
            match atom.expr:
                case SizeVar() | Call(op=builtin.BROADCAST_EXTENT | builtin.THREAD_INDEX):
                    return 0, math.inf
            return _EVERYTHING
        assert isinstance(atom, Compound)
        (a_low, a_high), (b_low, b_high) = self.interval(atom.a), self.interval(atom.b)
        if atom.kind is Min:
            return min(a_low, b_low), min(a_high, b_high)
        if atom.kind is Max:
            return max(a_low, b_low), max(a_high, b_high)
        if not self.is_nonnegative(atom.b):
            return _EVERYTHING
        b_low, b_high = max(b_low, 1), max(b_high, 1)
        if atom.kind is FloorMod:
            return 0, min(b_high - 1, a_high if a_low >= 0 else math.inf)
        quotients = [_floor_divide(a, b) for a in (a_low, a_high) for b in (b_low, b_high)]
        return min(quotients), max(quotients)

    def is_nonnegative(self, poly: Poly) -> bool:
        """True if proved. False means only that it is not known."""
        constant = poly.constant
        if constant is not None:
            return constant >= 0
        if poly not in self._verdicts:
            self._verdicts[poly] = False  # what a circular argument gets
            self._verdicts[poly] = self._prove(poly, _MAX_ELIMINATIONS)
        return self._verdicts[poly]

    def is_below(self, poly: Poly, limit: Poly) -> bool:
        """Whether 0 <= poly < limit."""
        return self.is_nonnegative(poly) and self.is_nonnegative(limit - poly - 1)

    def _prove(self, poly: Poly, steps: int) -> bool:
        low, high = self.interval(poly)
        if low >= 0 or high < 0 or steps == 0:
            return low >= 0
        terms = poly.terms.keys()  # a fact helps only by cancelling one of them
        related = (fact for fact in self._facts if any(x and x in terms for x in fact.terms))
        if any(self.interval(poly - fact)[0] >= 0 for fact in related):
            return True
        atom = max(poly.atoms, key=self._innermost_first)
        scale, rest = poly.split(atom)
        sign = self._sign(scale, steps - 1)
        if sign is None:
            return False
        if isinstance(atom, Compound) and atom.kind in (Min, Max):
            needs = all if (atom.kind is Min) == (sign > 0) else any
            if needs(self._prove(scale * side + rest, steps - 1) for side in (atom.a, atom.b)):
                return True
        for fact in self._facts_about(atom):
            weight = sign * (fact.split(atom)[0].constant or 0)
            if weight > 0:
                # Over the integers, weight * poly > -weight is enough.
                remainder = poly * weight - fact * scale * sign + weight - 1
                if self._prove(remainder, steps - 1):
                    return True
        return False

    def _sign(self, poly: Poly, steps: int) -> int | None:
        """1 if `poly` is proved never negative, and -1 if never positive."""
        low, high = self.interval(poly)
        if low >= 0 or high <= 0:
            return 1 if low >= 0 else -1
        return next((sign for sign in (1, -1) if self._prove(poly * sign, steps)), None)

    def _innermost_first(self, atom: Atom) -> tuple[int, int, Atom]:
        depths = (depth for depth, var in enumerate(self.ranges) if var in atom.variables)
        return max(depths, default=-1), atom.height, atom

    def _facts_about(self, atom: Atom) -> Iterator[Poly]:
        value = Poly.of(atom)
        if isinstance(atom, Leaf) and isinstance(atom.expr, Var) and atom.expr in self.ranges:
            first, last = self.ranges[atom.expr]
            yield from (value - first, last - value)
        elif isinstance(atom, Compound) and atom.kind in (FloorDiv, FloorMod):
            yield from self._division_facts(atom)
        yield from self._facts
        low, high = self._atom_interval(atom)
        if isinstance(atom, Leaf) and atom.expr in self.ranges:
            return
        if low > -math.inf:
            yield value - int(low)
        if high < math.inf:
            yield -value + int(high)

    def _division_facts(self, atom: Compound) -> Iterator[Poly]:
        value, dividend, divisor = Poly.of(atom), atom.a, atom.b
        if not self.is_nonnegative(divisor):
            return
        if atom.kind is FloorMod:
            yield divisor - 1 - value
            return
        if divisor.constant is not None:
            yield dividend - value * divisor
            yield value * divisor + divisor - 1 - dividend
            return
        # If dividend < divisor * n then the quotient is below n.
        inner = dividend.atom
        for slack in self._facts if inner is None else self._facts_about(inner):
            count = (dividend + slack + 1).exact_quotient(divisor)
            if count is not None:
                yield count - 1 - value


def _intersect(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor_divide(a: float, b: float) -> float:
    if a in (-math.inf, math.inf):
        return a
    return (0 if a >= 0 else -1) if b == math.inf else a // b
