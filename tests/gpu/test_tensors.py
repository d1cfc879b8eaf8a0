"""Tensors in a GPU's memory, and the pool that they come from."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.gpus import RUNNING, require

import tensormill as tm
from tensormill import runtime
from tensormill.runtime.gpu.driver import OutOfDeviceMemory
from tensormill.runtime.gpu.pool import Pool

on_a_gpu = pytest.mark.gpu


@pytest.fixture(scope="module", params=[pytest.param(x, marks=on_a_gpu) for x in RUNNING])
def device(request):
    return require(request.param)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "int64", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 5)])
def test_a_tensor_comes_back_as_it_went(device, dtype, shape):
    values = np.random.default_rng(0).integers(0, 9, shape).astype(tm.DataType(dtype).numpy)
    there = runtime.tensor(values, device)
    assert (there.device, there.shape, there.dtype) == (device, shape, dtype)
    for copy in (
        there,
        there.copyto(device),
        there.copyto(tm.cpu()),
        pickle.loads(pickle.dumps(there)),
    ):
        np.testing.assert_array_equal(copy.numpy(), values, strict=True)


def test_any_layout_can_be_copied_in(device):
    values = np.arange(12, dtype="int32").reshape(3, 4)
    for given_as in (values.T, values[::-1, ::2], values.astype(">i4")):
        np.testing.assert_array_equal(runtime.tensor(given_as, device).numpy(), given_as)


@settings(max_examples=25)
@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 23))
def test_views_copy_to_one_another_even_if_they_overlap(device, to, source, size):
    expected = np.arange(64, dtype="uint8")
    whole = runtime.tensor(expected, device)
    whole._create_view([size], None, to).copyfrom(whole._create_view([size], None, source))
    expected[to : to + size] = expected[source : source + size].copy()
    np.testing.assert_array_equal(whole.numpy(), expected)


def test_a_write_through_numpy_is_refused_and_not_lost(device):
    there = runtime.tensor(np.zeros(3, "float32"), device)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(there)[0] = 1
    with pytest.raises(tm.TVMError, match="can only copy"):
        np.asarray(there, copy=False)
    with pytest.raises(tm.TVMError, match=f"cannot share a tensor that is on {device.type}"):
        there.to_dlpack()


@pytest.mark.parametrize("count", [2**40, 2**62])
def test_too_large_a_tensor_is_an_error_that_leaves_the_device_working(device, count):
    with pytest.raises(OutOfDeviceMemory, match=device.type):
        runtime.empty((count,), "float32", device)
    assert runtime.tensor([1, 2], device).numpy().tolist() == [1, 2]


def test_a_device_describes_itself(device):
    assert device.exist and device.device_name and device.max_threads_per_block >= 256
    beyond = tm.device(device.type, 99)
    assert not beyond.exist
    with pytest.raises(tm.TVMError, match="99"):
        runtime.empty((1,), "float32", beyond)


class Counting:
    """A driver with so many bytes."""

    def __init__(self, room):
        self.room, self.held, self.count = room, {}, 0

    def allocate(self, size):
        if sum(self.held.values()) + size > self.room:
            raise OutOfDeviceMemory("full")
        self.count += 1
        self.held[self.count << 40] = size
        return self.count << 40

    def free(self, address):
        del self.held[address]

    def wait(self):
        pass


def test_the_pool_serves_a_like_size_again():
    pool = Pool(driver := Counting(2**30))
    for size in range(1_000_000, 1_001_000, 100):
        assert pool.allocate(size).size >= size
    first, second = pool.allocate(1_000_000), pool.allocate(1_000_000)
    assert first.address != second.address and driver.count == 2


def test_a_repeated_call_gets_the_same_addresses():
    pool = Pool(Counting(2**30))
    rounds = [[each.address for each in list(map(pool.allocate, [64] * 5))] for _ in range(3)]
    memories = list(map(pool.allocate, [64] * 5))
    while memories:  # they come back in another order
        memories.pop(len(memories) // 2)
    assert [each.address for each in list(map(pool.allocate, [64] * 5))] == rounds[0] == rounds[2]


def test_the_pool_gives_back_what_is_idle_before_it_fails():
    pool = Pool(Counting(1_000_192))
    pool.allocate(600_000)
    kept = pool.allocate(1_000_000)
    with pytest.raises(OutOfDeviceMemory):
        pool.allocate(kept.size)


def test_ever_growing_sizes_do_not_pile_up():
    pool = Pool(driver := Counting(2**50))
    for megabytes in range(1, 1000):
        pool.allocate(megabytes << 20)
    assert sum(driver.held.values()) <= 1300 << 20
