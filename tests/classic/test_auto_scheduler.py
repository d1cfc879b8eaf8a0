import numpy as np
import pytest

import tensormill as tm
from tensormill import auto_scheduler, relay, te
from tensormill.contrib import graph_executor

pytestmark = [
    pytest.mark.filterwarnings("error::tensormill.schedule.database.TuningWarning"),
    pytest.mark.usefixtures("warm_workers"),
]

RNG = np.random.default_rng(0)


@auto_scheduler.register_workload("row_maxima")
def row_maxima(rows, columns):
    x, k = te.placeholder((rows, columns), name="x"), te.reduce_axis((0, columns), name="k")
    return [x, te.compute((rows,), lambda i: te.max(x[i, k], axis=k), name="y")]


def options(trials, *callbacks):
    builder = auto_scheduler.LocalBuilder(n_parallel=1)
    parts = {"builder": builder, "runner": auto_scheduler.LocalRunner(min_repeat_ms=0)}
    return auto_scheduler.TuningOptions(trials, measure_callbacks=callbacks, **parts)


def test_a_search_resumes_from_its_log_and_the_best_is_right(tmp_path):
    task = auto_scheduler.SearchTask(func="row_maxima", args=(37, 50), target="llvm")
    log, best = tmp_path / "log.json", tmp_path / "best.json"
    task.tune(options(3, auto_scheduler.RecordToFile(log)))
    preload = [auto_scheduler.PreloadMeasuredStates(log)]
    policy = auto_scheduler.SketchPolicy(task, init_search_callbacks=preload)
    task.tune(options(2, auto_scheduler.RecordToFile(log)), search_policy=policy)
    inputs, results = auto_scheduler.RecordReader(log).read_lines()
    assert len({(x.state.origin["sketch"], str(x.state.origin["decisions"])) for x in inputs}) == 5
    assert all(0 < result.costs[0].value < 1 for result in results)

    lines = auto_scheduler.measure_record
    line = lines.dump_record_to_string(inputs[-1], results[-1])
    assert lines.load_record_from_string(line)[1].costs == results[-1].costs

    auto_scheduler.measure_record.distill_record_file(log, best)
    given, _ = auto_scheduler.load_best_record(best, task.workload_key)
    assert task.print_best(log) == str(given.state.trace)
    x, y = RNG.standard_normal((37, 50), "float32"), np.zeros(37, "float32")
    tm.build(*task.compute_dag.apply_steps_from_state(given.state), "llvm")(x, y)
    np.testing.assert_array_equal(y, x.max(1))


def test_a_scheduler_shares_its_trials_among_the_kernels_of_a_network(tmp_path):
    x, w, v = (RNG.random(shape, "float32") for shape in [(8, 32), (48, 32), (16, 48)])
    hidden = relay.nn.relu(relay.nn.dense(relay.var("x", shape=x.shape), relay.var("w"), units=48))
    mod = tm.IRModule.from_expr(relay.nn.dense(hidden, relay.var("v"), units=16))
    params, log = {"w": w, "v": v}, tmp_path / "net.json"
    tasks, weights = auto_scheduler.extract_tasks(mod["main"], params, "llvm")
    assert weights == [1, 1]
    latency = auto_scheduler.task_scheduler.LogEstimatedLatency(tmp_path / "latency.tsv")
    scheduler = auto_scheduler.TaskScheduler(tasks, weights, callbacks=[latency])
    scheduler.tune(options(4, auto_scheduler.RecordToFile(log)))
    keys = [given.task.workload_key for given, _ in auto_scheduler.load_records(log)]
    assert len(keys) == scheduler.ct == 4 and set(keys) == {task.workload_key for task in tasks}

    assert latency.log_file.read_text().endswith("Trials\t4\n")

    config = {"relay.backend.use_auto_scheduler": True}
    with auto_scheduler.ApplyHistoryBest(log), tm.transform.PassContext(3, config=config):
        lib = relay.build(mod, "llvm", params=params)  # a log of which nothing applied would warn
    module = graph_executor.GraphModule(lib["default"](tm.cpu()))
    module.run(x=x)
    np.testing.assert_allclose(module.get_output(0).numpy(), x @ w.T @ v.T, rtol=1e-5)


def test_a_workload_must_be_registered_and_have_plain_arguments():
    with pytest.raises(tm.TVMError, match="register_workload"):
        auto_scheduler.SearchTask(func=list, args=(), target="llvm")
    with pytest.raises(tm.TVMError, match="cannot name a task by an argument"):
        auto_scheduler.SearchTask(func=row_maxima, args=(te.var("n"), 4), target="llvm")
