"""The default rules under `tunable=True`."""

import json
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from support.general_kernels import KERNELS
from support.gpus import run_on
from support.graph_stages import fused_kernels
from support.onnx_graphs import Graph, assert_same
from support.product_kernels import MATRICES, VECTORS

import tensormill as tm
from tensormill import dlight, te, topi
from tensormill.codegen import backend_for
from tensormill.dlight.knobs import TunableSchedule, knob
from tensormill.driver.lowering import lower_for
from tensormill.ir import digest, structural_equal, substitute
from tensormill.meta_schedule.space_generator import sketches_of_default_rules
from tensormill.schedule import Schedule, Trace
from tensormill.target import Target
from tensormill.tir import op
from tensormill.tir.arith import Analyzer

OPEN_SIZE = 13


def inverted_block(g, x):
    wide = g.Relu(g.Conv(x, g.normal(40, 4, 1, 1)))
    return g.Conv(wide, g.normal(40, 1, 3, 3), group=40, pads=[1] * 4, strides=[2, 2])


def attention(g, x):
    return g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))), x)


# The rule, the shape of the input, and what is computed from it.
CASES = {
    "packed": ("Contraction", (29, 12), lambda g, x: g.Relu(g.MatMul(x, g.normal(12, 150)))),
    "open rows": ("Contraction", ("n", 12), lambda g, x: g.MatMul(x, g.normal(12, 70))),
    "unpacked": ("Contraction", (40, 40), lambda g, x: g.MatMul(x, x)),
    "one row": ("Contraction", (70, 70), lambda g, x: g.MatMul(g.normal(1, 70), x)),
    "bands": ("Banded", (1, 4, 13, 11), inverted_block),
    "winograd": (
        "TransformedProduct", (1, 40, 14, 13), lambda g, x: g.Conv(x, g.normal(48, 40, 3, 3)),
    ),
    "attention": ("ContractionChain", (2, 35, 12), attention),
    "softmax": ("RowWise", (9, 150), lambda g, x: g.Softmax(x)),
    "open sums": ("RowWise", (5, "n"), lambda g, x: g.ReduceSum(g.Exp(x), [0])),
}  # fmt: skip


def kernel_and_sketch(case, target):
    rule, shape, compute = CASES[case]
    g = Graph()
    for _, func in fused_kernels(g.model(compute(g, g.input("x", shape))), target):
        for sketch in sketches_of_default_rules(func, target):
            if sketch.name == rule:
                return func, sketch
    raise AssertionError(f"{rule} takes no kernel")


def replayed(sketch, func, decisions):
    """What a database makes of the schedule, which must be the same."""
    sch, again = sketch.apply(func, decisions), Schedule(func)
    assert len(sch.trace.decisions) == len(decisions)
    Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), again)
    assert structural_equal(again.func, sch.func)
    return again.func


def drawn(sketch, seed):
    rng = Random(seed)
    return tuple(rng.choice(list(choice)) for choice in sketch.choices)


def result_of(func, original):
    sizes = dict.fromkeys(original.shape_vars, op.int64(OPEN_SIZE))
    shapes = [
        [Analyzer().poly(substitute(n, sizes)).constant for n in b.shape] for b in original.buffers
    ]
    rng = np.random.default_rng(0)
    tensors = [tm.runtime.tensor(rng.standard_normal(shape, "float32")) for shape in shapes]
    tm.build(func.with_attr("global_symbol", "main"))(*tensors)
    return tensors[-1].numpy()


def check_drawn(case, seeds):
    func, sketch = kernel_and_sketch(case, target := Target("llvm"))
    default = dlight.schedule_by_rules(func, dlight.CPU_RULES, target)
    likeliest = sketch.apply(func, *sketch.seeds()).func
    assert structural_equal(likeliest.with_attr("tir.is_scheduled", True), default)
    expected = result_of(func, func)  # the loops as they are written
    for seed in seeds:
        assert_same(result_of(replayed(sketch, func, drawn(sketch, seed)), func), expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thinned
def test_any_decisions_keep_the_result_and_the_likeliest_are_the_default(case):
    check_drawn(case, [0])


def test_a_knob_samples_only_when_tuning_and_mostly_stays():
    func = KERNELS["total"].func({"m": 2, "n": 2})
    plain, tunable = Schedule(func), TunableSchedule(func, seed=0)
    assert knob(plain, 6, range(9)) == 6
    assert not plain.trace.insts
    counts = np.bincount([knob(tunable, 6, range(9)) for _ in range(300)])
    assert counts.all()
    assert counts[6] > 150


@pytest.mark.parametrize("kind", ["llvm", "cuda"])
def test_the_trace_of_a_kernel_with_narrow_indices_replays(kind):
    x = te.placeholder((64, 64), "float32")
    for result in (topi.matmul(x, x), topi.exp(x)):
        func = te.create_prim_func([x, result], index_dtype_override="int32")
        (sketch,) = sketches_of_default_rules(func, Target(kind))
        assert not structural_equal(replayed(sketch, func, drawn(sketch, 0)), func)


def test_no_width_of_partial_sums_is_refused_for_a_short_row():
    x = te.placeholder((4, 64), "float32")
    func = te.create_prim_func([x, topi.sum(x, 1)])
    (sketch,) = sketches_of_default_rules(func, Target("llvm"))
    assert len({digest(sketch.apply(func, each).func) for each in sketch}) > 1


class Drawn(dlight.ScheduleRule):
    """The default rules of a target, with all decisions equally likely."""

    def __init__(self, seed):
        self.seed = seed

    def apply(self, func, target, tunable):
        (sketch,) = sketches_of_default_rules(func, target)
        default = dlight.schedule_by_rules(func, backend_for(target).rules, target)
        assert structural_equal(sketch.apply(func, *sketch.seeds()).func.body, default.body)
        return Schedule(replayed(sketch, func, drawn(sketch, self.seed)))


GPU_CASES = {
    "matmul": (MATRICES["turned"], {"m": 35, "n": 70, "k": 27}),
    "convolution": (MATRICES["channels_last"], {"m": 9, "n": 11, "k": 3}),
    "gemv by rows": (VECTORS["by_rows"], {"m": 2, "n": 67, "k": 200}),
    "gemv by columns": (VECTORS["by_columns"], {"m": 1, "n": 132, "k": 100}),
    "softmax": (KERNELS["softmax"], {"m": 5, "n": 150}),
    "column sums": (KERNELS["column sums"], {"m": 90, "n": 37}),
    "transpose": (KERNELS["transpose"], {"m": 40, "n": 37}),
}


def check_drawn_on_a_gpu(name, seed):
    case, sizes = GPU_CASES[name]
    func = replace(case, rule=Drawn(seed)).scheduled("opencl", sizes)
    last = slice(None) if case in KERNELS.values() else -1
    case.check(lambda *arrays: run_on("opencl", func, *arrays)[last], sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("name", GPU_CASES)
def test_any_decisions_keep_the_result_on_a_gpu(name):
    check_drawn_on_a_gpu(name, 0)


@pytest.mark.slow
def test_any_tiles_for_tensor_cores_fit_the_device():
    a, b = (te.placeholder(shape, "float16") for shape in ((200, 512), (512, 96)))
    func, target = (
        te.create_prim_func([a, b, topi.matrix_product(a, b)]),
        Target("cuda -arch=sm_80"),
    )
    (sketch,) = sketches_of_default_rules(func, target)
    largest = tuple(max(choice) for choice in sketch.choices)
    assert (
        "wmma" in lower_for(tm.IRModule({"main": replayed(sketch, func, largest)}), target).script()
    )
