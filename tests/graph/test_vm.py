"""`relax.build`, and the methods of the virtual machine."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.machines import floats, machine

import tensormill as tm
from tensormill import driver, relax
from tensormill.ir.transform import Sequential
from tensormill.relax.host import lower_to_host
from tensormill.runtime.profiling import Report
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.target import Target

X, W = floats(3, 4), floats(4, 5)
EXPECTED = np.sort(X @ W)


@I.ir_module
class Layer:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 5), "float32")):
        with R.dataflow():
            y = R.sort(R.matmul(x, w))
            R.output(y)
        return y


def check(result):
    np.testing.assert_allclose(np.asarray(result), EXPECTED, rtol=1e-5, atol=1e-6)


@pytest.fixture(scope="module")
def executable():
    return tm.compile(Layer, "llvm")


@pytest.fixture
def vm(executable):
    return relax.VirtualMachine(executable, tm.cpu(), profile=True)


def test_the_machine_keeps_inputs_and_outputs(vm):
    with pytest.raises(tm.TVMError, match="call set_input first"):
        vm.invoke_stateful("main")
    vm.set_input("main", W, x=X)
    with pytest.raises(tm.TVMError, match="call invoke_stateful first"):
        vm.get_outputs("main")
    vm.invoke_stateful("main")
    check(vm.get_outputs("main"))
    assert vm.time_evaluator("invoke_stateful", tm.cpu(), number=2)("main").mean > 0
    with pytest.raises(tm.TVMError, match="no parameter 'v'"):
        vm.set_input("main", X, v=W)


def test_a_call_is_saved(vm):
    vm.save_function("main", "saved", X, W)
    vm.save_function("main", "quiet", X, W, include_return=False)
    check(vm["saved"]())
    assert vm.module["quiet"]() is None
    assert len(vm.time_evaluator("saved", tm.cpu(), repeat=2)().results) == 2
    with pytest.raises(tm.TVMError, match="did you mean 'main'"):
        vm["mian"]


def test_an_instrument_sees_each_kernel_and_may_stand_in(vm):
    seen = []

    def instrument(func, name, before, result, *args):
        seen.append((name, before, [arg.shape for arg in args]))
        if "matmul" in name:
            args[-1].copyfrom(np.ones((3, 5)))
            return relax.VMInstrumentReturnKind.SKIP_RUN
        return relax.VMInstrumentReturnKind.NO_OP

    vm.set_instrument(instrument)
    np.testing.assert_equal(vm["main"](X, W).numpy(), 1)
    assert seen[0][1:] == (True, [(3, 4), (4, 5), (3, 5)])
    assert [before for _, before, _ in seen[:3]] == [True, True, False]
    vm.set_instrument(None)
    check(vm["main"](X, W))


def test_a_profile_times_each_kernel(vm):
    report = vm.profile("main", X, W)
    assert all(0 < row["Percent"] < 100 and row["Count"] == 1 for row in report.calls)
    assert "matmul" in report.calls[0]["Name"]
    assert all("Duration" in text for text in (str(report), report.csv(), report.json()))


def test_a_profile_has_tvms_json_and_a_chrome_trace(vm):
    report = vm.profile("main", X, W)
    first = json.loads(report.json())["calls"][0]
    assert first["Duration (us)"] == {"microseconds": report.calls[0]["Duration (us)"].microseconds}
    assert first["Count"] == {"count": 1} and first["Device"] == "cpu0"
    assert Report.from_json(report.json()).table() == report.table()
    run, *calls = json.loads(report.chrome_trace())["traceEvents"]
    assert [call["name"] for call in calls] == [row["Name"] for row in report.calls]
    assert calls[1]["ts"] == calls[0]["dur"] and calls[-1]["ts"] + calls[-1]["dur"] <= run["dur"]
    with pytest.raises(ValueError, match="not the JSON of a profiling report"):
        Report.from_json("[]")


def test_a_model_times_each_kernel():
    model = driver.build_model(Layer, Target("llvm"))
    times = model.kernel_times({"x": X, "w": W})
    assert len(times) == len(model.kernels) > 1
    assert all(0 < time < 10**9 for time in times)


def test_threads_share_a_machine(vm):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: vm["main"](X, W), range(200)):
            check(result)


@pytest.mark.toolchain
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_an_exported_library_runs_again(target, tmp_path):
    built = relax.build(Layer, target, params={"w": W})
    built.export_library(tmp_path / "layer.so")
    loaded = tm.runtime.load_module(tmp_path / "layer.so")
    check(relax.VirtualMachine(loaded, tm.cpu())["main"](X))
    check(loaded["main"](X))


def test_bound_parameters_may_still_be_passed():
    vm = relax.VirtualMachine(relax.build(Layer, "llvm", {"w": W}), tm.cpu())
    check(vm["main"](X))
    check(vm["main"](-X, -W))


def test_a_graph_goes_by_its_name_and_by_its_symbol():
    vm = machine(tm.IRModule({"layer": Layer["main"].with_attr("global_symbol", "other")}))
    check(vm["layer"](X, W))
    check(vm["other"](X, W))


def test_an_executable_describes_itself(executable):
    assert "matmul" in executable.as_text()
    assert "Globals (#1): [main]" in executable.stats()


def test_a_pipeline_of_tvm_is_accepted():
    names = (
        "LegalizeOps RewriteDataflowReshape ToNonDataflow RemovePurityChecking CallTIRRewrite "
        "StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse LowerRuntimeBuiltin "
        "ComputePrimValue VMShapeLower AttachGlobalSymbol"
    )
    passes = Sequential([getattr(relax.transform, name)() for name in names.split()])
    for options in ({"pipeline": passes}, {"relax_pipeline": "zero", "exec_mode": "compiled"}):
        check(relax.VirtualMachine(relax.build(Layer, "llvm", **options), tm.cpu())["main"](X, W))


def test_a_kernel_that_is_scheduled_by_hand_is_left_alone():
    sch, seen = tm.tir.Schedule(relax.transform.LegalizeOps()(Layer)), []
    sch.work_on("matmul")
    *_, inner = sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])
    sch.unroll(sch.split(inner, [None, 2])[1])

    @tm.tir.transform.prim_func_pass(opt_level=0)
    def note(func, mod, context):
        seen.append(func)
        return func

    with tm.transform.PassContext(config={"tir.add_lower_pass": [(0, note)]}):
        check(machine(sch.mod)["main"](X, W))
    assert any(tm.ir.structural_equal(f.body, sch.mod["matmul"].body, True) for f in seen)


def test_a_straight_line_needs_no_box():
    host = lower_to_host(driver.graph_pipeline(Target("llvm"))(Layer))
    assert "host.new_box" not in host.mod


def test_a_long_graph_of_callbacks_stays_flat():
    tm.register_global_func("test.same", lambda x: x, override=True)
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor(ndim=1, dtype="float32"))
    with builder.function("main", [y := x]):
        for _ in range(150):
            y = builder.emit(relax.call_pure_packed("test.same", y, sinfo_args=x.struct_info))
        builder.emit_func_output(y)
    np.testing.assert_equal(machine(builder.get())["main"](X[0]).numpy(), X[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: relax.build(None), "expected an IRModule"),
        (lambda: relax.build(Layer, exec_mode="quick"), "exec_mode"),
        (lambda: relax.build(Layer, pipeline="zer"), "did you mean 'zero'"),
        (lambda: relax.VirtualMachine(Layer, tm.cpu()), "relax.build"),
    ],
)
def test_a_wrong_build_is_explained(make, message):
    with pytest.raises(tm.TVMError, match=message):
        make()
