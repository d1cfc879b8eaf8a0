import re

import numpy as np
import pytest
from support.graph_stages import fused_kernels
from support.onnx_graphs import Graph, assert_same, check

from tensormill import dlight, tir
from tensormill.codegen import llvm
from tensormill.driver.lowering import lower_for_backend
from tensormill.ir import IRModule, substitute, walk
from tensormill.lowering import default_lowering
from tensormill.target import Target
from tensormill.tir import op
from tensormill.tir.arith import Analyzer

AVX2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
AVX512 = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
NEON = "llvm -mtriple=aarch64-linux-gnu"
OPEN_SIZE = 7

# The shape of the input, and what is computed from it.
CASES = {
    "packed matmul": ((7, 5), lambda g, x: g.Relu(g.Add(g.MatMul(x, g.normal(5, 19)), 1.0))),
    "open matmul": (("n", 3), lambda g, x: g.MatMul(x, g.Transpose(x))),
    "conv": ((1, 2, 3, 3), lambda g, x: g.Conv(x, g.normal(3, 2, 2, 2), pads=[1, 0, 0, 1])),
    "depthwise": ((1, 6, 5), lambda g, x: g.Conv(x, g.normal(6, 1, 3), group=6, strides=[2])),
    "pool": ((1, 3, 4, 4), lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], pads=[1] * 4)),
    "softmax": ((2, 37), lambda g, x: g.Softmax(x)),
    "open softmax": ((3, "n"), lambda g, x: g.Softmax(x)),
    "column sums": ((3, 37), lambda g, x: g.ReduceSum(x, [0])),
    "broadcast": (("n", 1, 3), lambda g, x: g.Add(x, g.normal(2, 3))),
}


def model_of(shape, compute):
    g = Graph()
    return g.model(compute(g, g.input("x", shape)))


def scheduled(func, target):
    result = dlight.schedule_by_rules(func, dlight.CPU_RULES, Target(target))
    assert result.attrs["tir.is_scheduled"]
    return result


def vectorized(func):
    mod = IRModule({"main": func})
    for step in default_lowering().passes:
        mod = step(mod)
        if step.info.name.endswith("VectorizeLoop"):
            return mod["main"]
    raise AssertionError("nothing vectorizes")


def interpreted(func, original):
    sizes = dict.fromkeys(original.shape_vars, op.int64(OPEN_SIZE))
    random, arrays = np.random.default_rng(0), []
    for buffer in original.buffers:
        shape = [Analyzer().poly(substitute(extent, sizes)).constant for extent in buffer.shape]
        arrays.append(random.standard_normal(shape, "float32"))
    tir.interpret(func, *arrays)
    return arrays[-1]


@pytest.mark.parametrize("target", [AVX2, AVX512, NEON])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.thinned
def test_scheduled_and_vectorized_kernels_keep_their_result(case, target):
    for _, func in fused_kernels(model_of(*CASES[case]), target):
        expected, tiled = interpreted(func, func), scheduled(func, target)
        assert any(loop.kind is tir.ForKind.VECTORIZED for loop in walk(tiled, tir.For))
        assert_same(interpreted(tiled, func), expected)
        assert_same(interpreted(vectorized(tiled), func), expected)


@pytest.mark.parametrize(
    ("target", "multiply_add", "stack"),
    [
        (AVX2, r"vfmadd\d+ps.*ymm", r"ymm.*\(%rsp\)|\(%rsp\).*ymm"),
        (AVX512, r"vfmadd\d+ps.*zmm", r"zmm.*\(%rsp\)|\(%rsp\).*zmm"),
        (NEON, r"fmla\s+v\d+\.4s", r"q\d+, \[sp"),
    ],
)
def test_the_inner_loop_of_a_matmul_is_full_width_and_in_registers(target, multiply_add, stack):
    proto = model_of((96, 256), lambda g, x: g.MatMul(x, g.normal(256, 128)))
    ((_, func),) = fused_kernels(proto, target)
    text = llvm.module_text(lower_for_backend(scheduled(func, target)), Target(target))
    blocks = re.split(r"^\.LBB\w+:", llvm.assembly(text, Target(target)), flags=re.MULTILINE)
    hottest = max(blocks, key=lambda block: len(re.findall(multiply_add, block)))
    loop = re.split(r"\s(?:j\w+|b\.\w+|cbn?z)\s", hottest)[0]
    assert len(re.findall(multiply_add, loop)) >= 8
    assert not re.search(stack, loop)


def test_a_scheduled_kernel_is_left_alone():
    ((_, func),) = fused_kernels(model_of(*CASES["softmax"]))
    marked = func.with_attr("tir.is_scheduled", True)
    assert dlight.schedule_by_rules(marked, dlight.CPU_RULES, Target("llvm")) is marked


AWKWARD = {
    "an empty sum": ((3, 0), lambda g, x: g.Add(g.ReduceSum(x, [1]), 1.0)),
    "a product of nothing": ((3, 0), lambda g, x: g.Add(g.MatMul(x, g.normal(0, 5)), 1.0)),
    "one part of a concat": ((2, 37), lambda g, x: g.Gather(g.Concat(x, x, axis=1), 47, axis=1)),
    "a reduced axis of one": ((1, 5), lambda g, x: g.ReduceSum(x, [0, 1])),
    "reduced axes that are no whole vectors": ((3, 7, 7), lambda g, x: g.ReduceSum(x, [1, 2])),
    "a vector that spans rows": ((37, 5, 5, 4), lambda g, x: g.Relu(x)),
    "an open axis in the middle": ((3, "n", 4, 10, 10), lambda g, x: g.Relu(x)),
    "a tile that spans rows": ((3, 4, 31, 2, 2), lambda g, x: g.Conv(x, g.normal(64, 4, 1, 1, 1))),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_shapes_compile_and_give_the_right_answer(case):
    shape, compute = AWKWARD[case]
    x = Graph().normal(*(OPEN_SIZE if extent == "n" else extent for extent in shape))
    check(model_of(shape, compute), {"x": x})


def test_a_rule_that_is_refused_gives_way_to_the_next_with_a_warning():
    class Careless(dlight.ScheduleRule):
        def apply(self, func, target, tunable):
            sch = tir.Schedule(func)
            sch.parallel(sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])[0])
            return sch

    ((_, func),) = fused_kernels(model_of((37,), lambda g, x: g.ReduceSum(x, [0], keepdims=0)))
    with pytest.warns(dlight.SlowKernelWarning, match="Careless gave up.*cannot parallelize"):
        result = dlight.schedule_by_rules(func, [Careless(), *dlight.CPU_RULES], Target("llvm"))
    assert result.attrs["tir.is_scheduled"]
    assert_same(interpreted(result, func), interpreted(func, func))


def test_a_large_result_and_its_residual_are_fetched_ahead():
    proto = model_of((3001, 64), lambda g, x: g.Add(g.MatMul(x, g.normal(64, 64)), x))
    ((_, func),) = fused_kernels(proto)
    requests = [
        c for c in walk(vectorized(scheduled(func, "llvm")), tir.Call) if "prefetch" in c.op.name
    ]
    assert {c.args[0].buffer.data for c in requests} >= {func.buffers[-1].data}
    check(proto, {"x": Graph().normal(3001, 64)})
