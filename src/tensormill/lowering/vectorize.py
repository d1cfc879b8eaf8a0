"""Turn each vectorized loop into vector statements.

    for i in T.vectorized(8):       if o * 8 + 7 < n:
        if o * 8 + i < n:     ->        B[Ramp(o * 8, 1, 8)] = A[Ramp(o * 8, 1, 8)]
            B[o*8+i] = A[o*8+i]     else:
                                        the same, under a mask

Conditions on the lane get a version in which they hold for every lane, so that only an edge pays
for masks. A body that has no vector form stays a serial loop, which means the same.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill import tir
from tensormill.base import limits
from tensormill.base.dtype import HANDLE, INT32, INT64
from tensormill.ir import Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.threads import is_bound
from tensormill.lowering.simplify import simplify
from tensormill.tir import (
    Broadcast,
    Call,
    For,
    ForKind,
    IfThenElse,
    PrimExpr,
    Ramp,
    Stmt,
    builtin,
    op,
)
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.scope import Scope, rewrite_in_scope
from tensormill.tir.stmt import serial_loop
from tensormill.tir.vector_buffers import unpack_vector_buffers

_GPU_LANES = (2, 3, 4, 8, 16)
_STRIP_LANES = 64
_LETS: tuple[type[tir.Let | tir.LetStmt], ...] = (tir.Let, tir.LetStmt)


class _NoVectorForm(Exception):
    pass


def VectorizeLoop(enable_vectorize: bool = True) -> Pass:
    """Without `enable_vectorize`, each vectorized loop becomes a serial one."""
    change = _lower if enable_vectorize else _serialize
    return function_pass(
        "VectorizeLoop",
        lambda func: func.with_body(rewrite_in_scope(func.body, Scope(func), change)),
    )


def _serialize(_: Node, loop: Node, scope: Scope) -> Stmt | None:
    if isinstance(loop, For) and loop.kind is ForKind.VECTORIZED:
        return loop.replace(kind=ForKind.SERIAL)
    return None


def UnpackVectorBuffers() -> Pass:
    """Give the lanes of a buffer of vectors a dimension of their own."""
    return function_pass("UnpackVectorBuffers", unpack_vector_buffers)


def _lower(_: Node, loop: Node, scope: Scope) -> Stmt | None:
    if not isinstance(loop, For) or loop.kind is not ForKind.VECTORIZED:
        return None
    if (op.const_int(loop.extent) or 0) < 2 or loop.step is not None:
        return loop.replace(kind=ForKind.SERIAL)
    if (op.const_int(loop.extent) or 0) > limits.LANES.most:
        return _in_strips(loop, scope)
    if any(map(is_bound, scope.loops)):
        loop = _with_whole_guards(loop, scope)
    all_lanes = _holds_for_all_lanes(loop, scope)
    if op.is_const(all_lanes, 1):
        return _vectorize(loop, scope)
    inside = Scope(IfThenElse(all_lanes, loop), scope)
    body = simplify(loop.body, Scope(loop, inside))
    return IfThenElse(
        all_lanes, _vectorize(loop.replace(body=body), inside), _vectorize(loop, scope)
    )


def _in_strips(loop: For, scope: Scope) -> Stmt:
    """A serial loop over vectors of a moderate width."""
    lane, count = loop.loop_var, op.const_int(loop.extent) or 0
    strip, width = tir.Var("strip", lane.dtype), op.const(_STRIP_LANES, lane.dtype)
    body = substitute(loop.body, {lane: loop.min + strip * width + lane})
    if count % _STRIP_LANES:
        body = IfThenElse(strip * width + lane < loop.extent, body)
    inner = loop.replace(min=op.const(0, lane.dtype), extent=width, body=body)
    strips = serial_loop(strip, op.const(-(-count // _STRIP_LANES), lane.dtype), inner)
    return strips.replace(body=_lower(inner, inner, Scope(strips, scope)))


def _with_whole_guards(loop: For, scope: Scope) -> For:
    """A test that is alike for all lanes, as `t * 4 + lane < 64` is, needs no scalar version."""
    analyzer, lane, same = Scope(loop, scope).analyzer, loop.loop_var, {}
    for test in walk(loop.body, tir.Comparison):
        slacks = analyzer.slacks(test) or ()
        if len(slacks) == 1 and lane in slacks[0].variables:
            whole = analyzer.floordiv(slacks[0], analyzer.poly(loop.extent))
            if lane not in whole.variables:
                same[test] = whole.to_expr(test.a.dtype) >= 0
    return substitute(loop, same)


def _holds_for_all_lanes(loop: For, scope: Scope) -> PrimExpr:
    """A scalar condition under which the body's bounds checks and clamps do nothing."""
    analyzer, lane = Scope(loop, scope).analyzer, loop.loop_var
    inner_vars = {inner.loop_var for inner in walk(loop.body, For)}
    inner_vars |= {let.var for let in walk(loop.body, _LETS)}
    worst_cases: dict[Poly, PrimExpr] = {}
    choices = (call.args for call in walk(loop.body, Call) if call.op is builtin.IF_THEN_ELSE)
    paddings = {test for test, value, _ in choices if isinstance(value, tir.IntImm | tir.FloatImm)}
    for test in walk(loop.body, (tir.Comparison, tir.Min)):
        if not is_index(test.a) or isinstance(test, tir.EQ):
            continue
        is_left = lane in analyzer.poly(test.a).variables
        claim = (
            test
            if isinstance(test, tir.Comparison)
            else test.a <= test.b
            if is_left
            else test.b <= test.a
        )
        # A test that picks a constant marks the edge, and usually fails.
        for slack in analyzer.slacks(claim) or ():
            slack = -slack - 1 if test in paddings else slack
            step = _step(slack, lane)
            if step is not None and step.constant and inner_vars.isdisjoint(slack.variables):
                extremes = analyzer.extremes(slack, {lane})
                if not extremes or scope.analyzer.is_nonnegative(-extremes[0] - 1):
                    continue
                if analyzer.fits_in_int64(extremes[0]):
                    worst_cases[extremes[0]] = extremes[0].to_expr(INT64) >= 0
                elif inner_vars.isdisjoint(walk(claim, tir.Var)):
                    worst = loop.min if step.constant > 0 else loop.min + (loop.extent - 1)
                    wanted = tir.Not(claim) if test in paddings else claim
                    worst_cases[extremes[0]] = scope.analyzer.simplify(
                        substitute(wanted, {lane: worst})
                    )
    return op.all(*worst_cases.values())


def _step(poly: Poly, lane: tir.Var) -> Poly | None:
    """How much `poly` grows from lane to lane, if that is the same for all of them."""
    step, rest = poly.split(Leaf.of_var(lane))
    return None if lane in step.variables or lane in rest.variables else step


def _vectorize(loop: For, scope: Scope) -> Stmt:
    try:
        vectors = _Vectorizer(loop, Scope(loop, scope).analyzer, None).statement(loop.body)
    except _NoVectorForm:
        vectors = None
    if not any(map(is_bound, scope.loops)):
        return vectors or loop.replace(kind=ForKind.SERIAL)
    lanes = op.const_int(loop.extent) or 0
    if vectors is not None and lanes in _GPU_LANES and _moves_adjacent_lanes(vectors):
        return vectors
    kind = ForKind.UNROLLED if lanes <= max(_GPU_LANES) else ForKind.SERIAL
    return fresh_copy(loop.replace(kind=kind))


def _moves_adjacent_lanes(stmt: Stmt) -> bool:
    """A GPU has no masks, gathers or scatters."""
    kinds: tuple[type[tir.BufferLoad | tir.BufferStore], ...] = (tir.BufferLoad, tir.BufferStore)
    for access in walk(stmt, kinds):
        index = access.indices[0]
        is_adjacent = isinstance(index, Ramp) and op.is_const(index.stride, 1)
        if access.predicate is not None or (index.dtype.lanes > 1 and not is_adjacent):
            return False
    return True


class _Vectorizer:
    """Rewrites code for all lanes at once. What is the same in every lane stays scalar."""

    def __init__(self, loop: For, analyzer: Analyzer, mask: PrimExpr | None) -> None:
        self.loop = loop
        self.lanes = op.const_int(loop.extent) or 0
        self.analyzer = analyzer  # knows nothing that only holds under the mask
        self.mask = mask
        self._done: dict[PrimExpr, PrimExpr] = {}
        self._widened: dict[tir.Var, tir.Var] = {}  # what is bound to a value for each lane

    def _where(self, condition: PrimExpr) -> _Vectorizer:
        mask = condition if self.mask is None else tir.And(self.mask, condition)
        return self._inside(mask, self._widened)

    def _inside(self, mask: PrimExpr | None, widened: dict[tir.Var, tir.Var]) -> _Vectorizer:
        inner = _Vectorizer(self.loop, self.analyzer, mask)
        inner._widened = widened
        return inner

    def _let(self, let: Any, lower: Callable[[_Vectorizer, Any], Any]) -> Any:
        if is_index(let.value) and self.analyzer.is_pure(let.value):  # keeps accesses adjacent
            return lower(self, substitute(let.body, {let.var: let.value}))
        value, inner, var = self.value(let.value), self, let.var
        if value.dtype.lanes > 1:
            var = var.replace(dtype=value.dtype)
            inner = self._inside(self.mask, {**self._widened, let.var: var})
        return let.replace(var=var, value=value, body=lower(inner, let.body))

    def _step(self, poly: Poly) -> Poly | None:
        is_known = self._widened.keys().isdisjoint(poly.variables)
        return _step(poly, self.loop.loop_var) if is_known else None

    def _wide(self, value: PrimExpr) -> PrimExpr:
        return value if value.dtype.lanes > 1 else Broadcast(value, self.lanes)

    def _uniform(self, expr: PrimExpr) -> PrimExpr:
        if self.value(expr).dtype.lanes > 1:
            raise _NoVectorForm
        return expr

    def statement(self, stmt: Stmt) -> Stmt:
        match stmt:
            case tir.BufferStore(indices=(index,), predicate=None):
                lanes = self.value(index)
                if lanes.dtype.lanes == 1:
                    raise _NoVectorForm
                return stmt.replace(
                    value=self._wide(self.value(stmt.value)), indices=[lanes], predicate=self.mask
                )
            case tir.SeqStmt():
                return stmt.map_children(self.statement)
            case tir.LetStmt():
                return self._let(stmt, _Vectorizer.statement)
            case For():
                for bound in (stmt.min, stmt.extent, stmt.step):
                    if bound is not None:
                        self._uniform(bound)
                return stmt.replace(body=self.statement(stmt.body))
            case IfThenElse():
                condition = self.value(stmt.condition)
                if condition.dtype.lanes == 1:
                    sides = (
                        self.statement(side) for side in (stmt.then_case, stmt.else_case) if side
                    )
                    return IfThenElse(condition, *sides)
                # A mask is evaluated at each use, so it must not load what a store may change.
                if stmt.else_case is not None or not self.analyzer.is_pure(stmt.condition):
                    raise _NoVectorForm
                return self._where(condition).statement(stmt.then_case)
            case tir.Evaluate(value=tir.IntImm()):
                return stmt
        raise _NoVectorForm

    def value(self, expr: PrimExpr) -> PrimExpr:
        if expr.dtype.lanes > 1 or expr.dtype.is_custom:  # a user's lowering takes scalars
            raise _NoVectorForm
        if expr not in self._done:
            self._done[expr] = self._compute(expr)
        return self._done[expr]

    def _compute(self, expr: PrimExpr) -> PrimExpr:
        if is_index(expr) and isinstance(expr, tir.Var | tir.Add | tir.Sub | tir.Mul):
            ramp = self._ramp(expr)
            if ramp is not None:
                return ramp
        match expr:
            case tir.BufferLoad(indices=(index,), predicate=None):
                clamped = self._clamped_load(expr)
                return self._load(expr, self.value(index)) if clamped is None else clamped
            case Call(op=builtin.IF_THEN_ELSE, args=(condition, a, b)):
                return self._branch(self.value(condition), a, b)
            case tir.Var() if expr in self._widened:
                return self._widened[expr]
            case tir.Let():
                bound = self._let(expr, _Vectorizer.value)
                return self._wide(bound) if self.value(expr.value).dtype.lanes > 1 else bound
            case tir.BufferLoad() | tir.Shuffle():
                raise _NoVectorForm
            case Call() if expr.op.get_attr("effect"):
                # One check serves all the lanes, but any other effect is due once for each.
                if expr.op is not builtin.CHECKED or self.mask is not None:
                    raise _NoVectorForm
                for arg in expr.args:
                    self._uniform(arg)
                return expr
            case tir.Comparison() if (mask := self._lane_mask(expr)) is not None:
                return mask
        operands = [child for child in expr.children() if isinstance(child, PrimExpr)]
        if all(self.value(operand).dtype.lanes == 1 for operand in operands):
            return expr
        if any(part.dtype is HANDLE for part in (expr, *operands)):
            raise _NoVectorForm
        wide = expr.map_children(lambda operand: self._wide(self.value(operand)))
        return (
            wide.replace(dtype=expr.dtype.with_lanes(self.lanes))
            if isinstance(expr, Call)
            else wide
        )

    def _ramp(self, expr: PrimExpr) -> PrimExpr | None:
        poly, lane = self.analyzer.poly(expr), self.loop.loop_var
        step = self._step(poly)
        if step is None or step == 0 or (self.mask is not None and not poly.is_pure):
            return None
        if not self.analyzer.has_headroom(expr):
            return None
        base = poly + step * (self.analyzer.poly(self.loop.min) - Poly.of(lane))
        return Ramp(base.to_expr(expr.dtype), step.to_expr(expr.dtype), self.lanes)

    def _lane_mask(self, comparison: tir.Comparison) -> PrimExpr | None:
        """`base + lane < limit` as a comparison of small numbers, which is far cheaper."""
        slacks, lane = self.analyzer.slacks(comparison) or [], self.loop.loop_var
        if len(slacks) != 1 or self._step(slacks[0]) != -1:
            return None
        count = slacks[0] + Poly.of(lane) + 1 - self.analyzer.poly(self.loop.min)
        if not self.analyzer.fits_in_int64(count):
            return None
        active = op.min(op.max(count.to_expr(INT64), 0), self.lanes)
        return Ramp(op.const(0), op.const(1), self.lanes) < op.cast(active, INT32)

    def _load(self, load: tir.BufferLoad, index: PrimExpr) -> PrimExpr:
        position, size = map(self.analyzer.poly, (load.indices[0], load.buffer.shape[0]))
        if self.mask is None or (position.is_pure and self.analyzer.is_below(position, size)):
            return load if index is load.indices[0] else load.replace(indices=[index])
        return load.replace(indices=[self._wide(index)], predicate=self.mask)

    def _clamped_load(self, load: tir.BufferLoad) -> PrimExpr | None:
        """`A[min(i + lane, last)]` is a masked load with the last lane's value, not a gather."""
        (index,), lane = load.indices, self.loop.loop_var
        clamps = [each for each in walk(index, tir.Min) if lane in set(walk(each, tir.Var))]
        if len(clamps) != 1 or self.mask is not None or not self.analyzer.is_pure(index):
            return None
        (clamp,) = clamps
        for moving, limit in ((clamp.a, clamp.b), (clamp.b, clamp.a)):
            free, held = (substitute(index, {clamp: side}) for side in (moving, limit))
            steps = [self._step(self.analyzer.poly(x)) for x in (moving, limit, free, held)]
            if is_index(clamp) and steps == [1, 0, 1, 0]:
                is_free = self.value(moving <= limit)
                last = substitute(load, {lane: self.loop.min + (self.lanes - 1)})
                inside = load.replace(indices=[self.value(free)], predicate=is_free)
                return tir.Select(is_free, inside, self._wide(last))
        return None

    def _branch(self, condition: PrimExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if condition.dtype.lanes == 1:
            return op.if_then_else(condition, self.value(a), self.value(b))
        a, b = self._where(condition).value(a), self._where(tir.Not(condition)).value(b)
        return tir.Select(condition, self._wide(a), self._wide(b))
