"""Budgets, confirming, resuming and failing, on times that are a formula."""

import json
import math
from collections import Counter
from types import SimpleNamespace

import pytest
from support.pretend_tuning import TARGET, Noted, Runner, chosen, kernel, line, task, tune

from tensormill import meta_schedule as ms
from tensormill.meta_schedule import budget
from tensormill.meta_schedule.runner import CannotMeasure
from tensormill.schedule import ScheduleError
from tensormill.schedule.database import JSONDatabase, MemoryDatabase, TuningWarning


def rising(name, named):
    """The default takes 10 ms, and candidate x takes 5 + x."""
    return 1e-3 * (5 + named["x"] if name else 10)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(budget, "time", clock)
    return clock


class Slow(Runner):
    """A trial takes 0.2 s of the clock, and a race 1 s."""

    def __init__(self, seconds, clock):
        super().__init__(seconds)
        self.clock = clock

    def _result(self, given):
        self.clock.now += 0 if self.is_racing else 0.2
        return super()._result(given)

    def race(self, default, challengers):
        self.clock.now += 1
        return super().race(default, challengers)


def test_the_default_is_chosen_at_once_and_stays_unless_it_is_beaten():
    runner = Runner(lambda name, named: 1e-3 * (0.99 if name else 1))
    records = tune([task([line(9)])], runner, 5).get_all_tuning_records()
    assert [(x.role, x.origin["sketch"]) for x in records if x.role == "chosen"] == [
        ("chosen", "default")
    ]
    assert [x.origin["sketch"] for x in records] == ["default"] * 2 + ["line"] * 4
    assert len(runner.races) == 1


def test_the_lucky_and_the_wrong_lose_the_race_to_a_slower_trial():
    def seconds(name, named):
        if runner.is_racing and name and named["x"] < 2:
            return ["its output is wrong", 0.011][named["x"]]
        return rising(name, named)

    runner = Runner(seconds)
    database = tune([task([line(9)])], runner, 99)
    assert chosen(database) == ("line", 2)
    (failure,) = (each for each in database.get_all_tuning_records() if each.error)
    assert failure.origin["decisions"] == (0,) and failure.error == "its output is wrong"


def test_a_default_that_is_far_behind_does_not_race_again(clock):
    runner = Slow(lambda name, named: 1e-3 * (300 - named["x"] if name else 2000) / 100, clock)
    database = tune([task([line(200)], "grid")], runner, 999, early_stopping=None)
    holders = [race[0][0] for race in runner.races]
    assert holders[0] is None and set(holders[1:]) == {"line"}
    assert chosen(database) == ("line", 199)


def test_loops_that_take_seconds_neither_use_up_the_budget_nor_run_again(clock):
    def seconds(name, named):
        clock.now += 0 if name else 8
        return rising(name, named) if name else 8

    runner = Slow(seconds, clock)
    assert chosen(tune([task([line(9)])], runner, max_seconds=30)) == ("line", 0)
    assert all(name for race in runner.races for name, _ in race)


@pytest.mark.parametrize("count", [1, 6])
def test_a_budget_in_seconds_is_kept_and_used_and_covers_the_last_races(clock, count):
    runner, states = Slow(lambda name, x: 1e-3 * 0.98 ** (x["x"] + 9 if name else 0), clock), []
    tasks = [task([line(999)], "grid", length=8 + at) for at in range(count)]
    tune(tasks, runner, max_seconds=40, on_progress=states.append)
    assert 38 <= clock.now <= 40.5
    assert all(each.chosen_seconds == each.best_seconds < 1e-3 for each in states[-1].tasks)
    assert [each.elapsed + each.seconds_left for each in states[:-2]] == pytest.approx(
        [40] * (len(states) - 2)
    )
    assert states[-1].default_seconds == pytest.approx(count * 1e-3)


def test_ctrl_c_keeps_every_trial_and_the_last_winner_and_a_new_run_goes_on(clock, tmp_path):
    def falling(name, named):
        return 1e-3 * 0.99 ** (named["x"] if name else 0)

    def interrupted(name, named):
        if name and named["x"] == 75:
            raise KeyboardInterrupt
        return falling(name, named)

    options = {"database": "json", "work_dir": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        tune([task([line(90)], "grid")], Slow(interrupted, clock), 999, **options)
    name, x = chosen(JSONDatabase(work_dir=tmp_path))
    assert name == "line" and 30 < x < 75

    runner = Runner(falling)
    database = tune([task([line(90)])], runner, 999, cost_model="xgb", **options)
    assert sorted(json.loads(each)[1]["x"] for each in runner.trials) == list(range(75, 90))
    assert chosen(database) == ("line", 89)


def test_a_run_with_no_trials_confirms_what_an_earlier_one_left():
    database = tune([task([line(9)])], Runner(rising), 99, confirm=False)
    assert chosen(database) == ("default",)
    assert chosen(tune([task([line(9)])], Runner(rising), 0, database=database)) == ("line", 0)


def test_an_old_choice_that_now_fails_gives_way_to_the_default():
    database = tune([task([line(1)])], Runner(lambda name, x: 1e-3 if name else 0.1), 99)
    runner = Runner(lambda name, x: "it is wrong" if runner.is_racing else 1e-4)
    with pytest.raises(ms.TuningError, match="it is wrong"):
        tune([task([line(2)])], runner, 99, database=database)
    assert chosen(database) == ("default",)


def test_trials_at_other_sizes_are_measured_again():
    database, runner = MemoryDatabase(), Runner(rising)
    for size in (1, 2, 1):
        tune([task([line(3)], sizes={"n": size})], runner, 99, database=database)
    assert len(runner.trials) == 8


def trials_by_task(weights, seconds, trials, **options):
    tasks = [task([line(999, f"{at}")], "grid", length=8 + at) for at in range(len(weights))]
    runner = Runner(seconds)
    tune(tasks, runner, trials, task_weights=weights, confirm=False, **options)
    counts = Counter(json.loads(each)[0] for each in runner.trials)
    return [counts[f"{at}"] for at in range(len(weights))]


def test_tasks_share_the_budget_by_their_time_and_their_gains():
    heavy, light = trials_by_task([4, 1], lambda name, x: 1e-3, 122)
    assert heavy + light == 120 and 3 <= heavy / light <= 7

    def one_gains(name, named):
        return 1e-3 * (0.995 ** named["x"] if name == "1" else 1)

    stuck, gaining = trials_by_task([1, 1], one_gains, 122)
    assert gaining > 1.5 * stuck
    assert trials_by_task([9, 1], one_gains, 34, task_scheduler="round-robin") == [16, 16]
    assert trials_by_task([9, 1], one_gains, 99, max_trials_per_task=11) == [10, 10]


def test_a_task_that_gains_nothing_stops_early():
    def one_gains(name, named):
        return 1e-3 * (0.95 ** named["x"] if name == "1" else 1)

    assert trials_by_task([1e6, 1], one_gains, 82, early_stopping=20) == [24, 56]


class Refusing(Noted):
    def apply(self, func, decisions):
        raise ScheduleError(f"refused {decisions[0]}")


def refusing(count):
    return Refusing("refusing", *line(count).choices)


@pytest.mark.parametrize("count", [1, 999])
def test_if_all_fail_the_first_cause_is_raised(count):
    database = MemoryDatabase()
    with pytest.raises(ms.TuningError, match=r"every candidate for 'length16' failed.*refused 0"):
        tune([task([refusing(count)], "grid")], Runner(rising), 999, database=database)
    assert sum(bool(each.error) for each in database.get_all_tuning_records()) == min(count, 48)


def test_kernels_that_fail_do_not_stop_the_others():
    def seconds(name, named):
        if name == "odd":
            raise CannotMeasure("no input is valid")
        return rising(name, named)

    tasks = [task([refusing(5)], length=8), task([line(5, "odd")], length=9), task([line(5)])]
    with pytest.warns(TuningWarning) as caught:
        database = tune(tasks, Runner(seconds), 99)
    assert ["refused" in str(caught[0].message), "no input" in str(caught[1].message)] == [True] * 2
    assert chosen(database) == ("line", 0) and chosen(database, 8) == ("default",)


def test_if_the_default_fails_the_best_that_works_is_chosen():
    runner = Runner(lambda name, named: rising(name, named) if name else "it crashed")
    assert chosen(tune([task([line(5)])], runner, 99)) == ("line", 0)


def test_a_callback_sees_each_trial_and_can_end_the_task():
    seen = []

    @ms.derived_object
    class Watch(ms.measure_callback.PyMeasureCallback):
        def apply(self, task_scheduler, task_id, candidates, builder_results, runner_results):
            for each, result in zip(candidates, runner_results):
                seen.append((each.sketch.name, *each.decisions, result.run_secs, result.error_msg))
            task_scheduler.terminate_task(task_id)

    tasks = [task([refusing(1), line(9)], "grid", try_default=False)]
    tune(tasks, Runner(rising), 99, num_trials_per_iter=2, measure_callbacks=[Watch()])
    assert seen == [("refusing", 0, None, "ScheduleError: refused 0"), ("line", 0, [5e-3], None)]


def test_the_profiler_accounts_for_each_stage():
    with ms.Profiler() as profiler:
        tune([task([line(9)])], Runner(rising), 5)
    seconds = profiler.get()
    assert 0 < sum(seconds[name] for name in ("Search", "Build", "Measure")) < seconds["Total"]
    assert profiler.table().split()[0] == "Total" and ms.Profiler.current() is None


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_trials_global": None}, "needs a budget"),
        ({"max_trials_global": -1}, "max_trials_global must be an integer of at least 0"),
        ({"max_seconds": math.nan}, "max_seconds must be a positive number"),
        ({"num_trials_per_iter": 0}, "num_trials_per_iter must be"),
        ({"strategy": "evolution"}, "did you mean 'evolutionary'"),
        ({"cost_model": "mlp"}, "no CostModel called 'mlp'"),
        ({"task_scheduler": 3}, "expected a TaskScheduler"),
        ({"measure_callbacks": [print]}, "measure_callbacks are"),
        ({"special_space": {"mian": None}}, "did you mean 'main'"),
        ({"num_tuning_cores": "all"}, "a number of cores"),
        ({"seed": "one"}, "a seed must be an int"),
        ({"database": "json"}, "needs `work_dir`"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(RuntimeError, match=message):
        ms.tune_tir(
            kernel(), TARGET, None, **{"max_trials_global": 4, "database": "memory"} | options
        )
