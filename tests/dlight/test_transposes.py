import re

import numpy as np
import pytest

import tensormill as tm
from tensormill import dlight, relax, te, tir
from tensormill.codegen import llvm
from tensormill.driver.lowering import lower_for_backend
from tensormill.target import Target

RUNNABLE = ["llvm", f"llvm -mtriple={Target('llvm').triple}", "c"]
TARGETS = [pytest.param(t, marks=[pytest.mark.toolchain] * (t == "c")) for t in RUNNABLE]


def transpose_and_add(rows, columns, dtype, target):
    x, y = te.placeholder((2, columns, rows), dtype), te.placeholder((rows, columns), dtype)
    result = te.compute((2, rows, columns), lambda b, i, j: x[b, j, i] + y[i, j])
    func = te.create_prim_func([x, y, result])
    return dlight.schedule_by_rules(func, dlight.CPU_RULES, Target(target))


@pytest.mark.thinned
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "uint8", "float64"])
def test_whole_tiles_and_edges_of_an_open_transpose_are_right(dtype, target):
    sizes = (tir.SizeVar(name, "int64") for name in ("rows", "columns"))
    kernel = tm.build(transpose_and_add(*sizes, dtype, target), target)
    for rows, columns in [(32, 16), (35, 50), (3, 17), (1, 1), (0, 5)]:
        random = np.random.default_rng(rows)
        x, y = (
            random.integers(0, 99, s).astype(dtype) for s in [(2, columns, rows), (rows, columns)]
        )
        kernel(x, y, result := np.empty((2, rows, columns), dtype))
        np.testing.assert_array_equal(result, x.swapaxes(1, 2) + y)


def test_a_whole_tile_is_not_put_together_lane_by_lane():
    target = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    lowered = lower_for_backend(transpose_and_add(64, 96, "float32", target))
    assembly = llvm.assembly(llvm.module_text(lowered, target), target)
    assert re.search(r"vaddps.*ymm", assembly)
    assert not re.search(r"vinsertps|vgather", assembly)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 300, 1030), (3, 64, 70), (20, 37, 96)])
def test_weights_that_are_arguments_multiply_as_they_lie(m, k, n, is_transposed):
    random = np.random.default_rng(n)
    arrays = [
        random.standard_normal(s, "float32") for s in [(m, k), (n, k) if is_transposed else (k, n)]
    ]
    x, w = (relax.Var("x", relax.TensorStructInfo(a.shape, "float32")) for a in arrays)
    builder = relax.BlockBuilder()
    with builder.function("main", [x, w]):
        builder.emit_func_output((relax.op.linear if is_transposed else relax.op.matmul)(x, w))
    result = relax.VirtualMachine(relax.build(builder.get()), tm.cpu())["main"](*arrays)
    expected = arrays[0] @ (arrays[1].T if is_transposed else arrays[1])
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)
