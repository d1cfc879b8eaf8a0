"""Name the operands that the sums of a written-out tile have in common.

    s[0] += A[i] * B[0]; s[1] += A[i] * B[1]     ->     a = A[i]; s[0] += a * B[0]; s[1] += a * B[1]

An optimizing compiler would find them too, but then the text is several times as long.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from typing import Any

from tensormill import tir
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.buffer_uses import escaping_data
from tensormill.lowering.common import function_pass
from tensormill.tir import BufferLoad, BufferStore, PrimExpr, PrimFunc, Stmt, Var, builtin
from tensormill.tir.stmt import sequence, statements


def ShareOperands() -> Pass:
    return function_pass("ShareOperands", _share_operands)


def _share_operands(func: PrimFunc) -> PrimFunc:
    private = {x.buffer_var for x in walk(func.body, tir.Allocate)} - escaping_data(func.body)

    @rule
    def share(loop: tir.For) -> Stmt | None:
        stores: list[Any] = list(statements(loop.body))
        if not all(isinstance(x, BufferStore) and x.buffer.data in private for x in stores):
            return None
        sums = {store.buffer.data for store in stores}
        factors = {x: _key(x) for store in stores for x in _factors(store.value, sums)}
        uses = Counter(_key(x) for store in stores for x in _factors(store.value, sums))
        shared = {key: x for x, key in factors.items() if uses[key] > 1}
        if not shared:
            return None
        names = {key: Var("operand", x.dtype) for key, x in shared.items()}
        named: dict[Any, Any] = {x: names[key] for x, key in factors.items() if key in names}
        body = substitute(sequence(stores), named)
        for key in reversed(shared):
            body = tir.LetStmt(names[key], shared[key], body)
        return loop.replace(body=body)

    return func.with_body(rewrite(func.body, [share]))


def _factors(value: PrimExpr, sums: Set[Var]) -> Iterator[PrimExpr]:
    """Those of `sum + a * b` that read memory, and not the sums."""
    match value:
        case tir.Call(op=builtin.FMA, args=(a, b, _)) | tir.Add(b=tir.Mul(a, b)):
            for factor in (a, b):
                read = {load.buffer.data for load in walk(factor, BufferLoad)}
                is_pure = all(x.op is builtin.IF_THEN_ELSE for x in walk(factor, tir.Call))
                if read and is_pure and read.isdisjoint(sums):
                    yield factor


def _key(expr: Any) -> object:
    """Equal for expressions that are written alike, over the same variables and buffers."""
    if isinstance(expr, Var | tir.Buffer | tir.Let):
        return id(expr)
    own = repr(expr.value) if isinstance(expr, tir.IntImm | tir.FloatImm) else None
    return type(expr), str(getattr(expr, "dtype", "")), own, *map(_key, expr.children())
