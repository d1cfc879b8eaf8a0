"""A tuning database in a build."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import relax, te
from tensormill.driver import kernels, tuned
from tensormill.driver.workers import Workers
from tensormill.frontend.onnx import from_onnx
from tensormill.ir import structural_equal
from tensormill.schedule import Schedule
from tensormill.schedule.database import (
    MemoryDatabase,
    ScheduleFnDatabase,
    TuningRecord,
    TuningWarning,
    Workload,
    open_database,
)
from tensormill.target import Target

pytestmark = pytest.mark.filterwarnings("error::tensormill.schedule.database.TuningWarning")

TARGET = Target("llvm")
X = np.arange(-16, 16, dtype="float32").reshape(4, 8)
extract_tasks = ms.relax_integration.extract_tasks


def record_of(func, factor, role="chosen", target=TARGET):
    """The innermost loop of the last block, split by `factor`."""
    sch = Schedule(func)
    last = sch.get_child_blocks(sch.get_block("root"))[-1]
    sch.split(sch.get_loops(last)[-1], [None, factor])
    return TuningRecord(sch.trace, Workload(func), [1e-6], target, role=role)


def database_of(*records):
    database = MemoryDatabase()
    for record in records:
        database.commit_tuning_record(record)
    return database


@pytest.fixture
def marked(monkeypatch):
    """A replayed kernel adds its record's factor to all that it stores."""

    def replay(func, record):
        factor = record.trace.insts[-1].args[1][1]
        func = honest(func, record)

        @tm.ir.rule
        def mark(store: tm.tir.BufferStore):
            is_result = store.buffer is func.buffers[-1]
            return store.replace(value=store.value + factor) if is_result else None

        return tm.ir.rewrite(func, [mark])

    honest = tuned.replay
    monkeypatch.setattr(tuned, "replay", replay)


def relu_model(shape=(4, 8)):
    g = Graph()
    return g.model(g.Relu(g.input("x", shape)))


def only_kernel(proto):
    (task,) = extract_tasks(from_onnx(proto), TARGET)
    return task.func


def added(model, x=X):
    (y,) = model.run({"x": x}).values()
    (difference,) = set((y - np.maximum(x, 0)).ravel())
    return difference


def test_no_cache_outlives_a_change_of_record(marked, tmp_path):
    proto, path = relu_model(), tmp_path / "tuning.jsonl"
    database = open_database(path, create=True)
    assert added(tm.compile_model(proto)) == 0
    for factor in (2, 4, 2):
        database.commit_tuning_record(record_of(only_kernel(proto), factor))
        assert added(tm.compile_model(proto, tuning=path)) == factor
    default = record_of(only_kernel(proto), 8)
    default.origin = {"sketch": tuned.BY_DEFAULT_RULES}
    database.commit_tuning_record(default)
    assert added(tm.compile_model(proto, tuning=path)) == added(tm.compile_model(proto)) == 0


def test_a_model_that_is_specialised_later_keeps_its_tuning(marked):
    g = Graph()
    proto = g.model(g.Relu(g.input("x", None)))
    database = database_of(record_of(only_kernel(relu_model(("m", "n"))), 2))
    assert added(tm.compile_model(proto, tuning=database)) == 2


def test_a_worker_is_sent_the_trace(monkeypatch):
    def share(self, jobs, here, elsewhere):
        for job in jobs:
            function, *args = elsewhere(job)
            yield job, function(*args)

    def note(symbol, func, *rest):
        seen.append(func)
        return compile_kernel(symbol, func, *rest)

    seen, compile_kernel = [], kernels.compile_kernel
    monkeypatch.setattr(Workers, "share", share)
    monkeypatch.setattr(kernels, "compile_kernel", note)
    record = record_of(only_kernel(relu_model()), 3)
    assert added(tm.compile_model(relu_model(), tuning=database_of(record))) == 0
    assert structural_equal(seen[0].body, record.schedule().func.body, map_free_vars=True)


def test_a_kernel_that_writes_into_a_concatenation_gets_its_record(marked):
    g = Graph()
    x = g.input("x", (1, 32, 64))
    proto = g.model(g.Concat(g.Softmax(x), g.Softmax(x, axis=1), axis=0))
    feeds, tasks = {"x": g.normal(1, 32, 64)}, extract_tasks(from_onnx(proto), TARGET)
    assert not any("concat" in task.task_name for task in tasks)
    (plain,) = tm.compile_model(proto).run(feeds).values()
    model = tm.compile_model(proto, tuning=database_of(record_of(tasks[0].func, 2)))
    (y,) = model.run(feeds).values()
    np.testing.assert_allclose(y, plain + np.reshape([2, 0], (2, 1, 1)), atol=1e-5)


@pytest.mark.parametrize("step", [["GetBlock", ["gone"], {}, {"handle": "b0"}], ["Split"]])
def test_a_trace_that_no_longer_replays_is_a_warning_each_time(step):
    workload = Workload(only_kernel(relu_model()))
    database = database_of(TuningRecord([[step], []], workload, [1.0], TARGET, role="chosen"))
    for _ in range(2):
        with pytest.warns(TuningWarning, match="no longer applies, so it gets the default"):
            assert added(tm.compile_model(relu_model(), tuning=database)) == 0


def test_a_database_that_does_not_apply_says_why(tmp_path):
    func = only_kernel(relu_model())
    reasons = {
        "it has no schedule": [],
        "are not this model's": [record_of(only_kernel(relu_model((5, 8))), 2)],
        "with 61 cores": [record_of(func, 2, target="llvm -num-cores=61")],
    }
    for reason, records in [*reasons.items()] * 2:
        with pytest.warns(TuningWarning) as caught:
            tm.compile_model(relu_model(), tuning=database_of(*records))
        assert reason in str(caught[-1].message)
        assert "nothing in the tuning database applies" in str(caught[-1].message)
    with pytest.raises(tm.TVMError, match=r"no tuning database at .*absent"):
        tm.compile_model(relu_model(), tuning=tmp_path / "absent")


def test_running_a_model_imports_nothing_of_tuning():
    program = "import sys, tensormill.cli, tensormill.runtime.model; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "tensormill.runtime.model" in loaded
    assert not [name for name in loaded.split() if "schedule" in name or "driver.tuned" in name]


def legalized_layer():
    g = Graph()
    weights = g.normal(8, 32)
    proto = g.model(g.Relu(g.MatMul(g.input("x", X.shape), weights)))
    return relax.get_pipeline("zero")(from_onnx(proto)), np.maximum(X @ weights, 0)


def run(executable, *args):
    return relax.VirtualMachine(executable, tm.cpu())["main"](*map(tm.nd.array, args)).numpy()


def test_an_applied_module_runs_the_tuned_kernel_with_its_weights_packed(marked):
    mod, expected = legalized_layer()
    (task,) = extract_tasks(mod, TARGET)
    assert [len(task.func.buffers[at].shape) for at in task.weights] == [3]
    with TARGET, database_of(record_of(task.func, 2)):
        applied = relax.transform.MetaScheduleApplyDatabase()(mod)
        assert structural_equal(
            relax.get_pipeline("zero")(mod)[task.task_name], applied[task.task_name]
        )
        inside = relax.build(mod, TARGET)
    assert len(applied[task.task_name].buffers[task.weights[0]].shape) == 3
    reloaded = tm.ir.load_json(tm.ir.save_json(applied))
    for executable in (inside, relax.build(reloaded, TARGET)):
        np.testing.assert_allclose(run(executable, X), expected + 2, atol=1e-4)


def test_a_measured_record_does_not_cost_a_kernel_its_packing_but_a_given_one_is_obeyed(marked):
    mod, expected = legalized_layer()
    (own,) = mod.functions_of(tm.tir.PrimFunc).values()
    with database_of(record_of(own, 2)), pytest.warns(TuningWarning, match="its packed weights"):
        np.testing.assert_allclose(run(relax.build(mod), X), expected, atol=1e-4)
    with database_of(record_of(own, 2, role="given")):
        np.testing.assert_allclose(run(relax.build(mod), X), expected + 2, atol=1e-4)


def own_kernels():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo(X.shape, "float32"))

    def twice(a):
        return te.compute(a.shape, lambda i, j: a[i, j] * 2, name="twice")

    def mirrored(a):
        return te.compute(a.shape, lambda i, j: a[i, 7 - j], name="mirrored")

    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(mirrored, builder.emit_te(twice, x)))
    return builder.get()


def test_a_kernel_that_the_user_tuned_is_not_fused_away(marked):
    mod = own_kernels()
    with database_of(record_of(mod["twice"], 4)):
        np.testing.assert_array_equal(run(relax.build(mod), X), X[:, ::-1] * 2 + 4)


def test_a_schedule_function_sees_the_users_own_kernels(marked):
    def schedule(sch):
        if is_mine := sch.mod.attrs["task_name"] == "twice":
            sch.split(sch.get_loops(sch.get_block("twice"))[1], [None, 2])
        return is_mine

    compiled = ms.relax_integration.compile_relax(
        ScheduleFnDatabase(schedule), own_kernels(), TARGET, None
    )
    np.testing.assert_array_equal(run(compiled, X), X[:, ::-1] * 2 + 2)


def test_binding_weights_after_their_kernel_was_tuned_is_a_warning():
    g = Graph()
    mod = from_onnx(g.model(g.MatMul(g.input("x", (4, 8)), g.input("w", (8, 4)))))
    with TARGET, database_of(record_of(extract_tasks(mod, TARGET)[0].func, 2)):
        applied = relax.transform.MetaScheduleApplyDatabase()(mod)
    with pytest.warns(TuningWarning, match="before its weights were bound"):
        np.testing.assert_allclose(run(relax.build(applied, params={"w": X.T.copy()}), X), X @ X.T)


def test_the_passes_name_what_they_lack_and_leave_an_unknown_module_alone(tmp_path):
    mod, transform = own_kernels(), relax.transform
    with pytest.raises(tm.TVMError, match="needs a target"):
        transform.MetaScheduleTuneTIR(tmp_path, 4)(mod)
    with TARGET, pytest.raises(tm.TVMError, match="no database to apply"):
        transform.MetaScheduleApplyDatabase()(mod)
    with TARGET, pytest.raises(tm.TVMError, match="cannot read"):
        transform.MetaScheduleApplyDatabase(tmp_path)(mod)
    with TARGET, MemoryDatabase(), warnings.catch_warnings(record=True, action="always") as caught:
        assert transform.MetaScheduleApplyDatabase(enable_warning=True)(mod) is mod
    assert "no record of 'twice'" in str(caught[0].message)
