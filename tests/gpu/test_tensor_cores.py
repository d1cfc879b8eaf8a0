"""Tensor cores: by hand and by default, compiled by NVRTC and run under emulation."""

import re

import numpy as np
import pytest
from support import emulation
from support.loop_ir import script
from support.product_kernels import MATRICES, Case
from tensormill.tir.tensor_intrin import cuda as wmma

import tensormill as tm
from tensormill import te, tir, topi
from tensormill.base.dtype import DataType
from tensormill.dlight.gpu import Matmul
from tensormill.ir import assert_structural_equal
from tensormill.runtime.gpu import cuda_compiler

TARGET = "cuda -arch=sm_80"
gpu = pytest.mark.gpu


def source_of(func, target=TARGET):
    return tm.build(func, target).imports[0].get_source()


def product(dtype, sums, trans_b, sizes=(64, 32, 48)):
    m, n, k = sizes
    a, b = te.placeholder((m, k), dtype), te.placeholder((n, k) if trans_b else (k, n), dtype)
    r = te.reduce_axis((0, k))

    def element(i, j):
        return te.sum(a[i, r].astype(sums) * (b[j, r] if trans_b else b[r, j]).astype(sums), r)

    return te.create_prim_func([a, b, te.compute((m, n), element, name="C")])


def by_hand(dtype="float16", sums="float32", trans_b=False, lanes=32, **names):
    """In the order in which TVM's users write it: threads are bound before tiles are tensorized."""
    names = wmma.get_wmma_intrin_group("shared.dyn", "global", dtype, sums, trans_b) | names
    sch = tir.Schedule(product(dtype, sums, trans_b))
    block = sch.get_block("C")
    i, j, k = sch.get_loops(block)
    group, warp, i = sch.split(i, [None, 2, 16])
    (columns, j), (slices, k) = sch.split(j, [None, 16]), sch.split(k, [None, 16])
    sch.reorder(group, warp, slices, columns, i, j, k)
    sch.bind(group, "blockIdx.x")
    sch.bind(warp, "threadIdx.y")
    copies = {}
    for operand, side in enumerate("ab"):
        sch.compute_at(fetch := sch.cache_read(block, operand, "shared.dyn"), slices)
        _, y, x = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 2, lanes])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        copies[f"load_{side}"] = sch.cache_read(block, operand, f"wmma.matrix_{side}")
        sch.compute_at(copies[f"load_{side}"], columns)
    copies["store"] = sch.cache_write(block, 0, "wmma.accumulator")
    sch.reverse_compute_at(copies["store"], warp)
    *_, rows, wide = sch.get_loops(copies["store"])
    sch.reorder(sch.split(wide, [None, 16])[0], rows)
    copies["init"] = sch.decompose_reduction(block, slices)
    for role, copy in copies.items():
        if names[role]:
            sch.tensorize(sch.get_loops(copy)[-2], names[role])
    sch.tensorize(i, names["compute"])
    return sch.func


@gpu
@pytest.mark.parametrize(
    ("dtype", "sums", "trans_b"),
    [("float16", "float16", False), ("bfloat16", "float32", True), ("int8", "int32", True)],
)
def test_a_product_that_is_tensorized_by_hand(dtype, sums, trans_b):
    func, rng = by_hand(dtype, sums, trans_b), np.random.default_rng(0)
    a, b = (rng.integers(-5, 6, shape) for shape in ((64, 48), (48, 32)))
    operands = [x.astype(DataType(dtype).numpy, order="C") for x in (a, b.T if trans_b else b)]
    result = emulation.run(TARGET, func, *operands, np.zeros((64, 32), sums))[-1]
    np.testing.assert_array_equal(result, a @ b)


@gpu
def test_nvrtc_takes_each_kind_of_fragment():
    kinds = {
        "brain": by_hand("bfloat16"),
        "bytes": by_hand("int8", "int32"),
        "own": script(WRITTEN),
    }
    ptx = cuda_compiler.compile(source_of(tm.IRModule(kinds)), "compute_80").image.decode()
    for instruction in ("m16n16k16.f32.bf16", "m16n16k16.s32.s8", "row.col.m32n8k16.f32"):
        assert re.search(rf"wmma\.mma\.sync\S*{instruction}", ptx)


def test_a_tensorized_function_prints_as_script_that_parses():
    func = by_hand(load_a=wmma.WMMA_LOAD_16x16x16_F16_A_DYN_INTRIN)
    assert "T.tvm_mma_sync(" in func.script()
    assert_structural_equal(tm.script.from_source(func.script()), func)


WRITTEN = """
    def main(
        A: T.Buffer((32, 16), "float16"), B: T.Buffer((8, 16), "float16"),
        C: T.Buffer((32, 8), "float32"), D: T.Buffer((8, 32), "float32"),
    ):
        for lane in T.thread_binding(32, "threadIdx.x"):
            with T.block():
                a = T.alloc_buffer((32, 16), "float16", scope="wmma.matrix_a")
                b = T.alloc_buffer((8, 16), "float16", scope="wmma.matrix_b")
                sums = T.alloc_buffer((512,), "float32", scope="wmma.accumulator")
                T.tvm_load_matrix_sync(a.data, 32, 8, 16, 0, A.access_ptr("r"), 16, "row_major")
                T.tvm_load_matrix_sync(b.data, 32, 8, 16, 0, B.access_ptr("r"), 16, "col_major")
                T.tvm_load_matrix_sync(sums.data, 32, 8, 16, 0, C.access_ptr("r"), 8, "row_major")
                T.tvm_mma_sync(sums.data, 1, a.data, 0, b.data, 0, sums.data, 0, dtype="handle")
                T.tvm_store_matrix_sync(sums.data, 32, 8, 16, 1, T.address_of(D), 32, "col_major")
"""


@gpu
def test_the_operations_can_be_written_out():
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-5, 6, shape) for shape in ((32, 16), (8, 16), (32, 8)))
    arguments = (
        a.astype("float16"),
        b.astype("float16"),
        np.float32(c),
        np.zeros((8, 32), "float32"),
    )
    result = emulation.run(TARGET, script(WRITTEN), *arguments)[-1]
    np.testing.assert_array_equal(result, (a @ b.T + c).T)


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (lambda: by_hand(lanes=16), TARGET, "whole warps"),
        (lambda: by_hand(store=None), TARGET, "tensorize every block"),
        (lambda: by_hand(load_b=None), TARGET, "no tensor-core operation loads"),
        (
            lambda: by_hand(load_b=wmma.WMMA_LOAD_16x16x16_F16_B_TRANS_DYN_INTRIN),
            TARGET,
            "loaded as",
        ),
        (lambda: by_hand("bfloat16"), "cuda -arch=sm_75", "sm_80"),
        (lambda: script(WRITTEN), "opencl", 'only "cuda"'),
        (lambda: script(WRITTEN.replace("32, 8, 16", "8, 8, 16")), TARGET, r"\(m, n, k\)"),
        (lambda: script(WRITTEN.replace("16, 1, T", "16, lane % 2, T")), TARGET, "together"),
        (
            lambda: script(
                WRITTEN.replace("(32, 16), ", "(33, 16), ", 1).replace(
                    'A.access_ptr("r")', 'A.access_ptr("r", offset=4)'
                )
            ),
            TARGET,
            "32 bytes",
        ),
    ],
)
def test_what_tensor_cores_cannot_do_is_refused(make, target, message):
    with pytest.raises(tm.TVMError, match=message):
        tm.build(make(), target)


def layer(turn_a=False, turn_b=False):
    def compute(a, b, bias):
        return topi.nn.relu(topi.matrix_product(a, b, turn_a, turn_b) + bias)

    def expected(a, b, bias):
        sums = (a.T if turn_a else a).astype(float) @ (b.T if turn_b else b)
        return np.maximum(sums.astype("float16") + bias, 0)

    shapes = "km" if turn_a else "mk", "nk" if turn_b else "kn", "n"
    return Case(Matmul(), [(tuple(shape), "float16") for shape in shapes], compute, expected)


BATCHED = Case(
    Matmul(),
    [((3, "m", "k"), "float16"), ((3, "k", "n"), "float16")],
    lambda a, b: topi.transpose(topi.matrix_product(a, b), (0, 2, 1)),
    lambda a, b: (a.astype(float) @ b).astype("float16").swapaxes(1, 2),
)


def _second_factor_first(a, b):
    r = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(b[r, j] * a[i, r], r))


# Its sums are float16 too, but have too few terms to be far off.
SWAPPED = Case(Matmul(), [("mk", "float16"), ("kn", "float16")], _second_factor_first, np.matmul)


@gpu
@pytest.mark.parametrize(
    ("case", "sizes", "open_letters"),
    [
        (layer(), (150, 70, 45), ""),
        (layer(turn_a=True, turn_b=True), (20, 35, 19), "mnk"),
        (layer(), (16, 16, 2048), ""),  # its depth is cut into parts
        (BATCHED, (24, 17, 40), ""),
        (SWAPPED, (17, 20, 9), "m"),
        (MATRICES["groups"], (5, 7, 0), "m"),
    ],
)
def test_the_default_rule_uses_them_for_float16(case, sizes, open_letters):
    sizes = dict(zip("mnk", sizes))
    func = case.scheduled(TARGET, sizes, open_letters)
    assert "T.tvm_mma_sync(" in func.script()
    case.check(lambda *arrays: emulation.run(TARGET, func, *arrays)[-1], sizes)


def test_a_float32_product_keeps_its_precision():
    assert "wmma" not in MATRICES["plain"].scheduled(TARGET, dict.fromkeys("mnk", 64)).script()


@gpu
def test_a_large_product_has_wide_tiles_wide_fetches_and_no_spills():
    func = layer().scheduled(TARGET, dict.fromkeys("mnk", 4096))
    source = source_of(func)
    assert "wmma::accumulator, 16, 16, 16, float> " in source
    ptx = cuda_compiler.compile(source, "compute_80").image.decode()
    assert ptx.count("wmma.mma.sync") >= 16
    assert "ld.global.nc.v4" in ptx
    assert "ld.global.nc.u16" not in ptx
    for arch in ("sm_80", "sm_90"):
        assert cuda_compiler.compile(source, arch).stack_bytes == 0
