"""Count and index in 32 bits wherever the values are proved to fit.

for i in range(T.int64(16)): A[i * T.int64(2)] = 0     ->     for i in range(16): A[i * 2] = 0
"""

from __future__ import annotations

from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT32, INT64
from tensormill.base.errors import UnsupportedError
from tensormill.ir import Node, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import BufferLoad, BufferStore, For, PrimExpr, PrimFunc, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.scope import Scope, rewrite_in_scope


def NarrowDataType(target_bits: int) -> Pass:
    if target_bits not in (32, 64):
        raise UnsupportedError(f"indices can have 32 or 64 bits, not {target_bits}")
    return function_pass("NarrowDataType", _narrow if target_bits == 32 else lambda func: func)


def _narrow(func: PrimFunc) -> PrimFunc:
    for change in (_narrow_loop, _narrow_indices, _narrow_operands):
        func = func.with_body(rewrite_in_scope(func.body, Scope(func), change))
    return func


def _fits(value: PrimExpr, analyzer: Analyzer) -> bool:
    if not analyzer.is_pure(value):
        return False
    low, high = analyzer.interval(analyzer.poly(value))
    return INT32.limits[0] <= low <= high <= INT32.limits[1]


def _narrow_loop(old: Node, loop: Any, scope: Scope) -> Node | None:
    if not isinstance(old, For) or old.loop_var.dtype is not INT64 or old.step is not None:
        return None
    if not all(_fits(n, scope.analyzer) for n in (old.min, old.extent, old.min + old.extent)):
        return None
    var = Var(old.loop_var.name, INT32)
    body = substitute(loop.body, {old.loop_var: op.int64(var)})
    return loop.replace(loop_var=var, extent=op.cast(loop.extent, INT32), body=body)


def _narrow_indices(old: Node, access: Any, scope: Scope) -> Node | None:
    if not isinstance(old, BufferLoad | BufferStore):
        return None
    analyzer = scope.analyzer
    indices = [
        Analyzer().poly(new).to_expr(INT32)
        if index.dtype is INT64 and _fits(index, analyzer)
        else new
        for index, new in zip(old.indices, access.indices)
    ]
    return access.replace(indices=indices)


def _narrow_operands(old: Node, new: Any, scope: Scope) -> Node | None:
    """Of a comparison, and of a conversion that goes by way of 64 bits."""
    match new:
        case tir.Comparison(a=a, b=b) if a.dtype is INT64 and isinstance(old, tir.Comparison):
            if _fits(old.a, scope.analyzer) and _fits(old.b, scope.analyzer):
                a, b = (Analyzer().poly(side).to_expr(INT32) for side in (a, b))
                return new.replace(a=a, b=b)
        case tir.Cast(value=tir.Cast(value=inner) as wide) if wide.dtype is INT64:
            return op.cast(inner, new.dtype) if inner.dtype is INT32 else None
    return None
