import os
import signal
import subprocess
import sys
import textwrap
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from support.measuring import is_gone, product, wait_until

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import te, tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir.transform import PassContext
from tensormill.meta_schedule.arg_info import ArgInfo, ScalarInfo, TensorInfo
from tensormill.meta_schedule.builder import (
    BuilderInput,
    BuilderResult,
    DefaultSchedule,
    LocalBuilder,
    PyBuilder,
)
from tensormill.runtime import Module
from tensormill.schedule import Schedule
from tensormill.schedule.trace import Trace
from tensormill.target import Target

TARGET = Target("llvm")


def sketch(apply):
    return SimpleNamespace(apply=apply)


def splitting():
    def apply(func, factor):
        sch = Schedule(func)
        sch.split(sch.get_loops(sch.get_block("C"))[0], [None, factor])
        return sch

    return sketch(apply)


def assert_multiplies(result):
    assert result.error_msg is None
    rng = np.random.default_rng(0)
    a, b = rng.random((24, 32), "float32"), rng.random((32, 16), "float32")
    Module(result.artifact.code)(a, b, c := np.empty((24, 16), "float32"))
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


def test_a_worker_schedules_and_sends_back_the_trace(builder):
    func, split = product(), splitting()
    built = builder.build(
        [BuilderInput(func, TARGET, sketch=split, decisions=n) for n in (5, 8, 5)]
    )
    for result, factor in zip(built, (5, 8, 5)):
        assert_multiplies(result)
        result.trace.apply_to_schedule(sch := Schedule(func))
        tm.ir.assert_structural_equal(sch.func, split.apply(func, factor).func)
    assert built[0].artifact.digest == built[2].artifact.digest != built[1].artifact.digest


def test_the_default_is_the_drivers_and_its_trace_replays(builder):
    func = product()
    (built,) = builder.build([BuilderInput(func, TARGET, sketch=DefaultSchedule(TARGET))])
    assert_multiplies(built)
    Trace.from_json(built.trace.as_json()).apply_to_schedule(sch := Schedule(func))
    expected = tm.dlight.schedule_by_rules(func, tm.dlight.CPU_RULES, TARGET)
    tm.ir.assert_structural_equal(sch.func.with_attr("tir.is_scheduled", True), expected)


def test_each_failure_is_a_result_with_its_cause(builder):
    func = product()
    sketches = [
        splitting(),  # by a factor of 0
        sketch(lambda *_: os.abort()),
        sketch(lambda *_: os._exit(3)),
        sketch(lambda *_: sys.exit("enough")),
        None,
    ]
    *failed, good = builder.build(
        [BuilderInput(func, TARGET, sketch=s, decisions=0) for s in sketches]
    )
    causes = ["ScheduleError", "crashed: SIGABRT", "status 3", "SystemExit: enough"]
    for result, cause in zip(failed, causes, strict=True):
        assert cause in result.error_msg and result.artifact_path is None
    assert_multiplies(good)


def test_a_build_that_hangs_is_killed(builder, tmp_path):
    def hang(*_):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    with LocalBuilder(max_workers=1, timeout_sec=1) as hasty:
        (result,) = hasty.build([BuilderInput(product(), TARGET, sketch=sketch(hang))])
        assert result.error_msg == "the build timed out after 1 s"
        assert not any(psutil.pid_exists(int(each.name)) for each in tmp_path.iterdir())
        hasty.timeout_sec = 60
        assert_multiplies(*hasty.build([BuilderInput(product(), TARGET)]))


def test_the_pass_context_reaches_the_workers(builder):
    @tir.transform.prim_func_pass(opt_level=0)
    def refuse(func, mod, ctx):
        raise ValueError(f"at level {ctx.opt_level}")

    with PassContext(opt_level=1, config={"tir.add_lower_pass": [(1, refuse)]}):
        (result,) = builder.build([BuilderInput(product(), TARGET)])
    assert result.error_msg == "ValueError: at level 1"
    assert_multiplies(*builder.build([BuilderInput(product(), TARGET)]))


def test_an_intrinsic_that_is_registered_late_reaches_the_workers(builder, monkeypatch):
    monkeypatch.setattr("tensormill.schedule.tensor_intrin._REGISTERED", {})

    def kernel(element):
        x = te.placeholder((8,), name="x")
        return te.create_prim_func([x, te.compute((8,), lambda i: element(x[i]), name="y")])

    def tensorize(func, _):
        sch = Schedule(func)
        sch.tensorize(sch.get_loops(sch.get_block("y"))[0], "late")
        return sch

    candidate = BuilderInput(kernel(lambda v: v + 1), TARGET, sketch=sketch(tensorize))
    assert "no tensor intrinsic" in builder.build([candidate])[0].error_msg
    tir.TensorIntrin.register("late", kernel(lambda v: v + 1), kernel(lambda v: v * 3))
    (built,) = builder.build([candidate])
    Module(built.artifact.code)(x := np.arange(8, dtype="float32"), y := np.empty_like(x))
    np.testing.assert_array_equal(y, x * 3)


def test_tvms_hooks(builder, tmp_path):
    def initializer():
        tm.register_global_func("export_here", lambda module: tmp_path / module.kind)

    def f_export(module):
        return tm.get_global_func("export_here")(module)

    def f_build(mod, target, params):
        return tm.build(mod, target=params["target"])

    hooks = {"f_build": f_build, "f_export": f_export, "initializer": initializer}
    with LocalBuilder(max_workers=1, **hooks) as own:
        built = own.build([BuilderInput(product(), TARGET, {"target": t}) for t in ("c", "llvm")])
    assert [each.artifact_path for each in built] == [str(tmp_path / "c"), str(tmp_path / "llvm")]


def test_a_users_builder_is_given_what_could_be_scheduled():
    @ms.derived_object
    class Counting(PyBuilder):
        def build(self, inputs):
            loops = (len(list(tm.ir.walk(each.mod["main"], tir.For))) for each in inputs)
            return [BuilderResult(f"{count} loops", None) for count in loops]

    inputs = [BuilderInput(product(), TARGET, sketch=splitting(), decisions=n) for n in (0, 4)]
    refused, built = Counting().build_candidates(inputs)
    assert "ScheduleError" in refused.error_msg
    assert built.artifact_path == "4 loops" and "split" in str(built.trace)


def test_bad_input_is_refused(builder):
    with pytest.raises(InvalidValueError, match="timeout_sec must be a number above 0"):
        LocalBuilder(timeout_sec=0)
    with pytest.raises(InvalidValueError, match="unknown builder 'remote'"):
        ms.Builder.create("remote")
    with pytest.raises(InvalidTypeError, match="schedule function cannot be sent"):
        builder.build([BuilderInput(product(), TARGET, sketch=sketch(x for x in ()))])


def test_arguments_are_described_at_the_given_sizes():
    n, scale = te.var("n"), te.var("scale", "float32")
    x = te.placeholder((n, n * 2 + 1), "float32")
    func = te.create_prim_func([x, scale, te.compute((n,), lambda i: x[i, i] * scale)])
    infos = ArgInfo.from_prim_func(func, {"n": 5})
    assert infos == [
        TensorInfo("float32", [5, 11]),
        ScalarInfo("float32"),
        TensorInfo("float32", [5]),
    ]
    assert infos[0].as_json() == ["TENSOR", "float32", [5, 11]]
    assert [ArgInfo.from_json(each.as_json()) for each in infos] == infos
    with pytest.raises(InvalidValueError, match="'n' is open"):
        ArgInfo.from_prim_func(func)


PROGRAM = """
    import os, sys, tempfile, time
    import tvm
    from tvm import meta_schedule as ms, te

    class Hanging:
        def apply(self, func, decisions):
            from tvm import tir
            with tempfile.NamedTemporaryFile():
                os.write(1, b"building\\n")
                time.sleep(600)

    x = te.placeholder((4,))
    func = te.create_prim_func([x, te.compute((4,), lambda i: x[i])])
    try:
        ms.builder.LocalBuilder(max_workers=2).build(
            [ms.builder.BuilderInput(func, "llvm", sketch=Hanging())] * 3
        )
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        sys.stdin.read()
"""


@pytest.mark.programs
@pytest.mark.thinned
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_an_unguarded_script_leaves_nothing_behind(tmp_path, ending):
    (script := tmp_path / "script.py").write_text(textwrap.dedent(PROGRAM))
    (folder := tmp_path / "temporary").mkdir()
    with psutil.Popen(
        [sys.executable, "-m", "tensormill.as_tvm", script],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        env={**os.environ, "TMPDIR": str(folder)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:  # fmt: skip
        try:
            assert [parent.stdout.readline() for _ in range(2)] == ["building\n"] * 2
            children = parent.children(recursive=True)
            assert len(children) == 3 and list(folder.iterdir())
            parent.send_signal(signal.Signals[ending])
            if ending == "SIGINT":
                assert parent.stdout.readline() == "interrupted\n"
                assert all(map(is_gone, children))
            wait_until(lambda: all(map(is_gone, children)))
            assert not list(folder.iterdir())
        finally:
            if not is_gone(parent):
                parent.kill()
