"""Whether a normal form can be written out with no overflow that its expression did not have.

Sums and products may wrap on the way, since their result is right all the same. A division or an
extremum needs the true value of its operands, and normalising changes those: (x - 1) // 4 becomes
(x + 3) // 4 - 1, which is wrong for the greatest x.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from tensormill.base.dtype import INT64, DataType
from tensormill.tir.arith.polynomial import Compound, Leaf, Poly
from tensormill.tir.arith.prover import Prover
from tensormill.tir.expr import Var

Typed = tuple[Poly, DataType]


def has_headroom(
    result: Typed, fitting: Iterable[Typed], prover: Prover, is_size: Callable[[Var], bool]
) -> bool:
    """`fitting` are known to fit their dtypes. Sizes are taken to lie far from the limits."""
    return _has_true_constants(*result) and _all_fit(_operands(*result), fitting, prover, is_size)


def fits(value: Typed, prover: Prover, is_size: Callable[[Var], bool]) -> bool:
    """The same for a value that no expression had, such as the difference of two."""
    return _all_fit([value, *_operands(*value)], (), prover, is_size)


def _all_fit(
    values: Iterable[Typed],
    fitting: Iterable[Typed],
    prover: Prover,
    is_size: Callable[[Var], bool],
) -> bool:
    doubtful = []
    for each in values:
        if not _has_true_constants(*each):
            return False
        if not _plainly_fits(*each, prover, is_size):
            doubtful.append(each)
    if not doubtful:
        return True
    known, prover = [(Poly.of(0), (0, 0)), *((p, d.limits) for p, d in fitting)], prover.fork()
    for leaf in {leaf for poly, _ in doubtful for leaf in leaves(poly)}:
        prover.limit(leaf, leaf.expr.dtype.limits)
    for poly, dtype in doubtful:
        gaps = [(prover.interval(poly - other), limits) for other, limits in known]
        low, high = (
            choose(gap[end] + limits[end] for gap, limits in gaps)
            for end, choose in enumerate((max, min))
        )
        if low < dtype.limits[0] or high > dtype.limits[1]:
            return False
    return True


def _operands(poly: Poly, dtype: DataType) -> Iterator[Typed]:
    """The operands of every compound atom, each with the dtype in which it is written out."""
    for atom in poly.atoms:
        if isinstance(atom, Compound):
            exact = INT64 if dtype is INT64 or atom.is_wide else dtype
            for side in (atom.a, atom.b):
                yield side, exact
                yield from _operands(side, exact)


def leaves(poly: Poly) -> set[Leaf]:
    sides = [poly, *(side for side, _ in _operands(poly, INT64))]
    return {atom for side in sides for atom in side.atoms if isinstance(atom, Leaf)}


def _has_true_constants(poly: Poly, dtype: DataType) -> bool:
    """A constant that wrapped would mislead whoever reasons about the expression next."""
    return poly.constant is not None or max(map(abs, poly.terms.values())) <= dtype.limits[1]


def _plainly_fits(
    poly: Poly, dtype: DataType, prover: Prover, is_size: Callable[[Var], bool]
) -> bool:
    least, greatest = dtype.limits
    outside = [end for end in prover.interval(poly) if not least <= end <= greatest]
    if not outside or isinstance(poly.atom, Leaf):
        return True
    return (
        all(abs(end) == math.inf for end in outside)
        and all(scale * scale <= greatest for scale in poly.terms.values())
        and all(map(is_size, poly.variables))
    )
