"""A model as a WebAssembly module, with the JavaScript that loads it.

The module holds the C API, the weights, and what they need of wasi-libc: its heap and its libm.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import numpy as np

from tensormill.base import toolchain
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.extras import install_command, is_installed
from tensormill.deploy import library
from tensormill.deploy.interface import Interface
from tensormill.runtime.model import Model

SUFFIX = ".wasm"
TARGET = "llvm -mtriple=wasm32-unknown-unknown-wasm -mattr=+simd128"
_INSTALL = (
    "install clang, lld, wasi-libc and libclang-rt-dev-wasm32, "
    f"or run: {install_command('ziglang')}"
)
_STACK_BYTES = 2 << 20  # a graph that calls itself stops at half of this
_GIVEN_BY_LOADER = {"random_get"}
_IMPORT_SECTION = 2


def loader(interface: Interface, name: str) -> str:
    """The JavaScript module that goes beside the file called `name`."""
    file = quote(name, errors="surrogateescape")
    facts = {"file": file, "prefix": interface.prefix, "maxRank": interface.max_rank}
    text = (resources.files(__package__) / "web.mjs").read_text()
    return text.replace("EXPORTED", json.dumps(facts))


def build(model: Model, interface: Interface, folder: Path, cc: str | None) -> Path:
    """Link the module, and give its path. `folder` is empty, and takes any file."""
    code = model.code
    library.require_no_packed_calls(code)
    files = {
        "api.c": library.api_source(model, interface).encode(),
        "weights.s": _weights(model.constants, folder / "weights").encode(),
        **{f"{at}.o": image for at, image in enumerate([code.support, *code.objects])},
    }
    paths = [folder / name for name in files]
    for path, content in zip(paths, files.values()):
        path.write_bytes(content)
    options = [
        "-O2", "-g0", "-w", "-fno-strict-aliasing", "-mbulk-memory", "-mexec-model=reactor",
        "-Wl,--strip-debug", f"-Wl,-z,stack-size={_STACK_BYTES}",
        *(f"-Wl,--export={name}" for name in (*interface.functions, "malloc", "free")),
    ]  # fmt: skip
    output = folder / f"module{SUFFIX}"
    try:
        toolchain.run([*_compiler(cc), *options, "-o", output, *paths, "-lm"])
    except toolchain.ToolchainError as error:
        if missing := re.findall(r"undefined symbol: (\w+)", str(error)):
            raise _lacking(set(missing)) from None
        raise
    _require_whole(output.read_bytes())
    return output


def _require_whole(module: bytes) -> None:
    """The linker accepts a call of the system, and turns one with the wrong types into a trap."""
    if system_calls := set(_imports(module)) - _GIVEN_BY_LOADER:
        raise _lacking(system_calls)
    if trap := re.search(rb"signature_mismatch:(\w+)", module):
        raise InvalidTypeError(
            f"a kernel calls {trap[1].decode()} with other types than it has",
            hint="cast the arguments of call_extern, and give it the result's dtype",
        )


def _compiler(cc: str | None) -> list[str]:
    """The user's; or clang, if it has the libraries; or that of the `link` extra."""
    if cc:
        return toolchain.command_of(cc)
    if (clang := toolchain.llvm_tool("clang")) and toolchain.llvm_tool("wasm-ld"):
        command = [clang, "--target=wasm32-wasi"]
        queries = ("-print-file-name=crt1-reactor.o", "-print-libgcc-file-name")
        if all(Path(toolchain.run([*command, query]).strip()).is_file() for query in queries):
            return [*command, "-Wl,--stack-first"]  # so that an overflow traps
    if is_installed("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc", "-target", "wasm32-wasi"]
    raise toolchain.MissingTool(
        "exporting WebAssembly needs a C compiler with wasi-libc, and there is none", hint=_INSTALL
    )


def _weights(constants: np.ndarray, path: Path) -> str:
    name, data = library.WEIGHTS, library.weights_as_assembly(constants, path)
    size = f".size {name}, {constants.nbytes + 1}"
    return "\n".join([f'.section .rodata.{name},"",@', *data, size, ""])


def _lacking(names: set[str]) -> UnsupportedError:
    return UnsupportedError(
        f"the model needs {', '.join(sorted(names))}, which a WebAssembly module does not have",
        hint="its kernels may call only those functions of the C library that need no system",
    )


def _imports(module: bytes) -> Iterator[str]:
    """The names of the functions that a module imports. The linker makes no other import."""
    at = 8  # past the magic number and the version

    def number() -> int:
        nonlocal at
        value, shift = 0, 0
        while shift == 0 or module[at - 1] & 0x80:
            value, shift, at = value | (module[at] & 0x7F) << shift, shift + 7, at + 1
        return value

    def sized() -> bytes:
        nonlocal at
        size = number()
        at += size
        return module[at - size : at]

    while (section := number()) < _IMPORT_SECTION:
        sized()
    if section == _IMPORT_SECTION:
        number()  # its size
        for _ in range(number()):
            _namespace, name, _kind, _signature = sized(), sized(), number(), number()
            yield name.decode()
