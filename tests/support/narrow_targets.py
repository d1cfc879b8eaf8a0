"""Running an exported model for a 32-bit target, under Node or QEMU, and models to run."""

from pathlib import Path

import numpy as np

from support.deployment import DRIVER, run_driver
from support.onnx_graphs import Fed, Graph, type_of
from tensormill.base import toolchain

WEB = "llvm -mtriple=wasm32-unknown-unknown-wasm -mattr=+simd128"
_HERE = Path(__file__).parent
_CPUS = {
    "hexagon": ("--target=hexagon -mv66 -G0", "qemu-hexagon"),
    # qemu-user 7.2 cannot start a Cortex-M, but its usual CPU has all of the instructions.
    "cortex-m4": ("--target=thumbv7em-none-eabihf -mcpu=cortex-m4", "qemu-arm"),
}


def under_node(model, folder):
    model.export_library(folder / "net.wasm")
    return ["node", _HERE / "node_driver.mjs", folder / "net.mjs"]


def under_qemu(model, folder, name="libnet.a", cpu="hexagon"):
    """The program has no C library, and no runtime of the compiler's."""
    library, header = model.export_library(folder / name).files
    for standard in ("stdio.h", "stdlib.h", "string.h"):
        (folder / standard).write_text(f'#include "{_HERE / "bare_libc.h"}"\n')
    clang, linker = map(toolchain.llvm_tool, ("clang", "ld.lld"))
    flags, emulator = (line.split() for line in _CPUS[cpu])
    flags += ["-O1", "-ffreestanding", "-fomit-frame-pointer", f'-DHEADER="{header}"']
    toolchain.run([clang, *flags, "-I", folder, "-c", "-o", folder / "driver.o", DRIVER])
    toolchain.run([linker, "-o", folder / "driver", folder / "driver.o", library])
    return [*emulator, folder / "driver"]


def quantized_network():
    """Products of integers, which are exact. They are wide enough to fill a vector of HVX."""
    g = Fed()

    def numbers(*shape, dtype="int8"):
        return g.random.integers(0, 256, shape).astype(dtype)

    image, rows = g.given(numbers(1, 6, 5, 5, dtype="uint8")), g.given(numbers(5, 70))
    filtered = g.ConvInteger(image, numbers(32, 6, 3, 3, dtype="uint8"), np.uint8(7), pads=[1] * 4)
    return g.model(filtered, g.MatMulInteger(rows, numbers(70, 45), np.int8(-3))), g.feeds


def growing_loop():
    """Its tensors lie in boxes. Returns the model, and inputs for several runs."""
    g = Graph()
    x, count = g.input("x", ["n"]), g.input("count", [], "int64")

    def step(i, going, grown):
        longer, shorter = (lambda: [g.Concat(grown, x, axis=0)]), (lambda: [g.Neg(grown)])
        is_even = g.Equal(g.Mod(i, 2), 0)
        chosen = g.If(is_even, then_branch=g.body(longer), else_branch=g.body(shorter))
        return g.Identity(going), chosen

    body = g.body(step, i=type_of("int64", []), going=type_of("bool", []), grown="float32")
    runs = [{"x": g.normal(n), "count": np.array(count)} for n, count in ((3, 5), (40, 2), (0, 3))]
    return g.model(g.Loop(count, "", x, body=body)), *runs


def checked_lookup():
    """It fails on an index that is out of range, or on a size that no memory holds."""
    g = Graph()
    rows = g.Gather(np.float32([10, 20, 30]), g.input("indices", ["n"], "int64"), name="lookup")
    return g.model(rows, g.Range(0, g.input("count", [], "int64"), 1))


def assert_failures_are_reported(command, model):
    """Of `checked_lookup`. Each bad number would pass if only its low 32 bits were looked at."""
    runs = [([2**32 + 1], 2), ([0], 2**29 + 2), ([2, -3], 2)]
    feeds = ({"indices": np.array(indices), "count": np.array(count)} for indices, count in runs)
    bad_index, too_large, (rows, numbers) = run_driver(command, model, *feeds)
    assert str(2**32 + 1) in bad_index.message and "lookup" in bad_index.message
    assert f"cannot allocate {2**32 + 16} bytes" in too_large.message
    assert (rows.tolist(), numbers.tolist()) == ([30, 10], [0, 1])
