"""Count and index in 32 bits in kernels, where values are proved or checked by the host to fit.

    for t in threadIdx.x(64):           assert n * 64 < 2**31; m = int32(n)
        A[int64(t) * n] = 0       ->    for t in threadIdx.x(64): A[t * m] = 0

The host checks only what grows as a tensor or the grid does, so a check fails only for a tensor
of a billion elements. Anything else that may be large keeps its 64 bits.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT32, INT64
from tensormill.ir import Node, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import bind_all
from tensormill.lowering.gpu.threads import close_nest, inside_nest, kernel_pass, open_nest
from tensormill.tir import Buffer, For, PrimExpr, Ramp, Stmt, Var, builtin, op
from tensormill.tir.arith import Poly
from tensormill.tir.arith.polynomial import Atom, Compound
from tensormill.tir.definitions import defined_in
from tensormill.tir.expr import Let, SizeVar
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import AssertStmt, sequence

_MOST = INT32.limits[1]
_SLACK = 2  # how much faster than a tensor a checked value may grow
_TOO_LARGE = (
    "an index of a kernel would reach {0}, which needs more than 32 bits; "
    'build with PassContext(disabled_pass=["tir.NarrowDeviceIndices"])'
)
# These need the high bits of their operands. A sum or a product does not.
_NEED_ALL_BITS = (tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod, tir.Min, tir.Max, tir.Comparison)


def NarrowDeviceIndices() -> Pass:
    return kernel_pass("NarrowDeviceIndices", lambda *kernel: _Narrower(*kernel).narrowed())


class _Narrower:
    def __init__(self, kernel: For, scope: Scope) -> None:
        self.kernel, self.scope, self.host = kernel, scope, scope.analyzer
        self.inner = defined_in(kernel)
        self.varying = self.inner | {loop.loop_var for loop in scope.loops}
        self.nest, self.body = open_nest(kernel)
        sizes = [extent for buffer in walk(kernel, Buffer) for extent in buffer.shape]
        sizes += [loop.extent for loop in self.nest.values()]
        self.sizes = {term for n in sizes for term in _smoothed(self.host.poly(n)).terms.items()}
        self.assumed: list[Poly] = []
        self.narrow: dict[Var, Var] = {}
        self.passed: dict[Var, PrimExpr] = {}
        self._done: dict[tuple[Node, Scope, bool], Any] = {}
        self._verdicts: dict[tuple[Node, Scope], bool] = {}

    def narrowed(self) -> Stmt:
        nest = {}
        for axis, loop in self.nest.items():  # the extent stays as it is, for the host to check
            nest[axis] = loop.replace(loop_var=Var(loop.loop_var.name, INT32))
            self.narrow[loop.loop_var] = nest[axis].loop_var
        kernel = close_nest(nest, self.visit(self.body, inside_nest(self.nest, self.scope)))
        bounds = (bound.to_expr(INT64) for bound in self.assumed)
        checks = (AssertStmt(n <= _MOST, _TOO_LARGE, None, (n,), span=kernel.span) for n in bounds)
        return sequence([*checks, bind_all(self.passed, kernel)])

    def _fits(self, value: PrimExpr, scope: Scope) -> bool:
        if (value, scope) not in self._verdicts:
            self._verdicts[value, scope] = self._can_be_bounded(value, scope)
        return self._verdicts[value, scope]

    def _can_be_bounded(self, value: PrimExpr, scope: Scope) -> bool:
        analyzer = scope.analyzer
        if not analyzer.is_pure(value):
            return False
        poly = analyzer.poly(value)
        low, high = analyzer.interval(poly)
        if low >= -_MOST and high <= _MOST:
            return True
        extremes = analyzer.extremes(poly, self.varying)
        if extremes is None:
            return False
        needed = [n for n, most in ((-extremes[0], -low), (extremes[1], high)) if most > _MOST]
        if not all(map(self._grows_like_a_tensor, needed)):
            return False
        for bound in needed:
            if not any(self.host.is_nonnegative(other - bound) for other in self.assumed):
                kept = [n for n in self.assumed if not self.host.is_nonnegative(bound - n)]
                self.assumed = [*kept, bound]
        return True

    def _grows_like_a_tensor(self, bound: Poly) -> bool:
        growth = _smoothed(bound)
        if not self.inner.isdisjoint(bound.variables) or growth.offset > _MOST // 8:
            return False
        return all(
            any(
                Counter(term) <= Counter(known) and abs(scale) <= _SLACK * n
                for known, n in self.sizes
            )
            for term, scale in growth.terms.items()
            if term
        )

    def visit(self, node: Any, scope: Scope) -> Any:
        """The same value, of the same dtype."""
        if isinstance(node, Buffer | tir.IntImm | tir.FloatImm):
            return node
        if (node, scope, False) not in self._done:
            self._done[node, scope, False] = self._change(node, scope)
        return self._done[node, scope, False]

    def _change(self, node: Any, scope: Scope) -> Any:
        def visit(child: Node) -> Any:
            return self.visit(child, scope.of_child(node, child))

        match node:
            case Var() if node in self.narrow:
                return op.cast(self.narrow[node], node.dtype)
            case tir.BufferLoad(indices=(index,)) | tir.BufferStore(indices=(index,)):
                is_scalar = index.dtype is INT64 or isinstance(index, Ramp)
                if is_scalar and self._fits(node.buffer.shape[0], scope):
                    fields = {name: getattr(node, name, None) for name in ("value", "predicate")}
                    others = {
                        name: visit(part) for name, part in fields.items() if part is not None
                    }
                    return node.replace(indices=[self._low(index, scope)], **others)
            case tir.BinaryOp() if self._has_small_operands(node, scope):
                return op.cast(self._in_32_bits(node, scope), node.dtype)
            case tir.Cast(dtype, value) if value.dtype is INT64 and self._fits(value, scope):
                return op.cast(self._low(value, scope), dtype)
            case For(var, first, extent) if var.dtype is INT64:
                if all(self._fits(n, scope) for n in (first, extent, first + extent)):
                    self.narrow[var] = Var(var.name, INT32)
                    first, extent = self._low(first, scope), self._low(extent, scope)
                    body = visit(node.body)
                    var = self.narrow.pop(var)
                    return node.replace(loop_var=var, min=first, extent=extent, body=body)
            case tir.LetStmt(var, value) | Let(var, value) if var.dtype is INT64:
                if self._fits(value, scope):
                    self.narrow[var] = Var(var.name, INT32)
                    body = visit(node.body)
                    var = self.narrow.pop(var)
                    return node.replace(var=var, value=self._low(value, scope), body=body)
        return node.map_children(visit)

    def _has_small_operands(self, node: tir.BinaryOp, scope: Scope) -> bool:
        is_wide = isinstance(node, _NEED_ALL_BITS) and node.a.dtype is INT64
        return is_wide and self._fits(node.a, scope) and self._fits(node.b, scope)

    def _in_32_bits(self, node: tir.BinaryOp, scope: Scope) -> PrimExpr:
        return type(node)(self._low(node.a, scope), self._low(node.b, scope))

    def _low(self, value: PrimExpr, scope: Scope) -> PrimExpr:
        """The low 32 bits of an integer."""
        if (value, scope, True) not in self._done:
            self._done[value, scope, True] = self._compute_low(value, scope)
        return self._done[value, scope, True]

    def _compute_low(self, value: PrimExpr, scope: Scope) -> PrimExpr:
        if value.dtype.scalar is not INT64:
            return op.cast(self.visit(value, scope), INT32)
        match value:
            case Ramp():
                return Ramp(
                    self._low(value.base, scope), self._low(value.stride, scope), value.lanes
                )
            case tir.Add() | tir.Sub() | tir.Mul():
                return self._in_32_bits(value, scope)
            case tir.BinaryOp() if self._has_small_operands(value, scope):
                return self._in_32_bits(value, scope)
            case tir.Cast() if value.value.dtype.is_integer:
                return self._low(value.value, scope)
            case tir.Select(test, a, b):
                return tir.Select(self.visit(test, scope), self._low(a, scope), self._low(b, scope))
            case tir.Call(op=builtin.IF_THEN_ELSE, args=(test, a, b)):
                sides = (self._low(side, scope.of_child(value, side)) for side in (a, b))
                return op.if_then_else(self.visit(test, scope), *sides)
            case Var() if value in self.narrow:
                return self.narrow[value]
            case Var() if value not in self.inner and self._fits(value, self.scope):
                is_size = self.host.is_nonnegative(self.host.poly(value))
                narrow = self.narrow[value] = (SizeVar if is_size else Var)(value.name, INT32)
                self.passed[narrow] = op.cast(value, INT32)
                return narrow
        return op.cast(self.visit(value, scope), INT32)


def _smoothed(poly: Poly) -> Poly:
    """Roughly how it grows: a polynomial without rounding, whose coefficients may be fractions."""
    total = Poly.of(0)
    for term, scale in poly.terms.items():
        total += Poly.product(map(_smoothed_atom, term)) * scale
    return total


def _smoothed_atom(atom: Atom) -> Poly:
    if not isinstance(atom, Compound):
        return Poly.of(atom)
    a, b = _smoothed(atom.a), _smoothed(atom.b)
    if atom.kind is tir.FloorDiv:
        return a * Poly({(): 1 / (b.constant or 1)})  # type: ignore[dict-item]
    return a + b if atom.kind is tir.Max else b
