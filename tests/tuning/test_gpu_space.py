"""The structural space for GPUs, and TVM's rules and postprocessors for them."""

from random import Random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.gpus import require, run_on
from support.onnx_graphs import assert_same

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import te, topi
from tensormill.driver.lowering import lower_for
from tensormill.meta_schedule import postproc, schedule_rule
from tensormill.meta_schedule.gpu_space import gpu_sketches
from tensormill.meta_schedule.space_generator import PostOrderApply
from tensormill.schedule import Schedule, ScheduleError
from tensormill.target import Target

OPENCL = Target("opencl")


def distances(m=37, n=24):
    x, k = te.placeholder((m, n), "float32"), te.reduce_axis((0, n))
    squares = te.compute((m, m), lambda i, j: te.sum((x[i, k] - x[j, k]) * (x[i, k] - x[j, k]), k))
    return te.create_prim_func([x, topi.sqrt(squares)])


def dilation(m=37, n=24):
    x, w = te.placeholder((m, n), "float32"), te.placeholder((3, 5), "float32")
    padded, a, b = topi.nn.pad(x, [1, 2]), te.reduce_axis((0, 3)), te.reduce_axis((0, 5))
    result = te.compute((m, n), lambda i, j: te.max(padded[i + a, j + b] + w[a, b], [a, b]))
    return te.create_prim_func([x, w, result])


def centred(m=37, n=24):
    x = te.placeholder((m, n), "float32")
    return te.create_prim_func([x, x - topi.sum(x, 1, keepdims=True)])


def total(m=37, n=24):
    x = te.placeholder((m, n), "float32")
    return te.create_prim_func([x, topi.sum(x * x)])


X, W = (np.random.default_rng(0).standard_normal(shape, "float32") for shape in ((37, 24), (3, 5)))
EXPECTED = {
    distances: ([X], np.linalg.norm(X[:, None] - X, axis=2)),
    dilation: ([X, W], (sliding_window_view(np.pad(X, [(1, 1), (2, 2)]), (3, 5)) + W).max((2, 3))),
    centred: ([X], X - X.sum(1, keepdims=True)),
    total: ([X], np.asarray((X * X).sum())),
}


def check(kernel, func):
    inputs, expected = EXPECTED[kernel]
    assert_same(run_on("opencl", func, *inputs, np.full_like(expected, 77))[-1], expected)


def check_sketches(kernel, seed, is_open):
    func, rng = kernel(te.var("m", "int64")) if is_open else kernel(), Random(seed)
    for sketch in gpu_sketches(func, OPENCL, {"m": 64}):
        decisions = next(filter(sketch.prior, (sketch.sample(rng) for _ in range(99))))
        check(kernel, sketch.apply(func, decisions).func)


def check_rules(kernel, seed):
    func, rng = kernel(), Random(seed)
    for sketch in PostOrderApply(sch_rules="cuda").sketches(func, OPENCL):
        for attempt in range(20, -1, -1):
            try:
                sch = sketch.apply(func, sketch.sample(rng))
                break
            except ScheduleError:
                if not attempt:
                    raise
        check(kernel, sch.func)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kernel", "is_open"), [(distances, True), (dilation, False), (centred, False), (total, True)]
)
def test_any_decisions_of_a_structural_sketch_keep_the_result(kernel, is_open):
    check_sketches(kernel, 0, is_open)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [dilation, centred])
def test_the_usual_rules_and_postprocessors_keep_the_result(kernel):
    check_rules(kernel, 0)


@pytest.mark.parametrize("kernel", [distances, dilation])
def test_the_prior_is_zero_just_where_the_device_is_too_small(kernel):
    target = Target("opencl -max_num_threads=32 -max_shared_memory_per_block=128")
    func, rng = kernel(64, 64), Random(0)
    tiles, _ = gpu_sketches(func, target, {})
    drawn = [tiles.sample(rng) for _ in range(50)]
    fullest = max(filter(tiles.prior, drawn), key=lambda x: tiles.features(x)["shared_bytes"])
    lower_for(tiles.apply(func, fullest).mod, target)
    least_over = min(
        (x for x in drawn if not tiles.prior(x)), key=lambda x: tiles.features(x)["shared_bytes"]
    )
    with pytest.raises(tm.TVMError, match="bytes of shared memory"):
        lower_for(tiles.apply(func, least_over).mod, target)


def test_a_schedule_beyond_the_limits_or_without_threads_is_turned_down():
    x = te.placeholder((1000,), "float32")
    func = te.create_prim_func([x, x * 2])
    wide, bound = Schedule(func), Schedule(func)
    wide.bind(*wide.get_loops(*wide.get_child_blocks("root")), "threadIdx.x")
    with OPENCL:
        assert not postproc.VerifyGPUCode().apply(wide)
        assert not postproc.VerifyGPUCode().apply(bound)
        assert postproc.RewriteUnboundBlock(max_threadblocks=2).apply(bound)
        assert postproc.VerifyGPUCode().apply(bound)
    loops = bound.get_loops(*bound.get_child_blocks("root"))
    assert [int(bound.get(loop).extent) for loop in loops] == [2, 256, 2]


def test_a_rule_for_threads_refuses_a_cpu():
    with pytest.raises(tm.TVMError, match="AutoBind is for a GPU"):
        PostOrderApply(sch_rules=[schedule_rule.AutoBind()]).sketches(total(), Target("llvm"))


@pytest.mark.gpu
def test_tuning_for_opencl_without_the_default_rules(tmp_path):
    require("opencl")
    func, space = distances(), PostOrderApply(default_rules=False)
    database = ms.tune_tir(func, OPENCL, str(tmp_path), max_trials_global=4, space=space, seed=0)
    assert sum(not each.error for each in database.get_all_tuning_records()) >= 3
    check(distances, ms.compile_tir(database, func, OPENCL).mod["main"])
