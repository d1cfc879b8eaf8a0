"""The default schedules keep each CPU's vectors busy, as its assembly shows."""

import re

import pytest
from support.graph_stages import fused_kernels
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill import dlight, te, tir
from tensormill.codegen import llvm
from tensormill.driver.lowering import lower_for_backend
from tensormill.target import Target

ARM, RISCV = "llvm -mtriple=aarch64-linux-gnu", "llvm -mtriple=riscv64-linux-gnu"
LOOP = re.compile(r"^(\.?LBB\w+):(?=((?:(?!^\.?LBB).)*?\1\b))", re.MULTILINE | re.DOTALL)


def matmul(g):
    return g.MatMul(g.input("x", (96, 256)), g.normal(256, 128))


def convolution(g):
    return g.Conv(g.input("x", (1, 32, 25, 25)), g.normal(64, 32, 3, 3), strides=[2, 2])


def integer_matmul(g):
    return g.MatMulInteger(
        g.input("x", (96, 256), "int8"), (g.normal(256, 128) * 30).astype("int8")
    )


def hottest_loop(compute, target, instruction):
    g, loops = Graph(), []
    for _, func in fused_kernels(g.model(compute(g)), target):
        with target:
            lowered = lower_for_backend(dlight.schedule_by_rules(func, dlight.CPU_RULES, target))
        text = llvm.assembly(llvm.module_text(lowered, target), target)
        loops += [body for _, body in LOOP.findall(text)]
    return max(loops, key=lambda body: len(re.findall(instruction, body)))


@pytest.mark.parametrize(
    ("target", "compute", "instruction", "least"),
    [
        (ARM, matmul, r"fmla\s+v\d+\.4s", 24),
        (ARM, convolution, r"fmla\s+v\d+\.4s", 16),
        (f"{ARM} -mattr=+sve", matmul, r"fmla\s+(v\d+\.4s|z\d+\.s)", 24),
        (f"{ARM} -mattr=+dotprod", integer_matmul, r"sdot\s+v\d+\.4s", 24),
        ("llvm -mtriple=arm64-apple-macos", matmul, r"fmla\.4s", 24),
        ("llvm -mtriple=arm64-apple-macos", integer_matmul, r"sdot", 24),
        # Each of these instructions works on a group of four registers.
        (f"{RISCV} -mattr=+v", matmul, r"vfmacc\.vf", 6),
        (f"{RISCV} -mattr=+zvl512b", convolution, r"vfmacc\.vf", 4),
        (f"{RISCV} -mattr=+v", integer_matmul, r"vmacc\.vx", 6),
    ],
)
def test_an_inner_loop_is_vector_multiply_adds_in_registers(target, compute, instruction, least):
    loop = hottest_loop(compute, Target(target), instruction)
    assert len(re.findall(instruction, loop)) >= least
    assert not re.search(r"\b(sp|x29)\b|Spill|Reload", loop)


def test_riscv_loads_and_stores_spaced_elements_at_once():
    x = te.placeholder((8, 8), name="x")
    sch = tir.Schedule(te.create_prim_func([x, te.compute((8, 8), lambda i, j: x[i, j], name="y")]))
    rows, columns = sch.get_loops("y")
    sch.reorder(columns, rows)
    sch.vectorize(rows)
    text = tm.build(sch.mod, f"{RISCV} -mattr=+v").get_source("asm")
    assert "vlse32.v" in text and "vsse32.v" in text


@pytest.mark.parametrize(("dtype", "shift"), [("int8", 56), ("int16", 48)])
def test_a_c_function_gets_a_narrow_integer_extended(dtype, shift):
    """A RISC-V function reads the whole register."""
    x = te.placeholder((1,), "int64", name="x")
    y = te.compute((1,), lambda i: tir.call_extern("int32", "abs", (x[i] * x[i]).astype(dtype)))
    text = tm.build(te.create_prim_func([x, y]), RISCV).get_source("asm")
    assert re.search(rf"srai\s+a0, a0, {shift}", text)


def test_riscv_rounds_toward_zero_without_the_instructions_that_qemu_7_aborts_at():
    x = te.placeholder((8,), name="x")
    y = te.compute((8,), lambda i: te.trunc(x[i]) + x[i].astype("int8"), name="y")
    sch = tir.Schedule(te.create_prim_func([x, y]))
    sch.vectorize(*sch.get_loops("y"))
    text = tm.build(sch.mod, f"{RISCV} -mattr=+v").get_source("asm")
    assert "vfcvt.x" in text and "cvt.rtz" not in text
