"""Choices, and the sketches of schedule functions."""

import itertools
import math
from random import Random

import cloudpickle
import numpy as np
import pytest

import tensormill as tm
from tensormill import te
from tensormill.ir import assert_structural_equal
from tensormill.meta_schedule.sketch import Categorical, SampledSketch, Tiling
from tensormill.schedule import Schedule, ScheduleError


def doubled_gram(rows=12):
    x, k = te.placeholder((rows, 8), name="x"), te.reduce_axis((0, 8), "k")
    p = te.compute((rows, 8), lambda i, j: x[i, j] * 2, name="p")
    g = te.compute((rows, rows), lambda i, j: te.sum(p[i, k] * x[j, k], axis=k), name="g")
    return te.create_prim_func([x, g])


def every_kind(sch):
    i, j, k = sch.get_loops("g")
    sch.split(i, sch.sample_perfect_tile(i, 3, max_innermost_factor=4))
    sch.split(k, sch.sample_partitioned_tile(k, 3, 1, 2))
    sch.split(j, [None, sch.sample_categorical([6, 2, 4], [1 / 3] * 3)])
    sch.compute_at("p", sch.sample_compute_location("p"))


@pytest.mark.parametrize(
    "extent, n, limit, partition, multiple",
    [(1, 3, -1, 0, 1), (7, 1, 4, 0, 1), (24, 3, 4, 0, 1), (36, 2, -1, 0, 1), (24, 3, -1, 1, 4)],
)
def test_a_tiling_counts_draws_and_reaches_exactly_its_values(
    extent, n, limit, partition, multiple
):
    expected = {
        factors
        for factors in itertools.product(range(1, extent + 1), repeat=n)
        if math.prod(factors) == extent and math.prod(factors[partition:]) % multiple == 0
        if n == 1 or not 0 < limit < factors[-1]
    }
    choice, rng = Tiling("i", extent, n, limit, partition, multiple), Random(0)
    assert set(choice) == expected and choice.count == len(expected)
    assert {choice.sample(rng) for _ in range(600)} == expected
    walk = itertools.accumulate(
        range(1500), lambda x, _: choice.mutate(x, rng), initial=min(choice)
    )
    assert set(walk) == expected


def test_an_ordered_choice_mutates_mostly_to_a_neighbour():
    choice, rng = Categorical("n", [64, 1, 16, 4, 256, 0, 2], [1, 1, 1, 1, 1, 0, 1]), Random(0)
    moved = [choice.mutate(16, rng) for _ in range(200)]
    assert set(moved) == {1, 2, 4, 64, 256}
    assert sum(value in (4, 64) for value in moved) > 150


def test_a_sampled_sketch_takes_the_decisions_it_is_given_and_keeps_the_result():
    func, rng = doubled_gram(), Random(0)
    sketch = cloudpickle.loads(cloudpickle.dumps(SampledSketch("all", every_kind, func)))
    x = np.random.default_rng(0).standard_normal((12, 8), dtype="float32")
    for _ in range(4):
        decisions = sketch.sample(rng)
        sch = sketch.apply(func, decisions)
        assert sketch.decisions_of(sch.trace) == decisions
        replayed = Schedule(func)
        sketch.trace_of(decisions).apply_to_schedule(replayed)
        assert_structural_equal(replayed.func, sch.func)
        g = np.empty((12, 12), "float32")
        tm.build(sch.mod)(x, g)
        np.testing.assert_allclose(g, 2 * x @ x.T, rtol=1e-4, atol=1e-4)


def test_each_branch_of_a_function_has_its_own_choices():
    def branching(sch):
        i, j, _ = sch.get_loops("g")
        sch.split(i, sch.sample_perfect_tile(i, 2))
        other = sch.copy()
        sch.split(j, sch.sample_perfect_tile(j, 2))
        other.split(j, [None, other.sample_categorical([3, 5], [0.2, 0.8])])
        return [sch, other]

    func = doubled_gram()
    tiled, picked = SampledSketch.all_of("both", branching, func)
    assert (tiled.count, picked.count) == (36, 12)
    assert not tiled.seeds() and picked.seeds()[0][1] == 5
    sch = picked.apply(func, ((3, 4), 3))
    assert [int(sch.get(loop).extent) for loop in sch.get_loops("g")] == [3, 4, 4, 3, 8]


def test_a_decision_that_an_earlier_one_has_outdated_is_fitted():
    def nested(sch):
        i, _, _ = sch.get_loops("g")
        _, inner = sch.split(i, sch.sample_perfect_tile(i, 2, decision=[1, 12]))
        sch.split(inner, sch.sample_perfect_tile(inner, 2))

    func = doubled_gram()
    sch = SampledSketch("nested", nested, func).apply(func, ((3, 4), (2, 6)))
    assert [int(sch.get(loop).extent) for loop in sch.get_loops("g")][:3] == [3, 1, 4]


def test_an_open_loop_is_offered_inner_factors():
    def tile(sch):
        i, _, _ = sch.get_loops("g")
        sch.split(i, sch.sample_perfect_tile(i, 2))

    func = doubled_gram(te.var("n"))
    sketch = SampledSketch("open", tile, func)
    schedules = (sketch.apply(func, decisions) for decisions in sketch)
    assert [int(x.get(x.get_loops("g")[1]).extent) for x in schedules] == [1, 2, 4, 8, 16]


def test_a_bad_schedule_function_is_refused():
    with pytest.raises(TypeError, match="must return None, a Schedule or a list"):
        SampledSketch("bad", lambda sch: 3, doubled_gram())
    with pytest.raises(ScheduleError, match="each candidate needs a probability"):
        SampledSketch("bad", lambda sch: sch.sample_categorical([1, 2], [1.0]), doubled_gram())
