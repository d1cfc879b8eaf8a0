"""Sizes: whether a tensor can have them, and one short form for one that has had many strides.

(max(n // 5 - 1, 0) + 1) // 2     ->     max(n // 10, 0)
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from tensormill.base import limits
from tensormill.ir import walk
from tensormill.ir.depth import written_length
from tensormill.tir import op
from tensormill.tir.arith.analyzer import Analyzer
from tensormill.tir.arith.polynomial import Compound, Poly
from tensormill.tir.expr import Add, FloorDiv, Max, Min, Mul, PrimExpr, Sub, Var

TOO_LARGE = "a tensor is too large for any memory at these input sizes"


def is_long(size: PrimExpr) -> bool:
    """Whether `size` is past the limits, and so should be worked out at run time and named."""
    most, most_variables = limits.SIZE_FORMULA.most, limits.SIZE_VARIABLES.most
    if (length := written_length(size, most)) <= most_variables:
        return False
    return length > most or len(list(walk(size, Var))) > most_variables


def flattened(size: PrimExpr) -> PrimExpr:
    """Nested divisions and lower bounds, all by constants, as max(dividend // divisor, least)."""
    analyzer, steps = Analyzer(), []
    dividend = analyzer.poly(size)
    while step := _outermost_step(dividend):
        steps.append((step.kind, step.b.offset, dividend.offset))
        dividend = step.a
    if len(steps) < 2:
        return size
    divisor, least = 1, None
    for kind, number, offset in reversed(steps):
        if kind is Max:
            least = number if least is None else max(least, number)
        else:
            divisor, least = divisor * number, None if least is None else least // number
        dividend, least = dividend + offset * divisor, None if least is None else least + offset
    if divisor >= 2**31:
        return size
    result = analyzer.floordiv(dividend, divisor)
    if least is not None:
        result = analyzer.maximum(result - least, Poly.of(0)) + least
    return result.to_expr(size.dtype)


def _outermost_step(poly: Poly) -> Compound | None:
    atom = (poly - poly.offset).atom
    if not isinstance(atom, Compound) or atom.b.constant is None:
        return None
    return atom if atom.kind is Max or (atom.kind is FloorDiv and atom.b.constant > 0) else None


def is_possible(shape: Iterable[PrimExpr]) -> PrimExpr:
    """Whether a tensor may be so large. As in NumPy, an empty one is held to the limit too."""
    count = functools.reduce(op.multiply, (op.max(op.abs(unwrapped(n)), 1.0) for n in shape))
    return count <= float(limits.ELEMENTS.most)


def unwrapped(size: PrimExpr) -> PrimExpr:
    """`size` in floating point, where its sums and products cannot overflow."""
    if isinstance(size, Add | Sub | Mul | Max | Min):
        return type(size)(unwrapped(size.a), unwrapped(size.b))
    return op.cast(size, "float64")
