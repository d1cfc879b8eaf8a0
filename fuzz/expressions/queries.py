"""What the compiler is asked of an expression. Each answer is held against the values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensormill
from fuzz.expressions import meaning
from fuzz.expressions.generator import Case
from fuzz.expressions.meaning import Point, value
from fuzz.fuzzer import Wrong
from tensormill import arith, tir
from tensormill.ir import structural_equal
from tensormill.tir import PrimExpr, Var, op
from tensormill.tir.arith import Analyzer, Poly, solve
from tensormill.tir.evaluate import Evaluator

Values = list[tuple[Point, Any]]  # the points where the expression is defined, and its value there

_BUILDERS = {
    tir.Add: op.add, tir.Sub: op.subtract, tir.Mul: op.multiply, tir.Min: op.min, tir.Max: op.max,
    tir.FloorDiv: op.floordiv, tir.FloorMod: op.floormod, tir.Div: op.truncdiv,
    tir.Mod: op.truncmod, tir.And: op.all, tir.Or: op.any, tir.Not: op.logical_not,
    tir.Select: op.select,
}  # fmt: skip


def _public_analyzer(case: Case) -> arith.Analyzer:
    analyzer = arith.Analyzer()
    analyzer._known = _told(analyzer._known, case)
    return analyzer


def _told(analyzer: Analyzer, case: Case) -> Analyzer:
    for var, domain in case.loops.items():
        analyzer.bind(var, domain)
    for condition, holds in case.facts:
        analyzer = analyzer.assuming(condition, holds)
    return analyzer


def _require_same(kind: str, got: Any, expected: Any, point: Point, shown: object = "") -> None:
    if not meaning.is_same(expected, got):
        raise Wrong(kind, f"{shown} gives {got}, and not {expected}, at {show_point(point)}")


def show_point(point: Point) -> str:
    return ", ".join(f"{key.name}={number}" for key, number in point.items())


def simplify(case: Case, values: Values) -> str:
    analyzer = _public_analyzer(case)
    simpler = analyzer.simplify(case.expr)
    if simpler.dtype != case.expr.dtype:
        raise Wrong("the simplifier changed a dtype", str(simpler))
    if structural_equal(simpler, case.expr):
        return "left as it was by the simplifier"
    # Lowering simplifies many times, so the result must not mislead the next round.
    again = [analyzer.simplify(simpler)] if len(values) % 2 else []
    for form in (simpler, *again):
        for point, expected in values:
            _require_same("simplified wrongly", value(form, point), expected, point, form)
    return "simplified"


def fold(case: Case, values: Values) -> str:
    """Build the expression as users do, with numbers for most of its variables."""
    point, expected = values[0]
    kept = set(list(point)[1:2])

    def build(part: Any) -> PrimExpr:
        key = part.buffer if isinstance(part, tir.BufferLoad) else part
        if key in point:
            return part if key in kept else op.const(point[key], part.dtype)
        if isinstance(part, tir.Let) or not part.children():
            return part
        operands = [build(operand) for operand in part.children()]
        if isinstance(part, tir.Call):
            return getattr(op, part.op.name.removeprefix("tir."))(*operands)
        if isinstance(part, tir.Cast):
            return op.cast(*operands, part.dtype)
        if type(part) in meaning.COMPARISONS:
            return op.compare(type(part), *operands)
        return _BUILDERS[type(part)](*operands)

    folded = build(case.expr)
    _require_same("folded wrongly", value(folded, point), expected, point, folded)
    return "folded"


def prove(case: Case, values: Values) -> str:
    """A bound that fails at one point must not be proved."""
    analyzer, expr = _told(Analyzer(), case), case.expr
    numbers = [number for _, number in values]
    least, greatest = (op.const(end(numbers), expr.dtype) for end in (min, max))
    for claim in (expr > least, expr < greatest, expr != least):
        if analyzer.can_prove(claim):
            raise Wrong("proved what is false", str(claim))
    return "proved a tight bound" if analyzer.can_prove(expr >= least) else "proved nothing"


def bound(case: Case, values: Values) -> str:
    analyzer = _public_analyzer(case)
    ends, steps = analyzer.const_int_bound(case.expr), analyzer.modular_set(case.expr)
    for point, number in values:
        if not ends.min_value <= max(number, ends.NEG_INF) <= ends.max_value:
            raise Wrong("bounded wrongly", f"{number} at {show_point(point)} is not in {ends}")
        if (number - steps.base) % steps.coeff if steps.coeff else number != steps.base:
            raise Wrong("a wrong modular set", f"{number} at {show_point(point)} is not in {steps}")
    return "bounded by constants"


def _exactly(poly: Poly, point: Point) -> int:
    """The value of a polynomial over all the integers."""

    def of_atom(atom: Any) -> int:
        if hasattr(atom, "expr"):
            return value(atom.expr, point)
        a, b = _exactly(atom.a, point), _exactly(atom.b, point)
        return (
            0 if b == 0 and atom.kind in meaning.DIVISIONS else meaning.ON_INTEGERS[atom.kind](a, b)
        )

    return sum(scale * math.prod(map(of_atom, term)) for term, scale in poly.terms.items())


def extremes(case: Case, values: Values) -> str:
    analyzer, over = _told(Analyzer(), case), set(list(case.loops)[len(values) % 2 :])
    ends = analyzer.extremes(analyzer.poly(case.expr), over)
    if ends is None:
        return "no extremes found"
    if not all(over.isdisjoint(end.variables) for end in ends):
        raise Wrong("extremes that vary", str(ends))
    for point, number in values:
        if not _exactly(ends[0], point) <= number <= _exactly(ends[1], point):
            raise Wrong("wrong extremes", f"{number} at {show_point(point)} is not in {ends}")
    return "bounded by extremes"


def invert(case: Case, values: Values) -> str:
    """Recover the loops from the expression's operands, as if they were indices."""
    parts = [case.expr, *(case.expr.children() if isinstance(case.expr, tir.BinaryOp) else ())]
    indices = {Var("index", part.dtype): part for part in parts[len(values) % 2 :]}
    analyzer = _told(Analyzer(), case)
    equations = [(analyzer.poly(index), Poly.of(var)) for var, index in indices.items()]
    solutions = solve(equations, set(case.loops), analyzer)
    for point, _ in values:
        known = {key: number for key, number in point.items() if key not in case.loops}
        known |= {var: value(index, point) for var, index in indices.items()}
        for var, poly in solutions.items():
            _require_same("solved wrongly", _exactly(poly, known), point[var], point, poly)
    return "solved for a loop" if solutions else "solved for nothing"


def _array(number: Any, dtype: Any) -> np.ndarray:
    return np.array([number], dtype.numpy)


def interpret(case: Case, values: Values) -> str:
    """The interpreter is the oracle of other fuzzers, so it needs one too."""
    for point, expected in values[:2]:
        arrays = {key: _array(number, key.dtype) for key, number in point.items()}
        scalars = {key: array[0] for key, array in arrays.items()}
        with np.errstate(all="ignore"):
            got = Evaluator(scalars, arrays.__getitem__)(case.expr)
        _require_same("interpreted wrongly", got.item(), expected, point)
    return "interpreted"


def compile(case: Case, values: Values) -> str:
    """A kernel that takes the variables as parameters, and tests what is known of them.

    But the last loop, if its extent is constant, gives the lanes of a vector.
    """
    loops, lane, lanes = dict(case.loops), Var("lane"), tir.Range.of(op.const(1))
    if loops and isinstance(list(loops.values())[-1].extent, tir.IntImm):
        lane, lanes = loops.popitem()
    result = tir.decl_buffer([8], case.expr.dtype, "result")
    body: tir.Stmt = tir.BufferStore(result, case.expr, [lane - lanes.min])
    for condition, holds in reversed(case.facts):
        body = tir.IfThenElse(condition if holds else tir.Not(condition), body)
    body = tir.For(lane, lanes.min, lanes.extent, tir.ForKind.VECTORIZED, body)
    for var, domain in reversed(loops.items()):
        body = tir.IfThenElse(op.all(domain.min <= var, var < domain.min + domain.extent), body)
    keys = [key for key in values[0][0] if key is not lane]
    kernel = tensormill.build(tir.PrimFunc([*keys, result], body))
    for point, expected in values:
        got = _array(expected == 0, result.dtype).repeat(8)
        kernel(*(point[k] if isinstance(k, Var) else _array(point[k], k.dtype) for k in keys), got)
        at = point.get(lane, 0) - value(lanes.min, point)
        _require_same("compiled wrongly", got[at].item(), expected, point)
    return "compiled"


Query = Callable[[Case, Values], str]

OF_ANY_TYPE: dict[Query, float] = {simplify: 55, fold: 10, interpret: 3, compile: 0.3}
OF_INDICES: dict[Query, float] = {prove: 10, bound: 7, extremes: 8, invert: 7}
