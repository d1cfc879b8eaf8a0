"""How TVM's users name a GPU, ask about it, and place their work on it."""

import numpy as np
import onnx.parser
import pytest
from support.gpus import RUNNING, require, run_on
from support.machines import floats

import tensormill as tm
from tensormill import relax, runtime, te, testing
from tensormill.contrib import nvcc
from tensormill.script import from_source
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T
from tensormill.target import Target

X = floats(4)


@I.ir_module
class Placed:
    I.module_global_infos({"vdevice": [I.vdevice("opencl"), I.vdevice("llvm")]})

    @R.function
    def main(x: R.Tensor((4,), "float32", "opencl")):
        doubled = R.hint_on_device(R.add(x, x), tm.opencl())
        return R.to_vdevice(R.negative(R.to_vdevice(doubled, "opencl:0:global")), "llvm")


@pytest.mark.parametrize(
    "description, arch",
    [
        ("nvidia/nvidia-v100", "sm_70"),
        ("nvidia/geforce-gtx-1080-ti", "sm_61"),
        ("nvidia/quadro-rtx-4000", "sm_75"),
        ("nvidia/geforce-rtx-4090", "sm_89"),
        ("nvidia/jetson-agx-xavier", "sm_72"),
        ({"tag": "nvidia/nvidia-a100"}, "sm_80"),
    ],
)
def test_a_tag_gives_the_architecture(description, arch):
    assert Target(description).arch == arch


def test_a_function_names_a_target():
    target = tm.target.cuda(arch="sm_86", options="-max_num_threads=512")
    assert (target.kind.name, target.arch, target.max_num_threads) == ("cuda", "sm_86", 512)
    assert tm.target.mali().keys == ("mali", "opencl", "gpu")
    assert Target("vulkan -max_push_constants_size=128 -supports_int8=1") == Target("vulkan")


def test_an_architecture_tells_what_it_has():
    with Target("cuda -arch=sm_75"):
        version = nvcc.get_target_compute_version()
    assert (version, nvcc.have_tensorcore(version), nvcc.have_bf16(version)) == ("7.5", True, False)


def test_the_source_of_a_graph_lies_where_tvm_has_it():
    module = relax.build(Placed, "opencl").mod
    assert "__kernel" in module.imported_modules[0].imported_modules[0].get_source()


def test_a_placed_graph_prints_and_is_built_for_no_other_device():
    tm.ir.assert_structural_equal(from_source(Placed.script()), Placed)
    with pytest.raises(tm.TVMError, match="cannot move to opencl: the graph runs on llvm"):
        relax.build(relax.get_pipeline("zero")(Placed), "llvm")


def test_a_dtype_that_the_target_lacks_is_refused_at_its_node():
    text = '<ir_version: 9, opset_import: ["": 19]> g (double[3] x) => (double[3] y) {y = Exp(x)}'
    (model := onnx.parser.parse_model(text)).graph.node[0].name = "growth"
    with pytest.raises(tm.TVMError, match=r"float64.*\n.*Exp node 'growth'"):
        tm.compile_model(model, "vulkan")


@pytest.mark.gpu
def test_a_placed_graph_runs_and_is_timed_by_its_own_clock():
    device = require("opencl")
    vm = relax.VirtualMachine(relax.build(Placed, "opencl"), [device, tm.cpu()])
    np.testing.assert_array_equal(vm["main"](X).numpy(), -2 * X)
    assert vm.time_evaluator("main", tm.cpu()).accelerator is device.accelerator()


@pytest.mark.gpu
def test_a_target_takes_its_limits_from_a_device(monkeypatch):
    device, target = require("vulkan"), Target("vulkan -from_device=0")
    assert target == Target.from_device(device)
    assert target.max_shared_memory_per_block == device.max_shared_memory_per_block
    with pytest.raises(tm.TVMError, match="vulkan:9 does not exist"):
        Target("vulkan -from_device=9")
    monkeypatch.delenv("TVM_TEST_TARGETS", raising=False)
    assert ("vulkan", device) in testing.enabled_targets()


@pytest.mark.gpu
def test_a_kernel_takes_a_float16_and_a_barrier_in_the_old_spelling():
    @T.prim_func
    def scale(factor: T.float16, A: T.Buffer((4,), "float32")):
        for i in T.thread_binding(4, "threadIdx.x"):
            T.evaluate(tm.tir.Call(None, "tir.tvm_storage_sync", runtime.convert(["shared"])))
            A[i] = A[i] * T.Cast("float32", factor)

    np.testing.assert_array_equal(run_on("opencl", scale, 0.5, X)[0], X / 2)


@pytest.mark.gpu
def test_python_calls_a_kernel_that_has_no_schedule():
    @I.ir_module
    class Module(relax.BasePyModule):
        tensor_format = "numpy"

        @I.pyfunc
        def main(self, x):
            return self.call_tir("increase", [x], R.Tensor((4,), "float32")) * 2

        @T.prim_func
        def increase(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            for i in range(4):
                B[i] = A[i] + 1.0

    np.testing.assert_array_equal(Module(require("opencl")).main(X), (X + 1) * 2)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", RUNNING)
def test_a_loop_of_an_open_extent_is_bound_to_threads(kind):
    A = te.placeholder((4, n := te.var("n")), name="A")
    k = te.reduce_axis((0, n), "k")
    sch = tm.tir.Schedule(te.create_prim_func([A, te.compute((4,), lambda i: te.sum(A[i, k], k))]))
    for loop, axis in zip(sch.get_loops("compute"), ("threadIdx.y", "threadIdx.x")):
        sch.bind(loop, axis)
    device, lib = require(kind), tm.build(sch.mod, kind)
    sums = runtime.empty((4,), "float32", device)
    for rows in floats(4, 64), floats(4, 0), floats(4, 13):
        lib(runtime.tensor(rows, device), sums)
        np.testing.assert_allclose(sums.numpy(), rows.sum(1), atol=1e-5)
    with pytest.raises(tm.TVMError, match=r"65 iterations is bound to threadIdx\.x, .* for 64"):
        lib(runtime.tensor(floats(4, 65), device), sums)
