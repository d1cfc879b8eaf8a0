"""Recovering variables from index expressions: from i * 4 + j, with j below 4, both i and j.

This inverts index maps. It also shows that two iterations touch different elements, since an
index from which the loop variable can be recovered differs whenever that variable does.
"""

from __future__ import annotations

from collections.abc import Iterable, Set

from tensormill.tir.arith.analyzer import Analyzer
from tensormill.tir.arith.polynomial import Atom, Compound, Leaf, Poly
from tensormill.tir.expr import FloorDiv, FloorMod, Var


def solve(
    equations: Iterable[tuple[Poly, Poly]], unknowns: Set[Var], analyzer: Analyzer
) -> dict[Var, Poly]:
    """Given pairs of (polynomial in `unknowns`, its value), those unknowns that they determine."""
    solver = _Solver(frozenset(unknowns), analyzer)
    pending = [equation for equation in equations if equation[0].is_pure]
    while True:
        progress = len(solver.known)
        pending = [rest for poly, value in pending if (rest := solver.peel(poly, value))]
        pending += solver.rejoined()
        if len(solver.known) == progress and not solver.has_news:
            break
    leaves = ((atom.expr, value) for atom, value in solver.known.items() if isinstance(atom, Leaf))
    return {var: value for var, value in leaves if isinstance(var, Var)}


class _Solver:
    def __init__(self, unknowns: frozenset[Var], analyzer: Analyzer) -> None:
        self.unknowns = unknowns
        self.analyzer = analyzer
        self.known: dict[Atom, Poly] = {}
        self.has_news = False
        self._rejoined: set[Atom] = set()

    def _separate(self, poly: Poly) -> tuple[Poly, Poly]:
        """The terms of `poly` that are still unknown, and the value of the others."""
        unknown, value = Poly.of(0), Poly.of(0)
        for monomial, coefficient in poly.terms.items():
            if all(a in self.known or self.unknowns.isdisjoint(a.variables) for a in monomial):
                factors = (self.known.get(atom, Poly.of(atom)) for atom in monomial)
                value += Poly.product(factors) * coefficient
            else:
                unknown += Poly({monomial: coefficient})
        return unknown, value

    def peel(self, poly: Poly, value: Poly) -> tuple[Poly, Poly] | None:
        """Learn the leading digits of `poly`, and return the equation that is left, if any."""
        poly, known_part = self._separate(poly)
        value -= known_part
        for atom in sorted(a for a in poly.atoms if not self.unknowns.isdisjoint(a.variables)):
            scale, rest = poly.split(atom)
            if atom in self.known or not self.unknowns.isdisjoint(scale.variables):
                continue
            sign = 1 if self.analyzer.is_nonnegative(scale) else -1
            scale, rest = scale * sign, rest * sign
            extremes = self.analyzer.extremes(rest, self.unknowns)
            if extremes is not None and self.analyzer.is_below(rest - extremes[0], scale):
                self.known[atom], lower = self.analyzer.divmod(value * sign - extremes[0], scale)
                return self.peel(rest, lower + extremes[0])
        return (poly, value) if poly.terms else None

    def rejoined(self) -> list[tuple[Poly, Poly]]:
        """An equation for each x of which both x // d and x % d are known."""
        equations = []
        for atom, remainder in self.known.items():
            if isinstance(atom, Compound) and atom.kind is FloorMod and atom not in self._rejoined:
                quotient = self._known_quotient(atom.a, atom.b)
                if quotient is not None and self.unknowns.isdisjoint(atom.b.variables):
                    self._rejoined.add(atom)
                    equations.append((atom.a, self.analyzer.rejoin(quotient * atom.b + remainder)))
        self.has_news = bool(equations)
        return equations

    def _known_quotient(self, a: Poly, b: Poly) -> Poly | None:
        """The value of a // b, which may be known as another spelling of the same division."""
        unknown, value = self._separate(self.analyzer.floordiv(a, b))
        if unknown == 0:
            return value
        for atom, known in self.known.items():
            if isinstance(atom, Compound) and atom.kind is FloorDiv:
                difference = self._undivided(a, b) - self._undivided(atom.a, atom.b)
                unknown, value = self._separate(difference)
                if unknown == 0:
                    return known + value
        return None

    def _undivided(self, a: Poly, b: Poly) -> Poly:
        """a // b as one division: (p + x // d) // b is (p * d + x) // (b * d)."""
        for atom in sorted(a.atoms) if self.analyzer.is_nonnegative(b) else ():
            if isinstance(atom, Compound) and atom.kind is FloorDiv:
                scale, rest = a.split(atom)
                if scale == 1 and self.analyzer.is_nonnegative(atom.b):
                    return self._undivided(rest * atom.b + atom.a, b * atom.b)
        return self.analyzer.floordiv(a, b)
