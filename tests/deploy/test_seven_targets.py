"""One matrix product, built for seven kinds of machine, with a schedule for CPUs or for GPUs."""

import re

import pytest
from click.testing import CliRunner

import tensormill as tvm
from tensormill import te, tir
from tensormill.base.host import host_cpu, llvm
from tensormill.cli.targets import targets

SIDE = 64
# What the source says, and what the assembly does.
CPUS = {
    "llvm": (host_cpu().triple, r"mulps|vfmadd|fmul|fmla"),
    "llvm -mcpu=cortex-m4": ("thumbv7em-unknown-none-eabihf", r"v(mul|mla|fma)\.f32\s+s\d"),
    "hexagon": ("hexagon-unknown-none-elf", r"sfmpy\(r\d"),
}
GPUS = {
    "cuda": ("__global__", "threadIdx.x"),
    "rocm": ("__global__", "threadIdx.x"),
    "opencl": ("__kernel", "get_local_id"),
    "vulkan": ("@compute", "@workgroup_size"),
}


def built(target):
    a, b, k = te.placeholder((SIDE, SIDE)), te.placeholder((SIDE, SIDE)), te.reduce_axis((0, SIDE))
    c = te.compute((SIDE, SIDE), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    sch = tir.Schedule(te.create_prim_func([a, b, c]))
    rows, columns, depth = sch.get_loops("C")
    if target in GPUS:
        sch.bind(rows, "blockIdx.x")
        sch.bind(columns, "threadIdx.x")
    else:
        _, lanes = sch.split(columns, [None, 8])
        sch.reorder(depth, lanes)
        sch.parallel(rows)
        sch.vectorize(lanes)
    with tvm.transform.PassContext(opt_level=3):
        return tvm.build(sch.mod, target=target)


@pytest.mark.parametrize("target", CPUS)
def test_a_cpu_gets_code_of_its_own(target):
    module, (triple, multiplication) = built(target), CPUS[target]
    assert llvm().parse_assembly(module.get_source()).triple == triple
    assert re.search(multiplication, module.get_source("asm"))


@pytest.mark.parametrize("target", GPUS)
def test_a_gpu_gets_kernels_in_its_own_language(target):
    module = built(target)
    printed, kernels = module.get_source(), module.imported_modules[0].get_source()
    assert all(word in printed and word in kernels for word in GPUS[target])
    llvm().parse_assembly(printed).verify()


def test_the_command_says_that_hexagon_runs_elsewhere(monkeypatch):
    monkeypatch.setattr("tensormill.target.kinds.list_kinds", lambda: ["hexagon"])
    assert re.match(r"hexagon\s+no\s.*another processor", CliRunner().invoke(targets).output)
