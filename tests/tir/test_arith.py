"""Index arithmetic against Python's integers, at every point of small random domains."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from fuzz.expressions import FUZZER
from fuzz.expressions.meaning import value
from tensormill import arith, te, tir
from tensormill.ir import structural_equal
from tensormill.tir import Range, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.sizes import flattened
from tensormill.tir.evaluate import Evaluator

CASES = 250


def test_random_expressions_keep_their_values_and_their_bounds():
    cases = (case for case in map(FUZZER.generate, range(700)) if case.query != "compile")
    counts = Counter(map(FUZZER.check, cases))
    for success in (
        "simplified",
        "proved a tight bound",
        "bounded by extremes",
        "solved for a loop",
    ):
        assert counts[success] > 5


def test_split_and_fused_indices_cancel():
    n, i, j = tir.SizeVar("n"), Var("i"), Var("j")
    analyzer = Analyzer()
    analyzer.bind(i, Range.of(op.const(10)))
    analyzer.bind(j, Range.of(n))
    assert analyzer.simplify((i * n + j) // n) is i
    assert analyzer.simplify((i * n + j) % n) is j
    assert analyzer.simplify(j // 4 * 4 + j % 4) is j
    assert analyzer.can_prove(i * n + j < 10 * n)
    assert analyzer.can_prove(j // 4 < op.ceildiv(n, 4))


def test_an_assumption_stays_in_its_own_analyzer():
    x, outer = Var("x"), Analyzer()
    assert outer.assuming(x > 3).can_prove(x > 0)
    assert not outer.can_prove(x > 0)


@pytest.mark.parametrize(
    "formula",
    [
        lambda wide, narrow: (wide % 10).astype("int32"),
        lambda wide, narrow: op.min(op.max(wide, 0), 9).astype("int32") + narrow,
        lambda wide, narrow: (narrow.astype("int64") * 100_003 % 1000).astype("int32"),
        lambda wide, narrow: narrow // 65536 // 65536,
    ],
)
def test_int32_results_keep_the_high_bits_of_their_operands(formula):
    wide, narrow = Var("wide", "int64"), Var("narrow")
    expr = formula(wide, narrow)
    simpler = Analyzer().simplify(expr)
    for big, small in itertools.product([2**32 + 3, -(2**40) + 1], [10**9, -(10**9)]):
        point = {wide: np.int64(big), narrow: np.int32(small)}
        with np.errstate(all="ignore"):
            assert Evaluator(point)(simpler) == value(expr, {wide: big, narrow: small})


def test_elements_of_different_tensors_do_not_cancel():
    a, b = (te.placeholder([4], "int32", name) for name in "ab")
    i = Var("i")
    assert not Analyzer().can_prove_equal(a[i], b[i])
    assert structural_equal(Analyzer().simplify(a[i] - b[i]), a[i] - b[i])


def test_arithmetic_that_may_wrap_or_round_keeps_its_form():
    loaded, small, real = tir.decl_buffer([1], "int32")[0], Var("s", "int8"), Var("f", "float32")
    for expr in (loaded * 4 // 4, loaded + 1 > loaded, small + 1 > small, real - real, real * 0.0):
        assert structural_equal(Analyzer().simplify(expr), expr)


def test_a_flattened_size_has_the_same_value_and_one_division():
    rng, n = random.Random(0), Var("n", "int64")
    points = np.arange(-40, 200)
    for _ in range(CASES):
        size, expected = n, points
        for _ in range(rng.randint(1, 5)):
            offset, number = rng.randint(-5, 5), rng.randint(1, 4)
            if rng.random() < 0.5:
                size, expected = size // number + offset, expected // number + offset
            else:
                size, expected = (
                    op.max(size + offset, number),
                    np.maximum(expected + offset, number),
                )
        short = flattened(size)
        assert str(Analyzer().simplify(short)).count("//") <= 1
        for at in rng.sample(range(len(points)), 8):
            assert value(short, {n: int(points[at])}) == expected[at]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y, top: (x - 1) // 4,
        lambda x, y, top: (y - 1) % top,
        lambda x, y, top: y // tir.max(x, 1) // 2,
        lambda x, y, top: (x - y * 4 + y) // 4,
        lambda x, y, top: (x - (top - 3)) * 4 < 99,
    ],
)
def test_simplifying_adds_no_overflow(formula, dtype):
    x, y, top = Var("x", dtype), Var("y", dtype), np.iinfo(dtype).max
    analyzer, expr = arith.Analyzer(), formula(x, y, top)
    analyzer.bind(x, Range(op.const(top - 3, dtype), op.const(4, dtype)))
    again = analyzer.simplify(analyzer.simplify(expr))
    for point in ({x: top, y: 5}, {x: top - 1, y: 2}):
        assert value(again, point) == value(expr, point)


def test_a_name_for_a_loaded_value_may_wrap():
    buffer, name = tir.decl_buffer([1], "int32"), Var("name")
    simpler = Analyzer().simplify(tir.Let(name, buffer[0], name * 4 // 4))
    assert value(simpler, {buffer: 2**30 + 1}) == 1


def test_a_long_integer_is_rounded_to_a_float_once():
    assert op.cast(op.int64(2**60 + 2**36 + 1), "float32").value == 2**60 + 2**37


def test_a_multiple_of_a_difference_is_bounded_by_what_is_known_of_the_difference():
    n, s, i = tir.SizeVar("n"), tir.SizeVar("s"), Var("i")
    analyzer = Analyzer().assuming(s < n)
    analyzer.bind(i, Range.of(op.const(3)))
    points = [(s + gap, s, i) for s, gap, i in itertools.product([0, 9], [1, 2, 50], range(3))]
    for a, b, c in itertools.product(range(-2, 3), range(-3, 6), range(-2, 3)):
        holds = all((a * i + b) * (n - s) + c >= 0 for n, s, i in points)
        assert analyzer.can_prove((a * i + b) * (n - s) + c >= 0) == holds, (a, b, c)


def test_a_proof_ends_though_each_sign_that_it_needs_asks_for_another():
    n = tir.SizeVar("n")
    analyzer = Analyzer().assuming(tir.max(n * n * 2 - n, 0) + n >= 1)
    assert not analyzer.can_prove(n * 2 <= 1)
