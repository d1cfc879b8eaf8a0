"""Questions about TensorIR, under TVM's names."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensormill.base.aliases import alias_names, lazy_names
from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule, Node, structural_equal, walk
from tensormill.tir import builtin, op
from tensormill.tir import expr as e
from tensormill.tir import stmt as s
from tensormill.tir.arith import Analyzer
from tensormill.tir.scope import Scope
from tensormill.tir.stmt_functor import parts
from tensormill.tir.verifier import verify_well_formed

__all__ = [
    "calculate_allocated_bytes",
    "estimate_tir_flops",
    "expr_deep_equal",
    "get_block_read_write_region",
    "undefined_vars",
    "verify_well_formed",
    *alias_names(__name__),
]


def estimate_tir_flops(stmt_or_mod: s.Stmt | s.PrimFunc | IRModule) -> float:
    """How many arithmetic operations the stored values take, not counting indices or inits.

    A multiply-add is two. Each branch counts as its dearer side, and a guard as always holding.
    """
    if isinstance(stmt_or_mod, IRModule):
        return float(sum(map(estimate_tir_flops, stmt_or_mod.functions_of(s.PrimFunc).values())))
    body = stmt_or_mod.body if isinstance(stmt_or_mod, s.PrimFunc) else stmt_or_mod
    return float(_statement_flops(body, Scope(stmt_or_mod)))


def _statement_flops(stmt: s.Stmt, scope: Scope) -> float:
    if isinstance(stmt, s.BufferStore | s.Evaluate):
        return value_flops(stmt.value)
    inner = [stmt.body] if isinstance(stmt, s.Block) else stmt.children()
    counts = [_statement_flops(c, scope.of_child(stmt, c)) for c in inner if isinstance(c, s.Stmt)]
    total = max(counts) if isinstance(stmt, s.IfThenElse) else sum(counts)
    if isinstance(stmt, s.LetStmt):
        return total + value_flops(stmt.value)
    if isinstance(stmt, s.For | s.While) and total:
        return total * _most_iterations(stmt, scope)
    return total


def _most_iterations(loop: s.For | s.While, scope: Scope) -> float:
    if isinstance(loop, s.For):
        count = loop.extent if loop.step is None else op.ceildiv(loop.extent, loop.step)
        most = scope.analyzer.interval(scope.analyzer.poly(count))[1]
        if most < math.inf:
            return max(most, 0)
    raise InvalidValueError(
        "cannot count operations in a loop of unknown length",
        hint="specialize the function first", at=loop.span,
    )  # fmt: skip


def value_flops(value: Node) -> float:
    """The operations of one evaluation of `value`, without those of its indices."""
    match value:
        case e.BufferLoad():
            return 0
        case e.Select(_, a, b) | e.Call(op=builtin.IF_THEN_ELSE, args=(_, a, b)):
            return max(value_flops(a), value_flops(b))
        case e.Call(op=builtin.FMA):
            own = 2 * value.dtype.lanes
        case e.BinaryOp() if not value.dtype.is_bool:
            own = value.dtype.lanes
        case _:
            own = 0
    return own + sum(map(value_flops, parts(value)))


def expr_deep_equal(lhs: e.PrimExpr, rhs: e.PrimExpr) -> bool:
    """Whether two expressions are the same, with the very same variables."""
    return structural_equal(op.convert(lhs), op.convert(rhs))


def undefined_vars(node: s.Stmt | e.PrimExpr, defs: Iterable[e.Var] | None = None) -> list[e.Var]:
    """The variables that `node` uses and does not define, other than `defs`."""
    defined = {*(defs or ()), *(var for inner in walk(node, Node) for var in inner.definitions())}
    return [var for var in walk(node, e.Var) if var not in defined]


def get_block_read_write_region(
    block: s.Block, buffer_var_map: object = None
) -> list[list[s.BufferRegion]]:
    return [list(block.reads), list(block.writes)]


def calculate_allocated_bytes(func_or_mod: s.PrimFunc | IRModule) -> dict[str, dict[str, int]]:
    """For each lowered function and storage scope, the most scratch that is alive at once."""
    mod = func_or_mod if isinstance(func_or_mod, IRModule) else IRModule({"main": func_or_mod})
    return {name: _peak_bytes(func.body) for name, func in mod.functions_of(s.PrimFunc).items()}


def _peak_bytes(stmt: s.Stmt) -> dict[str, int]:
    peak: dict[str, int] = {}
    for inner in (child for child in stmt.children() if isinstance(child, s.Stmt)):
        for scope, size in _peak_bytes(inner).items():
            peak[scope] = max(peak.get(scope, 0), size)
    if isinstance(stmt, s.Allocate):
        count = Analyzer().poly(op.product(stmt.extents)).constant
        if count is None:
            raise InvalidValueError(
                f"the size of {stmt.buffer_var.name!r} is not a constant", at=stmt.span
            )
        peak[stmt.storage_scope] = peak.get(stmt.storage_scope, 0) + count * stmt.dtype.itemsize
    return peak


__getattr__ = lazy_names(__name__)
