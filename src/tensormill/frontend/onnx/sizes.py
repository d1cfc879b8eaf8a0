"""What the checks so far say about the open dimensions, and the simpler sizes that follow."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from tensormill.ir import walk
from tensormill.relax.matching import canonical
from tensormill.tir import EQ, IntImm, PrimExpr, SizeVar, Var, op
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.polynomial import Compound
from tensormill.tir.arith.sizes import flattened

# Each proof goes through all facts, and each size through all extents. Of more than these, only
# the first and the latest are used, which at worst leaves a check to be made at run time.
_MOST_FACTS, _MOST_COMPARED = 128, 256


def is_read(size: PrimExpr) -> bool:
    """Whether `size` depends on a number that was read from a tensor, which may have any sign."""
    return any(not isinstance(var, SizeVar) for var in walk(size, Var))


class Sizes:
    """Exporters compute a size in many ways. Here all of them end as one expression."""

    def __init__(self, outer: Sizes | None = None) -> None:
        self.analyzer: Analyzer = outer.analyzer if outer else Analyzer()
        self._outer = outer
        self._facts: int = outer._facts if outer else 0
        self._early: Analyzer = outer._early if outer else self.analyzer  # with the first facts
        self._extents: dict[Var, dict[Hashable, PrimExpr]] = {}  # under each of their variables
        self._keys: dict[PrimExpr, Poly] = {}
        self._divisible: dict[Poly, tuple[int, Poly]] = {}  # so many times a key is a plain size

    def is_news(self, condition: PrimExpr) -> bool:
        """Whether proofs could use `condition`, and do not have it yet."""
        slacks = (x for part in op.conjuncts(condition) for x in self.analyzer.slacks(part) or ())
        return not all(map(self.analyzer.is_nonnegative, slacks))

    def assume(self, condition: PrimExpr) -> None:
        if not self.is_news(condition):
            return
        if isinstance(condition, EQ):
            self._note_equal(self._key(condition.a), self._key(condition.b))
        if self._facts == _MOST_FACTS:
            self.analyzer, self._facts = self._early, _MOST_FACTS // 2
        self.analyzer = self.analyzer.assuming(self.analyzer.simplify(condition))
        self._facts, self._keys = self._facts + 1, {}
        if self._facts <= _MOST_FACTS // 2:
            self._early = self.analyzer

    def _note_equal(self, a: Poly, b: Poly) -> None:
        """Once a reshape has checked that n is n // 4 * 4, the reshape back gives n again."""
        for plain, other in ((a, b), (b, a)):
            is_plain = not any(isinstance(atom, Compound) for atom in plain.atoms)
            is_simpler = plain.variables == other.variables and plain.atoms != other.atoms
            if is_plain and is_simpler:
                self._divisible[_without_factor(other)] = other.content, plain

    def note(self, extents: Iterable[PrimExpr]) -> None:
        """These are the extents of a tensor."""
        for extent in extents:
            if not isinstance(extent, IntImm):
                for var in walk(extent, Var):
                    self._extents.setdefault(var, {}).setdefault(canonical(extent), extent)

    def simplest(self, size: PrimExpr) -> PrimExpr:
        """`size` as the first tensor that has it writes it, so that operators see one size."""
        key = self._key(size)
        if not key.variables:
            return key.to_expr(size.dtype)
        scopes = self._scopes()
        for scope in scopes:
            times, plain = scope._divisible.get(_without_factor(key), (0, key))
            if times and plain.content * key.content % times == 0:
                key = (plain * key.content).divide(Poly.of(times))[0]
                break
        newest = max(key.variables, key=lambda var: var.serial)  # type: ignore[attr-defined]
        known = [x for scope in scopes for x in scope._extents.get(newest, {}).values()]
        if len(known) > _MOST_COMPARED:
            del known[_MOST_COMPARED // 2 : -_MOST_COMPARED // 2]
        return next((x for x in known if self._key(x) == key), key.to_expr(size.dtype))

    def _scopes(self) -> list[Sizes]:
        return [*(self._outer._scopes() if self._outer else ()), self]

    def _key(self, size: PrimExpr) -> Poly:
        if size not in self._keys:
            self._keys[size] = self.analyzer.poly(flattened(self.analyzer.simplify(size)))
        return self._keys[size]


def _without_factor(size: Poly) -> Poly:
    return size.divide(Poly.of(size.content))[0]
