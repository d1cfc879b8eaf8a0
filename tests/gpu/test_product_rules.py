"""The GPU rules for products: Matmul, GEMV and LowBatchGEMV."""

import itertools
import random

import numpy as np
import pytest
from support.gpus import RUNNING, require, run_on, under_oclgrind
from support.product_kernels import LOW_BATCH, MATRICES, VECTORS

import tensormill as tm
from tensormill import te, tir, topi
from tensormill.dlight import gpu
from tensormill.dlight.gpu.matmul_tiles import ROW_PADDING, Shape, choose_tiles
from tensormill.ir import walk
from tensormill.target import Target

DRAWN_MATRICES = ["turned", "attention", "bytes", "nibbles", "groups", "channels_first"]
DRAWN_VECTORS = ["by_columns", "by_rows", "half", "bytes", "batched"]


def check(case, kind, sizes, open_letters=""):
    func = case.scheduled(kind, sizes, open_letters)
    case.check(lambda *arrays: run_on(kind, func, *arrays)[-1], sizes)
    return func


def check_drawn(case, kind, seed, may_be_open, **choices):
    r = random.Random(seed)
    sizes = {letter: r.choice(each) for letter, each in choices.items()}
    check(case, kind, sizes, [letter for letter in may_be_open if r.random() < 0.4])


def by_turns(names):
    """A driver takes a second to compile a kernel, so each case runs on one of them."""
    return list(zip(names, itertools.cycle(RUNNING)))


def launches(func):
    tags = (loop.thread_binding for loop in walk(func.body, tir.For))
    return sum(tag is not None and tag.thread_tag == "blockIdx.x" for tag in tags)


@pytest.mark.gpu
@pytest.mark.parametrize("name, kind", by_turns(DRAWN_MATRICES))
def test_matmul_matches_numpy(name, kind):
    sizes = {"m": [9, 17, 35], "n": [5, 19, 36], "k": [3, 20, 27]}
    check_drawn(MATRICES[name], kind, name + kind, "mk", **sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("name, kind", by_turns(DRAWN_VECTORS))
def test_gemv_matches_numpy(name, kind):
    sizes = {"m": [1, 1, 2, 3], "n": [5, 36, 67, 132], "k": [5, 27, 100, 520]}
    check_drawn(VECTORS[name], kind, name + kind, "nk", **sizes)


@pytest.mark.gpu
def test_gemv_on_a_wide_matrix_where_a_thread_takes_several_columns():
    check(VECTORS["nibbles"], "vulkan", {"m": 1, "n": 4099})


@pytest.mark.gpu
def test_a_deep_product_is_cut_into_parts_that_a_second_launch_adds_up():
    assert launches(check(MATRICES["plain"], "vulkan", {"m": 20, "n": 36, "k": 2048})) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("case", [MATRICES["plain"], LOW_BATCH], ids=["Matmul", "LowBatchGEMV"])
def test_one_kernel_serves_every_size_empty_ones_included(case):
    device = require("vulkan")
    kernel = tm.build(case.scheduled("vulkan", {}, "mnk"), target="vulkan")

    def run(*arrays):
        kernel(*(tensors := [tm.runtime.tensor(array, device) for array in arrays]))
        return tensors[-1].numpy()

    for m, n, k in [(1, 1, 1), (5, 70, 33), (130, 3, 17), (4, 9, 0), (0, 5, 3), (3, 0, 5)]:
        case.check(run, {"m": m, "n": n, "k": k})


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 9])
def test_float16_is_summed_in_float32(rows):
    a, b = te.placeholder((rows, 4100), "float16"), te.placeholder((4100, 3), "float16")
    func = te.create_prim_func([a, b, topi.matrix_product(a, b)])
    func = tm.dlight.schedule_by_rules(func, [gpu.GEMV(), gpu.Matmul()], Target("vulkan"))
    ones = [np.ones(shape, "float16") for shape in ((rows, 4100), (4100, 3), (rows, 3))]
    assert (run_on("vulkan", func, *ones)[-1] == 4100).all()  # float16 would stop at 2048


@pytest.mark.gpu
def test_what_is_not_finite_stays_in_its_own_row_and_column():
    func = MATRICES["gram"].scheduled("opencl", {"m": 11, "k": 5})
    x = np.ones((11, 5), "float32")
    x[10, 4] = np.inf
    expected = np.full((11, 11), 5, "float32")
    expected[10] = expected[:, 10] = np.inf
    np.testing.assert_array_equal(run_on("opencl", func, x, np.zeros_like(expected))[-1], expected)


@pytest.mark.gpu
def test_oclgrind_finds_no_race_and_no_bad_access(tmp_path):
    script = """
from support.gpus import run_on
from support.product_kernels import LOW_BATCH, MATRICES, VECTORS
for case, m, n, k, open_letters in [
    (MATRICES["turned"], 9, 5, 19, "n"), (MATRICES["channels_last"], 3, 2, 0, ""),
    (VECTORS["by_rows"], 3, 5, 44, ""), (VECTORS["by_columns"], 1, 36, 19, ""),
    (LOW_BATCH, 5, 3, 9, "mk"),
]:
    sizes = {"m": m, "n": n, "k": k}
    func = case.scheduled("opencl", sizes, open_letters)
    case.check(lambda *arrays: run_on("opencl", func, *arrays)[-1], sizes)
"""
    assert under_oclgrind(script, tmp_path) == ""


@pytest.mark.parametrize("threads, shared", [(1024, 49152), (256, 16384), (48, 2000), (8, 512)])
def test_tiles_keep_within_the_limits_of_the_target(threads, shared):
    target = Target(f"opencl -max_num_threads={threads} -max_shared_memory_per_block={shared}")
    r = random.Random(threads)
    for _ in range(10):
        shape = Shape(*(r.choice([2, 3, 49, 64, 1000, 4608]) for _ in range(4)))
        itemsize = r.choice([4, 8])
        tiles = choose_tiles(shape, itemsize, target.gpu, is_known=True)
        assert tiles.threads <= threads
        assert (tiles.rows + tiles.columns + 2 * ROW_PADDING) * tiles.depth * itemsize <= shared
        assert shape.depth % tiles.parts == 0


def test_each_rule_leaves_what_is_not_its_own():
    def takers(compute, *shapes, target="cuda"):
        inputs = [te.placeholder(shape) for shape in shapes]
        func = te.create_prim_func([*inputs, compute(*inputs)])
        rules = gpu.GEMV(), gpu.LowBatchGEMV(), gpu.Matmul()
        return [type(rule).__name__ for rule in rules if rule.apply(func, Target(target), False)]

    assert takers(topi.matmul, (1, 64), (64, 64)) == ["GEMV"]
    assert takers(topi.matmul, (64, 64), (64, 1)) == ["GEMV"]
    assert takers(topi.matmul, (64, 64), (64, 64)) == ["Matmul"]
    assert takers(topi.matmul, (te.var("n"), 64), (64, 64)) == ["LowBatchGEMV", "Matmul"]
    assert takers(topi.matmul, (64, 64), (64, 64), target="llvm") == []
    assert takers(lambda x: topi.sum(x * x, axis=1), (64, 64)) == []


def test_a_convolution_of_open_height_and_width_is_tiled():
    assert launches(MATRICES["channels_last"].scheduled("cuda", {}, "mn")) == 1


def test_a_depth_that_is_clamped_or_divided_by_a_size_makes_no_rule_give_up():
    n = te.var("n", "int64")
    for depth, is_taken in [(tir.min(n, 64), True), (6 // tir.max(n, 1) + 2, False)]:
        a, b = te.placeholder((1, 64)), te.placeholder((64, n))
        k = te.reduce_axis((0, depth))
        c = te.compute((1, n), lambda i, j, a=a, b=b, k=k: te.sum(a[i, k] * b[k, j], k))
        found = gpu.GEMV().apply(te.create_prim_func([a, b, c]), Target("cuda"), False)
        assert (found is not None) == is_taken


def test_a_bucket_must_be_a_small_number():
    with pytest.raises(tm.TVMError, match="bucket must be from 2 to 16, not 0"):
        gpu.LowBatchGEMV(0)
