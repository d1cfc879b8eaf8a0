"""Bound loops, barriers, reductions across threads and checks: what they compute on a device."""

import functools

import numpy as np
import pytest
from support import emulation, gpu_kernels, gpus
from support.gpu_kernels import blank

import tensormill as tm
from tensormill.script import tir as T

pytestmark = pytest.mark.gpu


def test_written_and_random_schedules_are_right_and_have_no_race(tmp_path):
    script = """
import functools
from support import gpu_kernels, gpu_schedules, gpus

run = functools.partial(gpus.run_on, "opencl")
for name in gpu_kernels.CASES:
    gpu_kernels.check(name, run)
for seed in gpu_schedules.SEEDS:
    gpu_schedules.check(seed, run)
for seed in range(10):
    gpu_schedules.check_bindings(seed, run)
"""
    assert gpus.under_oclgrind(script, tmp_path) == ""


def test_shuffles_combine_what_lies_in_a_warp():
    names = ["sums_across_three_warps", "sums_across_rows_of_threads", "place_of_the_maximum"]
    cases = {name: gpu_kernels.CASES[name]() for name in names}
    functions = {
        name: mod["main"].with_attr("global_symbol", name) for name, (mod, *_) in cases.items()
    }
    with emulation.running("cuda") as device:
        built = tm.build(tm.IRModule(functions), target="cuda")
        assert all("shfl_xor" in "".join(kernel.parts) for kernel in built.code.device.kernels)
        for name, (_, arrays, expected) in cases.items():
            tensors = [tm.runtime.tensor(array, device) for array in arrays]
            built[name](*tensors)
            for tensor, wanted in zip(tensors[-len(expected) :], expected):
                np.testing.assert_array_equal(tensor.numpy(), wanted)


@pytest.mark.parametrize("name", ["sums_across_rows_of_threads", "exchange_under_guards"])
def test_barriers_hold_on_vulkan(name):
    gpu_kernels.check(name, functools.partial(gpus.run_on, "vulkan"))


def test_a_lowered_function_can_still_be_built():
    def run(func, *arrays):
        return gpus.run_on("opencl", tm.lower(func), *arrays)

    gpu_kernels.check("sums_across_rows_of_threads", run)


def test_a_failed_check_stops_its_thread_and_leaves_no_bad_access(tmp_path):
    script = """
import numpy as np, pytest
from support.gpu_kernels import blank, gather_backwards, numbers
from support.gpus import run_on

table, places = numbers(5), np.array([4, 0, 1, 2], "int32")
with tm.transform.PassContext(config={"tir.instrument_bound_checkers": True}):
    result = run_on("opencl", gather_backwards, table, places, blank(4))[-1]
    np.testing.assert_array_equal(result, table[places][::-1])
    for place, message in [(5, "index 5 is out of bounds .*'Table'"), (-1, "must not be negative")]:
        places[1] = place
        with pytest.raises(tm.TVMError, match=message):
            run_on("opencl", gather_backwards, table, places, blank(4))
"""
    assert gpus.under_oclgrind(script, tmp_path) == ""


def test_the_host_refuses_a_grid_or_an_index_that_is_too_large():
    @T.prim_func
    def func(A: T.Buffer((3,), "float32"), b: T.handle, rows: T.int64):
        m, n = T.int64(), T.int64()
        B = T.match_buffer(b, (m, n), "float32")
        for y in T.thread_binding(rows, "blockIdx.y"):
            for t in T.thread_binding(T.int64(3), "threadIdx.x"):
                if t < n and y == 0:
                    A[t] = T.if_then_else(m > 0, B[0, t], 1)

    device, built = gpus.require("opencl"), tm.build(func, target="opencl")
    array = tm.runtime.tensor(blank(3), device)

    def launch(columns, rows):
        built(array, tm.runtime.empty((0, columns), "float32", device), rows)

    launch(3, 0)
    assert array.numpy().tolist() == [77, 77, 77]
    launch(2, 2)
    assert array.numpy().tolist() == [1, 1, 77]
    with pytest.raises(tm.TVMError, match="needs 65536 blocks along blockIdx"):
        launch(3, 65536)
    with pytest.raises(tm.TVMError, match="needs more than 32 bits"):
        launch(2**32, 1)
