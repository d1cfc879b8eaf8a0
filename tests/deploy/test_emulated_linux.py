"""Exported models run under QEMU, on three threads, and agree with ONNX Runtime."""

import math

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from support.deployment import (
    WRONG_CPU,
    assert_runs_right,
    build_driver,
    convolutional_network,
    run_driver,
    transformer_block,
)
from support.onnx_graphs import Fed

import tensormill as tm
from tensormill.target import Target

pytestmark = pytest.mark.toolchain

ARM, RISCV = "llvm -mtriple=aarch64-linux-gnu", "llvm -mtriple=riscv64-linux-gnu"
VECTORS = "rv64,v=true,vext_spec=v1.0,vlen="
# A target, and the least CPU of QEMU's that runs it, or one with longer vectors than were promised.
MACHINES = {
    "neon": (ARM, "cortex-a53"),
    "dotprod": (f"{ARM} -mcpu=cortex-a76", "cortex-a76"),
    "sve": (f"{ARM} -mattr=+v8.4a,+sve2", "max,sve-default-vector-length=32"),
    "riscv": (RISCV, "rv64"),
    "riscv-v": (f"{RISCV} -mattr=+v", f"{VECTORS}512"),
    "riscv-256": (f"{RISCV} -mattr=+zvl256b", f"{VECTORS}256"),
    "arm32": (tm.target.rasp(), "cortex-a9"),
}
THREADS = 3


def quantized_network():
    """Integer products only, so the result is exact."""
    g = Fed()

    def numbers(*shape, dtype="int8"):
        return g.random.integers(0, 256, shape).astype(dtype)

    image, rows = g.given(numbers(1, 6, 13, 13, dtype="uint8")), g.given(numbers(37, 70))
    filtered = g.ConvInteger(image, numbers(20, 6, 3, 3, dtype="uint8"), np.uint8(7), pads=[1] * 4)
    return g.model(filtered, g.MatMulInteger(rows, numbers(70, 45), np.int8(-3))), g.feeds


def awkward_operators():
    """What differs most between instruction sets: 16-bit floats, conversions, masks, NaN."""
    g = Fed()
    x = g.normal(5, 37) * 100
    x[0, :3] = np.nan, np.inf, -0.0
    odd, plain = g.given(x), g.drawn(1, 32, 14, 14)
    halves = g.Cast(odd, to=10)
    whole = g.Cast(g.Mul(plain, 20.0), to=6)
    outputs = (
        halves,
        g.Cast(g.given(x.astype("float16")), to=1),
        g.Where(g.IsNaN(odd), 1.0, g.Round(odd)),
        g.Mod(whole, np.int32(-7)),
        g.ArgMax(plain, axis=1),
        g.QuantizeLinear(plain, 0.02, np.int8(3)),
        g.Conv(plain, g.normal(32, 32, 3, 3), pads=[1] * 4),
    )
    return g.model(*outputs), g.feeds


NETWORKS = {
    "convolutions": convolutional_network,
    "transformer": transformer_block,
    "quantized": quantized_network,
    "awkward": awkward_operators,
}
QUICK = [
    ("neon", "convolutions"), ("dotprod", "quantized"), ("sve", "transformer"),
    ("riscv-256", "convolutions"),
]  # fmt: skip


def emulator(target, cpu):
    family = Target(target).architecture
    libraries = f"/usr/{family}-linux-{Target(target).triple.rpartition('-')[2]}"
    return [f"qemu-{family}", "-L", libraries, "-cpu", cpu]


def exported(proto, target, folder):
    model = tm.compile_model(proto, target)
    model.export_library(folder / "libnet.so")
    return model, build_driver(folder / "libnet.so", Target(target).triple)


@pytest.mark.parametrize(
    ("machine", "network"),
    [
        pytest.param(machine, network, marks=[pytest.mark.slow] * ((machine, network) not in QUICK))
        for machine in MACHINES
        for network in NETWORKS
    ],
)
def test_a_network_gives_the_right_values(machine, network, tmp_path):
    (target, cpu), (proto, feeds) = MACHINES[machine], NETWORKS[network]()
    model, program = exported(proto, target, tmp_path)
    assert_runs_right([*emulator(target, cpu), program, THREADS], model, proto, feeds, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["q8", "q4"])
@pytest.mark.parametrize("machine", ["neon", "dotprod", "riscv-v", "arm32"])
def test_quantized_weights_give_nearly_the_float_values(machine, scheme, tmp_path):
    g, (target, cpu) = Fed(), MACHINES[machine]
    x, weights = g.normal(7, 150), g.normal(150, 45)
    model = tm.compile_model(g.model(g.MatMul(g.given(x), weights)), target, quantize=scheme)
    model.export_library(tmp_path / "libnet.so")
    program = build_driver(tmp_path / "libnet.so", Target(target).triple)
    ((result,),) = run_driver([*emulator(target, cpu), program], model, g.feeds)
    error = np.linalg.norm(result - x @ weights) / np.linalg.norm(x @ weights)
    assert error < {"q8": 0.015, "q4": 0.11}[scheme]


@pytest.mark.parametrize("machine", ["neon", "riscv-v"])
def test_floats_saturate_as_they_become_integers(machine, tmp_path):
    g, (target, cpu) = Fed(), MACHINES[machine]
    edges = [0.5, 1.5, 2.7, 127.9, 255.5, 2**31 - 0.4, 2**32 - 0.4, 1e30]
    doubles = np.array([*edges, *np.negative(edges)])
    floats = doubles.astype("float32")
    floats.view("uint32")[0] = 0x7F800001  # a signalling NaN
    casts = [(floats, "uint8"), (floats, "int64"), (doubles, "int32"), (doubles, "uint32")]
    kinds = [np_dtype_to_tensor_dtype(np.dtype(dtype)) for _, dtype in casts]
    outputs = [g.Cast(g.given(x), to=kind) for (x, _), kind in zip(casts, kinds)]
    model, program = exported(g.model(*outputs), target, tmp_path)
    (results,) = run_driver([*emulator(target, cpu), program], model, g.feeds)
    for result, (x, dtype) in zip(results, casts, strict=True):
        whole, limits = [0 if math.isnan(each) else int(each) for each in x], np.iinfo(dtype)
        assert result.tolist() == [min(max(each, limits.min), limits.max) for each in whole]


@pytest.mark.parametrize(
    ("machine", "cpu", "lacking"),
    [
        ("dotprod", "cortex-a53", "dotprod"),
        pytest.param("sve", "cortex-a76", "sve", marks=pytest.mark.slow),
        pytest.param("riscv-v", "rv64", "v", marks=pytest.mark.slow),
        ("riscv-256", f"{VECTORS}128", "zvl256b"),
    ],
)
def test_a_lesser_cpu_gets_an_error(machine, cpu, lacking, tmp_path):
    g, (target, _) = Fed(), MACHINES[machine]
    model, program = exported(g.model(g.Relu(g.drawn(64))), target, tmp_path)
    (failure,) = run_driver([*emulator(target, cpu), program], model, g.feeds)
    assert failure.status == WRONG_CPU and failure.message.endswith(f"lacks {lacking}")
