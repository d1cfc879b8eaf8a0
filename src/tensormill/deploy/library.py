"""A model as a shared library, a static library or one object file."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensormill.base import toolchain
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.host import architecture
from tensormill.codegen.c.names import string_literal
from tensormill.deploy import c_api
from tensormill.deploy.cpu_check import cpu_check
from tensormill.deploy.interface import Interface
from tensormill.deploy.object_files import ObjectFile, archive
from tensormill.runtime.abi import ALIGNMENT
from tensormill.runtime.model import Model
from tensormill.runtime.native_code import NativeCode

SUFFIXES = (".so", ".dylib", ".a", ".o")
_SHARED = {"linux": ".so", "macos": ".dylib"}
WEIGHTS = "tensormill_weights"
_FLAGS = (
    "-c", "-std=c99", "-O2", "-g0", "-ffreestanding", "-fno-strict-aliasing", "-fno-lto",
    "-fno-stack-protector",
)  # fmt: skip


def build(model: Model, interface: Interface, name: str, folder: Path, cc: str | None) -> Path:
    """Make the library called `name`, and give its path. `folder` is empty, and takes any file."""
    triple, suffix = model.code.triple, Path(name).suffix
    system = toolchain.system_of(triple)
    if suffix in _SHARED.values() and suffix != _SHARED.get(system or ""):
        suffixes = [_SHARED[system], ".a"] if system else [".a", ".o"]
        raise InvalidValueError(
            f"the model is compiled for {triple}, which has no {suffix} files",
            hint=f"its library ends in {' or '.join(suffixes)}",
        )
    if (system, suffix) == ("macos", ".o") and sys.platform != "darwin":
        raise UnsupportedError(
            "only Apple's linker can join Mach-O objects into one", hint="export a .a file"
        )
    require_no_packed_calls(model.code)
    compiler = toolchain.compiler_for(triple, "exporting a library", cc, links=suffix != ".a")
    images = with_prefix(_objects(model, interface, compiler, folder), interface)
    output = folder / "library"
    if suffix == ".a":
        with output.open("wb") as file:
            file.writelines(archive(images))
        return output
    paths = [folder / f"{at}.o" for at in range(len(images))]
    for path, image in zip(paths, images):
        path.write_bytes(image)
    if suffix == ".o":
        options = ["-r", "-nostdlib"]
    elif system == "macos":
        options = ["-dynamiclib", "-Xlinker", "-install_name", "-Xlinker", f"@rpath/{name}"]
        if sys.platform != "darwin":
            options += ["-nostdlib", os.fspath(_system_stub(images, triple, folder))]
    else:
        options = ["-shared", "-pthread", "-Xlinker", "-soname", "-Xlinker", name, "-lm"]
        options += ["-Wl,-Bsymbolic,--no-undefined,-z,noexecstack"]
    toolchain.run([*compiler, "-o", output, *paths, *options])
    return output


def api_source(model: Model, interface: Interface, mangling: str = "") -> str:
    """One C file with the API. It refers to the model's entry point, and to its weights."""
    code = model.code
    symbol = string_literal(mangling + code.entries["main"])
    declarations = (
        f"int32_t entry(Context *, Argument *, int64_t, Argument *) __asm__({symbol});\n"
        f'extern const char weights[] __asm__("{mangling}{WEIGHTS}");'
    )
    parts = ["heap.c", "threads.c" if toolchain.system_of(code.triple) else "one_thread.c"]
    platform = [c_api.part(name, interface.prefix) for name in parts]
    platform.append(cpu_check(code.triple, code.features))
    header = c_api.header(interface, code.triple)
    return c_api.source(interface, header, declarations, "\n".join(platform))


def _objects(
    model: Model, interface: Interface, compiler: Sequence[str], folder: Path
) -> list[bytes]:
    """The API's comes first. It is compiled for any CPU of the architecture, as the check must."""
    code = model.code
    mangling = ObjectFile.read(code.support).mangling
    sources = {
        "api.c": api_source(model, interface, mangling),
        "weights.S": _weights(model.constants, folder / "weights", mangling),
    }
    position = ["-fPIC"] if toolchain.system_of(code.triple) else []
    if architecture(code.triple) == "hexagon":  # what it runs is a shared library as a rule
        sources["helpers.c"] = c_api.part("freestanding.c", interface.prefix)
        position = ["-fPIC", "-G0", "-mv65", "-ffunction-sections"]
    images = []
    for name, text in sources.items():
        (folder / name).write_text(text, "utf-8")
        toolchain.run([*compiler, *_FLAGS, *position, "-o", folder / "part.o", folder / name])
        images.append((folder / "part.o").read_bytes())
    return [*images, code.support, *code.objects]


def weights_as_assembly(constants: np.ndarray, path: Path, mangling: str = "") -> list[str]:
    """Lines that define `WEIGHTS`, with a byte to spare, from a file that they put at `path`."""
    path.write_bytes(constants.data)
    name, quoted = mangling + WEIGHTS, "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
    return [f".globl {name}", f".balign {ALIGNMENT}", f"{name}:", f'.incbin "{quoted}"', ".byte 0"]


def _weights(constants: np.ndarray, path: Path, mangling: str) -> str:
    data = weights_as_assembly(constants, path, mangling)
    if mangling:
        return "\n".join([".section __TEXT,__const", *data, ""])
    stack = '.section .note.GNU-stack,"",%progbits'
    return "\n".join([f'.section .rodata.{WEIGHTS},"a",%progbits', *data, stack, ""])


def with_prefix(images: Sequence[bytes], interface: Interface) -> list[bytes]:
    """All that the objects define, but for the API, is hidden under a name that C cannot spell."""
    files = list(map(ObjectFile.read, images))
    own = {symbol.name for file in files for symbol in file.symbols() if symbol.is_defined}
    own -= set(interface.functions)
    for file in files:
        file.make_private(lambda name: f"{interface.prefix}.{name}" if name in own else None)
    return list(map(bytes, files))


def undefined(images: Sequence[bytes]) -> set[str]:
    symbols = [symbol for image in images for symbol in ObjectFile.read(image).symbols()]
    return {x.name for x in symbols} - {x.name for x in symbols if x.is_defined}


def require_no_packed_calls(code: NativeCode) -> None:
    """The first object is the host function, which has such a call for instruments."""
    if any(b"tensormill_call_packed" in image for image in tuple(code.objects)[1:]):
        raise UnsupportedError(
            "the model needs Python: one of its kernels calls a packed function",
            hint="save it as a .mill file, and run that from Python",
        )


def _system_stub(images: Sequence[bytes], triple: str, folder: Path) -> Path:
    """What stands for libSystem where there is no SDK, so that each import is bound to it."""
    names = [f"_{name}" for name in sorted(undefined(images) - {"__dso_handle"})]
    listed = ", ".join(f"'{name}'" for name in [*names, "dyld_stub_binder"])
    targets = f"targets: [ {triple.partition('-')[0].replace('aarch64', 'arm64')}-macos ]"
    lines = [
        "--- !tapi-tbd", "tbd-version: 4", targets, "install-name: '/usr/lib/libSystem.B.dylib'",
        "exports:", f"  - {targets}", f"    symbols: [ {listed} ]", "...", "",
    ]  # fmt: skip
    (path := folder / "libSystem.tbd").write_text("\n".join(lines))
    return path
