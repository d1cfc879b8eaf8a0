"""A model as a folder of C99 that needs nothing but libm."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from tensormill.base.errors import FileError
from tensormill.base.files import writing
from tensormill.base.version import __version__
from tensormill.codegen.c import plain
from tensormill.deploy import static
from tensormill.deploy.interface import Interface
from tensormill.driver.static import MAIN, StaticProgram


def write_folder(folder: Path, interface: Interface, program: StaticProgram) -> list[Path]:
    """Other files in `folder` stay as they are."""
    prefix = interface.prefix
    header, weights, symbol = f"{prefix}.h", f"{prefix}_weights.h", f"{prefix}_run_kernels"
    api = static.source(interface, program, f'#include "{header}"', plain.CONTEXT, symbol)
    title = f"// The {{}} of the model in {header}, as tensormill {__version__} wrote them.\n"
    kernels = plain.program_text(program.mod, MAIN, symbol, list(program.weights), weights)
    arrays = (plain.array_text(var.name, array) for var, array in program.weights.items())
    files: dict[str, Iterable[str]] = {
        header: [static.header(interface, program, "any CPU")],
        f"{prefix}.c": [api],
        f"{prefix}_kernels.c": [title.format("kernels"), "\n", kernels],
        weights: itertools.chain([title.format("weights")], *arrays),
    }
    _write_together(folder, files)
    return [folder / name for name in files]


def _write_together(folder: Path, files: Mapping[str, Iterable[str]]) -> None:
    """No file takes the place of an earlier one until all are complete."""
    try:
        new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}") from error
    try:
        with ExitStack() as stack:
            for name, pieces in files.items():
                file = stack.enter_context(writing(folder / name))
                file.writelines(piece.encode() for piece in pieces)
                file.flush()
    except BaseException:
        with suppress(OSError):
            for path in new_folders:
                path.rmdir()
        raise
