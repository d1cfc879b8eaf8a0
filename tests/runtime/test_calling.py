"""What a built function takes and returns, and what it refuses."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

import tensormill as tm
from tensormill import TVMError, nd
from tensormill.script import ir as I
from tensormill.script import tir as T


@I.ir_module
class Kernels:
    @T.prim_func
    def double(a: T.handle, b: T.handle):
        T.func_attr({"tir.noalias": True})
        m, n = T.int64(), T.int64()
        A, B = T.match_buffer(a, (m, n), "float32"), T.match_buffer(b, (m, n), "float32")
        for i, j in T.grid(m, n):
            B[i, j] = A[i, j] * 2.0

    @T.prim_func
    def shift(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        for i in range(4):
            B[i] = A[i] + 1

    @T.prim_func
    def strided(a: T.handle, b: T.handle):
        T.func_attr({"tir.noalias": True})
        m, n, p, q, r, s, skip = (T.int64() for _ in range(7))
        A = T.match_buffer(a, (m, n), "float32", strides=(p, q), elem_offset=skip)
        B = T.match_buffer(b, (m, n), "float32", strides=(r, s))
        for i, j in T.grid(m, n):
            B[i, j] = A[i, j] * 2.0

    @T.prim_func
    def padded(A: T.Buffer((2, 3), "float32", strides=(4, 1))) -> T.float32:
        T.ret(A[1, 2])

    @T.prim_func
    def halves(A: T.Buffer((2,), "bfloat16"), B: T.Buffer((2,), "float16"), x: T.float16):
        for i in range(2):
            B[i] = T.Cast("float16", A[i]) + x

    @T.prim_func
    def find(A: T.Buffer((5,), "int32"), wanted: T.int32) -> T.int32:
        for i in range(5):
            if A[i] == wanted:
                T.ret(i)

    @T.prim_func
    def choose(flag: T.bool, a: T.float32, b: T.float64) -> T.float64:
        T.ret(T.Select(flag, T.Cast("float64", a), b))

    @T.prim_func
    def is_large(x: T.uint64) -> T.bool:
        T.ret(x > T.uint64(100))

    @T.prim_func
    def successor(x: T.uint64) -> T.uint64:
        T.ret(x + T.uint64(1))

    @T.prim_func
    def fill(address: T.handle("int32")):
        A = T.decl_buffer((3,), "int32", data=address)
        for i in range(3):
            A[i] = i + 1

    @T.prim_func
    def same(address: T.handle) -> T.handle:
        T.ret(address)


@pytest.fixture(scope="module")
def lib(deploy):
    return deploy(Kernels)


def matrix(rows=3, columns=4):
    return np.arange(rows * columns, dtype="float32").reshape(rows, columns)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("wrap", [np.asarray, nd.from_dlpack, np.asmatrix])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arrays_and_tensors_pass_without_a_copy(lib, wrap):
    out = np.zeros((3, 4), "float32")
    assert lib["double"](wrap(read_only(matrix())), wrap(out)) is None
    np.testing.assert_array_equal(out, 2 * matrix())


def test_a_stride_that_is_never_taken_does_not_matter(lib):
    out = np.zeros((1, 4), "float32")
    lib["double"](matrix()[1::5], out)
    assert out.tolist() == [[8, 10, 12, 14]]
    lib["double"](matrix()[:0, ::2], out[:0, ::2])


def test_half_floats_pass(lib):
    out = np.zeros(2, "float16")
    lib["halves"](np.array([1.5, -2], ml_dtypes.bfloat16), out, 0.25)
    assert out.tolist() == [1.75, -1.75]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda out: (matrix(4, 3).T, out), "'A' must be contiguous"),
        (lambda out: (matrix(3, 8)[:, :4], out), "'A' must be contiguous"),
        (lambda out: (matrix(), read_only(out.view())), "'B' is read-only"),
        (lambda out: (matrix(), nd.from_dlpack(read_only(out.view()))), "'B' is read-only"),
        (lambda out: (out, out), "'B' is written and overlaps 'A'"),
        (lambda out: (out[:2], out[1:]), "'B' is written and overlaps 'A'"),
        (lambda out: (np.ndarray((3, 4), "f4", bytearray(49), 1), out), "'A' must be aligned"),
        (lambda out: (matrix().astype(">f4"), out), "byte order\n  at argument 0 of 'double'"),
        (lambda out: (matrix().astype("complex64"), out), "must have dtype float32"),
        (lambda out: (matrix().astype(object), out), "'object' is not supported"),
        (lambda out: (matrix().tolist(), out), "a list has no dtype"),
        (lambda out: (None, out), "'A' must be a tensor\n  at the call of 'double'"),
    ],
)
def test_a_refused_call_writes_nothing(lib, make, message):
    out = np.ones((3, 4), "float32")
    with pytest.raises(TVMError, match=re.escape(message)):
        lib["double"](*make(out))
    assert (out == 1).all()


def test_a_tensor_on_another_device_is_refused(lib):
    elsewhere = nd.array(matrix())
    elsewhere._description.device_type = tm.cuda().device_type
    with pytest.raises(TVMError, match="'A' must be on the CPU"):
        lib["double"](elsewhere, matrix())


def test_tensors_may_touch_and_may_overlap_without_noalias(lib):
    values = matrix(2, 4)
    lib["double"](values[:1], values[1:])
    assert values[1].tolist() == [0, 2, 4, 6]
    counts = np.zeros(5, "int32")
    lib["shift"](counts[:4], counts[1:])
    assert counts.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "source",
    [
        matrix(),
        matrix(4, 3).T,
        matrix(6, 9)[::-2, 1::2],
        np.broadcast_to(np.float32(3), (3, 4)),
        nd.array(matrix(5, 4))._create_view((3, 4), relative_byte_offset=12),
    ],
)
def test_strides_and_offset_come_from_the_tensor(lib, source):
    out = np.zeros((4, 6), "float32")
    lib["strided"](source, out.T[::2])
    np.testing.assert_array_equal(out.T[::2], 2 * np.asarray(source))
    assert not out.T[1::2].any()


def test_declared_strides_are_checked(lib):
    assert lib["padded"](matrix(2, 4)[:, :3]) == 6
    with pytest.raises(TVMError, match="stride 0 of 'A' must be 4, not 3"):
        lib["padded"](matrix(2, 3))
    values = matrix(4, 4)
    with pytest.raises(TVMError, match="overlaps"):
        lib["strided"](values[:2], values[::-2])
    with pytest.raises(TVMError, match="stride of 0"):
        lib["strided"](matrix(), np.lib.stride_tricks.as_strided(values, (3, 4), (0, 4)))


def test_returned_values_keep_their_type(lib):
    values = np.int32([5, 6, 7, 6, 9])
    assert [lib["find"](values, wanted) for wanted in (6, np.int8(9), 0)] == [1, 4, None]
    assert lib["is_large"](2**63) is True and lib["is_large"](1) is False
    assert lib["successor"](2**64 - 2) == 2**64 - 1


def test_scalars_convert_where_nothing_is_lost(lib):
    choose = lib["choose"]
    assert (choose(True, 3, 0), choose(np.False_, 0, 0.1)) == (3.0, 0.1)
    assert (choose(1, np.float32(0.5), 0), choose(0, 0, 2**63)) == (0.5, 2.0**63)
    assert choose(tm.tir.const(True), tm.tir.IntImm("int64", 4), tm.tir.const(0.5)) == 4
    for args, message in [((2, 0, 0), "does not fit in bool"), ((0, "x", 0), "must be a float")]:
        with pytest.raises(TVMError, match=message):
            choose(*args)
    for wrong, message in [(2**63, "too large for int32"), (2**64, "fit in 64 bits")]:
        with pytest.raises(TVMError, match=message):
            lib["find"](np.zeros(5, "int32"), wrong)


def test_raw_handles_pass(lib):
    out = np.zeros(3, "int32")
    lib["fill"](ctypes.c_void_p(out.ctypes.data))
    assert out.tolist() == [1, 2, 3]
    assert (lib["same"](ctypes.c_void_p(16)).value, lib["same"](None)) == (16, None)
    for wrong in (out, None, 16):
        with pytest.raises(TVMError, match="raw pointer"):
            lib["fill"](wrong)


@pytest.mark.models
def test_torch_tensors_pass_and_share(lib):
    import torch

    source, out = torch.tensor(matrix(4, 3)).T, torch.zeros(3, 4)
    lib["strided"](source, out)
    assert torch.equal(out, 2 * source)
    lib["double"](torch.zeros(0, 4), torch.zeros(0, 4))
    for wrong, message in [(source, "contiguous"), (out.clone().requires_grad_(), "gradient")]:
        with pytest.raises(TVMError, match=message):
            lib["double"](wrong, out)
    brain = torch.ones(2, dtype=torch.bfloat16)
    torch.from_dlpack(nd.from_dlpack(brain))[1] = 3
    assert brain.tolist() == nd.array(brain).numpy().tolist() == [1, 3]
