"""Read a square tile by its rows and transpose it in registers, where a loop reads it by columns.

    for i in T.unroll(8):                      rows = A[Ramp(j * n, 1, 8)] for each j
        B[…] = f(A[Ramp(i, n, 8)])     ->      columns = the rows, shuffled
                                               B[…] = f(columns[i]) for each i

A strided load takes its lanes one by one, and comes back to each cache line for every column.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensormill import tir
from tensormill.ir import Node, rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, Ramp, Stmt, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.scope import Scope, rewrite_in_scope
from tensormill.tir.stmt import sequence

_SIDES = (4, 8, 16)


def TransposeTiles() -> Pass:
    def transpose(func: tir.PrimFunc) -> tir.PrimFunc:
        body = rewrite(func.body, [choose_before_square])
        if not any(map(_is_square, walk(body, For))):
            return func
        return func.with_body(rewrite_in_scope(body, Scope(func), _transposed))

    return function_pass("TransposeTiles", transpose)


@rule
def choose_before_square(loop: For) -> Stmt | None:
    """A whole tile and one at the edge part ways before the loop, which the edge keeps."""
    return _parted(loop) if isinstance(loop.body, tir.IfThenElse) else None


def _parted(loop: For) -> Stmt | None:
    if not isinstance(branch := loop.body, tir.IfThenElse):
        return loop if _is_square(loop) else None
    condition, edge = branch.condition, branch.else_case
    whole = _parted(loop.replace(body=branch.then_case))
    if not whole or not Analyzer().is_pure(condition) or loop.loop_var in set(walk(condition, Var)):
        return None
    serial = edge and fresh_copy(loop.replace(body=edge, kind=ForKind.SERIAL))
    return tir.IfThenElse(condition, whole, serial)


def _is_square(loop: Node) -> bool:
    match loop:
        case For(kind=ForKind.UNROLLED, body=BufferStore(predicate=None) as store, step=None):
            side = store.value.dtype.lanes
            is_whole = op.is_const(loop.min, 0) and op.is_const(loop.extent, side)
            return is_whole and side in _SIDES and any(True for _ in _strided_loads(store))
    return False


def _strided_loads(store: BufferStore) -> Iterator[BufferLoad]:
    """Those that are made whatever the data, from memory that the store does not change."""
    is_plain = all(call.op is not tir.builtin.IF_THEN_ELSE for call in walk(store, tir.Call))
    for load in walk(store.value, BufferLoad) if is_plain else ():
        match load:
            case BufferLoad(indices=(Ramp() as index,), predicate=None):
                is_apart = (
                    load.buffer.data is not store.buffer.data and load.buffer.dtype.lanes == 1
                )
                if is_apart and not op.is_const(index.stride, 1):
                    yield load


def _transposed(_: Node, loop: Node, scope: Scope) -> Stmt | None:
    if not (isinstance(loop, For) and isinstance(loop.body, BufferStore) and _is_square(loop)):
        return None
    var, side = loop.loop_var, loop.body.value.dtype.lanes
    bindings: list[tuple[Var, PrimExpr]] = []
    columns = {
        load: _columns(rows, bindings)
        for load in _strided_loads(loop.body)
        if (rows := _rows(load, var, side, scope.analyzer))
    }
    if not columns:
        return None
    steps = (
        {var: op.const(at, var.dtype), **{load: each[at] for load, each in columns.items()}}
        for at in range(side)
    )
    body = sequence([substitute(loop.body, step) for step in steps])
    for name, value in reversed(bindings):
        body = tir.LetStmt(name, value, body)
    return body


def _rows(load: BufferLoad, var: Var, side: int, analyzer: Analyzer) -> list[PrimExpr]:
    """The tile that `load` covers, if it moves on by one element with each step of `var`."""
    (index,) = load.indices
    assert isinstance(index, Ramp)
    base, stride = analyzer.poly(index.base), analyzer.poly(index.stride)
    step, first = base.split(Leaf.of_var(var))
    is_fixed = first.is_pure and stride.is_pure and var not in first.variables | stride.variables
    if step != 1 or not is_fixed or index.lanes != side:
        return []
    dtype = index.base.dtype
    starts = ((first + stride * row).to_expr(dtype) for row in range(side))
    return [load.replace(indices=[Ramp(start, op.const(1, dtype), side)]) for start in starts]


def _columns(rows: list[PrimExpr], bindings: list[tuple[Var, PrimExpr]]) -> list[PrimExpr]:
    """Each round swaps one bit of an element's row with the same bit of its lane."""

    def named(value: PrimExpr) -> PrimExpr:
        bindings.append((Var("tile", value.dtype), value))
        return bindings[-1][0]

    def swapped(row: int, bit: int) -> PrimExpr:
        picks = (lane & ~bit | row & bit | (side if lane & bit else 0) for lane in range(side))
        return tir.Shuffle((vectors[row & ~bit], vectors[row | bit]), tuple(map(op.const, picks)))

    side, vectors = len(rows), list(map(named, rows))
    for power in range(side.bit_length() - 1):
        vectors = [named(swapped(row, 1 << power)) for row in range(side)]
    return vectors
