"""A model as an object file or a static library for a microcontroller."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensormill.base import toolchain
from tensormill.base.dtype import HANDLE
from tensormill.codegen import llvm
from tensormill.codegen.c import helpers, plain
from tensormill.deploy import c_api, library, static
from tensormill.deploy.interface import Interface
from tensormill.deploy.object_files import ObjectFile, archive
from tensormill.driver.static import MAIN, StaticProgram
from tensormill.ir import IRModule, substitute
from tensormill.runtime import abi
from tensormill.runtime.graph_abi import WORD
from tensormill.target import Target
from tensormill.tir import Var, op

SUFFIXES = (".o", ".a")
_ENTRY = "tensormill_run_kernels"
_FLAGS = (
    "-c", "-std=c99", "-Os", "-g0", "-ffreestanding", "-fno-lto", "-fno-stack-protector", "-mthumb",
)  # fmt: skip


class Footprint(NamedTuple):
    flash: int  # code and constants
    ram: int  # static variables
    needs: list[str]  # the functions that the firmware's own libraries must have


def build(
    program: StaticProgram, interface: Interface, target: Target, output: Path, cc: str | None
) -> Footprint:
    """Write `output`, whose folder takes any file."""
    is_archive, folder = output.suffix == ".a", output.parent
    compiler = toolchain.compiler_for(target.triple, "exporting a library", cc, not is_archive)
    compiler += [f"-mcpu={target.mcpu}", f"-mfloat-abi={target.float_abi}"]
    main, weights = _with_one_block(program)
    (folder / "api.c").write_text(_api_source(program, interface, target, weights), "utf-8")
    toolchain.run([*compiler, *_FLAGS, "-o", folder / "api.o", folder / "api.c"])
    # Apart from its caller, no kernel is copied into it, and their frames do not add up.
    kernels = program.mod.clone()
    del kernels[MAIN]
    compiled = (llvm.object_code(llvm.module_text(mod, target), target) for mod in (main, kernels))
    images = [(folder / "api.o").read_bytes(), *compiled]
    images = library.with_prefix([*images, *_helpers(images, compiler, folder)], interface)
    if is_archive:
        output.write_bytes(b"".join(archive(images)))
    else:
        paths = [folder / f"part{at}.o" for at in range(len(images))]
        for path, image in zip(paths, images):
            path.write_bytes(image)
        toolchain.run([*compiler, "-r", "-nostdlib", "-o", output, *paths])
    flash, ram = map(sum, zip(*(ObjectFile.read(image).loaded_bytes() for image in images)))
    needs = {name for name in library.undefined(images) if "unwind" not in name}
    return Footprint(flash, ram, sorted(needs))


def _helpers(images: list[bytes], compiler: list[str], folder: Path) -> list[bytes]:
    """The object of `freestanding.c`, if it spares the firmware every other library."""
    if not (wanted := {name for name in library.undefined(images) if "unwind" not in name}):
        return []
    source, output = folder / "helpers.c", folder / "helpers.o"
    source.write_text(c_api.part("freestanding.c", "net"))
    toolchain.run([*compiler, *_FLAGS, "-ffunction-sections", "-o", output, source])
    image = output.read_bytes()
    return [] if library.undefined([*images, image]) & wanted else [image]


def _with_one_block(program: StaticProgram) -> tuple[IRModule, np.ndarray]:
    """The main function, which now takes the address of all the weights, and those as words."""
    block, pieces, size = Var("weights", HANDLE), [], 0
    addresses: dict[Any, Any] = {}
    for var, array in program.weights.items():
        addresses[var] = op.byte_offset(block, size)
        pieces.append(array.tobytes() + bytes(-array.nbytes % WORD))
        size += len(pieces[-1])
    main = program.mod[MAIN]
    params = (*(var for var in main.params if var not in addresses), block)
    main = main.replace(params=params, body=substitute(main.body, addresses))
    return IRModule({_ENTRY: main}), np.frombuffer(b"".join(pieces), "<u8")


def _api_source(
    program: StaticProgram, interface: Interface, target: Target, weights: np.ndarray
) -> str:
    fail = helpers.SUPPORT["tensormill_fail"].replace("= message", "= (uintptr_t)message")
    model = [
        c_api.structure_text(abi.Context),
        "typedef Context tm_context;",
        fail,
        "".join(plain.array_text("weights", weights)),
    ]
    header = static.header(interface, program, target.triple)
    return static.source(interface, program, header, "\n".join(model), _ENTRY, "(void *)weights")
