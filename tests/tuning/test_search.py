"""Strategies and cost models, on times that are a formula."""

import json
import statistics
import sys

import numpy as np
import pytest
from support import pretend_tuning as pretend
from support.pretend_tuning import Noted, Runner, line, task, tiled, tiled_seconds, tune

from tensormill import meta_schedule as ms
from tensormill.meta_schedule.candidate import SketchCandidate
from tensormill.meta_schedule.runner import RunnerResult
from tensormill.meta_schedule.search_strategy import EvolutionarySearch, GridSearch
from tensormill.meta_schedule.sketch import Categorical
from tensormill.schedule import Schedule
from tensormill.schedule.database import TuningWarning


def flat(name, named):
    return 1e-3


def tried(runner):
    return [(name, *named.values()) for name, named in map(json.loads, runner.trials) if name]


def true_best(strategy, model, seed):
    runner = Runner(tiled_seconds, noise=0.15)
    sketches = [tiled(name) for name in ("packed", "plain", "poor")]
    tune([task(sketches, strategy, seed)], runner, 64, cost_model=model, confirm=False)
    times = (tiled_seconds(*json.loads(each)) for each in runner.trials)
    return min(each for each in times if not isinstance(each, str))


def test_the_model_beats_random_search_and_a_random_model_at_equal_trials():
    quick = EvolutionarySearch(population_size=64)
    guided, drawn, misguided = (
        statistics.geometric_mean(true_best(*how, seed) for seed in range(5))
        for how in [(quick, "xgb"), ("replay-trace", "none"), (quick, "random")]
    )
    assert guided < 0.8 * drawn and guided < 0.85 * misguided


def test_without_xgboost_there_is_a_warning_and_the_search_still_climbs(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.warns(TuningWarning, match=r"no cost model.*tensormill\[tune\]"):
        genetic = [true_best("evolutionary", "xgb", seed) for seed in range(5)]
    drawn = [true_best("replay-trace", "none", seed) for seed in range(5)]
    assert statistics.geometric_mean(genetic) < 0.85 * statistics.geometric_mean(drawn)


class Picky(Noted):
    """Odd values cannot work, `y` does not matter, and the greatest `x` looks best."""

    def prior(self, decisions):
        return 0 if decisions[0] % 2 else (decisions[0] + 1) / 100

    def canonical(self, decisions):
        return decisions[0], 0

    def seeds(self):
        return [(4, 1), (3, 0)]


def picky(count):
    return Picky("picky", Categorical("x", range(count)), Categorical("y", range(2)))


@pytest.mark.parametrize(
    "strategy, model",
    [("evolutionary", m) for m in ("xgb", "random", "none")]
    + [(s, "none") for s in ("replay-trace", "replay-func", "grid")],
)
def test_a_small_space_is_measured_once_and_then_the_search_ends(strategy, model):
    runner, states = Runner(flat), []
    tasks = [task([line(17), picky(10), Noted("lone")], strategy)]
    tune(tasks, runner, 500, cost_model=model, confirm=False, on_progress=states.append)
    expected = [("line", x) for x in range(17)] + [("lone",)]
    assert sorted(tried(runner)) == expected + [("picky", x, 0) for x in range(0, 10, 2)]
    assert states[-1].tasks[0].state == "exhausted"


def test_seeds_come_first_and_then_what_the_prior_favours():
    runner = Runner(flat)
    tune([task([picky(100)], EvolutionarySearch(eps_greedy=0))], runner, 6)
    seed, *rest = (x for _, x, _ in tried(runner))
    assert seed == 4 and min(rest) >= 70


def test_a_share_of_every_batch_is_random():
    runner = Runner(flat)
    tune([task([picky(100)], EvolutionarySearch(eps_greedy=1))], runner, 9)
    assert sum(x < 50 for _, x, _ in tried(runner)[1:]) >= 2


def test_a_seed_repeats_a_run():
    runners = [Runner(tiled_seconds) for _ in range(3)]
    for runner, seed in zip(runners, [1, 1, 2]):
        tune([task([tiled("plain")], seed=seed)], runner, 25, cost_model="xgb", confirm=False)
    assert runners[0].trials == runners[1].trials != runners[2].trials


def test_a_grid_goes_in_order_and_can_leave_out_the_default():
    runner = Runner(flat)
    square = Noted("square", Categorical("x", range(3)), Categorical("y", range(3)))
    tune([task([square], GridSearch(2, 6), try_default=False)], runner, 99, confirm=False)
    assert len(runner.trials) == 4
    assert [each[1:] for each in tried(runner)] == [(2, 0), (0, 1), (1, 1), (2, 1)]


def learned(model, context, values):
    sketch = line(40)
    candidates = [SketchCandidate(context.func, sketch, (x,)) for x in range(40)]
    results = [RunnerResult([1.0 + abs(x - 30)], None) for x in values]
    model.update(context, [candidates[x] for x in values], results)
    return candidates


def test_a_model_learns_from_other_kernels_and_survives_a_file(tmp_path):
    model, first, second = ms.cost_model.XGBModel(), task(None), task(None, length=8)
    candidates = learned(model, second, [0])
    assert not model.is_ready(second)
    learned(model, first, range(40))
    scores = model.predict(second, candidates)
    assert abs(max(range(1, 40), key=scores.__getitem__) - 30) <= 2  # 0 has been measured
    model.save(tmp_path / "model")
    (again := ms.cost_model.XGBModel()).load(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(second, candidates), scores)
    with pytest.raises(OSError, match="does not hold a saved random cost model"):
        ms.cost_model.RandomModel(path=tmp_path / "model")


def test_a_users_model_steers_the_search():
    @ms.derived_object
    class Near(ms.cost_model.PyCostModel):
        seen = 0

        def update(self, context, candidates, results):
            self.seen += len(results)

        def predict(self, context, candidates):
            return np.array([-abs(each.decisions[0] - 700) for each in candidates])

    runner, model = Runner(flat), Near()
    tune([task([line(1000)])], runner, 25, cost_model=model, confirm=False)
    assert model.seen == 25 and ("line", 700) in tried(runner)


def split_twice(sch):
    (i,) = sch.get_loops("y")
    outer, _ = sch.split(i, sch.sample_perfect_tile(i, 2, max_innermost_factor=64))
    sch.split(outer, [None, sch.sample_categorical(list(range(1, 41)), [1 / 40] * 40)])


class Increment(ms.mutator.PyMutator):
    def apply(self, trace):
        *_, last = trace.decisions
        return trace.with_decision(last, min(trace.decisions[last] + 1, 39))


@pytest.mark.parametrize("mutator, kept", [(Increment(), 0), (ms.mutator.MutateTileSize(), 1)])
def test_only_the_given_mutators_make_children(mutator, kept):
    space = ms.space_generator.ScheduleFn(split_twice, mutator_probs={mutator: 1.0})
    context = task(space, EvolutionarySearch(eps_greedy=0, genetic_mutate_prob=1), length=64)
    context.pre_tuning(99, 12)
    parents = context.generate_measure_candidates()
    context.notify_runner_results(parents, [RunnerResult([1 + at], None) for at in range(12)])
    children = context.generate_measure_candidates()
    inherited = {parent.decisions[kept] for parent in parents[:8]}
    assert all(child.decisions[kept] in inherited for child in children[:4])
    assert len({child.decisions for child in [*parents, *children]}) == 24


def test_a_users_strategy_gets_schedules_and_its_own_are_measured():
    @ms.derived_object
    class Countdown(ms.search_strategy.PySearchStrategy):
        def pre_tuning(self, max_trials, num_trials_per_iter, design_spaces, database, cost_model):
            assert all(isinstance(each, Schedule) for each in design_spaces)
            self.left, self.heard = [5, 3, 1], []

        def generate_measure_candidates(self):
            if not self.left:
                return None
            sch = line(9).apply(pretend.kernel(), (self.left.pop(),))
            return [ms.MeasureCandidate(sch, [])]

        def notify_runner_results(self, measure_candidates, results):
            self.heard += [result.run_secs[0] for result in results]

    strategy = Countdown()
    runner = Runner(lambda name, named: 1e-3 * (abs(named["x"] - 3) + 1 if name else 9))
    database = tune([task([line(9)], strategy)], runner, 99, cost_model="xgb")
    assert strategy.heard == [3e-3, 1e-3, 3e-3]
    assert '"x": 3' in str(ms.compile_tir(database, pretend.kernel(), pretend.TARGET).trace)
