"""The face of the arithmetic: expressions in, simpler expressions and proofs out.

Index arithmetic (int32 and int64, with no load in it) is taken not to overflow. Arithmetic on
loaded values may wrap, so it keeps the form in which it was written.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

from tensormill.base.dtype import INT32, INT64
from tensormill.ir import Node
from tensormill.ir.depth import written_length
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir.arith.algebra import Algebra
from tensormill.tir.arith.headroom import fits, has_headroom
from tensormill.tir.arith.polynomial import Compound, Leaf, Poly
from tensormill.tir.expr import PrimExpr

# A normal form writes out what its expression shares, and so could double with each operation.
_LONGEST_FORM, _MOST_SPELLED = 8192, 1024  # characters, and nodes

_OPPOSITE: dict[type, type[e.Comparison]] = {
    e.LT: e.GE, e.LE: e.GT, e.GT: e.LE, e.GE: e.LT, e.EQ: e.NE, e.NE: e.EQ,
}  # fmt: skip

# Done on doubles and then rounded, these give just what a narrower float gives.
_EXACT: dict[type, Callable[[float, float], float]] = {
    e.Add: operator.add, e.Sub: operator.sub, e.Mul: operator.mul, e.Div: operator.truediv,
}  # fmt: skip


def is_index(expr: PrimExpr) -> bool:
    return expr.dtype is INT64 or expr.dtype is INT32


class Analyzer(Algebra):
    def __init__(self) -> None:
        # Any other variable may be as great as its dtype allows; see `headroom`.
        self.is_size: Callable[[e.Var], bool] = lambda var: True
        self._values: dict[e.Var, Poly] = {}
        self._purity: dict[Node, bool] = {}
        super().__init__()

    def _forget(self) -> None:
        super()._forget()
        self._polys: dict[PrimExpr, Poly] = {}
        self._simplified: dict[PrimExpr, PrimExpr] = {}

    def fork(self) -> Self:
        other = super().fork()
        other._values = dict(self._values)
        return other

    def bind(self, var: e.Var, value: e.Range | PrimExpr) -> None:
        """From here on `var` lies in a range, or equals an expression."""
        if not is_index(var):
            return
        if isinstance(value, e.Range):
            first, extent = self.poly(value.min), self.poly(value.extent)
            self.set_range(var, first, first + extent - 1)
            if extent != 1:
                return
            value = value.min
        if self.is_pure(value):
            self._values[var] = self.poly(value)
            self._forget()

    def bind_loaded(self, var: e.Var) -> None:
        """From here on `var` holds data, and counts as the load that it came from."""
        self._purity = {node: False for node, is_pure in self._purity.items() if not is_pure}
        self._purity[var] = False
        self._values[var] = Poly.of(Leaf.of(var, f"impure{id(var)}", is_pure=False))
        self._forget()

    def assuming(self, condition: PrimExpr, holds: bool = True) -> Self:
        """An analyzer for the code that runs only where `condition` is `holds`."""
        if op.is_const(condition, holds):
            return self
        other = self.fork()
        for part in op.conjuncts(condition) if holds else [self._opposite(condition)]:
            for slack in self.slacks(part) or ():
                other.assume_nonnegative(slack)
        return other

    @staticmethod
    def _opposite(condition: PrimExpr) -> PrimExpr:
        if isinstance(condition, e.Comparison) and is_index(condition.a):
            return _OPPOSITE[type(condition)](condition.a, condition.b)
        return op.logical_not(condition)

    def slacks(self, condition: PrimExpr) -> list[Poly] | None:
        """Polynomials that are all non-negative exactly where `condition` holds, if there are."""
        if not isinstance(condition, e.Comparison) or isinstance(condition, e.NE):
            return None
        if not is_index(condition.a) or not self.is_pure(condition):
            return None
        gap = self.poly(condition.b) - self.poly(condition.a)
        if isinstance(condition, e.EQ):
            return [gap, -gap]
        is_strict = isinstance(condition, e.LT | e.GT)
        return [(gap if isinstance(condition, e.LT | e.LE) else -gap) - int(is_strict)]

    def is_pure(self, expr: Node) -> bool:
        """Whether the value depends on variables alone, and evaluating it has no effect."""
        verdict = self._purity.get(expr)
        if verdict is None:
            has_effect = isinstance(expr, e.Call) and expr.op.get_attr("effect")
            touches_memory = has_effect or isinstance(expr, e.BufferLoad | e.ProducerLoad)
            verdict = not touches_memory and all(map(self.is_pure, expr.children()))
            self._purity[expr] = verdict
        return verdict

    def poly(self, expr: PrimExpr) -> Poly:
        """The normal form of an integer expression."""
        poly = self._polys.get(expr)
        if poly is None:
            poly = self._polys[expr] = self._normalize(expr)
        return poly

    def _normalize(self, expr: PrimExpr) -> Poly:
        match expr:
            case e.IntImm():
                return Poly.of(expr.value)
            case e.Var():
                return self._values[expr] if expr in self._values else Poly.of(expr)
            case e.BinaryOp() if is_index(expr):
                poly = self._normalize_binary(expr, self.poly(expr.a), self.poly(expr.b))
                if poly is not None:
                    is_sum = isinstance(expr, (e.Add, e.Sub))
                    return poly if is_sum or not _is_sprawling(poly) else _folded(expr, poly.key)
            case e.Cast() if is_index(expr) and is_index(expr.value) and self.is_pure(expr):
                poly = self.poly(expr.value)
                if expr.dtype is INT64 or self._fits_in_int32(poly):
                    return poly
        if not self.is_pure(expr):
            return Poly.of(Leaf.of(expr, f"impure{id(expr)}", is_pure=False))
        simpler = self._simplify_parts(expr)
        if type(simpler) is not type(expr):
            return self.poly(simpler)
        if written_length(simpler, _MOST_SPELLED) > _MOST_SPELLED:
            return _folded(simpler, str(id(simpler)))
        return Poly.of(Leaf.of(simpler, _spelling(simpler)))

    def _fits_in_int32(self, poly: Poly) -> bool:
        """Whether nothing overflows once `poly` is written out as an int32 expression."""
        narrow = (atom for atom in poly.atoms if isinstance(atom, Compound) and not atom.is_wide)
        return self.is_below(poly + 2**31, Poly.of(2**32)) and all(
            self._fits_in_int32(side) for atom in narrow for side in (atom.a, atom.b)
        )

    def _normalize_binary(self, expr: e.BinaryOp, a: Poly, b: Poly) -> Poly | None:
        match expr:
            case e.Add():
                return self.rejoin(a + b)
            case e.Sub():
                return self.rejoin(a - b)
            case e.Mul():
                return a * b
        if not (a.is_pure and b.is_pure):
            return None
        if not isinstance(expr, e.Div | e.Mod):
            return self.apply(type(expr), a, b)
        if self.is_nonnegative(a) and self.is_nonnegative(b):  # both roundings agree
            return self.divmod(a, b)[isinstance(expr, e.Mod)]
        return None

    def simplify(self, expr: PrimExpr) -> PrimExpr:
        simpler = self._simplified.get(expr)
        if simpler is None:
            if isinstance(expr, e.IntImm | e.FloatImm):
                simpler = expr
            elif is_index(expr) and self.is_pure(expr) and self.has_headroom(expr):
                simpler = self.poly(expr).to_expr(expr.dtype)
            else:
                simpler = self._simplify_parts(expr)
            self._simplified[expr] = simpler
        return simpler

    def has_headroom(self, expr: PrimExpr) -> bool:
        """Whether the normal form of `expr`, written out, overflows only where `expr` does."""
        fitting = ((self.poly(part), part.dtype) for part in _needed_whole(expr))
        return has_headroom((self.poly(expr), expr.dtype), fitting, self, self.is_size)

    def fits_in_int64(self, poly: Poly) -> bool:
        """Whether `poly`, which need not be the value of any expression, can be written out."""
        return fits((poly, INT64), self, self.is_size)

    def _simplify_parts(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, e.Let) and not self.is_pure(expr.value):
            inner = self.fork()
            inner.bind_loaded(expr.var)
            return expr.replace(value=self.simplify(expr.value), body=inner.simplify(expr.body))
        if isinstance(expr, e.Call) and expr.op is builtin.IF_THEN_ELSE:
            condition = self.simplify(expr.args[0])
            a = self.assuming(condition).simplify(expr.args[1])
            b = self.assuming(condition, False).simplify(expr.args[2])
            return op.if_then_else(condition, a, b)
        expr = expr.map_children(self.simplify_child)
        match expr:
            case e.Comparison():
                return self._decide(expr)
            case e.And() | e.Or() if expr.dtype.lanes == 1:
                return (op.all if isinstance(expr, e.And) else op.any)(expr.a, expr.b)
            case e.BinaryOp(e.FloatImm(value=x), e.FloatImm(value=y)) if type(expr) in _EXACT and y:
                return e.FloatImm(expr.dtype, _EXACT[type(expr)](x, y))
            case e.Not():
                return self._opposite(expr.a)
            case e.Select():
                return op.select(expr.condition, expr.true_value, expr.false_value)
            case e.Cast():
                return op.cast(expr.value, expr.dtype)
            case e.Call(op=builtin.CHECKED) if op.is_const(expr.args[1], 1):
                return expr.args[0]
        return expr

    def simplify_child(self, child: Node) -> Node:
        """Simplify an expression; leave a buffer as it is, since it is known by identity."""
        return self.simplify(child) if isinstance(child, PrimExpr) else child

    def _decide(self, comparison: e.Comparison) -> PrimExpr:
        for verdict, claim in ((True, comparison), (False, self._opposite(comparison))):
            slacks = self.slacks(claim)
            if slacks is not None and all(map(self.is_nonnegative, slacks)):
                return op.const(verdict)
            if slacks is not None and any(self.is_nonnegative(-slack - 1) for slack in slacks):
                return op.const(not verdict)
        return op.compare(type(comparison), comparison.a, comparison.b)

    def can_prove(self, condition: Any) -> bool:
        """True if proved. False means only that it is not known."""
        return op.is_const(self.simplify(op.convert(condition)), 1)

    def can_prove_equal(self, a: Any, b: Any) -> bool:
        return a is b or self.poly(op.convert(a)) == self.poly(op.convert(b))


def _needed_whole(expr: PrimExpr) -> Iterator[PrimExpr]:
    """`expr`, and its parts that fit their dtypes however its sums and products were regrouped."""
    stack, seen = [expr], {expr}
    yield expr
    while stack:
        part = stack.pop()
        for operand in part.children() if isinstance(part, e.BinaryOp | e.Cast) else ():
            if isinstance(operand, PrimExpr) and is_index(operand):
                if not isinstance(part, e.Add | e.Sub | e.Mul):
                    yield operand
                if operand not in seen:
                    seen.add(operand)
                    stack.append(operand)


def _is_sprawling(poly: Poly) -> bool:
    length = sum([len(atom) for monomial in poly.terms for atom in monomial])
    return length > _LONGEST_FORM and poly.is_pure


def _folded(expr: PrimExpr, identity: str) -> Poly:
    """An atom that stands for `expr`, which keeps what it shares, and is not looked into."""
    return Poly.of(Leaf.of(expr, f"long{hashlib.sha256(identity.encode()).hexdigest()[:32]}"))


def _spelling(expr: Node) -> str:
    """Text that is the same for two pure expressions only if they are the same."""
    if isinstance(expr, e.Var):
        return Leaf.of_var(expr)
    parts = [str(getattr(expr, name, "")) for name in ("dtype", "op")]
    if isinstance(expr, e.IntImm | e.FloatImm | e.StringImm):
        parts.append(repr(expr.value))
    return f"{type(expr).__name__}({','.join([*parts, *map(_spelling, expr.children())])})"
