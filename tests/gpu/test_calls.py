"""Calling kernels and graphs on a GPU: checks, failures, callbacks, timing and files."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support.gpus import RUNNING, require
from support.machines import floats
from tensormill.relax.frontend import nn

import tensormill as tm
from tensormill import relax, runtime, tir
from tensormill.cli.demo_network import IMAGE, demo_network
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T
from tensormill.target.gpus import OPTIONS

pytestmark = pytest.mark.gpu
Vector = R.Tensor(("n",), "float32")


@I.ir_module
class Kernels:
    @T.prim_func
    def axpy(a: T.float32, x: T.handle, y: T.handle, z: T.handle):
        T.func_attr({"tir.noalias": True})
        n = T.int64()
        X, Y = T.match_buffer(x, (n,)), T.match_buffer(y, (n,))
        Z, scaled = T.match_buffer(z, (n,)), T.alloc_buffer((n,))
        for i in T.thread_binding(n, "blockIdx.x"):
            scaled[i] = a * X[i]
        for i in T.thread_binding(n, "blockIdx.x"):
            Z[i] = scaled[n - 1 - i] + Y[i]

    @T.prim_func
    def count(X: T.Buffer((4,), "int32"), rounds: T.int32):
        for _ in T.parallel(rounds):
            for i in T.thread_binding(4, "threadIdx.x"):
                X[i] = X[i] + i


@I.ir_module
class Graphs:
    @R.function
    def look_up(x: Vector, at: R.Tensor((2,), "int64")):
        return R.negative(R.take(x, at))

    @R.function
    def through_python(x: Vector):
        n = T.int64()
        y = R.call_dps_packed("test.gpu.double", (R.negative(x),), R.Tensor((n,), "float32"))
        z = R.call_pure_packed("test.gpu.sort", y, sinfo_args=R.Tensor((n,), "float32"))
        return R.add(z, R.const(1.0)), x, R.const([1, 2])

    @R.function
    def distinct(x: Vector):
        return R.unique(x)


@pytest.fixture(scope="module", params=RUNNING)
def device(request):
    return require(request.param)


@pytest.fixture(scope="module")
def lib(device):
    return tm.build(Kernels, device.type)


@pytest.fixture(scope="module")
def vm(device):
    return relax.VirtualMachine(relax.build(Graphs, device.type), device)


@pytest.fixture(scope="module")
def network(device):
    feeds = {"image": floats(3, *IMAGE)}
    expected = tm.compile_model(demo_network()).run(feeds)["scores"]
    return tm.compile_model(demo_network(), device.type), feeds, expected


def check_axpy(function, device, n):
    x = runtime.tensor(values := floats(n), device)
    function(0.5, x, x, z := runtime.empty((n,), "float32", device))
    np.testing.assert_allclose(z.numpy(), 0.5 * values[::-1] + values, rtol=1e-6)


@pytest.mark.parametrize("n", [5, 0, 3000, 2])
def test_kernels_share_memory_of_an_open_size(lib, device, n):
    check_axpy(lib["axpy"], device, n)


def test_a_wrong_tensor_is_refused(lib, device):
    x, z = (runtime.tensor(floats(8), device) for _ in range(2))
    for elsewhere in (floats(8), runtime.tensor(floats(8))):
        with pytest.raises(tm.TVMError, match=f"'Y' must be on {device}, and is on cpu:0"):
            lib["axpy"](1.0, x, elsewhere, z)
    with pytest.raises(tm.TVMError, match="'X' must start at a multiple of 16 bytes"):
        lib["axpy"](1.0, x._create_view([4], None, 4), x._create_view([4]), z._create_view([4]))
    with pytest.raises(tm.TVMError, match="'Z' is written and overlaps"):
        lib["axpy"](1.0, x, z, z)


def test_the_cpu_refuses_a_tensor_of_a_gpu(device):
    on_cpu = relax.build(Graphs, "llvm")
    with pytest.raises(tm.TVMError, match=f"must be on the CPU, and is on {device.type}"):
        on_cpu["distinct"](runtime.tensor(floats(3), device))
    with pytest.raises(tm.TVMError, match="built for cpu, and cannot run on"):
        relax.VirtualMachine(on_cpu, device)


def test_more_launches_than_the_queue_holds():
    x = runtime.tensor(np.zeros(4, "int32"), require("opencl"))
    tm.build(Kernels, "opencl")["count"](x, 9000)
    assert x.numpy().tolist() == [0, 9000, 18000, 27000]


def test_threads_call_at_once(lib, device):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: check_axpy(lib["axpy"], device, n), range(1, 60)))


def test_a_failed_check_is_raised_and_then_forgotten(vm):
    x = floats(5)
    for _ in range(2):
        with pytest.raises(tm.TVMError, match=r"77[\s\S]*test_calls.py"):
            vm["look_up"](x, np.array([1, 77]))
        np.testing.assert_array_equal(vm["look_up"](x, np.array([4, 0])).numpy(), -x[[4, 0]])


def test_a_graph_refuses_a_tensor_of_the_cpu_but_set_input_moves_it(vm, device):
    x = runtime.tensor(np.float32([2, 1, 2]))
    with pytest.raises(tm.TVMError, match=f"must be on {device}, and is on cpu:0"):
        vm["distinct"](x)
    vm.set_input("distinct", x)
    vm.invoke_stateful("distinct")
    assert vm.get_outputs("distinct").numpy().tolist() == [1, 2]


def test_python_sees_finished_tensors_on_the_device(vm, device):
    seen = []

    @tm.register_global_func("test.gpu.double", override=True)
    def double(x, out):
        seen.append(x.device)
        out.copyfrom(2 * x.numpy())

    tm.register_global_func("test.gpu.sort", lambda x: np.sort(x.numpy()), override=True)
    results = vm["through_python"](x := floats(9))
    assert {*seen, *(each.device for each in results)} == {device}
    for result, expected in zip(results, [np.sort(-2 * x) + 1, x, [1, 2]], strict=True):
        np.testing.assert_array_equal(result.numpy(), expected)
    del results, result
    assert device.accelerator().lent == {}


def test_an_instrument_and_a_profile_see_each_kernel(vm, device):
    seen, args = [], (np.float32([1, 2, 3]), np.array([2, 0]))

    def note(func, name, is_before, result, *given):
        if not is_before:
            seen.append(given[-1].numpy())

    vm.set_instrument(note)
    vm["look_up"](*args)
    vm.set_instrument(None)
    assert seen[-1].tolist() == [-3, -1]
    report = vm.profile("look_up", *args)
    assert len(report.calls) == len(seen) and list(report.device_metrics) == [f"{device.type}0"]


def test_the_timer_runs_the_function_and_reads_the_clock_of_the_device(lib, device):
    x = runtime.tensor(np.zeros(4, "int32"), device)
    timing = lib.time_evaluator("count", device, number=3, repeat=2)(x, 1)
    assert x.numpy()[1] == 1 + 3 * 2 and len(timing.results) == 2 and timing.min > 0


def test_an_inference_is_one_submission_and_uploads_only_its_input(network, device):
    model, feeds, expected = network
    for _ in range(4):
        model.run(feeds)
    with device.accelerator() as driver:
        names = ("allocate", "prepare", "load", "wait", "write", "read")
        spies = {name: mock.Mock(wraps=getattr(driver, name)) for name in names}
        with mock.patch.multiple(driver, **spies):
            scores = model.run(feeds)["scores"]
    np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-5)
    assert {name: spy.call_count for name, spy in spies.items() if spy.called} == {
        "write": 1,
        "read": 1,
    }


def test_a_model_takes_and_fills_tensors_of_the_device(network, device):
    model, feeds, expected = network
    out = {"scores": runtime.empty(expected.shape, "float32", device)}
    model.run({"image": runtime.tensor(feeds["image"], device)}, out)
    np.testing.assert_allclose(out["scores"].numpy(), expected, rtol=1e-3, atol=1e-5)
    with pytest.raises(tm.TVMError, match="must be float32"):
        model.run(feeds, {"scores": runtime.empty((1,), "float32", device)})
    assert [each.calls for each in model.profile(feeds, 0).kernels] == [1] * len(model.kernels)


def test_a_saved_model_runs_without_the_compiler(network, tmp_path):
    model, feeds, expected = network
    model.save(tmp_path / "net.mill")
    np.savez(tmp_path / "feeds.npz", **feeds)
    program = """
import sys, numpy as np, tensormill as tm
np.save("scores.npy", tm.load_model("net.mill").run(dict(np.load("feeds.npz")))["scores"])
assert "tensormill.tir" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, rtol=1e-3, atol=1e-5)


def test_an_exported_library_holds_its_kernels(lib, device, tmp_path):
    lib.export_library(tmp_path / "lib.so")
    loaded = runtime.load_module(tmp_path / "lib.so")
    check_axpy(loaded["axpy"], device, 11)
    assert loaded.imports[0].get_source() == lib.imports[0].get_source()


def test_a_small_network_runs_on_opengl():
    require("opengl")
    feeds = {"image": floats(2, *IMAGE)}
    on_cpu, on_gpu = (tm.compile_model(demo_network(), x).run(feeds) for x in ("llvm", "opengl"))
    np.testing.assert_allclose(on_gpu["scores"], on_cpu["scores"], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("is_scheduled_by_the_user", [False, True])
def test_float16_broadcasts_over_open_shapes(device, is_scheduled_by_the_user):
    m, n = tir.Var("m", "int64"), tir.Var("n", "int64")
    x, y = (relax.Var("x", R.Tensor(shape, "float16")) for shape in ([m, n], [n]))
    builder = relax.BlockBuilder()
    with builder.function("func", [x, y]):
        with builder.dataflow():
            result = builder.emit_output(relax.op.multiply(builder.emit(relax.op.add(x, y)), y))
        builder.emit_func_output(result)
    mod, target = builder.get(), tm.target.Target.from_device(device)
    if is_scheduled_by_the_user:
        with target:
            mod = tir.transform.DefaultGPUSchedule()(relax.get_pipeline()(mod))
    vm = relax.VirtualMachine(relax.build(mod, target), device)
    for rows, columns in [(1, 5), (7, 333)]:
        a, b = floats(rows, columns).astype("float16"), floats(columns).astype("float16")
        got = vm["func"](runtime.tensor(a, device), runtime.tensor(b, device))
        np.testing.assert_array_equal(got.numpy(), (a + b) * b, strict=True)


def test_a_jitted_module_keeps_its_cache_on_the_device(device):
    class Total(nn.Module):
        def __init__(self):
            self.rows = nn.KVCache(1, [3])

        def forward(self, x, count):
            self.rows.append(x)
            return nn.sum(self.rows.view(count), axis=0)

    spec = {"forward": {"x": nn.spec.Tensor([1, 3], "float32"), "count": int}}
    compiled, rows = Total().jit(spec, device.type), floats(4, 3)
    for count in range(1, 5):
        total = compiled["forward"](rows[count - 1 : count], count)
        np.testing.assert_allclose(total, rows[:count].sum(0), rtol=1e-5, strict=True)


@pytest.mark.parametrize("kind", OPTIONS)
def test_any_name_makes_source_with_no_driver(kind):
    names = ["a*/b", "a b", "é", "x" * 300]
    named = {name: Kernels["count"].with_attr("global_symbol", name) for name in names}
    lib = tm.build(tm.IRModule(named), kind)
    kernels = [each.name for each in lib.code.device.kernels]
    assert len(set(kernels)) == len(names) and all(x.isidentifier() for x in kernels)
    assert all(name in lib.imports[0].get_source() for name in kernels)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_an_error_and_does_not_hang(device):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert "forked" in pool.apply(_error_of_sync, [device.type])


def _error_of_sync(kind):
    with pytest.raises(tm.TVMError) as caught:
        tm.device(kind).sync()
    return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "package"), [("opencl", "pyopencl"), ("vulkan", "wgpu"), ("cuda", "cuda")]
)
def test_the_command_says_what_runs_and_what_to_install(kind, package):
    require(other := "vulkan" if kind == "opencl" else "opencl")
    program = f"import sys; sys.modules[{package!r}] = None; import tensormill.cli as c; c.main()"
    text = subprocess.check_output([sys.executable, "-c", program, "targets"], text=True)
    answers = {x.split()[0]: x.split()[1] for x in text.splitlines() if not x.startswith(" ")}
    assert set(answers) >= {"llvm", "c", *OPTIONS}
    assert (answers[kind], answers[other]) == ("no", "yes") and f"tensormill[{kind}]" in text
