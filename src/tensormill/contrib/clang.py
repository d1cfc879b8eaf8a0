"""Turning C or C++ into LLVM IR, for the annotation "pragma_import_llvm"."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tensormill.base import toolchain
from tensormill.base.extras import is_installed
from tensormill.base.files import PathLike, writing
from tensormill.base.host import llvm
from tensormill.base.temporary import temporary_folder

__all__ = ["create_llvm", "find_clang"]


def find_clang(required: bool = True) -> list[str]:
    """The clangs on the path. LLVM reads the IR of older versions, so the newest fit is first."""
    versions = range(llvm().llvm_version_info[0], 14, -1)
    found = list(filter(None, map(shutil.which, [*(f"clang-{n}" for n in versions), "clang"])))
    if required and not found:
        raise toolchain.MissingTool(
            "making LLVM IR from C needs clang, and there is none",
            hint='install it, or give the C itself as "pragma_import_c"',
        )
    return found


def create_llvm(
    inputs: str | Sequence[str],
    output: PathLike | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The IR of `inputs`, each a file or C++ source code. It is also written to `output`."""
    command = [*_command(cc), "-S", "-emit-llvm", "-g0", *(options or ())]
    sources = [inputs] if isinstance(inputs, str) else inputs
    text = _linked([_compiled(command, source) for source in sources])
    if output is not None:
        with writing(output) as file:
            file.write(text.encode())
    return text


def _compiled(command: Sequence[str], source: str) -> str:
    with temporary_folder() as folder:
        written, output = Path(folder, "input.cc"), Path(folder, "output.ll")
        written.write_text(source, "utf-8")
        operand = toolchain.as_operand(source) if os.path.isfile(source) else written
        toolchain.run([*command, "-o", output, operand])
        return output.read_text("utf-8")


def _linked(texts: Sequence[str]) -> str:
    with llvm().create_context() as context, llvm().parse_assembly("", context) as module:
        try:
            for text in texts:
                module.link_in(llvm().parse_assembly(text, context))
        except RuntimeError as error:
            raise toolchain.ToolchainError(f"cannot link what clang made: {error}") from None
        return str(module)


def _command(cc: str | None) -> list[str]:
    if cc:
        return toolchain.command_of(cc)
    if not find_clang(required=False) and is_installed("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=all"]
    return find_clang()[:1]
