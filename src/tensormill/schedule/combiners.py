"""Reductions whose partial results can be combined, with one value or with several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import tir
from tensormill.ir import rewrite, rule, structural_equal, substitute, walk
from tensormill.schedule.block_axes import Reduction, match_reduction
from tensormill.schedule.tree import access_key
from tensormill.tir import Block, BufferLoad, BufferStore, PrimExpr, Var
from tensormill.tir.stmt import statements


@dataclass(frozen=True)
class Combiner:
    """`totals = combine(totals, sources)`. Each total is folded, or is one of two chosen."""

    totals: list[BufferLoad]
    sources: list[PrimExpr]
    identities: list[PrimExpr | None]  # None for a choice, which may start from its init again
    _results: list[PrimExpr]
    _operands: list[Var]

    def combine(self, a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> list[PrimExpr]:
        values = dict(zip(self._operands, [*a, *b], strict=True))
        return [substitute(result, values) for result in self._results]


def stores_of(body: tir.Stmt) -> list[BufferStore] | None:
    """The stores that are all of `body`, with its bindings written out in their values."""
    values: dict[Var, PrimExpr] = {}
    while isinstance(body, tir.LetStmt):
        values[body.var], body = substitute(body.value, values), body.body
    stores = [stmt for stmt in statements(body) if isinstance(stmt, BufferStore)]
    for at, store in enumerate(stores):
        if any(load.buffer in [s.buffer for s in stores[:at]] for load in walk(store, BufferLoad)):
            return None
    is_plain = len({store.buffer for store in stores}) == len(statements(body))
    return [substitute(store, values) for store in stores] if is_plain else None


def match_combiner(block: Block) -> Combiner | None:
    stores = stores_of(block.body)
    if not stores or any(store.value.dtype.lanes > 1 for store in stores):
        return None
    steps = [_match_step(block, store) for store in stores]
    sources = [step[0] for step in steps if step]
    if len(sources) < len(stores):
        return None
    totals = [store.buffer[store.indices] for store in stores]
    lefts, rights = ([Var(name, total.dtype) for total in totals] for name in "ab")

    @rule
    def name_total(load: BufferLoad) -> PrimExpr | None:
        return next((a for a, t in zip(lefts, totals) if access_key(t) == access_key(load)), None)

    results, identities = list[PrimExpr](), list[PrimExpr | None]()
    for at, (store, step) in enumerate(zip(stores, steps)):
        if step and step[1] is not None:
            results.append(step[1].combiner(lefts[at], rights[at]))
            identities.append(step[1].identity)
            continue
        order = [at, *range(len(stores))]  # two sources may be alike
        named = _named(store.value, [(sources[i], rights[i]) for i in order])
        results.append(rewrite(named, [name_total]))
        identities.append(None)
    operands, written = [*lefts, *rights], {store.buffer for store in stores}
    if any(var not in set(operands) for result in results for var in walk(result, Var)):
        return None
    if any(load.buffer in written for source in sources for load in walk(source, BufferLoad)):
        return None
    return Combiner(totals, sources, identities, results, operands)


def _match_step(block: Block, store: BufferStore) -> tuple[PrimExpr, Reduction | None] | None:
    """The source of one total, and how it is folded in, unless it is chosen."""
    if reduction := match_reduction(block.replace(body=store)):
        return reduction.source, reduction
    match store.value:
        case tir.Select(_, a, b) | tir.Call(op=tir.builtin.IF_THEN_ELSE, args=(_, a, b)):
            for own, source in ((a, b), (b, a)):
                if isinstance(own, BufferLoad) and access_key(own) == access_key(store):
                    return source, None
    return None


def _named(expr: Any, names: Sequence[tuple[PrimExpr, Var]]) -> Any:
    for source, var in names:
        if type(expr) is type(source) and structural_equal(expr, source):
            return var
    if isinstance(expr, BufferLoad):
        return expr
    return expr.map_children(lambda child: _named(child, names))
