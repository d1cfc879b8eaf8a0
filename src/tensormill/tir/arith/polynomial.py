"""Integer polynomials: the normal form of index arithmetic.

Whatever is not a sum or a product is an atom. Equal polynomials have equal terms, so the order
of operands and the nesting of parentheses need no rewrite rules.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from tensormill.base.dtype import INT32, INT64, DataType
from tensormill.base.memo import cached_property
from tensormill.ir import walk
from tensormill.tir import op
from tensormill.tir.expr import BinaryOp, IntImm, PrimExpr, Var


class Atom(str):
    """A factor that the polynomial does not look into.

    The text is its identity, which makes hashing, comparing and sorting as quick as for a string.
    """

    variables: frozenset[Var]
    is_pure = True  # its value depends on its variables alone, and not on memory
    height = 0

    def to_expr(self, dtype: DataType) -> PrimExpr:
        raise NotImplementedError

    @property
    def is_wide(self) -> bool:
        """Whether it holds a value or a constant of more than 32 bits."""
        raise NotImplementedError


class Leaf(Atom):
    """A variable, or an expression that is opaque to us."""

    expr: PrimExpr

    @staticmethod
    def of(expr: PrimExpr, key: str, is_pure: bool = True) -> Leaf:
        atom = Leaf(key)
        atom.expr, atom.is_pure = expr, is_pure
        atom.variables = frozenset((expr,) if isinstance(expr, Var) else walk(expr, Var))
        return atom

    @staticmethod
    def of_var(var: Var) -> Leaf:
        return Leaf.of(var, f"v{var.serial:012}")  # type: ignore[attr-defined]

    def to_expr(self, dtype: DataType) -> PrimExpr:
        return op.cast(self.expr, dtype)

    @property
    def is_wide(self) -> bool:
        return self.expr.dtype.bits > 32


class Compound(Atom):
    """FloorDiv, FloorMod, Min or Max of two polynomials."""

    kind: type[BinaryOp]
    a: Poly
    b: Poly

    @staticmethod
    def of(kind: type[BinaryOp], a: Poly, b: Poly) -> Compound:
        atom = Compound(f"{kind.__name__}({a.key},{b.key})")
        atom.kind, atom.a, atom.b = kind, a, b
        atom.variables = a.variables | b.variables
        atom.is_pure = a.is_pure and b.is_pure
        atom.height = 1 + max(inner.height for inner in a.atoms | b.atoms or {Atom()})
        return atom

    def to_expr(self, dtype: DataType) -> PrimExpr:
        # Unlike a sum or a product, this needs the high bits of its operands.
        exact = INT64 if dtype is INT32 and self.is_wide else dtype
        return op.cast(self.kind(self.a.to_expr(exact), self.b.to_expr(exact)), dtype)

    @cached_property
    def is_wide(self) -> bool:
        coefficients = (*self.a.terms.values(), *self.b.terms.values())
        return any(abs(c) >= 2**31 for c in coefficients) or any(
            atom.is_wide for atom in self.a.atoms | self.b.atoms
        )


Monomial = tuple[Atom, ...]  # sorted; () is the constant term


class Poly:
    """A sum of monomials, each with a coefficient that is not zero."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @staticmethod
    def of(value: Poly | Atom | Var | int) -> Poly:
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return Poly({(): value} if value else {})
        return Poly({(value if isinstance(value, Atom) else Leaf.of_var(value),): 1})

    @staticmethod
    def product(factors: Iterable[Poly]) -> Poly:
        return functools.reduce(Poly.__mul__, factors, Poly.of(1))

    def __add__(self, other: Poly | int) -> Poly:
        return self._plus(other, 1)

    def __sub__(self, other: Poly | int) -> Poly:
        return self._plus(other, -1)

    def _plus(self, other: Poly | int, sign: int) -> Poly:
        terms = dict(self.terms)
        for monomial, coefficient in Poly.of(other).terms.items():
            total = terms.get(monomial, 0) + sign * coefficient
            if total:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Poly(terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly({m: c * other for m, c in self.terms.items()} if other else {})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right)) if left and right else left or right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Poly({m: c for m, c in terms.items() if c})

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return repr(self.to_expr(DataType("int64")))

    @property
    def key(self) -> str:
        return "+".join(f"{c}*{'*'.join(m)}" for m, c in sorted(self.terms.items()))

    @property
    def constant(self) -> int | None:
        """The value, if there are no atoms."""
        if not self.terms:
            return 0
        return self.terms.get(()) if len(self.terms) == 1 else None

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the polynomial is just that."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return monomial[0] if coefficient == 1 and len(monomial) == 1 else None

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.terms for atom in monomial}

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*[atom.variables for atom in self.atoms])

    @property
    def is_pure(self) -> bool:
        return all(atom.is_pure for monomial in self.terms for atom in monomial)

    @property
    def content(self) -> int:
        """The greatest integer that divides every coefficient."""
        return math.gcd(*self.terms.values())

    def split(self, atom: Atom) -> tuple[Poly, Poly]:
        """(k, rest) such that this is k * atom + rest."""
        return self._split_monomial((atom,), 1)

    def without(self, variables: set[Var] | frozenset[Var]) -> Poly:
        """The terms that involve none of `variables`."""
        items = self.terms.items()
        return Poly({m: c for m, c in items if all(variables.isdisjoint(a.variables) for a in m)})

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """(q, r) such that this is q * divisor + r, with as much in q as divides evenly."""
        constant = divisor.constant
        if constant is not None:
            quotient, rest = (self - self.offset)._split_monomial((), constant)
            return quotient + self.offset // constant, rest + self.offset % constant
        leading = max(divisor.terms, key=lambda monomial: (len(monomial), monomial))
        quotient, _ = self._split_monomial(leading, divisor.terms[leading])
        return quotient, self - quotient * divisor

    def exact_quotient(self, divisor: Poly) -> Poly | None:
        if not divisor.terms:
            return None
        quotient, rest = Poly({}), self
        while rest.terms:
            step, rest = rest.divide(divisor)
            if not step.terms:
                return None
            quotient += step
        return quotient

    def _split_monomial(self, factor: Monomial, scale: int) -> tuple[Poly, Poly]:
        quotient, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            others = _remove(monomial, factor) if coefficient % scale == 0 else None
            if others is None:
                rest[monomial] = coefficient
            else:
                quotient[others] = coefficient // scale
        return Poly(quotient), Poly(rest)

    def to_expr(self, dtype: DataType) -> PrimExpr:
        """A sum with the positive terms first, the large before the small, the constant last."""

        def position(term: tuple[Monomial, int]) -> tuple[bool, bool, int, int, Monomial]:
            return term[1] < 0, not term[0], -len(term[0]), -abs(term[1]), term[0]

        total: PrimExpr = IntImm(dtype, 0)
        for monomial, coefficient in sorted(self.terms.items(), key=position):
            factors = [atom.to_expr(dtype) for atom in monomial]
            scale = op.cast(IntImm(DataType("uint64"), abs(coefficient) % 2**64), dtype)
            term = functools.reduce(op.multiply, [*factors, scale])
            total = total + term if coefficient > 0 else total - term
        return total


def _remove(monomial: Monomial, factor: Monomial) -> Monomial | None:
    others = list(monomial)
    for atom in factor:
        if atom not in others:
            return None
        others.remove(atom)
    return tuple(others)
