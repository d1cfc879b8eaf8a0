"""Getting code out of a module: as text, as an object file, or as a shared library."""

from __future__ import annotations

import os
import shlex
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.base import toolchain
from tensormill.base.errors import FileError, InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike, reading, writing
from tensormill.base.temporary import temporary_folder
from tensormill.runtime import library_file, object_archive
from tensormill.runtime.native_code import NativeCode, Source

_SPELLINGS = {"asm": "s", "obj": "o", "cc": "c", "cpp": "c"}


class Exportable:
    """The methods of `Module` that write its code out."""

    code: NativeCode
    constants: np.ndarray
    imports: list[Any]

    @property
    def kind(self) -> str:
        """The kind of its target, or "library" for a module that was loaded from a file."""
        source = self.code.source
        return "library" if source is None else {"ll": "llvm"}.get(source.language, source.language)

    type_key = kind

    def get_source(self, fmt: str = "") -> str:
        """The code as "ll" (LLVM IR), "c" or "asm". The default is the target's own language.

        For a GPU that is the host's, and by default the kernels follow it as a comment. They are
        also in `imports[0]`, and have a format of their own.
        """
        device = self.code.device
        if device is not None and fmt == device.language:
            return device.source
        source = self._source()
        text = source.text(_chosen(fmt or source.language, [source.language, "s"]))
        if device is None or fmt:
            return text
        mark = "; " if source.language == "ll" else "// "
        return f"{text}\n{textwrap.indent(device.source, mark)}"

    inspect_source = get_source

    def save(self, file_name: PathLike, fmt: str = "") -> None:
        """Write a .o, .s, .ll or .c file, from which a linker can make a library that loads."""
        source = self._source()
        fmt = _chosen(fmt or Path(file_name).suffix[1:], [source.language, "s", "o"])
        if source.kernels:
            raise UnsupportedError(
                "the module has several object files, and does not fit in one",
                hint="use export_library",
            )
        content = source.standalone(fmt, self._description())
        with writing(file_name) as file:
            file.write(content)

    write_to_file = save

    def export_library(
        self,
        file_name: PathLike,
        fcompile: Callable[..., Any] | None = None,
        addons: Sequence[PathLike] | None = None,
        workspace_dir: PathLike | None = None,
        **kwargs: Any,
    ) -> Any:
        """Write a shared library for `load_module`. A failure leaves an earlier file as it was.

        `fcompile(output, files, **kwargs)` links. Without it, `kwargs` may give `cc` and `options`.
        `addons` are more files for the linker, and `workspace_dir` keeps the object files.
        A .tar file holds those, and needs no linker until it is loaded.
        """
        name = Path(file_name).name
        fcompile = fcompile or _default_fcompile(name, self.code.triple)
        source = self._source()
        images = [source.standalone("o", self._description()), *source.kernels]
        with writing(file_name) as file, temporary_folder() as folder:
            paths = [Path(workspace_dir or folder, f"lib{n}.o") for n in range(len(images))]
            for path, image in zip(paths, images):
                with writing(path) as part:
                    part.write(image)
            output = Path(tempfile.mkdtemp(dir=folder), name)
            inputs = [os.fspath(path) for path in (*paths, *(addons or ()))]
            result = fcompile(str(output), inputs, **kwargs)
            if not output.is_file():
                raise FileError(f"cannot write {file_name}: the linker made no file")
            with reading(output) as linked:
                file.write(library_file.sealed(linked.read(), file_name))
            os.fchmod(file.fileno(), output.stat().st_mode)
        return result

    def _source(self) -> Source:
        if self.code.source is None:
            raise UnsupportedError(
                "a module that was loaded from a file has no source, and cannot be written again",
                hint="build it again, or copy the file",
            )
        return self.code.source

    def _description(self) -> bytes:
        if len(self.imports) > (self.code.device is not None):  # the manifest has the device's
            raise UnsupportedError(
                "a module that imports others cannot be written out",
                hint="build their functions as one IRModule, or export each by itself",
            )
        sections = [self.constants.tobytes(), self.code.support]
        return library_file.description(self.code.manifest(), sections)


def _chosen(fmt: str, available: Sequence[str]) -> str:
    name = _SPELLINGS.get(fmt, fmt)
    if name not in available:
        raise InvalidValueError(
            f"this module cannot be written as {fmt!r}",
            hint=f"its formats are {', '.join(map(repr, available))}",
        )
    return name


def _default_fcompile(name: str, triple: str) -> Callable[..., None]:
    if name.endswith((".wasm", ".dll", ".a", ".o", ".mill")):
        raise UnsupportedError(
            f"cannot export {name}",
            hint="a module's library ends in .so, .dylib or .tar; a Model has more forms",
        )
    return object_archive.write if name.endswith(".tar") else partial(_link, triple)


def _link(
    triple: str,
    output: str,
    inputs: Sequence[str],
    options: Sequence[str] | str | None = None,
    cc: str | None = None,
    **unknown: Any,
) -> None:
    if unknown:
        raise InvalidValueError(f"export_library has no argument {next(iter(unknown))!r}")
    if not cc and toolchain.system_of(triple) is None:
        raise UnsupportedError(
            f"the module is compiled for {triple}, which has no shared libraries",
            hint="export a .tar file of its object files, or give cc or fcompile",
        )
    command = toolchain.compiler_for(triple, "linking a library", cc)
    flags = shlex.split(options) if isinstance(options, str) else options or ()
    toolchain.link_shared(command, output, inputs, flags, triple=triple)
