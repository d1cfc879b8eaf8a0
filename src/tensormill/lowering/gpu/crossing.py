"""Whether an element that one thread writes may be touched by another.

The writer's place is solved from its indices. Given the indices of the other access, that solution
must come out as the place of the thread which makes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Set

from tensormill.base.dtype import INT64
from tensormill.ir import walk
from tensormill.lowering.gpu.threads import bound_loops
from tensormill.tir import Var
from tensormill.tir.access import Access
from tensormill.tir.arith import Poly, solve


class Writer:
    """A store. The variables `fixed` are alike for it and for all that it is compared with."""

    def __init__(self, write: Access, fixed: Set[Var], alike: Iterable[str] = ()) -> None:
        """Along the axes `alike`, too, it is compared only with accesses from the same place."""
        self.write, self.loops = write, bound_loops(write.scope)
        self._alike = [axis for axis in alike if axis in self.loops]
        known = {*fixed, *(self.loops[axis].loop_var for axis in self._alike)}
        self._element = [Var("index", INT64) for _ in write.indices]
        equations = zip(write.indices, map(Poly.of, self._element))
        self._solved = solve(equations, write.vars_below(0) - known, write.scope.analyzer)

    def may_cross(self, other: Access, axis: str) -> bool:
        """Whether `other` may touch an element that was written at another place along `axis`."""
        loops = bound_loops(other.scope)
        if not _are_comparable(self.write, other) or axis not in self.loops or axis not in loops:
            return True
        analyzer, var = other.scope.analyzer, self.loops[axis].loop_var
        place = analyzer.poly(loops[axis].loop_var)
        first, last = self.write.scope.analyzer.interval(Poly.of(var))
        if first == last and analyzer.interval(place) == (first, last):
            return False
        if var not in self._solved or not all(index.is_pure for index in other.indices):
            return True
        values = dict(zip(self._element, other.indices))
        for same in loops.keys() & self._alike:
            values[self.loops[same].loop_var] = analyzer.poly(loops[same].loop_var)
        return analyzer.substitute(self._solved[var], values) != place


def lie_apart(a: Access, b: Access) -> bool:
    """Whether the two never touch one element, whatever their variables are."""
    if not _are_comparable(a, b):
        return False
    ranges = ([each.scope.analyzer.interval(index) for index in each.indices] for each in (a, b))
    return any(x[1] < y[0] or y[1] < x[0] for x, y in zip(*ranges))


def _are_comparable(a: Access, b: Access) -> bool:
    """Whether equal indices, and only those, mean one element. A view may start anywhere."""
    offset = a.buffer.elem_offset
    return a.buffer is b.buffer and (offset is None or not any(True for _ in walk(offset, Var)))
