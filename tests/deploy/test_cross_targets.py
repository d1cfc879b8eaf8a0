"""Naming another machine: its triple, CPU, features and ABI."""

import subprocess
import sys

import numpy as np
import pytest

import tensormill as tm
from tensormill import target as targets
from tensormill import te
from tensormill.base.dtype import FLOAT32, DataType
from tensormill.base.host import architecture, host_cpu
from tensormill.target import Target

RISCV = "llvm -mtriple=riscv64-linux-gnu"
WASM = "llvm -mtriple=wasm32-unknown-unknown-wasm"

# The triple, the bits of a pointer, the operating system, and the floats in a vector.
MACHINES = {
    "llvm -mtriple=aarch64-linux-gnu -mattr=+sve": ("aarch64-unknown-linux-gnu", 64, "linux", 4),
    "llvm -mtriple=arm64-linux-android": ("aarch64-unknown-linux-android", 64, "linux", 4),
    "llvm -mtriple=arm64-apple-darwin": ("arm64-apple-macosx11.0", 64, "macos", 4),
    "llvm -mtriple=x86_64-apple-macos13 -mcpu=x86-64-v3": ("x86_64-apple-macos13", 64, "macos", 8),
    RISCV: ("riscv64-unknown-linux-gnu", 64, "linux", 1),
    f"{RISCV} -mabi=lp64d -mattr=+64bit,+m,+v": ("riscv64-unknown-linux-gnu", 64, "linux", 4),
    f"{RISCV} -mcpu=generic-rv64 -mattr=+zvl256b": ("riscv64-unknown-linux-gnu", 64, "linux", 8),
    "llvm -mcpu=sifive-x280": ("riscv64-unknown-linux-gnu", 64, "linux", 16),
    "llvm -mcpu=cortex-m4": ("thumbv7em-unknown-none-eabihf", 32, None, 1),
    "c -mcpu=cortex-m0": ("thumbv6m-unknown-none-eabi", 32, None, 1),
    "c -mtriple=arm-none-eabi -mcpu=cortex-m33": ("thumbv8m.main-unknown-none-eabi", 32, None, 1),
    "hexagon -mcpu=hexagonv68": ("hexagon-unknown-none-elf", 32, None, 1),
    f"{WASM} -mattr=+simd128": ("wasm32-unknown-unknown", 32, None, 4),
    WASM: ("wasm32-unknown-unknown", 32, None, 1),
}  # fmt: skip


@pytest.mark.parametrize("description", MACHINES)
def test_a_target_knows_its_machine(description):
    target = Target(description)
    facts = target.triple, target.pointer_bits, target.system, target.vector_lanes(FLOAT32)
    assert facts == MACHINES[description]
    assert Target(str(target)) == Target(target.export()) == target


@pytest.mark.parametrize(
    ("options", "abi", "has_unit"),
    [
        ("-mcpu=cortex-m4", "hard", True),
        ("-mcpu=cortex-m4 -mfloat-abi=softfp", "softfp", True),
        ("-mcpu=cortex-m4 -mfloat-abi=soft", "soft", False),
        ("-mtriple=thumbv7em-none-eabi", "softfp", True),
        ("-mtriple=armv7e-m-none-eabi -mfloat-abi=hard", "hard", True),
        ("-mcpu=cortex-m3", "soft", False),
    ],
)
def test_a_microcontroller_passes_floats_as_it_is_told(options, abi, has_unit):
    target = Target(f"llvm {options}")
    assert (target.float_abi, bool(target.features)) == (abi, has_unit)
    assert Target(str(target)) == target


def test_hexagon_has_vectors_for_integers_unless_they_are_taken_away():
    spelled = Target("hexagon -mcpu=hexagonv66 -mattr=+hvxv66,+hvx-length128b")
    assert spelled == Target("hexagon") == Target("qcom/hexagon-v66")
    assert spelled.vector_lanes(DataType("int8")) == 128
    assert targets.hexagon("v66", hvx=0).vector_lanes(DataType("int8")) == 1


def test_constructors_and_tags_name_boards():
    pi = targets.arm_cpu("rasp4b64", options="-mattr=+lse")
    assert (pi.mcpu, pi.model, pi.features) == ("cortex-a72", "bcm2711", ("lse", "neon"))
    assert pi.keys == Target("raspberry-pi/4b-aarch64").keys == ("arm_cpu", "cpu")
    assert targets.arm_cpu("mine", ["-mcpu=cortex-a76"]).architecture == "aarch64"
    assert targets.riscv_cpu("licheepi3a").vectors.bits == 256
    assert (targets.stm32("stm32F7xx").mcpu, targets.micro("host").kind.name) == ("cortex-m7", "c")
    graviton = Target("aws/cpu/c7g.4xlarge")
    assert (graviton.mcpu, graviton.cores) == ("neoverse-v1", 16)
    with pytest.raises(tm.TVMError, match="did you mean 'rk3399'"):
        targets.arm_cpu("rk3390")


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("hexagone", "did you mean 'hexagon'"),
        ("llvm -mtriple=riscv46-linux-gnu", "did you mean 'riscv64-linux-gnu'"),
        ("llvm -mtriple=x86_64-pc-windows-msvc", "cannot generate code for"),
        ("llvm -mtriple=aarch64_be-linux-gnu", "cannot generate code for"),
        ("llvm -mcpu=cortexm4", "did you mean 'cortex-m4'"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=haswell", "unknown CPU 'haswell' for aarch64"),
        ("llvm -mtriple=arm-none-eabi", "needs its CPU"),
        ("hexagon -mcpu=hexagon66", "did you mean 'hexagonv66'"),
        ("hexagon -mattr=+hvxv73", "no hexagonv66 has the feature 'hvxv73'"),
        ("hexagon -mtriple=aarch64-linux-gnu", "cannot have the triple"),
        (f"{RISCV} -mattr=+zvl256", "did you mean 'zvl256b'"),
        (f"{RISCV} -mattr=-d", "cannot do without 'd'"),
        (f"{RISCV} -mabi=ilp32", "use -mabi=lp64d"),
        (f"{RISCV} -mcpu=native", "this machine's CPU"),
        (f"{WASM} -mattr=+simd", "did you mean 'simd128'"),
        ("c -mcpu=cortex-m4 -mfloat-abi=firm", "one of soft, softfp, hard"),
        ("c -mcpu=cortex-m3 -mfloat-abi=hard", "no floating-point registers"),
        ("c -mcpu=cortex-m0 -mattr=+dsp", "no cortex-m0 has the feature 'dsp'"),
        ("c -mcpu=cortex-m0 -march=armv7e-m", "is not an armv7e-m"),
    ],
)
def test_what_no_machine_has_is_refused(description, message):
    with pytest.raises(tm.TVMError, match=message):
        Target(description)


def test_another_machine_takes_nothing_from_this_one(monkeypatch):
    monkeypatch.setattr("tensormill.target.target.usable_cores", lambda: 77)
    assert Target("llvm").cores == 77
    assert Target(f"llvm -mtriple={host_cpu().triple}").features in [(), ("neon",)]
    assert Target("llvm -mcpu=x86-64-v3").cores == Target(RISCV).cores != 77
    assert (Target(f"{RISCV} -num-cores=3").cores, Target(WASM).cores) == (3, 1)


@pytest.mark.parametrize("description", [RISCV, WASM, "hexagon", "llvm -mcpu=cortex-m4"])
def test_foreign_code_cannot_be_called_here(description):
    x = te.placeholder((4,), name="x")
    built = tm.build(te.create_prim_func([x, te.compute((4,), lambda i: x[i] + 1)]), description)
    message = f"compiled for {Target(description).triple}.*is {architecture(host_cpu().triple)}"
    with pytest.raises(tm.TVMError, match=message):
        built(np.zeros(4, "float32"), np.zeros(4, "float32"))


COMPILE_ALL = """
from tensormill import te, tir
from tensormill.codegen import llvm
from tensormill.driver.lowering import lower_for_backend
from tensormill.target import Target, cpus

def kernel():
    x, n = te.placeholder((32,), name="x"), te.placeholder((32,), "int8", name="n")
    y = te.compute((32,), lambda i: x[i] * x[i] + (n[i] * n[i]).astype("float32"), name="y")
    sch = tir.Schedule(te.create_prim_func([x, n, y]).without_attr("global_symbol"))
    sch.vectorize(sch.split(*sch.get_loops("y"), [None, 4])[1])
    return lower_for_backend(sch.mod)

starts = {
    "x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "riscv64": "riscv64-linux-gnu",
    "arm": "armv7l-linux-gnueabihf", "thumb": "arm-none-eabi", "hexagon": "hexagon",
    "wasm32": "wasm32",
}
lowered = kernel()
for name, family in cpus.FAMILIES.items():
    latest = [*family.cpus][-1] if name in ("thumb", "hexagon") else family.baseline
    features = [*family.always, *family.features, *family.aliases]
    for options in [*family.cpus, *(f"{latest} -mattr=+{feature}" for feature in features)]:
        target = Target(f"llvm -mtriple={starts[name]} -mcpu={options}")
        print(target, flush=True)
        assert llvm.object_code(llvm.module_text(lowered, target), target)
"""


def test_every_listed_cpu_and_feature_compiles_a_kernel():
    """LLVM warns of a name that it does not know, if it does not end the process."""
    done = subprocess.run([sys.executable, "-c", COMPILE_ALL], capture_output=True, text=True)
    compiled = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, ""), compiled[-1:]
    assert len(compiled) > 200
