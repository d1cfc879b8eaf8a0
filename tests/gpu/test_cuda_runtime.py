"""CUDA and ROCm as a user meets them, with the stand-in in place of the vendor's driver."""

import functools
import gc
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.stand_in import device, with_stand_in

import tensormill as tm
from tensormill import te
from tensormill.runtime.gpu import accelerator
from tensormill.target import Target

pytestmark = pytest.mark.gpu

_random = np.random.default_rng(0)
WEIGHT = _random.standard_normal((24, 40), "float32")
X = _random.standard_normal((5, 24), "float32")


def expected(x):
    powers = np.exp(np.maximum(x @ WEIGHT, 0))
    return powers / powers.sum(1, keepdims=True)


def classifier(kind):
    text = """<ir_version: 8, opset_import: ["": 17]>
        classifier (float[n, 24] x) => (float[n, 40] y) {
            product = MatMul(x, weight)
            hidden = Relu(product)
            y = Softmax(hidden)
        }"""
    proto = onnx.parser.parse_model(text)
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHT, "weight"))
    return tm.compile_model(proto, Target.from_device(tm.device(kind)))


@functools.cache
def _scaling():
    x, factor = te.placeholder([te.var("n")], name="x"), te.var("factor", "float32")
    func = te.create_prim_func([x, factor, te.compute(x.shape, lambda i: x[i] * factor, "y")])
    sch = tm.tir.Schedule(func)
    for loop, tag in zip(sch.split(*sch.get_loops("y"), [None, 32]), ("blockIdx.x", "threadIdx.x")):
        sch.bind(loop, tag)
    return sch.mod


def scale(kind):
    return tm.build(_scaling(), target=kind)


class Foreign:
    """Another library's tensor."""

    def __init__(self, tensor):
        self.__dlpack_device__, self._tensor, self.streams = tensor.__dlpack_device__, tensor, []

    def __dlpack__(self, stream=None, **options):
        self.streams.append(stream)
        return self._tensor.__dlpack__(stream=stream, **options)


@with_stand_in("cuda", "rocm")
def test_the_target_of_a_device_has_its_architecture(gpu):
    assert [tm.device(gpu.kind, index).exist for index in range(3)] == [True, True, False]
    arch = Target.from_device(tm.device(gpu.kind)).attrs["arch"]
    assert arch == {"cuda": "sm_80", "rocm": "gfx90a"}[gpu.kind]


@with_stand_in("cuda", "rocm")
def test_a_kernel_runs_on_the_device_of_its_tensors(gpu):
    kernel, first, second = scale(gpu.kind), tm.device(gpu.kind, 0), tm.device(gpu.kind, 1)
    x = tm.runtime.tensor(X.ravel(), first).copyto(second)
    kernel(x, 1.5, y := tm.runtime.empty(x.shape, "float32", second))
    np.testing.assert_array_equal(y.numpy(), X.ravel() * 1.5)
    with pytest.raises(tm.TVMError, match="device"):
        kernel(x, 1.5, tm.runtime.empty(x.shape, "float32", first))


@with_stand_in("cuda", "rocm")
def test_dlpack_shares_memory_and_orders_the_work(gpu):
    place = tm.device(gpu.kind)
    x, y = (tm.runtime.tensor(X.ravel(), place) for _ in range(2))
    shared = tm.runtime.from_dlpack(theirs := Foreign(y))
    scale(gpu.kind)(x, 2.0, shared)
    assert (gpu.kernels_run, shared.device) == (0, place)
    y.__dlpack__(stream=7)
    assert gpu.kernels_run == 1
    np.testing.assert_array_equal(y.numpy(), X.ravel() * 2)
    assert [type(gpu.live[stream]) for stream in theirs.streams] == [device.Stream]


@with_stand_in("cuda")
def test_an_inference_is_one_graph_and_one_wait(gpu):
    model = classifier("cuda")
    for _ in range(4):
        model.run({"x": X})
    for x in (X + 1, X - 1):
        gpu.calls.clear()
        gpu.bytes_written = 0
        np.testing.assert_allclose(model.run({"x": x})["y"], expected(x), rtol=1e-4)
        work = {name: count for name, count in gpu.calls.items() if not name.startswith("Ctx")}
        steps = "MemcpyHtoDAsync", "GraphLaunch", "MemcpyDtoHAsync", "StreamSynchronize"
        assert work == dict.fromkeys(steps, 1)
        assert gpu.bytes_written == x.nbytes  # and so no weights
    np.testing.assert_allclose(model.run({"x": X[:2]})["y"], expected(X[:2]), rtol=1e-4)


@with_stand_in("cuda", "rocm")
def test_a_model_is_saved_and_loaded_and_leaves_nothing_behind(gpu, tmp_path):
    classifier(gpu.kind).save(tmp_path / "model.mill")
    model = tm.load_model(tmp_path / "model.mill")
    for _ in range(4):
        np.testing.assert_allclose(model.run({"x": X})["y"], expected(X), rtol=1e-4)
    del model
    gc.collect()
    accelerator.opened[gpu.kind, 0].pool.trim()
    assert {type(each) for each in gpu.live.values()} == {device.Stream, device.Function}


@with_stand_in("cuda", "rocm")
def test_an_exported_kernel_is_timed_by_the_devices_clock(gpu, tmp_path):
    scale(gpu.kind).export_library(tmp_path / "scale.so")
    module, place = tm.runtime.load_module(tmp_path / "scale.so"), tm.device(gpu.kind)
    x, y = (tm.runtime.tensor(X.ravel(), place) for _ in range(2))
    times = module.time_evaluator(module.entry_name, place, number=4, repeat=2)(x, 3.0, y)
    assert times.results == pytest.approx([0.001] * 2)
    np.testing.assert_array_equal(y.numpy(), X.ravel() * 3)


@with_stand_in("cuda", "rocm")
def test_idle_memory_is_given_back_before_the_device_is_called_full(gpu):
    empty = functools.partial(tm.runtime.empty, dtype="uint8", device=tm.device(gpu.kind))
    first = empty([40 << 20])
    with pytest.raises(MemoryError, match=f"{gpu.kind}:0 is out of memory"):
        empty([30 << 20])
    del first
    assert empty([30 << 20]).shape == (30 << 20,)


@with_stand_in("cuda")
def test_a_forked_child_is_told_why_it_has_no_gpu(gpu):
    tm.cuda(0).sync()
    if (child := os.fork()) == 0:
        told = 0
        for index in (0, 1):  # one that was open, and one that was not
            try:
                tm.cuda(index).sync()
            except BaseException as error:
                told += isinstance(error, tm.TVMError) and "spawn" in str(error)
        os._exit(told)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
