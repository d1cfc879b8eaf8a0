"""The driver on wgpu: memory at any byte, the limits of a device, and what is missing."""

import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.gpus import require

import tensormill as tm
from tensormill.runtime.gpu import webgpu, webgpu_adapters
from tensormill.runtime.gpu.driver import (
    Copy,
    DeviceKernel,
    Launch,
    NoDevice,
    OutOfDeviceMemory,
    Region,
)
from tensormill.script import tir as T

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["vulkan", "opengl"])
def driver(request):
    with require(request.param).accelerator() as opened:
        yield opened


def contents(driver, address, size, dtype="uint8"):
    data = np.empty(size, dtype)
    driver.read(address, data.view("uint8"))
    return data


@T.prim_func
def add_bytes(a: T.handle, b: T.handle, c: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (n,), "uint8"), T.match_buffer(b, (n,), "uint8")
    C = T.match_buffer(c, (n,), "uint8")
    for i in T.thread_binding(n, "blockIdx.x"):
        C[i] = A[i] + B[i]


def launch_of(driver, a, b, c, count):
    (kernel,) = tm.build(add_bytes, "vulkan").code.device.kernels
    given = {"A": a, "B": b, "C": c}
    spans = [given[name] for name in re.findall(r"> ([ABC])__", kernel.parts[-1])]
    scalars = [np.dtype(dtype).type(count) for dtype in kernel.scalars]
    return Launch(kernel, driver.load([kernel])[0], (count, 1, 1), spans, scalars)


def test_writes_copies_and_reads_at_any_byte(driver, monkeypatch):
    monkeypatch.setattr(webgpu, "_PIECE", 128)
    rng, size = np.random.default_rng(0), 701
    starts, mirror = [driver.allocate(size), driver.allocate(size)], np.zeros((2, size), "uint8")
    for _ in range(60):
        step = rng.choice([1, 4])
        count, here, there = (int(n) // step * step for n in rng.integers(4, size // 4, 3))
        count, (to, source) = rng.choice([count, 1, 2, 3]).item(), rng.integers(0, 2, 2)
        here, there = rng.permutation([here, there + size // 8 * 4]).tolist()
        data = rng.integers(0, 256, count, "uint8")
        driver.write(starts[source] + there, data)
        driver.prepare([Copy(starts[to] + here, starts[source] + there, count)])()
        mirror[source, there : there + count] = mirror[to, here : here + count] = data
        np.testing.assert_array_equal(contents(driver, starts[to] + here, count), data)
    np.testing.assert_array_equal([contents(driver, start, size) for start in starts], mirror)


def test_tensors_of_one_launch_may_share_an_allocation_or_be_the_same(driver):
    arena, before = driver.allocate(512), np.random.default_rng(0).integers(0, 256, 512, "uint8")
    driver.write(arena, before)
    a, b, c = (Region(arena + offset, 13) for offset in (16, 272, 32))
    steps = [launch_of(driver, a, b, c, count=13), Copy(arena + 401, c.address, 13)]
    run = driver.prepare([*steps, steps[0]._replace(tensors=[a, a, a])])
    for _ in range(2):
        run()
        before[401:414] = before[32:45] = before[16:29] + before[272:285]
        before[16:29] *= 2
    np.testing.assert_array_equal(contents(driver, arena, 512), before)


def test_more_blocks_than_one_dispatch_may_have(driver):
    count = 2 * 65535 + 3
    data = np.random.default_rng(0).integers(0, 256, count, "uint8")
    a, c = (Region(driver.allocate(count), count) for _ in range(2))
    driver.write(a.address, data)
    driver.prepare([launch_of(driver, a, a, c, count=count)])()
    np.testing.assert_array_equal(contents(driver, *c), data * 2)


def test_a_tensor_too_large_to_bind_is_refused(driver, monkeypatch):
    monkeypatch.setitem(driver._limits, "max-storage-buffer-binding-size", 1024)
    large = Region(driver.allocate(1025), 1025)
    with pytest.raises(tm.TVMError, match=r"a tensor of 1025 bytes.* at most 1024"):
        driver.prepare([launch_of(driver, large, large, large, count=1)])


def test_too_much_memory_is_refused(driver):
    with pytest.raises(OutOfDeviceMemory, match="cannot allocate 1099511627776 bytes"):
        driver.allocate(1 << 40)


_SHORT_OF_MEMORY = """
import resource, numpy as np, pytest, tensormill as tm
devices, small = [tm.vulkan(), tm.device("opengl")], np.arange(3)
for device in devices:
    tm.runtime.tensor(small, device).numpy()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (500 << 20),) * 2)
for device in devices:
    if device.accelerator().properties.is_software:
        with pytest.raises(MemoryError, match="is out of memory"):
            tm.runtime.empty((1500 << 20,), "uint8", device)
    assert (tm.runtime.tensor(small, device).numpy() == small).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits memory in Linux's way")
def test_memory_that_runs_out_is_noticed_and_the_device_lives_on():
    require("vulkan"), require("opengl")
    result = subprocess.run(
        [sys.executable, "-c", _SHORT_OF_MEMORY], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_misuse_is_an_error_and_not_an_abort(driver):
    with pytest.raises(tm.TVMError, match="failed to compile the kernel 'bad'"):
        driver.load([DeviceKernel("bad", ("@compute fn bad( {",), (1, 1, 1), 0, (), ())])
    span = Region(driver.allocate(16), 16)
    with pytest.raises(tm.TVMError, match="not all in one allocation"):
        driver.read(span.address, np.empty(17, "uint8"))
    launch = launch_of(driver, span, span, span, count=16)
    stale = driver.prepare([launch, Copy(driver.allocate(16), *span)])
    driver.wait()
    driver.free(span.address)
    with pytest.raises(tm.TVMError, match="no address of this device"):
        stale()


def test_any_thread_may_call_and_the_clock_runs(driver):
    span = Region(driver.allocate(4096), 4096)
    driver.write(span.address, np.ones(4096, "uint8"))
    run, seconds = driver.prepare([launch_of(driver, span, span, span, count=4096)]), []
    thread = threading.Thread(target=lambda: seconds.append(driver.time(run)))
    thread.start()
    thread.join()
    assert seconds[0] > 0
    np.testing.assert_array_equal(contents(driver, *span), 2)


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(NoDevice, match="vulkan:99 does not exist"):
        webgpu.WebGpu("vulkan", 99)
    monkeypatch.setattr(webgpu_adapters, "_all_adapters", lambda wgpu: [])
    for kind, remedy in [("vulkan", "mesa-vulkan"), ("opengl", "libegl1"), ("metal", "Mac")]:
        with pytest.raises(NoDevice, match=remedy):
            webgpu.WebGpu(kind, 0)
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(NoDevice, match=r"tensormill\[vulkan\]"):
        webgpu.WebGpu("webgpu", 0)
