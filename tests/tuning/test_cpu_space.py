"""Whatever is decided in the structural space, the primitives accept it and the result is kept."""

import json
from random import Random

import cloudpickle
import numpy as np
import pytest
from support.tuning_kernels import EXAMPLES, Example, product

import tensormill
from fuzz.schedules.kernels import random_kernel
from fuzz.schedules.runs import assert_same_result, compiled
from tensormill import tir
from tensormill.ir import assert_structural_equal, walk
from tensormill.meta_schedule.cpu_space import cpu_sketches
from tensormill.schedule import Schedule, Trace
from tensormill.script import tir as T
from tensormill.target import Target

TARGET = Target("llvm -num-cores=2")
AVX2 = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell -num-cores=4")
TUNED_AT = {"m": 40, "n": 50, "k": 3000}
RUN_AT = [{"m": 23, "n": 70, "k": 1111}, {"m": 1, "n": 3, "k": 0}]


def check_example(name, rng, count):
    example = EXAMPLES[name]
    func = example.func()
    sketches = cpu_sketches(func, TARGET, TUNED_AT)
    for sketch in (rng.choice(sketches) for _ in range(count)):
        decisions = sketch.sample(rng)
        assert decisions in sketch and sketch.canonical(decisions) == decisions
        built = tensormill.build(sketch.apply(func, decisions).func)
        for sizes in RUN_AT if func.shape_vars else RUN_AT[:1]:
            inputs = example.inputs(sizes)
            expected = np.asarray(example.reference(*inputs), example.dtype)
            built(*inputs, result := np.full(expected.shape, 99, example.dtype))
            np.testing.assert_array_equal(result, expected, f"{sketch.name}: {decisions}")


def check_random_kernel(seed):
    rng = Random(seed)
    kernel = random_kernel(rng)
    for sketch in cpu_sketches(kernel.func, TARGET, {"n0": 6, "n1": 20})[:2]:
        scheduled = sketch.apply(kernel.func, sketch.sample(rng)).func
        assert_same_result(kernel.func, scheduled, kernel.arguments(), [compiled])


@pytest.mark.thinned
@pytest.mark.parametrize("name", EXAMPLES)
def test_random_decisions_agree_with_numpy(name):
    check_example(name, Random(name), count=1)


@pytest.mark.parametrize("seed", range(6))
def test_random_kernels_keep_their_results(seed):
    check_random_kernel(seed)


@pytest.fixture(scope="module")
def large():
    func = Example([(1024, 1024)] * 2, product, None).func()
    return func, cpu_sketches(func, AVX2, {})


def test_the_first_guess_fills_the_registers_and_the_cores(large):
    func, (sketch, *_) = large
    decisions = sketch.seeds()[0]
    features = sketch.features(decisions)
    assert 10 <= features["nest0.sums"] <= 14 and features["nest0.tasks"] >= 4
    kinds = {loop.kind for loop in walk(sketch.apply(func, decisions).func, tir.For)}
    assert kinds >= {tir.ForKind.PARALLEL, tir.ForKind.VECTORIZED, tir.ForKind.UNROLLED}
    priors = [sketch.prior(sketch.sample(Random(seed))) for seed in range(21)]
    assert sketch.prior(decisions) == 1 and 0 < np.median(priors) < 0.9


def test_a_sketch_goes_to_a_builder_and_its_trace_comes_back(large):
    func, (sketch, *_) = large
    values = {**sketch.named(sketch.seeds()[0]), "nest0.depth": 128, "nest0.copy1": 2}
    sch = cloudpickle.loads(cloudpickle.dumps(sketch)).apply(func, sketch.decide(values))
    replayed = Schedule(func)
    Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replayed)
    assert_structural_equal(replayed.func, sch.func)


def test_a_long_sum_is_shared_among_the_cores():
    func = Example([(2048, 2053)], EXAMPLES["total"].compute, None).func()
    sketch = cpu_sketches(func, AVX2, {})[0]
    loops = walk(sketch.apply(func, sketch.seeds()[0]).func, tir.For)
    assert any(loop.kind is tir.ForKind.PARALLEL for loop in loops)


def test_loops_need_not_be_in_the_order_of_the_axes():
    @T.prim_func
    def main(A: T.Buffer((9, 12), "int32"), C: T.Buffer((9, 9), "int32")):
        for k, j, i in T.grid(12, 9, 9):
            with T.block("C"):
                vi, vk, vj = T.axis.remap("SRS", [i, k, j])
                with T.init():
                    C[vj, vi] = 5
                C[vj, vi] = C[vj, vi] + A[vi, vk] * (A[vj, vk] + 1)

    a = np.random.default_rng(0).integers(-9, 9, (9, 12), "int32")
    sketch = cpu_sketches(main, TARGET, {})[0]
    result = compiled(sketch.apply(main, sketch.seeds()[0]).func, [a, np.zeros((9, 9), "int32")])
    np.testing.assert_array_equal(result[-1], (a + 1) @ a.T + 5)
