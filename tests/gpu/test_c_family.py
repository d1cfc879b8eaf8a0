"""Kernels in OpenCL C (run), CUDA and Metal (emulated) and HIP (compiled) agree with TensorIR."""

import functools
import re

import numpy as np
import pytest
from support import emulation, thread_kernels
from support.loop_ir import script
from support.thread_kernels import applying, in_threads, math_functions, operations, pairs

import tensormill as tm
from tensormill import tir
from tensormill.runtime.gpu import cuda_compiler
from tensormill.tir import op

KINDS = ["opencl", "cuda", "metal"]
gpu = pytest.mark.gpu


def run(kind, func, *args):
    return emulation.run(f"{kind} -max_function_args=30", func, *args)


def assert_agrees(kind, *args, **options):
    thread_kernels.assert_agrees(functools.partial(run, kind), *args, **options)


def source_of(func, kind):
    return tm.build(func, kind).imports[0].get_source()


@gpu
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *(("cuda", dtype) for dtype in ("bool", "int8", "uint16", "int32", "uint64", "float16")),
        *(("cuda", dtype) for dtype in ("float32", "float64")),
        *(("opencl", dtype) for dtype in ("bool", "int16", "int64", "float32")),
        *(("metal", dtype) for dtype in ("uint8", "float32")),
    ],
)
def test_every_operation_agrees_with_the_interpreter(kind, dtype):
    assert_agrees(kind, operations(dtype, has_float64=kind != "metal"), pairs(dtype))


@gpu
@pytest.mark.parametrize(("kind", "dtype"), [*((k, "float32") for k in KINDS), ("cuda", "float64")])
def test_every_math_function_agrees_with_the_interpreter(kind, dtype):
    rtol = 1e-6 if dtype == "float32" else 1e-14
    assert_agrees(kind, math_functions(dtype), pairs(dtype), rtol=rtol)


@gpu
@pytest.mark.parametrize("kind", KINDS)
def test_narrow_floats_convert_exactly_and_round_to_nearest(kind):
    halves = np.arange(0, 1 << 16, 7).astype("uint16").view("float16")
    with np.errstate(all="ignore"):
        ties = halves.astype("float32") / 2 + np.nextafter(halves, np.float16(np.inf)) / np.float32(
            2
        )
    formulas = [lambda h, tie: h.astype("float32"), lambda h, tie: h * h]
    for narrow in ("float16", "bfloat16", "float8_e4m3fn"):
        for scale in (1, 1 + 2.0**-23, 1 - 2.0**-23):
            formulas.append(lambda h, tie, to=narrow, by=scale: (tie * by).astype(to))
    assert_agrees(kind, formulas, [halves, ties])


@gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_product_is_rounded_before_it_is_added(kind):
    x = np.float32([1 + 2.0**-12])
    assert_agrees(kind, [lambda a, b: a * a - b], [x, x * x])


@gpu
@pytest.mark.parametrize(
    ("kind", "dtype", "lanes"),
    [("opencl", "float32", 8), ("cuda", "float16", 8), ("cuda", "int8", 16), ("metal", "int32", 4)],
)
def test_vectors_are_right_at_any_offset(kind, dtype, lanes):
    """The rows of the results start at multiples of 1, 2 and 4 elements."""
    formulas = [lambda a, b: a, lambda a, b: a * b + a, tir.Max, lambda a, b: op.const(3, dtype)]
    formulas += [lambda a, b: b - 1, lambda a, b: a < b, lambda a, b: a.astype("int16")]
    inputs = np.random.default_rng(0).integers(-99, 99, (2, 51)).astype(dtype)
    assert_agrees(kind, formulas, list(inputs), lanes)


@gpu
@pytest.mark.parametrize("kind", ["opencl", "cuda"])
def test_random_copies_are_never_wider_than_they_are_aligned(kind):
    rng, source = np.random.default_rng(0), np.arange(400, dtype="int16")
    a, b = tir.decl_buffer([400], "int16"), tir.decl_buffer([24, 100], "int16")
    rows = [[int(n) for n in rng.choice([1, 2, 4, 6, 8, 12, 16], 3)] for _ in range(24)]

    def start(thread, step, first, period):
        return thread * step % (8 * period) + first

    def stores(thread):
        for row, numbers in enumerate(rows):
            lanes = (tir.Ramp(at, op.const(1), 8) for at in (start(thread, *numbers), thread * 12))
            yield tir.BufferStore(b, a[next(lanes)], (row, next(lanes)))

    copied = run(kind, in_threads([a, b], 8, stores), source, np.zeros((24, 100), "int16"))[1]
    for row, numbers in zip(copied, rows):
        for thread in range(8):
            assert row[thread * 12 :][:8].tolist() == source[start(thread, *numbers) :][:8].tolist()


def test_an_aligned_copy_is_one_wide_access():
    func, _ = applying([lambda a: a], [np.zeros(512, "float16")], lanes=8)
    vector = r"tm_vector<unsigned short, 8>\*\)"
    assert re.search(rf"\*\({vector}.* = \*\(const {vector}", source_of(func, "cuda"))
    func, _ = applying([lambda a: a * a + 1], [np.zeros(512, "float32")], lanes=4)
    assert "(float4)(1.0f)" in source_of(func, "opencl")


@gpu
@pytest.mark.parametrize("arch", ["sm_80", "gfx90a"])
def test_the_vendors_compilers_take_every_operation(arch):
    cases = [(operations(dtype), dtype, 1) for dtype in ("uint64", "float16")]
    cases += [(math_functions("float32"), "float32", 1), ([tir.Add], "float16", 8)]
    functions = {
        f"case{number}": applying(formulas, pairs(dtype), lanes)[0]
        for number, (formulas, dtype, lanes) in enumerate(cases)
    }
    source = source_of(
        tm.IRModule(functions | {"names": named()}), "rocm" if "gfx" in arch else "cuda"
    )
    assert "#include" not in source
    assert cuda_compiler.compile(source, arch).image.startswith(b"\x7fELF")


NAMES = """
kernel local global constant device thread threadgroup half float4 uint3 uchar threadIdx blockIdx
sinf sin barrier get_local_id M_PI NAN FLT_MAX INFINITY tm_vector __shared__ new metal cl_khr_fp64
"""


def named():
    buffers = [tir.decl_buffer([4], "float32", name=n) for n in [*NAMES.split(), '*/ "\n#error']]
    first, *others = buffers

    def stores(at):
        return [tir.BufferStore(first, first[at] + op.sin(b[at]), (at,)) for b in others]

    return in_threads(buffers, 4, stores)


@gpu
@pytest.mark.parametrize("kind", KINDS)
def test_any_name_is_safe(kind):
    func = named()
    first, *_ = run(kind, func, *np.ones((len(func.params), 4), "float32"))
    np.testing.assert_allclose(first, 1 + (len(func.params) - 1) * np.sin(1), rtol=1e-5)


@gpu
@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("opencl", "void bump(__global int* at, int by) { *at += by; }"),
        ("cuda", "__device__ void bump(int* at, int by) { *at += by; }"),
    ],
)
def test_a_kernel_calls_the_code_that_it_imports(kind, function):
    func = script(f"""
        def main(A: T.Buffer((4,), "int32"), step: T.int32):
            for i in T.thread_binding(4, "threadIdx.x"):
                with T.attr(i, "pragma_import_c", "{function}"):
                    T.call_extern("int32", "bump", T.address_of(A[i]), step * i)
    """)
    assert run(kind, func, np.ones(4, "int32"), 3)[0].tolist() == [1, 4, 7, 10]


def test_what_a_language_lacks_is_refused_at_its_place():
    func = script("""
        def main(A: T.Buffer((4,), "float32")):
            for i in T.thread_binding(4, "threadIdx.x"):
                A[i] = T.call_llvm_pure_intrin("float32", "llvm.fabs", A[i])
    """)
    with pytest.raises(tm.TVMError, match=r"(?s)llvm.*A\[i\] = T.call_llvm_pure_intrin"):
        tm.build(func, "cuda")
    with pytest.raises(tm.TVMError, match="float64"):
        tm.build(applying([lambda a: a + 1], [np.zeros(4)])[0], "metal")


FAULTY = """\
struct alignas(8) Pair {{ float a, b; }};
extern "C" __global__ void faulty(float* x) {{
  __shared__ float tile[8];
  {}
}}"""


@gpu
@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("*(Pair*)(x + 1) = *(Pair*)(x + 4);", "misaligned"),
        ("tile[threadIdx.x] = 0;", "outside its array"),
        ("if (threadIdx.x < 40) __syncthreads();", "only some threads reach a barrier"),
        ("x[0] = (int)threadIdx.x * 0x7fffffff;", "overflows"),
    ],
)
def test_the_emulation_fails_where_a_gpu_would(line, fault):
    kernel = emulation.compile_source("cuda", FAULTY.format(line))["faulty"]
    with pytest.raises(emulation.KernelFault, match=fault):
        kernel.call((1, 1, 1), (64, 1, 1), [np.zeros(8, "float32")])
