"""Commands that run an exported model under Node and under QEMU's Hexagon, for `run_driver`."""

from pathlib import Path

from support.deployment import DRIVER
from tensormill.base import toolchain

WEB = "llvm -mtriple=wasm32-unknown-unknown-wasm -mattr=+simd128"
_HERE = Path(__file__).parent


def under_node(model, folder):
    model.export_library(folder / "net.wasm")
    return ["node", _HERE / "node_driver.mjs", folder / "net.mjs"]


def under_qemu_hexagon(model, folder, name="libnet.a"):
    library, header = model.export_library(folder / name).files
    for standard in ("stdio.h", "stdlib.h", "string.h"):
        (folder / standard).write_text(f'#include "{_HERE / "hexagon_libc.h"}"\n')
    clang, linker = map(toolchain.llvm_tool, ("clang", "ld.lld"))
    flags = ["--target=hexagon", "-mv66", "-G0", "-O1", "-ffreestanding", f'-DHEADER="{header}"']
    toolchain.run([clang, *flags, "-I", folder, "-c", "-o", folder / "driver.o", DRIVER])
    toolchain.run([linker, "-o", folder / "driver", folder / "driver.o", library])
    return ["qemu-hexagon", folder / "driver"]
