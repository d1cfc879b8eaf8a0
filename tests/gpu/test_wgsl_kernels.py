"""Whole kernels in WGSL: indices of 64 bits, narrow elements, shuffles, long loops and names."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from support.general_kernels import KERNELS
from support.gpus import played_by, require, run_on
from support.loop_ir import assert_same, interpreted, script
from support.thread_kernels import assert_agrees, in_threads

import tensormill as tm
from tensormill import tir
from tensormill.codegen.wgsl import arithmetic
from tensormill.codegen.wgsl.words import WGSL
from tensormill.runtime.gpu import webgpu_programs
from tensormill.runtime.gpu.webgpu import WebGpu
from tensormill.script import tir as T
from tensormill.tir import op

gpu = pytest.mark.gpu
on_both = pytest.mark.parametrize("kind", ["vulkan", "opengl"])


def source_of(func, kind="webgpu"):
    return tm.build(func, kind).imports[0].get_source()


def assert_runs_as_interpreted(kind, func, *argument_lists):
    device, built = require(kind), tm.build(func, kind)
    for arguments in argument_lists:
        given = [tm.runtime.tensor(x, device) if hasattr(x, "ndim") else x for x in arguments]
        built(*given)
        actual = [each.numpy() for each in given if hasattr(each, "numpy")]
        assert_same(actual, interpreted(func, arguments), label=str(arguments[1:]))


@T.prim_func
def long_indices(Y: T.Buffer((5, 6), "int64"), m: T.int64, n: T.int64):
    for i in T.thread_binding(T.int64(6), "blockIdx.x"):
        Y[0, i] = (i * m + n) // (n + 1)
        Y[1, i] = (i * m * n - 7) % (m + 2)
        Y[2, i] = T.Select(i * m < n, T.min(m * m, n), T.max(i - m, -n))
        Y[3, i] = T.Cast("int64", T.Cast("float32", i * n))
        Y[4, i] = 0
        for k in range(m * n, m * n + i):
            Y[4, i] += k // 3


@gpu
@on_both
def test_integers_of_64_bits_are_never_truncated(kind):
    sizes = [(3, 5), (0, 0), (-3, 5), (4, -9), (18000, 18000), (46341, 1), (46341, 46341)]
    sizes += [(1, 2**29), (2**31 - 1, 1), (2**31, 2), (1, 2**32 + 1), (2**30 + 3, -(2**29))]
    blank = np.zeros((5, 6), "int64")
    assert_runs_as_interpreted(kind, long_indices, *([blank, m, n] for m, n in sizes))


@gpu
@pytest.mark.parametrize(
    ("kind", "dtype", "room"),
    [("vulkan", "int8", 16384), ("vulkan", "float16", 256), ("opengl", "bool", 128)],
)
def test_threads_store_parts_of_one_word(kind, dtype, room):
    func = script(f"""
        def main(X: T.Buffer((9, 67), "{dtype}"), Y: T.Buffer((9, 67), "{dtype}")):
            for i in T.thread_binding(9, "blockIdx.x"):
                S = T.decl_buffer((67,), "{dtype}", scope="shared")
                for j in T.thread_binding(67, "threadIdx.x"):
                    S[j] = X[i, j]
                for j in T.thread_binding(67, "threadIdx.x"):
                    if j != 5:
                        Y[i, j] = S[66 - j]
    """)
    target = f"{kind} -max_shared_memory_per_block={room}"
    assert ("array<atomic<u32>, " in source_of(func, target)) == (room < 4 * 67)
    arrays = (np.random.default_rng(0).integers(-1, 2, (2, 9, 67)) * 77).astype(dtype)
    assert_runs_as_interpreted(target, func, list(arrays))


@gpu
@pytest.mark.parametrize(
    ("dtype", "lanes", "start", "cell"),
    [
        ("float32", 4, 0, "vec4<f32>"), ("float32", 4, 2, "f32"), ("int64", 2, 0, "vec4<u32>"),
        ("int8", 4, 4, "u32"), ("int8", 4, 1, "atomic<u32>"), ("float16", 8, 0, "vec4<u32>"),
    ],
)  # fmt: skip
def test_aligned_vectors_are_moved_whole(dtype, lanes, start, cell):
    func = script(f"""
        def main(X: T.Buffer((80,), "{dtype}"), Y: T.Buffer((80,), "{dtype}")):
            for i in T.thread_binding(8, "threadIdx.x"):
                for j in T.vectorized({lanes}):
                    Y[{start} + i * {lanes} + j] = X[i * {lanes} + j] - X[j + 16]
    """)
    assert f"Y__main_kernel: array<{cell}>" in source_of(func)
    arrays = np.random.default_rng(0).integers(-50, 50, (2, 80)).astype(dtype)
    assert_runs_as_interpreted("vulkan", func, list(arrays))


@T.prim_func
def uneven_loops(X: T.Buffer((32,), "int32"), Y: T.Buffer((2, 16), "int32")):
    for i in T.thread_binding(16, "threadIdx.x"):
        last = T.decl_buffer((1,), "int32", scope="local")
        at = T.decl_buffer((1,), "int32", scope="local")
        at[0] = 0
        while X[at[0]] < i * i:
            at[0] += 1
        Y[0, i] = X[at[0]]
        for k in range(i + 1):
            last[0] = X[k] + 1
        Y[1, i] = last[0]


@gpu
@on_both
def test_threads_that_leave_a_loop_early_keep_their_values(kind):
    arrays = [np.arange(32, dtype="int32") * 9 + 1, np.zeros((2, 16), "int32")]
    assert_runs_as_interpreted(kind, uneven_loops, arrays)


@T.prim_func
def doubling(X: T.Buffer((2, 3), "int32")):
    for i in T.thread_binding(2, "threadIdx.y"):
        for j in T.thread_binding(3, "threadIdx.x"):
            while X[i, j] < 100:
                X[i, j] *= 2


@gpu
@on_both
def test_a_loop_ends_in_a_block_that_fills_no_whole_vector(kind):
    assert_runs_as_interpreted(kind, doubling, [np.arange(1, 7, dtype="int32").reshape(2, 3)])


@T.prim_func
def long_sum(Y: T.Buffer((1,), "int32"), m: T.int32, n: T.int32):
    for _ in T.thread_binding(1, "threadIdx.x"):
        for i, j in T.grid(m, n):
            Y[0] = Y[0] * 3 + i - j


@gpu
@on_both
def test_loops_that_llvmpipe_cuts_short_are_an_error(kind):
    def assert_right(m, n):
        total = 0
        for term in np.subtract.outer(range(m), range(n)).ravel().tolist():
            total = (total * 3 + term) % 2**32
        assert run_on(kind, long_sum, np.zeros(1, "int32"), m, n)[0].view("uint32") == total

    for m, n in [(1, 65534), (1, 65536), (300, 300)]:
        try:
            assert_right(m, n)
        except tm.TVMError as error:
            assert "cut the loops of the kernel 'long_sum_kernel' short" in str(error)
            assert "llvmpipe" in require(kind).device_name
    assert_right(1, 65500)


@gpu
@pytest.mark.parametrize("target", ["metal", "vulkan -thread_warp_size=4"])
def test_shuffles_are_right_whatever_the_size_of_a_subgroup(target):
    kernel, sizes = KERNELS["softmax"], {"m": 5, "n": 70}
    func = kernel.scheduled(tm.target.Target(target), sizes)
    assert "tm_shuffle" in tm.build(func, target).code.device.kernels[0].parts[-1]
    require("vulkan")
    with played_by(target.split()[0], driver := WebGpu("vulkan", 0)):
        kernel.check(partial(run_on, target, func), sizes)
    if "llvmpipe" in driver.properties.device_name:  # its subgroups have 4, 8 or 16 threads
        assert webgpu_programs._wrong_masks(driver._device, (64, 1, 1)) & 0b10011 == 0b10000


@gpu
def test_rounding_a_quotient_survives_a_rough_division():
    exact = arithmetic.ArithmeticWriter._on_floats

    def by_reciprocal(writer, kind, a, b):
        if kind is not tir.Div:
            return exact(writer, kind, a, b)
        one = arithmetic.constant(tm.DataType("float32"), 1)
        inverse = arithmetic.applied("tm_opaque", exact(writer, kind, one, b))
        return exact(writer, tir.Mul, a, inverse)

    whole, divisor = (each.ravel().astype("float32") for each in np.mgrid[-20:20, 1:120])
    run, inputs = partial(run_on, "vulkan"), [whole * divisor, divisor]
    with mock.patch.object(arithmetic.ArithmeticWriter, "_on_floats", by_reciprocal):
        assert_agrees(run, [tir.FloorDiv, lambda a, b: (a / b).astype("int32")], inputs)
        with pytest.raises(AssertionError):
            assert_agrees(run, [tir.Div], inputs)


@gpu
@on_both
def test_any_name_stays_a_name(kind):
    names = ["tm_zero", "tm_block", "vec4f", "u32", "__x", "_", "1", "a */ b", "é", "gl_Position"]
    names += ["launch", "main", *sorted(WGSL.reserved_words)[::4], "select", "min", "loop", "array"]
    buffers = [tir.decl_buffer([3], "int32", name=name) for name in names[:12:2]]

    def body(at):
        variables = [tir.Var(name, "int32") for name in names]
        stmt = tir.BufferStore(buffers[0], op.min(op.select(at > 0, variables[-1], 7), 999), [at])
        values = [sum(buffer[at] for buffer in buffers), *(var * var % 89 for var in variables)]
        for var, value in reversed(list(zip(variables, values))):
            stmt = tir.LetStmt(var, value, stmt)
        return [stmt]

    arrays = list(np.arange(18, dtype="int32").reshape(6, 3))
    assert_runs_as_interpreted(kind, in_threads(buffers, 3, body), arrays)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('T.Cast("float32", T.sqrt(T.Cast("float64", X[i])))', "float64"),
        ('T.call_extern("float32", "cbrtf", X[i])', "cannot emit tir.call_extern"),
    ],
)
def test_what_wgsl_lacks_is_refused_at_its_place(value, message):
    func = script(f"""
        def main(X: T.Buffer((4,), "float32")):
            for i in T.thread_binding(4, "threadIdx.x"):
                X[i] = {value}
    """)
    with pytest.raises(tm.TVMError, match=message) as caught:
        source_of(func)
    assert value in str(caught.value)
