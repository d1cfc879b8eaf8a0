"""The simplifier, and the provers and folding beside it, against direct evaluation."""

import random
from collections.abc import Iterator
from dataclasses import replace

from fuzz.expressions import meaning
from fuzz.expressions.generator import Case, random_case
from fuzz.expressions.queries import OF_ANY_TYPE, OF_INDICES, show_point
from fuzz.fuzzer import Fuzzer
from tensormill import tir
from tensormill.ir import Node

_WEIGHTS = OF_ANY_TYPE | OF_INDICES
_QUERIES = {query.__name__: query for query in _WEIGHTS}


def _pruned(expr: tir.PrimExpr) -> Iterator[tir.PrimExpr]:
    """`expr` with one of its parts replaced by an operand of that part."""
    if isinstance(expr, tir.BufferLoad):
        return
    operands = [part for part in expr.children() if isinstance(part, tir.PrimExpr)]
    free = [expr.value] if isinstance(expr, tir.Let) else operands
    yield from (operand for operand in free if operand.dtype == expr.dtype)
    for operand in operands:
        for smaller in _pruned(operand):

            def swap(part: Node, old: Node = operand, new: Node = smaller) -> Node:
                return new if part is old else part

            yield expr.map_children(swap)


class Expressions(Fuzzer[Case]):
    campaign_size = 1_000_000
    hang_seconds = 30

    def generate(self, seed: int) -> Case:
        rng = random.Random(seed)
        (query,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        return random_case(query.__name__, rng, query in OF_INDICES)

    def check(self, case: Case) -> str:
        values = meaning.defined(case.expr, case.points)
        return _QUERIES[case.query](case, values) if values else "not judged: it has no value"

    def smaller(self, case: Case) -> Iterator[Case]:
        for at in range(len(case.facts)):
            yield replace(case, facts=case.facts[:at] + case.facts[at + 1 :])
        for var in case.loops:
            yield replace(case, loops={v: d for v, d in case.loops.items() if v is not var})
        if _QUERIES[case.query] in OF_ANY_TYPE and not isinstance(case.expr, tir.Let):
            operands = (part for part in case.expr.children() if isinstance(part, tir.PrimExpr))
            yield from (replace(case, expr=operand) for operand in operands)
        yield from (replace(case, expr=expr) for expr in _pruned(case.expr))
        for point in case.points if len(case.points) > 1 else ():
            yield replace(case, points=[point])

    def show(self, case: Case) -> str:
        loops = [f"for {var} from {d.min}, {d.extent} times" for var, d in case.loops.items()]
        facts = [f"{'if' if holds else 'unless'} {condition}" for condition, holds in case.facts]
        points = [f"at {show_point(point)}" for point in case.points]
        return "\n".join([*loops, *facts, f"{case.query} {case.expr.dtype}: {case.expr}", *points])


FUZZER = Expressions()
