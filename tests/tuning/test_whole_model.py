"""Tuning models. All is really built and run, but the clocks are told what to say."""

import io
import json
import sys
import xml.etree.ElementTree as ET
from functools import partial

import numpy as np
import onnx
import pytest
from rich.console import Console
from support import pretend_tuning as pretend
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import relax
from tensormill.cli import main, tuning_display
from tensormill.driver.tuned import is_default
from tensormill.frontend.onnx import from_onnx
from tensormill.meta_schedule.builder import BuilderResult, PyBuilder
from tensormill.meta_schedule.runner import PyRunner, RunnerFuture, RunnerResult
from tensormill.meta_schedule.sketch import Categorical
from tensormill.meta_schedule.whole_model import Bench, KernelReport, TuningReport, tuner
from tensormill.meta_schedule.whole_model.bench import _agrees
from tensormill.meta_schedule.whole_model.near_default import StepwiseSearch
from tensormill.runtime import model as runtime_model
from tensormill.runtime.peaks import Peaks
from tensormill.schedule.database import MemoryDatabase, TuningWarning, open_database
from tensormill.target import Target

TARGET = Target("llvm")
WEIGHTS = np.random.default_rng(0).standard_normal((16, 32), "float32")


def layer(batch="batch"):
    g = Graph()
    return g.model(g.MatMul(g.input("x", (batch, 16)), WEIGHTS))


def check(model, batch=5):
    x = np.random.default_rng(batch).standard_normal((batch, 16), "float32")
    np.testing.assert_allclose(*model.run({"x": x}).values(), x @ WEIGHTS, atol=1e-4)


class Unbuilt(PyBuilder):
    def build(self, build_inputs):
        return [BuilderResult("nothing", None) for _ in build_inputs]


class EverFaster(PyRunner):
    def __init__(self):
        self.calls, self.interrupts_at, self.fails_at = [], None, None

    def run(self, runner_inputs):
        return [RunnerFuture(f_result=partial(self._result, each)) for each in runner_inputs]

    def _result(self, given):
        if len(self.calls) == self.interrupts_at:
            raise KeyboardInterrupt
        self.calls.append(given.call)
        if len(self.calls) - 1 == self.fails_at:
            return RunnerResult(None, "timed out")
        return RunnerResult([1 / len(self.calls)], None)


class World:
    """What a variant's kernels and whole runs take, if it is tuned; an untuned one takes 1."""

    def __init__(self):
        self.runner, self.kernel, self.whole = EverFaster(), 0.5, 0.8

    def seconds(self, variant, tuned):
        records = (variant.plan.tuned_record(x, TARGET) for x in variant.workloads.values())
        is_changed = any(records) or any(x.answer != x.default for x in variant.questions.values())
        return tuned if is_changed else 1.0


@pytest.fixture
def world(monkeypatch):
    def race_kernels(bench, variants, seconds):
        shapes = ((9, len(each.model.kernels)) for each in variants)
        return [np.full(n, world.seconds(x, world.kernel)) for x, n in zip(variants, shapes)]

    def race_models(bench, variants, seconds):
        return [[world.seconds(each, world.whole)] * 9 for each in variants]

    def tune_tasks(**options):
        parts = {"builder": Unbuilt(), "runner": world.runner, "cost_model": "none"}
        return ms.tune_tasks(**options | parts)

    world = World()
    monkeypatch.setattr(Bench, "race_kernels", race_kernels)
    monkeypatch.setattr(Bench, "race_models", race_models)
    monkeypatch.setattr(tuner, "tune_tasks", tune_tasks)
    monkeypatch.setattr(tuner, "_MOST_FINALISTS", 1)
    monkeypatch.setattr(runtime_model, "measure_peaks", lambda *_: Peaks(1e-3, 1e-3))
    return world


def tune(database, trials=3, **options):
    return tm.tune_model(
        layer(), tuning=database, trials=trials, sizes={"batch": 12}, seed=0, **options
    )


def choice_in(database):
    (workload,) = {each.workload for each in database.get_all_tuning_records()}
    return database.query_tuning_record(workload.func, TARGET)


def test_a_winner_is_chosen_and_serves_every_size_and_a_second_run_goes_on(world, tmp_path):
    report = tune(path := tmp_path / "tuning.jsonl")
    assert (report.before, report.after, report.tuned_kernels, report.trials) == (1, 0.8, 1, 3)
    first = choice_in(open_database(path))
    assert (first.role, first.seconds) == ("chosen", pytest.approx(1 / 3))
    call = world.runner.calls[0]
    assert (call.args_info[1].shape, call.cold) == ((12, 16), (0,))  # the weights come first
    check(tm.compile_model(layer(), tuning=path))
    assert tune(path, trials=2).after == 0.8  # its finalist is no faster in the model
    assert choice_in(open_database(path)).origin == first.origin
    trials = [x.origin for x in open_database(path).get_all_tuning_records() if x.role == "trial"]
    assert len({json.dumps(each) for each in trials}) == 5
    world.whole = 1.1
    assert tune(path, trials=0).after == 1
    assert is_default(choice_in(open_database(path)))


@pytest.mark.parametrize(("kernel", "whole"), [(1.1, 0.8), (0.5, 1.1), (0.5, 1.0)])
def test_a_winner_that_loses_in_the_model_leaves_the_default(world, kernel, whole):
    world.kernel, world.whole = kernel, whole
    report = tune(database := MemoryDatabase())
    assert (report.after, report.tuned_kernels) == (report.before, 0)
    assert "nothing was faster" in str(report)
    assert is_default(choice_in(database))


@pytest.mark.parametrize("whole", [0.8, 1.1])
def test_trials_must_win_in_the_model_even_if_the_default_could_not_be_timed(world, whole):
    world.runner.fails_at, world.whole = 0, whole
    report, choice = tune(database := MemoryDatabase()), choice_in(database)
    assert (choice.role, report.tuned_kernels) == ("chosen", whole < 1)
    assert choice.seconds == pytest.approx(1 / 3) if whole < 1 else is_default(choice)


def test_a_winner_that_changes_the_outputs_leaves_the_default(world, monkeypatch):
    honest = Bench.__init__

    def expecting_more(bench, *args):
        honest(bench, *args)
        bench._expected = {name: 1.01 * value for name, value in bench._expected.items()}

    monkeypatch.setattr(Bench, "__init__", expecting_more)
    with pytest.warns(TuningWarning, match="is not the untuned one's"):
        tune(database := MemoryDatabase())
    assert is_default(choice_in(database))


def test_outputs_agree_only_within_rounding():
    x = np.array([1, -2, np.nan, 4], "float32")
    assert _agrees(x * (1 + 1e-5), x)
    wrong = x * 1.01, np.full(4, np.nan, "float32"), x[:3]
    assert [_agrees(each, x) for each in wrong] == [False] * 3
    assert not _agrees(np.array([1.0, 0.0]), np.array([1.0, -np.inf]))  # a mask
    assert not _agrees(np.array([3, 8]), np.array([3, 7]))


@pytest.mark.parametrize(("whole", "changed"), [(0.8, 1), (1.1, 0)])
def test_a_graph_decision_is_kept_only_if_the_model_gains(world, monkeypatch, whole, changed):
    monkeypatch.setattr(tuner.ModelTuner, "_search", lambda self: None)
    world.whole, database = whole, MemoryDatabase()
    assert tune(database, trials=32).changed_decisions == changed
    assert len(database.choices(TARGET)) == changed
    if changed:
        with database:
            (own,) = ms.relax_integration.extract_tasks(from_onnx(layer()), TARGET)
        assert [int(own.func.buffers[0].shape[-1])] == list(database.choices(TARGET).values())
        check(tm.compile_model(layer(), tuning=database))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 1}, r"'batch' is open(.|\n)*sizes=\{'batch': 1\} or --size batch=1"),
        ({"trials": 1, "sizes": {"bach": 1}}, "did you mean 'batch'"),
        ({"trials": 1, "sizes": {"batch": 0}}, "at least 1"),
        ({"trials": 1, "feeds": {}}, "missing input"),
        ({"trials": 1, "target": "c"}, "cannot be tuned"),
        ({"seconds": -1}, "seconds must be a positive number"),
        ({}, "needs a budget"),
    ],
)
def test_bad_arguments_are_refused_before_a_file_is_made(tmp_path, options, message):
    with pytest.raises(tm.TVMError, match=message):
        tm.tune_model(layer(), tuning=tmp_path / "tuning.jsonl", **options)
    assert not list(tmp_path.iterdir())


def test_a_bad_cluster_is_refused_before_anything_is_tried():
    reports = []
    with pytest.raises(tm.TVMError, match="a cluster is an address"):
        tune(MemoryDatabase(), cluster=8786, progress=reports.append)
    assert not reports


def test_the_tuning_pipeline_gives_a_module_with_the_chosen_schedule(world, tmp_path):
    options = {"target": TARGET, "work_dir": tmp_path}
    mod = relax.get_pipeline("static_shape_tuning", total_trials=3, **options)(from_onnx(layer(4)))
    (kernel,) = mod.functions_of(tm.tir.PrimFunc).values()
    record = choice_in(open_database(tmp_path))
    assert not is_default(record)
    assert tm.ir.structural_equal(kernel.body, record.schedule().func.body, map_free_vars=True)


def test_a_graph_with_effects_is_tuned_kernel_by_kernel_and_never_run(capsys):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo((4, 8), "float32"))
    with builder.function("main", [x], pure=False):
        y = builder.emit(relax.op.exp(x))
        builder.emit(relax.op.print(y))
        builder.emit_func_output(builder.emit(relax.op.sum(y)))
    parts = {"builder": Unbuilt(), "runner": EverFaster(), "cost_model": "none"}
    tune_relax = partial(ms.relax_integration.tune_relax, builder.get(), None, TARGET, None, 1)
    database = tune_relax(op_names=["sum"], database="memory", **parts)
    assert choice_in(database).workload.func.buffers[-1].shape == ()
    with pytest.raises(tm.TVMError, match="no task has one of"):
        tune_relax(op_names=["conv"], database="memory")
    assert capsys.readouterr().out == ""


def test_the_command_keeps_what_it_found_before_ctrl_c(world, tmp_path, monkeypatch, capsys):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["tensormill", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "m.onnx")
    world.runner.interrupts_at = 3
    status, out, err = command("tune m.onnx --trials 5 --size batch=12 --tuning t --plot p.svg")
    assert (status, err) == (130, "interrupted: the same command goes on from what t holds\n")
    assert not set(out) & set("\x1b█│")
    assert "before 1000.000 ms, after 800.000 ms: 1.250×" in out
    assert ET.parse("p.svg").findall(".//{*}text")[-1].text.endswith("1.250×")
    assert not is_default(choice_in(open_database("t")))
    assert command("compile m.onnx --tuning t -o tuned.mill")[0] == 0
    assert command("compile m.onnx -o plain.mill")[0] == 0
    check(tuned := tm.load_model("tuned.mill"))
    assert tuned.code.objects != tm.load_model("plain.mill").code.objects
    np.save("x.npy", np.zeros((12, *tuned.inputs[0].shape[1:]), "float32"))
    status, out, err = command("tune m.onnx --trials 0 -i x.npy --tuning t --json")
    assert (status, err, json.loads(out)["speedup"]) == (0, "", pytest.approx(1.25))
    assert "--tuning cannot apply" in command("bench tuned.mill --tuning t")[2]
    assert "no tuning database" in command("profile m.onnx --tuning absent")[2]
    assert "cannot understand --size" in command("tune m.onnx --tuning t --size 4")[2]


def test_a_terminal_gets_a_table_in_which_names_stay_text(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    terminal = Console(file=screen, force_terminal=True, width=100, height=20)
    monkeypatch.setattr(tuning_display, "Console", lambda **_: terminal)
    kernels = (KernelReport("[bold]conv\x07", 0.25, 7, 2e-3, 1e-3),)
    with tuning_display.TuningDisplay() as display:
        display.show(TuningReport("searching", 3, 42, kernels))
    for part in ("[bold]conv\\x07", "25.0%", "2000.0", "1000.0", " s left"):
        assert part in screen.getvalue()


def test_steps_change_one_choice_and_the_next_kernel_starts_with_what_paid():
    def seconds(name, named):
        return 1.0 if name is None else 0.9 ** (named["c"] - 2) * 1.2 ** abs(named["a"] - 2)

    sketch = pretend.Noted("rule", *(Categorical(name, range(5)) for name in "abc"))
    sketch.seeds = lambda: [(2, 2, 2)]
    strategy, runner = StepwiseSearch(), pretend.Runner(seconds)
    for length, trials in ((16, 9), (32, 2)):
        task = pretend.task([sketch], strategy, length=length).clone()
        pretend.tune([task], runner, trials, confirm=False)
    tried = [json.loads(each)[1] for each in runner.trials]
    assert [sum(x != 2 for x in named.values()) for named in tried[1:9]] == [1] * 8
    assert tried[10]["c"] > 2
