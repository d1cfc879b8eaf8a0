"""The values of polynomials at every point of a small grid, where algebra cannot say enough."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tensormill.tir.arith.polynomial import Atom, Compound, Leaf, Poly
from tensormill.tir.expr import FloorDiv, FloorMod, Max, Min, Var

_MOST_POINTS = 1 << 16
_MOST_SCALE = 1 << 24  # keeps the values far within 64 bits
_MEANINGS = {FloorDiv: np.floor_divide, FloorMod: np.mod, Min: np.minimum, Max: np.maximum}


class _NotANumber(Exception):
    pass


def values_over(polys: Sequence[Poly], ranges: Mapping[Var, range]) -> np.ndarray | None:
    """A row for each polynomial, and a column for each point. None if they need more than that."""
    counts = [len(each) for each in ranges.values()]
    if not 0 < math.prod(counts) <= _MOST_POINTS:
        return None
    places = np.indices(counts).reshape(len(counts), math.prod(counts))
    points = {var: place + each.start for (var, each), place in zip(ranges.items(), places)}

    def of_atom(atom: Atom) -> np.ndarray:
        if isinstance(atom, Leaf) and isinstance(atom.expr, Var) and atom.expr in points:
            return points[atom.expr]
        if isinstance(atom, Compound) and (atom.kind in (Min, Max) or atom.b.constant):
            return _MEANINGS[atom.kind](of_poly(atom.a), of_poly(atom.b))
        raise _NotANumber

    def of_poly(poly: Poly) -> np.ndarray:
        total = np.zeros(places.shape[1], np.int64)
        for term, scale in poly.terms.items():
            if len(term) > 1 or abs(scale) > _MOST_SCALE:
                raise _NotANumber
            total += scale * (of_atom(term[0]) if term else 1)
        return total

    try:
        return np.array([of_poly(poly) for poly in polys])
    except _NotANumber:
        return None
