"""How the loops of a stage derive from the axes of its operation, and what follows from that.

Extents pass down, from the axes to the loops. Values and intervals pass up.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tensormill.tir import IterVar, PrimExpr
from tensormill.tir.arith import Analyzer, Poly

Polys = dict[IterVar, Poly]
Interval = tuple[Poly, Poly]  # the first and the last value

ZERO = Poly.of(0)


@dataclass(frozen=True, eq=False)
class Split:
    """`parent = outer * extent of inner + inner`. Either `factor` or `nparts` is given."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: PrimExpr | None
    nparts: PrimExpr | None


@dataclass(frozen=True, eq=False)
class Fuse:
    """`fused = outer * extent of inner + inner`."""

    outer: IterVar
    inner: IterVar
    fused: IterVar


@dataclass(frozen=True, eq=False)
class Singleton:
    """A loop of one iteration, which fusing no axes gives."""

    iter: IterVar


Relation = Split | Fuse | Singleton


def derived_from(roots: Iterable[IterVar], relations: Sequence[Relation]) -> set[IterVar]:
    """`roots`, and every axis that has a part of one."""
    found = set(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner) if parent in found:
                found |= {outer, inner}
            case Fuse(outer, inner, fused) if outer in found or inner in found:
                found.add(fused)
    return found


def extents_of(roots: Polys, relations: Sequence[Relation], analyzer: Analyzer) -> Polys:
    """The extent of every axis, given those of the operation's own."""
    extents = dict(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner, factor, nparts):
                whole, given = extents[parent], factor if nparts is None else nparts
                assert given is not None
                count = analyzer.poly(given)
                if whole.constant and analyzer.is_nonnegative(count - whole):
                    count = whole
                other = analyzer.floordiv(whole + count - 1, count)
                extents[outer], extents[inner] = (
                    (other, count) if nparts is None else (count, other)
                )
            case Fuse(outer, inner, fused):
                rows = extents[outer]
                if not analyzer.is_nonnegative(rows):  # two negative extents must give no iteration
                    rows = analyzer.maximum(rows, ZERO)
                extents[fused] = rows * extents[inner]
            case Singleton(axis):
                extents[axis] = Poly.of(1)
    return extents


def values_of(
    loops: Polys, extents: Polys, relations: Sequence[Relation], analyzer: Analyzer
) -> Polys:
    """How far every axis is from its start, given the loops' variables."""
    values = dict(loops)
    for relation in reversed(relations):
        match relation:
            case Split(parent, outer, inner):
                values[parent] = analyzer.rejoin(values[outer] * extents[inner] + values[inner])
            case Fuse(outer, inner, fused):
                values[outer], values[inner] = analyzer.divmod(values[fused], extents[inner])
    return values


def positions_of(
    roots: Polys, extents: Polys, relations: Sequence[Relation], analyzer: Analyzer
) -> Polys:
    """The inverse of `values_of`: in which iteration of each loop the axes have these values."""
    values = dict(roots)
    for relation in relations:
        match relation:
            case Split(parent, outer, inner):
                values[outer], values[inner] = analyzer.divmod(values[parent], extents[inner])
            case Fuse(outer, inner, fused):
                values[fused] = values[outer] * extents[inner] + values[inner]
            case Singleton(axis):
                values[axis] = ZERO
    return values


def uneven_axes(extents: Polys, relations: Sequence[Relation]) -> list[IterVar]:
    """The axes that were split into loops which may run past their end."""
    splits = (relation for relation in reversed(relations) if isinstance(relation, Split))
    return [s.parent for s in splits if extents[s.outer] * extents[s.inner] != extents[s.parent]]


def intervals_of(
    held: Mapping[IterVar, Poly], extents: Polys, relations: Sequence[Relation], analyzer: Analyzer
) -> dict[IterVar, Interval]:
    """The values that each axis takes while the loops `held` stand still and the others run."""
    whole = {axis: (ZERO, extent - 1) for axis, extent in extents.items()}
    found = whole | {axis: (value, value) for axis, value in held.items()}
    is_cut = derived_to(held, relations)
    for relation in reversed(relations):
        match relation:
            case Split(parent, outer, inner) if parent in is_cut:
                first, last = (a * extents[inner] + b for a, b in zip(found[outer], found[inner]))
                found[parent] = analyzer.rejoin(first), analyzer.rejoin(last)
            case Fuse(outer, inner, fused) if fused in is_cut:
                rows, columns = zip(*(analyzer.divmod(end, extents[inner]) for end in found[fused]))
                found[outer] = rows[0], rows[1]
                if rows[0] == rows[1]:
                    found[inner] = columns[0], columns[1]
    return found


def derived_to(loops: Iterable[IterVar], relations: Sequence[Relation]) -> set[IterVar]:
    """`loops`, and every axis of which one has a part."""
    found = set(loops)
    for relation in reversed(relations):
        match relation:
            case Split(parent, outer, inner) if outer in found or inner in found:
                found.add(parent)
            case Fuse(outer, inner, fused) if fused in found:
                found |= {outer, inner}
    return found
