"""`tune_tir` with real builders and runners. No test here depends on what is faster."""

import numpy as np
import pytest
from support.pretend_tuning import TARGET, kernel, line

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import te
from tensormill.meta_schedule.sketch import Categorical, Sketch
from tensormill.schedule import Schedule
from tensormill.script import tir as T


@pytest.fixture(scope="module", autouse=True)
def warm_workers():
    """While one builder is open, other workers start as forks."""
    with ms.builder.LocalBuilder():
        yield


def split(sch):
    (i,) = sch.get_loops("y")
    sch.split(i, [None, sch.sample_categorical([3, 8], [0.5, 0.5])])


def trials(database):
    return [each for each in database.get_all_tuning_records() if each.role == "trial"]


def test_each_function_of_a_module_is_tuned_and_an_open_one_stays_right_at_any_size(tmp_path):
    funcs = {"a": kernel(8), "same": kernel(8), "open": kernel(te.var("n")), "not": kernel(9)}
    states = []
    database = ms.tune_tir(
        tm.IRModule(funcs),
        TARGET,
        tmp_path,
        99,
        space=split,
        special_space={"not": None},
        sizes={"n": 48},
        on_progress=states.append,
    )
    tasks = [(task.name, task.weight, task.trials, task.failures) for task in states[-1].tasks]
    assert tasks == [("a", 2, 3, 0), ("open", 1, 3, 0)]
    assert ms.compile_tir(database, funcs["not"], TARGET) is None
    x, y = np.arange(13, dtype="float32"), np.empty(13, "float32")
    for sch in (ms.compile_tir(database, funcs["open"], TARGET), trials(database)[-1].schedule()):
        length = 13 if sch.func.shape_vars else 8
        tm.build(sch.mod)(x[:length], y[:length])
        np.testing.assert_array_equal(y[:length], x[:length] + 1)


@pytest.mark.parametrize("target", ["llvm", pytest.param("opencl", marks=pytest.mark.gpu)])
def test_loops_with_no_block_keep_their_default(target):
    @T.prim_func
    def sums(x: T.Buffer((9,), "int32")):
        for i in range(8):
            x[i + 1] = x[i + 1] + x[i]

    states = []
    options = {"database": "memory", "cost_model": "none", "on_progress": states.append}
    database = ms.tune_tir(sums, target, None, 4, task_name="scan", **options)
    assert [(x.name, x.trials, x.failures) for x in states[-1].tasks] == [("scan", 1, 0)]
    x = tm.nd.array(np.ones(9, "int32"), tm.device(target))
    tm.build(ms.compile_tir(database, sums, target).mod, target=target)(x)
    np.testing.assert_array_equal(x.numpy(), np.arange(1, 10))


def test_an_open_dimension_needs_a_size():
    with pytest.raises(ValueError, match="'n' is open"):
        ms.tune_tir(kernel(te.var("n")), TARGET, None, 4, database="memory")


def test_decisions_that_give_the_same_code_are_timed_once_even_across_runs(tmp_path):
    for _ in range(2):
        database = ms.tune_tir(kernel(), TARGET, tmp_path, 3, space=[line(9)])
    times = [tuple(each.run_secs) for each in trials(database) if each.origin["sketch"] == "line"]
    assert len(times) == 5 and len(set(times)) == 1


class Template(Sketch):
    """Ready-made functions, of another structure than the task's. One is wrong."""

    name, choices = "template", (Categorical("added", [1, 2]),)

    def apply(self, func, decisions):
        x = te.placeholder((16,), name="x")
        half = te.compute((16,), lambda i: x[i] + decisions[0] / 2, name="half")
        y = te.compute((16,), lambda i: half[i] + 0.5, name="y")
        return Schedule(te.create_prim_func([x, y]))


def test_ready_made_functions_are_checked_against_the_tasks_own():
    task = ms.TuneContext(
        kernel(),
        target=TARGET,
        space_generator=[Template()],
        search_strategy="grid",
        try_default=False,
    )
    database = ms.tune_tasks(
        tasks=[task], task_weights=[1], max_trials_global=9, database="memory", confirm=False
    )
    assert [(x.origin["decisions"], bool(x.error)) for x in trials(database)] == [
        ((1,), False),
        ((2,), True),
    ]
