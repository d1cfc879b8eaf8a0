"""Fallback, Reduction, GeneralReduction and Transpose: what they bind, and what that computes."""

import random

import numpy as np
import pytest
from support import gpus
from support.general_kernels import KERNELS
from support.written_kernels import WRITTEN, check_written

import tensormill as tm
from fuzz.schedules.kernels import random_kernel
from tensormill import dlight, te, tir, topi
from tensormill.ir import assert_structural_equal, walk
from tensormill.target import Target
from tensormill.topi.sampling import fresh_key


def by_default(func, kind):
    with Target(kind):
        return tir.transform.DefaultGPUSchedule()(tm.IRModule({"main": func}))["main"]


def by_all_rules(func, kind):
    return dlight.schedule_by_rules(func, dlight.gpu.GPU_RULES, Target(kind))


def runner(kind, func):
    device, built = gpus.require(kind), tm.build(func, target=kind)

    def run(*arrays):
        tensors = [tm.runtime.tensor(array, device) for array in arrays]
        built(*tensors)
        return [tensor.numpy() for tensor in tensors]

    return run


def launches(func):
    """For each launch, the extent of each thread axis, or None where it is open."""
    short = {"blockIdx.x": "bx", "threadIdx.x": "tx", "threadIdx.y": "ty"}

    def bound(root):
        loops = (loop for loop in walk(root, tir.For) if loop.thread_binding is not None)
        return [(short[loop.thread_binding.thread_tag], loop) for loop in loops]

    tops = (loop for tag, loop in bound(func) if tag == "bx")
    return [{tag: tir.op.const_int(loop.extent) for tag, loop in bound(top)} for top in tops]


@pytest.mark.parametrize(
    ("name", "m", "n", "expected"),
    [
        ("softmax", 50, 1000, [{"bx": 100, "tx": 256}]),
        ("softmax", 500, 7, [{"bx": 4, "tx": 256}]),
        ("layer norm", 128, 384, [{"bx": 128, "tx": 128}]),
        ("RMS norm", 1, 4096, [{"bx": 1, "tx": 256}]),
        ("column sums", 1000, 100, [{"bx": 4, "tx": 32, "ty": 8}]),
        ("column sums", 100, 25600, [{"bx": 100, "tx": 256}]),
        ("total", 1000, 1000, [{"bx": 64, "tx": 256}, {"bx": 1, "tx": 64}]),
        ("pool", 64, 64, [{"bx": 8, "tx": 256}]),
        ("transpose", 64, 100, [{"bx": 8, "tx": 32, "ty": 8}]),
        ("extremes", 300, 9, [{"bx": 2, "tx": 256}]),
        ("sort", 300, 99, [{"bx": 2, "tx": 256}]),
        ("scalar", 1, 1, [{"bx": 1, "tx": 1}]),
    ],
)
def test_the_threads_suit_the_shape(name, m, n, expected):
    assert launches(KERNELS[name].scheduled("cuda", {"m": m, "n": n})) == expected


@pytest.mark.parametrize(
    ("name", "threads"),
    [
        ("in place", [256]),
        ("running sum down", [256]),
        ("declared permutation", [256]),
        ("scratch in each row", [16]),
        ("small scratch for all rows", [256]),
        ("local between stages", [1, 256]),
        ("parallel inside two halves", [256]),
        ("histogram", [1]),
        ("scatter rows", [256]),
        ("scatter shifted", [1]),
        ("overwritten binding", [1]),
        ("one scratch for all rows", [256]),
    ],
)
def test_only_independent_iterations_get_threads(name, threads):
    assert [each["tx"] for each in launches(by_default(WRITTEN[name], "cuda"))] == threads


@pytest.mark.parametrize("name", ["softmax", "column sums", "transposed operands", "cumsum"])
@pytest.mark.parametrize("threads", [1, 48])
def test_a_small_device_is_not_asked_for_more_than_it_has(name, threads):
    target = f"opencl -max_num_threads={threads} -max_shared_memory_per_block=1024"
    func = KERNELS[name].scheduled(target, {"m": 100, "n": 1000})
    assert all(each["tx"] * each.get("ty", 1) <= threads for each in launches(func))
    with Target(target):
        tm.build(func, target=target)  # which checks the shared memory


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("open_letters", ["", "n"])
def test_a_block_shares_only_the_totals_of_its_own_columns(open_letters):
    func = KERNELS["middle maxima"].scheduled("vulkan", {"m": 99, "n": 5001}, open_letters)
    tm.build(func, target="vulkan")  # which checks the shared memory


def test_a_transpose_with_32_bit_sizes_gets_its_tile():
    x = te.placeholder((te.var("m"), te.var("n")))
    func = by_all_rules(te.create_prim_func([x, topi.transpose(x)]), "cuda")
    assert launches(func) == [{"bx": None, "tx": 32, "ty": 8}]


def test_the_columns_of_scattered_rows_get_threads():
    data, rows = te.placeholder((99, 64)), te.placeholder((7, 64))
    places = te.placeholder((1, 7), "int64")
    func = te.create_prim_func([data, places, rows, topi.scatter_nd(data, places, rows, "add")])
    assert launches(by_default(func, "cuda"))[-1] == {"bx": 1, "tx": 64}


def test_what_is_scheduled_or_is_for_a_cpu_is_left_alone():
    x = te.placeholder((64,), "float32")
    plain = te.create_prim_func([x, topi.exp(x)])
    sch = tir.Schedule(plain)
    sch.bind(sch.get_loops(sch.get_child_blocks("root")[0])[0], "threadIdx.x")
    assert_structural_equal(by_all_rules(sch.func, "cuda").body, sch.func.body)
    assert by_all_rules(plain.with_attr("tir.is_scheduled", True), "cuda").body is plain.body
    assert by_default(plain, "llvm").body is plain.body
    with pytest.raises(tm.TVMError, match="DefaultGPUSchedule needs a target"):
        tir.transform.DefaultGPUSchedule()(tm.IRModule({"main": plain}))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", gpus.RUNNING)
@pytest.mark.parametrize("name", KERNELS)
def test_each_rule_agrees_with_numpy(name, kind):
    kernel, rng = KERNELS[name], random.Random(name + kind)
    sizes = {"m": rng.randint(8, 90), "n": rng.randint(8, 300)}
    open_letters = rng.choice(["", "m", "n", "mn"])
    run = runner(kind, kernel.scheduled(kind, sizes, open_letters))
    for others in ({}, {"m": 1, "n": 1}, {"m": 37, "n": 515}):
        kernel.check(run, sizes | {c: n for c, n in others.items() if c in open_letters})


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "m", "n", "kind"),
    [
        ("row sums", 3, 40001, "opencl"),
        ("column sums", 40001, 3, "vulkan"),
        ("softmax", 1, 33000, "vulkan"),
        ("softmax", 77, 5, "opencl"),
    ],
)
def test_very_long_and_very_short_rows(name, m, n, kind):
    sizes = {"m": m, "n": n}
    KERNELS[name].check(runner(kind, KERNELS[name].scheduled(kind, sizes)), sizes)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "kind"), [("row sums", "opencl"), ("total", "vulkan")])
def test_a_sum_of_nothing_is_zero(name, kind):
    kernel = KERNELS[name]
    run = runner(kind, kernel.scheduled(kind, {"m": 1, "n": 1}, "mn"))
    for m, n in ((3, 0), (0, 3)):
        kernel.check(run, {"m": m, "n": n})
    kernel.check(runner(kind, by_all_rules(kernel.func({"m": 3, "n": 0}), kind)), {"m": 3, "n": 0})


@pytest.mark.gpu
@pytest.mark.parametrize(("at", "name"), list(enumerate(WRITTEN)))
def test_written_kernels_agree_with_the_interpreter(at, name):
    kind = gpus.RUNNING[at % len(gpus.RUNNING)]
    run = runner(kind, by_default(WRITTEN[name], kind))
    for m, n in ((0, 3), (1, 1), (7, 10), (260, 2)):
        check_written(name, run, m, n)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_random_kernels_agree_with_the_interpreter(seed):
    kernel, kind = random_kernel(random.Random(seed)), gpus.RUNNING[seed % len(gpus.RUNNING)]
    tir.interpret(kernel.func, *(expected := kernel.arguments()))
    actual = runner(kind, by_all_rules(kernel.func, kind))(*kernel.arguments())
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.gpu
def test_a_c_function_fills_its_cell_on_the_host_in_each_call():
    run = runner("opencl", by_default(te.create_prim_func([fresh_key()]), "opencl"))
    assert len({run(np.zeros(1, "uint64"))[0].item() for _ in range(5)}) == 5


@pytest.mark.gpu
def test_oclgrind_finds_no_race_and_no_bad_access(tmp_path):
    script = """
from functools import partial
from support.general_kernels import KERNELS
from support.gpus import run_on
from support.written_kernels import WRITTEN, check_written
from tensormill.dlight import gpu
from tensormill.target import Target

target, sizes = "opencl -max_num_threads=64", {"m": 9, "n": 35}
for name, kernel in KERNELS.items():
    own = {"m": 35, "n": 9} if name in ("column sums", "down softmax") else sizes
    func = kernel.scheduled(target, own, "mn" if name in ("total", "transpose", "sort") else "")
    kernel.check(partial(run_on, target, func), own)
for name, func in WRITTEN.items():
    func = gpu.Fallback().apply(func, Target(target), False).func
    check_written(name, partial(run_on, target, func), 3, 5)
"""
    assert gpus.under_oclgrind(script, tmp_path) == ""
