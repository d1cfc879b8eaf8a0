"""The driver of CUDA and ROCm, call by call, against the stand-in."""

import gc
import os
import threading
from unittest import mock

import numpy as np
import pytest
from support.stand_in import device, machine, with_stand_in

from tensormill import TVMError
from tensormill.runtime.gpu import cuda_compiler
from tensormill.runtime.gpu.cuda import Cuda
from tensormill.runtime.gpu.driver import (
    Copy,
    DeviceKernel,
    Launch,
    NoDevice,
    OutOfDeviceMemory,
    Region,
)

pytestmark = pytest.mark.gpu

_SOURCE = """extern "C" __global__ void __launch_bounds__(8) step_kernel(
    double* x, int count, double add, float scale, long long far) {
  int at = (((blockIdx.z * 3 + blockIdx.y) * 2 + blockIdx.x) * 2 + threadIdx.y) * 4 + threadIdx.x;
  if (at < count) x[at] = x[at] * scale + add + far;
}"""
STEP = DeviceKernel(
    "step_kernel", (_SOURCE,), (4, 2, 1), 0, ("float64",), ("int32", "float64", "float32", "int64")
)
START = np.arange(190.0)


def stepped(times):
    return START if times == 0 else stepped(times - 1) * -0.5 + 0.25 - 2**33


def upload(driver, array):
    driver.write(address := driver.allocate(array.nbytes), array)
    return address


def download(driver, address, like=START):
    driver.read(address, array := np.zeros_like(like))
    return array


def step_on(driver, address, count=START.size):
    scalars = np.int32(count), np.float64(0.25), np.float32(-0.5), np.int64(-(2**33))
    return Launch(STEP, *driver.load([STEP]), (2, 3, 4), [Region(address, START.nbytes)], scalars)


@with_stand_in("cuda", "rocm")
def test_a_device_describes_itself(gpu):
    has = Cuda(gpu.kind, 1).properties
    assert (has.device_name, has.total_global_memory) == ("Stand-in 1", gpu.capacity)
    assert (has.max_threads_per_block, has.max_thread_dimensions) == (1024, (1024, 1023, 64))
    assert (has.max_shared_memory_per_block, has.warp_size) == (49152, 32)
    assert has.multi_processor_count == 108
    assert has.compute_version == {"cuda": "8.0", "rocm": "gfx90a"}[gpu.kind]


@with_stand_in("cuda", "rocm")
def test_steps_run_in_order_and_are_replayed_as_a_graph(gpu):
    driver = Cuda(gpu.kind, 1)
    x, y = upload(driver, START), driver.allocate(START.nbytes)
    run = driver.prepare([step_on(driver, x), Copy(y, x, 0), Copy(y, x, START.nbytes)])
    for _ in range(5):
        run()
    assert gpu.calls["StreamSynchronize"] == 0
    np.testing.assert_array_equal(download(driver, y), stepped(5))
    launches = gpu.calls["LaunchKernel"], gpu.calls["GraphLaunch"]
    assert launches == {"cuda": (3, 3), "rocm": (5, 0)}[gpu.kind]
    assert gpu.live[driver.stream].is_blocking


@pytest.mark.parametrize("refused", ["LaunchKernel", "GraphInstantiate"])
@with_stand_in("cuda")
def test_steps_whose_capture_fails_are_launched_plainly(gpu, refused):
    driver = Cuda("cuda", 0)
    x = upload(driver, START)
    run = driver.prepare([step_on(driver, x)] * 2)
    run(), run()
    gpu.refusals[refused] = machine.CAPTURE_INVALIDATED
    run(), run()
    np.testing.assert_array_equal(download(driver, x), stepped(8))
    assert (gpu.refusals, gpu.calls["StreamBeginCapture"], gpu.calls["GraphLaunch"]) == ({}, 1, 0)
    assert (gpu.count(device.Stream), gpu.count(device.Graph)) == (1, 0)


@with_stand_in("cuda", "rocm")
def test_code_and_graphs_are_freed_once_their_work_is_done(gpu):
    driver = Cuda(gpu.kind, 0)
    x = upload(driver, START)
    run = driver.prepare([step_on(driver, x)] * 2)
    run(), run(), run()
    del run
    gc.collect()
    assert gpu.count(device.Module) == 1
    np.testing.assert_array_equal(download(driver, x), stepped(6))
    driver.free(x)
    assert {type(each) for each in gpu.live.values()} == {device.Stream, device.Function}


@pytest.mark.parametrize(("size", "waits"), [(0, 0), (100, 0), (5 << 20, 1)])
@with_stand_in("cuda", "rocm")
def test_data_may_change_as_soon_as_it_is_written(gpu, size, waits):
    driver, data = Cuda(gpu.kind, 0), np.full(size, 7, np.uint8)
    address = upload(driver, data)
    data[:] = 0
    assert gpu.calls["StreamSynchronize"] == waits
    assert (download(driver, address, data) == 7).all()


@with_stand_in("cuda", "rocm")
def test_any_thread_may_use_either_device(gpu):
    drivers, results = [Cuda(gpu.kind, index) for index in (0, 1)], []
    addresses = [upload(driver, START) for driver in drivers]
    runs = [driver.prepare([step_on(driver, x)]) for driver, x in zip(drivers, addresses)]

    def use_both():
        for driver, address, run in zip(drivers, addresses, runs):
            run()
            results.append(download(driver, address))
        results.append(gpu.is_as_found())

    (thread := threading.Thread(target=use_both)).start()
    thread.join()
    np.testing.assert_equal(results, [stepped(1), stepped(1), True])


@with_stand_in("cuda", "rocm")
def test_the_time_is_that_of_the_work_alone(gpu):
    driver = Cuda(gpu.kind, 0)
    run = driver.prepare([step_on(driver, upload(driver, START))] * 3)
    run()
    assert driver.time(run) == pytest.approx(0.003)
    with pytest.raises(ZeroDivisionError):
        driver.time(lambda: 1 / 0)
    assert gpu.count(device.Event) == 0


@with_stand_in("cuda", "rocm")
def test_a_lack_of_memory_is_told_from_other_failures(gpu):
    driver = Cuda(gpu.kind, 0)
    first = driver.allocate(40 << 20)
    for size in (40 << 20, 1 << 70):
        with pytest.raises(OutOfDeviceMemory, match=f"{gpu.kind}:0 is out of memory.*{size:,}"):
            driver.allocate(size)
    driver.free(first)
    assert driver.allocate(40 << 20) % 256 == 0
    gpu.refusals["MemAlloc"] = machine.ILLEGAL_ADDRESS
    with pytest.raises(TVMError, match=r"(?is)illegal_?address.*an earlier kernel is at fault"):
        driver.allocate(1)


@with_stand_in("cuda", "rocm")
def test_a_refused_launch_names_its_kernel(gpu):
    driver = Cuda(gpu.kind, 0)
    run = driver.prepare([step_on(driver, upload(driver, START))])
    gpu.refusals["LaunchKernel"] = machine.OUT_OF_RESOURCES
    with pytest.raises(TVMError, match=r"(?is)out_?of_?resources.*kernel step_kernel"):
        run()


@with_stand_in("cuda")
def test_the_stand_in_notices_a_write_out_of_bounds(gpu):
    driver = Cuda("cuda", 0)
    driver.prepare([step_on(driver, upload(driver, START), count=START.size + 1)])()
    with pytest.raises(TVMError):
        driver.wait()
    assert "a write out of bounds" in gpu.faults.pop()


@with_stand_in("cuda")
def test_a_device_newer_than_the_compiler_is_given_ptx(gpu):
    gpu.capability = 990
    driver = Cuda("cuda", 0)
    driver.prepare([step_on(driver, x := upload(driver, START))])()
    np.testing.assert_array_equal(download(driver, x), stepped(1))


@with_stand_in("cuda")
def test_an_image_is_compiled_once_for_each_architecture(gpu, tmp_path):
    with (
        mock.patch.dict(os.environ, TENSORMILL_CACHE_DIR=str(tmp_path)),
        mock.patch.object(cuda_compiler, "compile", wraps=cuda_compiler.compile) as compile,
    ):
        for gpu.capability in (80, 80, 90, 80):
            Cuda("cuda", 0).load([STEP])
    assert [call.args[1] for call in compile.call_args_list] == ["sm_80", "sm_90"]


@with_stand_in("cuda", "rocm")
def test_a_device_that_is_absent_is_refused(gpu):
    with pytest.raises(NoDevice, match=r"no GPU number 2: .* counts 2"):
        Cuda(gpu.kind, 2)
    gpu.refusals["Init"] = machine.NO_DEVICE
    with pytest.raises(NoDevice, match=r"(?is)no_?device.*install \w+'s driver"):
        Cuda(gpu.kind, 0)
    gpu.refusals["Init"] = machine.NOT_INITIALIZED
    with pytest.raises(NoDevice, match="does not survive a fork"):
        Cuda(gpu.kind, 0)


@with_stand_in("cuda")
def test_a_driver_or_a_device_older_than_the_compiler_is_refused(gpu):
    gpu.capability = 35
    with pytest.raises(NoDevice, match=r"(?s)the device is sm_35.*nvrtc-cu12"):
        Cuda("cuda", 0)
    gpu.version = 11080
    with pytest.raises(NoDevice, match=r"(?s)driver is for CUDA 11.*update the driver"):
        Cuda("cuda", 0)


@with_stand_in("rocm")
def test_a_device_of_no_known_architecture_is_refused(gpu):
    gpu.arch_name = b""
    with pytest.raises(NoDevice, match="does not name the architecture"):
        Cuda("rocm", 0)
