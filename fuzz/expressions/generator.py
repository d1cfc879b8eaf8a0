"""Random expressions, with what is known of their variables, and points where that holds."""

import math
import random
from dataclasses import dataclass
from typing import Any

from fuzz.expressions import meaning
from fuzz.expressions.meaning import FLOATS, INDICES, INTEGERS, Point
from tensormill import tir
from tensormill.ir import Op
from tensormill.tir import PrimExpr, Var

_POINTS = 8
_DTYPES = [*INTEGERS, *FLOATS, "bool"]
_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 0.1, 3.0, 255.5, math.nan, math.inf, -math.inf]
_FLOATS += [65504.0, 2.0**31, -(2.0**31), 2.0**63, 3e38, 1.7e308, 6e-8, 1e-45, 5e-324, 1 + 2**-23]


@dataclass(frozen=True)
class Case:
    query: str
    expr: PrimExpr
    loops: dict[Var, tir.Range]  # outermost first
    facts: list[tuple[PrimExpr, bool]]  # conditions, and whether each holds
    points: list[Point]


class Generator:
    """A size, two free integers and up to three loops; values of other types as they are needed."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.dtype = rng.choice(INDICES)
        self.extreme = rng.choice([0, 0, 0.15, 0.4])  # the share of numbers that are near a limit
        self.foreign = rng.choice([0, 0, 0.1, 0.4])  # and of parts that are not index arithmetic
        self.points: list[dict[Any, Any]] = [{} for _ in range(_POINTS)]
        self.leaves: dict[str, list[PrimExpr]] = {}
        self.size = tir.SizeVar("n", self.dtype)
        self.loops: dict[Var, tir.Range] = {}
        self.facts: list[tuple[PrimExpr, bool]] = []
        for var in (self.size, Var("x", self.dtype), Var("y", self.dtype))[: rng.choice([2, 2, 3])]:
            self._add_leaf(var, var)

    def _add_leaf(self, leaf: PrimExpr, key: Any) -> None:
        self.leaves.setdefault(leaf.dtype, []).append(leaf)
        for point in self.points:
            number = self.number(leaf.dtype)
            point[key] = max(number, -number - 1) if leaf is self.size else number

    def add_loop(self, name: str) -> None:
        rng, outer = self.rng, self.leaves[self.dtype][-1]
        first = rng.choice([self.const(0)] * 4 + [self.const(self.number(self.dtype)), outer])
        extent = rng.choice([*map(self.const, (1, 2, 4, 4, 8)), self.size, None])
        if extent is None:
            extent = rng.choice([(self.size + 1) // 2, outer + 1, self.size * 4])
        var, kept = Var(name, self.dtype), []
        for point, end in meaning.defined(tir.Add(first, extent), self.points):
            if (start := meaning.value(first, point)) < end:
                step = rng.choice([start, end - 1, rng.randrange(start, end)])
                kept.append({**point, var: step})
        if kept:
            self.points = kept
            self.loops[var] = tir.Range(first, extent)
            self.leaves[self.dtype] += [var, var]

    def add_fact(self) -> None:
        condition = self.condition(1)
        if truths := meaning.defined(condition, [*self.points]):
            holds = bool(self.rng.choice(truths)[1])
            self.facts.append((condition, holds))
            self.points = [dict(point) for point, truth in truths if truth == holds]

    def number(self, dtype: str) -> Any:
        draw = self.rng.random
        if dtype in FLOATS:
            return meaning.rounded(self.rng.choice(_FLOATS), dtype)
        if dtype == "bool":
            return draw() < 0.5
        if draw() >= (self.extreme if dtype in INDICES else 0.4):
            return meaning.wrapped(int(draw() * 15) - 5, dtype)
        bits = int(dtype.partition("int")[2])
        edge = 2 ** self.rng.choice(
            [bits - 1, bits - 1, bits - 1, bits - 2, bits // 2, bits // 2 - 1]
        )
        if draw() < 0.1:  # half way between two floats
            edge += edge >> self.rng.choice([8, 11, 24, 53])
        return meaning.wrapped(self.rng.choice([edge, -edge]) + int(draw() * 7) - 3, dtype)

    def const(self, number: Any, dtype: str | None = None) -> PrimExpr:
        return (tir.FloatImm if dtype in FLOATS else tir.IntImm)(dtype or self.dtype, number)

    def leaf(self, dtype: str) -> PrimExpr:
        rng = self.rng
        if rng.random() < 0.25:
            return self.const(self.number(dtype), dtype)
        if not self.leaves.get(dtype) or rng.random() < self.foreign / 2:
            name = f"{dtype}_{len(self.leaves.get(dtype, ()))}"
            if rng.random() < 0.5:
                self._add_leaf(var := Var(name, dtype), var)
            else:
                buffer = tir.decl_buffer([1], dtype, name)
                self._add_leaf(buffer[0], buffer)
        return rng.choice(self.leaves[dtype])

    def expression(self, dtype: str, depth: int) -> PrimExpr:
        if depth <= 0 or self.rng.random() < 0.05:
            return self.leaf(dtype)
        if dtype == "bool":
            return self.condition(depth)
        if self.rng.random() < 0.06 + self.foreign / 2:
            return self._of_any_type(dtype, depth)
        return self._real(dtype, depth) if dtype in FLOATS else self._integer(dtype, depth)

    def some_dtype(self) -> str:
        return self.rng.choice(_DTYPES) if self.rng.random() < self.foreign * 1.5 else self.dtype

    def _of_any_type(self, dtype: str, depth: int) -> PrimExpr:
        rng, form = self.rng, self.rng.randrange(6)
        if form < 3:
            source = rng.choice(INDICES) if form == 0 else self.some_dtype()
            return tir.Cast(dtype, self.expression(source, depth - 1))
        if form == 3:
            bound = self.expression(self.some_dtype(), depth - 1)
            var = Var("t", bound.dtype)
            self.leaves.setdefault(var.dtype, []).extend([var] * 4)
            body = self.expression(dtype, depth)
            self.leaves[var.dtype] = [leaf for leaf in self.leaves[var.dtype] if leaf is not var]
            return tir.Let(var, bound, body)
        parts = self.condition(depth - 1), *(self.expression(dtype, depth - 1) for _ in "ab")
        return tir.Select(*parts) if form == 4 else _call(dtype, "if_then_else", *parts)

    def _real(self, dtype: str, depth: int) -> PrimExpr:
        rng, a = self.rng, self.expression(dtype, depth - 1)
        if rng.random() < 0.15:
            return _call(dtype, rng.choice(list(meaning.OF_A_FLOAT)), a)
        return rng.choice(list(meaning.ON_FLOATS))(a, self.expression(dtype, rng.randrange(depth)))

    def _integer(self, dtype: str, depth: int) -> PrimExpr:
        rng = self.rng
        a, b = self.expression(dtype, depth - 1), self.expression(dtype, rng.randrange(depth))
        if rng.random() < self.foreign / 3:
            return _call(dtype, rng.choice(list(meaning.ON_BITS)), a, b)
        form = rng.randrange(12)
        if form < 5:
            return rng.choice([tir.Add, tir.Add, tir.Sub, tir.Sub, tir.Mul, tir.Min, tir.Max])(a, b)
        factor = self._factor(dtype, b)
        if form < 7:
            return tir.Add(tir.Mul(a, factor), b)
        if form == 7:  # an index that was split, or nearly that
            whole = tir.Mul(tir.FloorDiv(a, factor), factor)
            return tir.Add(whole, tir.FloorMod(rng.choice([a, b]), factor))
        return rng.choice([*meaning.DIVISIONS, tir.FloorDiv, tir.FloorMod])(a, factor)

    def _factor(self, dtype: str, other: PrimExpr) -> PrimExpr:
        form = self.rng.randrange(10)
        if form < 6:
            return self.const(self.rng.choice([2, 2, 3, 4, 4, 8, 6]), dtype)
        if form < 8 and dtype == self.dtype:
            return self.rng.choice([self.size, self.size, self.size + 1])
        return other if form == 8 else self.const(self.number(dtype), dtype)

    def condition(self, depth: int) -> PrimExpr:
        rng, dtype = self.rng, self.some_dtype()
        if rng.random() < 0.15:
            joined = rng.choice([tir.And, tir.Or])(self.condition(depth), self.condition(0))
            return rng.choice([joined, tir.Not(joined)])
        a = self.expression(dtype, depth - (dtype == "bool"))
        if dtype in FLOATS and rng.random() < 0.1:
            return _call("bool", "isnan", a)
        b = a if rng.random() < 0.05 else self.expression(dtype, min(depth, rng.randrange(2)))
        comparison = rng.choice(list(meaning.COMPARISONS))(a, b)
        return tir.Not(comparison) if rng.random() < 0.1 else comparison


def _call(dtype: str, name: str, *operands: PrimExpr) -> PrimExpr:
    return tir.Call(dtype, Op.get(f"tir.{name}"), operands)


def random_case(query: str, rng: random.Random, of_indices: bool) -> Case:
    """With `of_indices`, the expression has the type of the loops."""
    generator = Generator(rng)
    for name in "ijk"[: rng.randint(of_indices, 3)]:
        generator.add_loop(name)
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        generator.add_fact()
    dtype = "bool" if rng.random() < 0.2 else generator.some_dtype()
    depth = rng.choice([1, 2, 2] if dtype == "bool" else [2, 2, 3])
    expr = generator.expression(generator.dtype if of_indices else dtype, depth)
    return Case(query, expr, generator.loops, generator.facts, [*generator.points])
