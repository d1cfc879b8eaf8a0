"""Division, remainder, minimum and maximum of polynomials, reduced by what can be proved."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Set

from tensormill.tir.arith.polynomial import Atom, Compound, Leaf, Monomial, Poly
from tensormill.tir.arith.prover import Prover
from tensormill.tir.expr import BinaryOp, FloorDiv, FloorMod, Max, Min, Var

Extremes = tuple[Poly, Poly]  # the least and the greatest value


class Algebra(Prover):
    def apply(self, kind: type[BinaryOp], a: Poly, b: Poly) -> Poly:
        if kind in (Min, Max):
            return self._extremum(kind, a, b)
        return self.divmod(a, b)[kind is FloorMod]

    def floordiv(self, a: Poly, b: Poly | int) -> Poly:
        return self.divmod(a, Poly.of(b))[0]

    def minimum(self, a: Poly, b: Poly) -> Poly:
        return self._extremum(Min, a, b)

    def maximum(self, a: Poly, b: Poly) -> Poly:
        return self._extremum(Max, a, b)

    def _extremum(self, kind: type[BinaryOp], a: Poly, b: Poly) -> Poly:
        # A clamped size keeps one form in every loop, though to run at all a loop may bound it.
        is_clamp = a.constant is not None or b.constant is not None
        is_size = is_clamp and self.ranges and (a.variables | b.variables).isdisjoint(self.ranges)
        prover = Prover() if is_size else self
        for small, large in ((a, b), (b, a)):
            if prover.is_nonnegative(large - small):
                return small if kind is Min else large
        a, b = sorted((a, b), key=lambda side: (side.constant is not None, side.key))
        return Poly.of(Compound.of(kind, a, b))

    def divmod(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        """Floor division and its remainder."""
        if b == 0:
            return _opaque_divmod(a, b)
        exact = a.exact_quotient(b) if len(b.terms) > 1 else None
        if exact is not None:
            return exact, Poly.of(0)
        whole, rest = a.divide(b)
        if rest == 0:
            return whole, rest
        if b.constant is None and len(rest.terms) > len(a.terms) and not self.is_below(rest, b):
            whole, rest = Poly.of(0), a
        quotient, remainder = self._divide_rest(rest, b)
        return whole + quotient, remainder

    def _divide_rest(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        """`divmod`, where no term of `a` is a multiple of `b`."""
        if not self.is_nonnegative(b):
            return _opaque_divmod(a, b)
        if self.is_below(a, b):
            return Poly.of(0), a
        if (divisor := b.constant) is not None:
            low, high = self.interval(a)
            if high - low < divisor and low // divisor == high // divisor:
                quotient = int(low // divisor)
                return Poly.of(quotient), a - quotient * divisor
        # (g * x + y) // (g * d) is x // d when 0 <= y < g.
        factors = {math.gcd(c, b.content) for monomial, c in a.terms.items() if monomial}
        for factor in map(Poly.of, sorted(factors - {1, divisor}, reverse=True)):
            coarse, fine = a.divide(factor)
            if self.is_below(fine, factor):
                coarse, remainder = self.divmod(coarse, b.divide(factor)[0])
                return coarse, remainder * factor + fine
        result, remainder = _opaque_divmod(a, b)
        inner = a.atom
        if isinstance(inner, Compound) and self.is_nonnegative(inner.b):
            if inner.kind is FloorDiv:
                result = self.floordiv(inner.a, inner.b * b)
            elif inner.kind is FloorMod and (count := inner.b.exact_quotient(b)) is not None:
                # One form for the middle digit of an index: x // b % count.
                digits, remainder = self.divmod(inner.a, b)
                result = self.divmod(digits, count)[1]
        return result, remainder

    def rejoin(self, poly: Poly) -> Poly:
        """Undo the splitting of an index: x // d * d + x % d becomes x."""
        divisions = [atom for atom in poly.atoms if _is_division(atom)]
        for atom in sorted(divisions) if len(divisions) > 1 else ():
            if isinstance(atom, Compound) and atom.kind is FloorMod:
                quotient = self.floordiv(atom.a, atom.b)
                scale, rest = poly.split(atom)
                joined = scale * (atom.a - quotient * atom.b) + rest
                gone = quotient.atoms - scale.atoms - atom.b.atoms
                if gone and gone <= poly.atoms and gone.isdisjoint(joined.atoms):
                    return self.rejoin(joined)
        return poly

    def substitute(self, poly: Poly, values: Mapping[Var, Poly]) -> Poly | None:
        """`poly` with variables replaced; None if one of them hides in an opaque expression."""
        points = {var: (value, value) for var, value in values.items()}
        found = self._extremes(poly, points)
        return found[0] if found is not None and found[0] == found[1] else None

    def extremes(self, poly: Poly, over: Set[Var]) -> Extremes | None:
        """Bounds on `poly` that hold for all values of `over`, in terms of the other variables."""
        bounds: dict[Var, Extremes | None] = dict.fromkeys(over)
        for var, (first, last) in self.ranges.items():
            if var in over:  # its range may depend on those before it
                low, high = self._extremes(first, bounds), self._extremes(last, bounds)
                bounds[var] = (low[0], high[1]) if low and high else None
        return self._extremes(poly, bounds) if poly.is_pure else None

    def _extremes(self, poly: Poly, bounds: Mapping[Var, Extremes | None]) -> Extremes | None:
        low = high = fixed = poly.without(frozenset(bounds))
        for monomial, scale in self._scaled_parts(poly - fixed, bounds.keys()):
            term: Extremes | None = (scale, scale)
            for atom in monomial:
                factor = self._atom_extremes(atom, bounds)
                term = self._multiply_extremes(term, factor) if term and factor else None
            if term is None:
                return None
            low, high = low + term[0], high + term[1]
        return self.rejoin(low), self.rejoin(high)

    def _scaled_parts(self, poly: Poly, varying: Set[Var]) -> Iterator[tuple[Monomial, Poly]]:
        """Its terms. Those of `(16 - n) * i` stay together, if the sign of `16 - n` is known."""
        groups: dict[Monomial, list[Monomial]] = {}
        for monomial in poly.terms:
            part = tuple(atom for atom in monomial if not atom.variables.isdisjoint(varying))
            groups.setdefault(part, []).append(monomial)
        for part, monomials in groups.items():
            if len(monomials) > 1:
                rests = (tuple(atom for atom in each if atom not in part) for each in monomials)
                scale = Poly(dict(zip(rests, (poly.terms[each] for each in monomials))))
                if self.is_nonnegative(scale) or self.is_nonnegative(-scale):
                    yield part, scale
                    continue
            yield from ((each, Poly.of(poly.terms[each])) for each in monomials)

    def _multiply_extremes(self, a: Extremes, b: Extremes) -> Extremes | None:
        for (scale, other), (low, high) in ((a, b), (b, a)):
            if scale == other and (low == high or self.is_nonnegative(scale)):
                return scale * low, scale * high
            if scale == other and self.is_nonnegative(-scale):
                return scale * high, scale * low
        if self.is_nonnegative(a[0]) and self.is_nonnegative(b[0]):
            return a[0] * b[0], a[1] * b[1]
        return None

    def _atom_extremes(self, atom: Atom, bounds: Mapping[Var, Extremes | None]) -> Extremes | None:
        if atom.variables.isdisjoint(bounds):
            return Poly.of(atom), Poly.of(atom)
        if isinstance(atom, Leaf):
            return bounds[atom.expr] if isinstance(atom.expr, Var) else None
        assert isinstance(atom, Compound)
        a, b = self._extremes(atom.a, bounds), self._extremes(atom.b, bounds)
        if b is None:
            return None
        if a is not None and (atom.kind in (Min, Max) or (a[0] == a[1] and b[0] == b[1])):
            return self.apply(atom.kind, a[0], b[0]), self.apply(atom.kind, a[1], b[1])
        divisor = b[0]
        if atom.kind in (Min, Max) or divisor != b[1] or not self.is_nonnegative(divisor):
            return None
        if a is None:
            return (Poly.of(0), divisor - 1) if atom.kind is FloorMod else None
        low, low_rest = self.divmod(a[0], divisor)
        high, high_rest = self.divmod(a[1], divisor)
        count = (a[1] + 1).exact_quotient(divisor)
        if atom.kind is FloorDiv:
            return low, high if count is None else count - 1
        return (low_rest, high_rest) if low == high else (Poly.of(0), divisor - 1)


def _opaque_divmod(a: Poly, b: Poly) -> tuple[Poly, Poly]:
    return Poly.of(Compound.of(FloorDiv, a, b)), Poly.of(Compound.of(FloorMod, a, b))


def _is_division(atom: Atom) -> bool:
    return isinstance(atom, Compound) and atom.kind in (FloorDiv, FloorMod)
