import io
import json
import logging
import pickle

import numpy as np
import pytest
from tensormill.autotvm.task.space import ConfigEntity, ConfigSpace, FallbackConfigEntity

import tensormill as tm
from tensormill import autotvm, relay, te
from tensormill.contrib import graph_executor
from tensormill.schedule.database import TuningWarning

pytestmark = [
    pytest.mark.filterwarnings("error::tensormill.schedule.database.TuningWarning"),
    pytest.mark.usefixtures("warm_workers"),
]

RNG = np.random.default_rng(0)


def quickly():
    return autotvm.measure_option(
        autotvm.LocalBuilder(n_parallel=1), autotvm.LocalRunner(number=1, repeat=1)
    )


@autotvm.template("test/scaled")
def scaled(x, factor):
    """One value of `fault` is refused, and another computes something else."""
    cfg = autotvm.get_config()
    cfg.define_knob("fault", ["none", "refuse", "mistake"])
    cfg.define_split("tile", x.shape[0], num_outputs=2, filter=lambda split: split.size[1] <= 2)
    if cfg["fault"].val == "refuse":
        cfg.raise_error("not this one")
    y = te.compute(x.shape, lambda i: x[i] * factor + (cfg["fault"].val == "mistake"), name="y")
    s = te.create_schedule(y.op)
    cfg["tile"].apply(s, y, y.op.axis[0])
    return s, [x, y]


def test_a_grid_search_logs_each_failure_and_applies_the_best(tmp_path, capsys):
    x, log, best = te.placeholder((12,), name="x"), tmp_path / "all.log", tmp_path / "best.log"
    task = autotvm.task.create("test/scaled", args=(x, 3), target="llvm")
    tuner, monitor = autotvm.tuner.GridSearchTuner(task), autotvm.callback.Monitor()
    callbacks = [autotvm.callback.log_to_file(log), autotvm.callback.progress_bar(6), monitor]
    tuner.tune(100, quickly(), callbacks=callbacks)
    records = list(autotvm.record.load_from_file(log))
    assert [given.config.index for given, _ in records] == [0, 1, 2, 3, 4, 5]
    assert [result.error_no for _, result in records] == [0, 1, 5] * 2
    assert not tuner.has_next() and max(monitor.trial_scores()) == tuner.best_flops
    assert "(6/6)" in capsys.readouterr().out

    lines = log.read_text().splitlines()
    assert [autotvm.record.encode(*autotvm.record.decode(line)) for line in lines] == lines
    assert len(lines) == 6 and autotvm.record.decode(lines[3])[0].config.index == 3
    with pytest.raises(tm.TVMError, match="measured for it"):
        autotvm.record.encode(records[0][0], records[1][1])

    autotvm.record.pick_best(log, best)
    ((given, _),) = autotvm.record.load_from_file(best)
    assert given.task.workload == ("test/scaled", ("TENSOR", (12,), "float32"), 3)
    with autotvm.apply_history_best(best) as history:
        assert history.query("llvm", task.workload).index == tuner.best_config.index
        assert history.query("llvm", ("test/scaled", x, 4)).is_fallback
        kernel = tm.build(*scaled(x, 3))
    a, b = RNG.random(12, "float32"), np.zeros(12, "float32")
    kernel(a, b)
    np.testing.assert_array_equal(b, a * 3)


@pytest.mark.parametrize("kind", ["GATuner", "XGBTuner"])
def test_a_tuner_repeats_nothing_of_its_history(kind):
    task = autotvm.task.create("test/scaled", args=(te.placeholder((8,)), 2), target="llvm")
    seen, tuners = [], [getattr(autotvm.tuner, kind)(task) for _ in range(2)]
    for tuner, trials in zip(tuners, (5, 6)):
        tuner.load_history(list(seen))
        tuner.tune(trials, quickly(), callbacks=[lambda _, *batch: seen.extend(zip(*batch))])
    assert sorted(given.config.index for given, _ in seen) == list(range(6))


class Backwards(autotvm.tuner.Tuner):
    """It ends when it has heard of a failure."""

    index, has_failed = 4, False

    def has_next(self):
        return not self.has_failed

    def next_batch(self, batch_size):
        self.index -= 1
        return [self.space.get(self.index)]

    def update(self, inputs, results):
        self.has_failed = results[0].error_no != 0


@pytest.mark.parametrize(
    "make", [Backwards, lambda task: autotvm.tuner.RandomTuner(task, range_idx=(2, 3))]
)
def test_a_tuner_may_name_its_configurations_and_log_to_any_file(make):
    task = autotvm.task.create("test/scaled", args=(te.placeholder((8,)), 2), target="llvm")
    tuner, log = make(pickle.loads(pickle.dumps(task))), io.StringIO()
    tuner.tune(6, quickly(), callbacks=[autotvm.callback.log_to_file(log)])
    log.seek(0)
    assert sorted(x.config.index for x, _ in autotvm.record.load_from_buffer(log)) == [2, 3]
    with pytest.raises(tm.TVMError, match="measure_option"):
        tuner.tune(1, None)


@pytest.mark.parametrize(
    ("policy", "order"),
    [("interleave", [0, 1, 3, 5, 2, 4, 6]), ("interleave_cuda", [0, 1, 3, 5, 6, 2, 4])],
)
def test_an_interleaved_order_lines_up_the_splits(policy, order):
    space = ConfigSpace()
    x, y, k = (space.define_split(name, 4, num_outputs=n) for name, n in zip("xyk", (3, 2, 2)))
    space.define_reorder("order", x + y + k, policy=policy, spatial=[x, y], reduce=[k])
    assert [each.perm for each in space.space_map["order"]] == [order]


def test_numpys_numbers_fit_in_a_log():
    space = ConfigSpace()
    space.define_knob("size", 2 ** np.arange(3))
    assert json.loads(json.dumps(space.get(np.int64(2)).to_json_dict()))["entity"][0][2] == 4


@pytest.mark.parametrize(
    ("options", "inner"),
    [
        ({}, [(1, 1), (2, 1), (3, 1), (6, 1), (1, 2), (3, 2), (1, 3), (2, 3), (1, 6)]),
        ({"max_factor": 2}, [(1, 1), (2, 1), (1, 2)]),
        ({"policy": "power2"}, [(1, 1), (2, 1), (4, 1), (1, 2), (2, 2), (1, 4)]),
        ({"policy": "power2", "no_tail": True}, [(1, 1), (2, 1), (1, 2)]),
        ({"policy": "candidate", "candidate": [[-1, 5, 1]]}, [(5, 1)]),
    ],
)
def test_the_policies_of_a_split(options, inner):
    space = ConfigSpace()
    assert len(space.define_split("tile", space.axis(6), num_outputs=3, **options)) == 3
    assert [tuple(space.get(at)["tile"].size[1:]) for at in range(len(space))] == inner


def test_orders_annotations_and_filters_multiply_and_survive_json():
    space = ConfigSpace()
    outer, inner = space.define_split("tile", 4, num_outputs=2)
    k = space.reduce_axis(5)
    orders = [[outer, k, inner], [k, outer, inner]]
    space.define_reorder("order", [outer, inner, k], policy="candidate", candidate=orders)
    space.define_annotate("marks", [outer, inner], policy="try_unroll_vec")
    assert space.dims == [3, 2, 8]
    space.multi_filter(lambda values: values["tile"].size[1] < 4)
    assert len(space) == 32
    config = ConfigEntity.from_json_dict(space.get(4).to_json_dict())
    assert (config["tile"].size, config["order"].perm) == ([-1, 2], [2, 0, 1])
    with pytest.raises(tm.TVMError, match="did you mean 'tile'"):
        config["tiles"]
    with pytest.raises(tm.TVMError, match="did you mean 'num_outputs'"):
        space.define_split("other", 4, num_output=2)
    with pytest.raises(tm.TVMError, match="needs a list of values"):
        space.define_knob("other", 4)


def test_a_fallback_splits_within_limits_and_warns_once(caplog):
    config = FallbackConfigEntity()
    config.define_split("tile", 48, num_outputs=3)
    config.fallback_split("tile", [-1, 5, 8])
    config.define_split("tile", 48, num_outputs=3, max_factor=2)
    assert config["tile"].size == [2, 3, 8]
    with caplog.at_level(logging.WARNING, "autotvm"):
        for _ in range(2):
            scaled(te.placeholder((7,)), 5)
    assert len(caplog.records) == 1


def test_a_log_of_tvm_is_skipped_with_a_warning(tmp_path):
    line = '{"input": ["llvm", "t", [1], {}], "config": {}, "result": [[1.0], 0, 1, 1]}\n'
    (log := tmp_path / "old.log").write_text(line * 3)
    with pytest.warns(TuningWarning, match="line 1 and 2 more: Apache TVM wrote it"):
        assert list(autotvm.record.load_from_file(log)) == []


def test_what_is_absent_says_so_when_it_is_used():
    from tensormill.autotvm.graph_tuner import DPTuner

    with pytest.raises(tm.TVMError, match="apply_history_best"):
        DPTuner()
    with pytest.raises(tm.TVMError, match="cluster="):
        autotvm.RPCRunner("key", "host", 9190)
    with pytest.raises(tm.TVMError, match="did you mean 'test/scaled'"):
        autotvm.task.create("test/scale", args=(), target="llvm")


def test_the_kernels_of_a_network_are_tuned_and_then_used(tmp_path):
    x, w = RNG.random((24, 32), "float32"), RNG.random((48, 32), "float32")
    out = relay.nn.softmax(relay.nn.dense(relay.var("x", shape=x.shape), relay.const(w)))
    mod, log = tm.IRModule.from_expr(out), tmp_path / "net.log"
    dense = (relay.op.get("nn.dense"),)
    (task,) = autotvm.task.extract_from_program(mod["main"], target="llvm", params={}, ops=dense)
    assert task.flop >= 2 * 24 * 32 * 48 and len(task.config_space) > 1
    autotvm.tuner.XGBTuner(task).tune(3, quickly(), callbacks=[autotvm.callback.log_to_file(log)])
    assert len({given.config.index for given, _ in autotvm.record.load_from_file(log)}) > 1
    with autotvm.apply_history_best(log), tm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, "llvm")  # a log of which nothing applied would warn
    module = graph_executor.GraphModule(lib["default"](tm.cpu()))
    module.run(x=x)
    scores = np.exp(x @ w.T)
    expected = scores / scores.sum(1, keepdims=True)
    np.testing.assert_allclose(module.get_output(0).numpy(), expected, rtol=1e-4)
