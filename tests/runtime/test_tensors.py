"""Tensors, devices, and sharing memory through DLPack."""

import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import tensormill as tm
from tensormill import TVMError, nd, runtime

DTYPES = ["bool", "int8", "uint16", "int64", "float16", ml_dtypes.bfloat16, "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_tensor_keeps_values_shape_and_dtype(dtype, shape):
    values = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    tensor = runtime.tensor(values)
    for same in (tensor, nd.from_dlpack(tensor), nd.from_dlpack(tensor.to_dlpack())):
        assert (same.shape, same.dtype, same.device) == (shape, np.dtype(dtype).name, tm.cpu())
        np.testing.assert_array_equal(same.numpy(), values, strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tensor)).asnumpy(), values)


def test_tensor_and_numpy_copy_while_dlpack_shares():
    values = np.arange(6).reshape(2, 3)
    copied, shared = nd.array(values.T), nd.from_dlpack(values.T)
    view, snapshot = np.from_dlpack(copied), copied.numpy()
    values[0, 1] = 50
    assert (copied.numpy()[1, 0], shared.numpy()[1, 0]) == (1, 50)
    assert (copied.strides, shared.strides) == ((2, 1), (1, 3))
    copied.copyfrom(shared)
    assert (view[1, 0], snapshot[1, 0]) == (50, 1)
    assert view.ctypes.data % 64 == 0


def test_shared_memory_lives_as_long_as_the_last_view():
    values = np.arange(5.0)
    alive = weakref.ref(values)
    view = np.from_dlpack(nd.from_dlpack(values[::-2].__dlpack__()))
    del values
    gc.collect()
    assert alive() is not None and view.tolist() == [4, 2, 0]
    del view
    gc.collect()
    assert alive() is None


def test_a_capsule_serves_once():
    capsule = nd.array([1]).to_dlpack()
    nd.from_dlpack(capsule)
    with pytest.raises(TVMError, match="used already"):
        nd.from_dlpack(capsule)


def test_copies_go_to_tensors_and_devices():
    source, target = nd.array(np.float32([1, 2])), nd.empty(2)
    assert source.copyto(target) is target
    other = source.copyto(tm.cpu(1))
    source[:] = [7, 8]
    assert [t.numpy().tolist() for t in (source, target, other)] == [[7, 8], [1, 2], [1, 2]]
    assert other.device.index == 1


def test_a_view_shows_part_of_the_memory():
    whole = nd.array(np.arange(8, dtype="int32"))
    whole._create_view((2, 2), relative_byte_offset=8).copyfrom(np.zeros((2, 2)))
    assert whole.numpy().tolist() == [0, 1, 0, 0, 0, 0, 6, 7]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: nd.empty((2,)).copyfrom(np.zeros(1)), r"shape \(1,\) to a tensor of shape \(2,\)"),
        (lambda: nd.empty((2,)).copyfrom(nd.empty((2,), "int32")), "cannot copy int32"),
        (lambda: nd.from_dlpack(np.broadcast_to(1.0, 2)).copyfrom([1, 2]), "read-only"),
        (lambda: nd.empty((2,))._create_view((3,)), "not within 8 bytes"),
        (lambda: nd.empty((-1,)), "negative"),
        (lambda: nd.empty((1.5,)), "whole numbers"),
        (lambda: nd.empty((2**40, 2**40)), "cannot allocate"),
        (lambda: nd.array(np.zeros(2, "complex64")), "complex64"),
        (lambda: nd.array([[1], [1, 2]]), "cannot read"),
        (lambda: nd.array([1], tm.ext_dev()), "ext_dev:0 does not exist"),
        (lambda: nd.empty((1,), mem_scope="texture"), "texture"),
        (lambda: nd.from_dlpack([1]), "list is not a tensor"),
        (lambda: tm.device("cpuu"), "did you mean 'cpu'"),
        (lambda: tm.cpu(-1), "index"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(TVMError, match=message):
        misuse()


def test_a_device_has_many_spellings():
    spellings = ["cpu", "llvm", "llvm -mcpu=haswell", "c", 1, tm.target.Target("llvm")]
    assert {tm.device(each, 0) for each in spellings} == {tm.cpu()}
    assert tm.cpu().exist and runtime.enabled("llvm") and not runtime.enabled("vpi")
    assert tm.device("cuda:1") == tm.cuda(1)
    assert not tm.cuda(99).exist and tm.cpu().max_threads_per_block is None
