"""Writing a model out, in the form that the name asks for."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike, writing
from tensormill.deploy import c_api, library
from tensormill.deploy.interface import Interface, choose_prefix
from tensormill.runtime.model import Model


@dataclass(frozen=True)
class Exported:
    files: tuple[Path, ...]
    prefix: str

    def __str__(self) -> str:
        sizes = (f"{path} ({path.stat().st_size:,} bytes)" for path in self.files)
        return f"wrote {' and '.join(sizes)}, with the prefix {self.prefix}"


def require_library_name(path: PathLike) -> None:
    if Path(path).suffix not in library.SUFFIXES:
        raise InvalidValueError(
            f"cannot write {path}: the name of a library ends in {', '.join(library.SUFFIXES)}",
            hint="that of a compiled model for Python ends in .mill",
        )


def export(
    model: Model, path: PathLike, prefix: str | None = None, cc: str | None = None
) -> Exported:
    """See `Model.export_library`."""
    require_library_name(path)
    path = Path(path)
    interface, beside = Interface.of(model, choose_prefix(path, prefix)), path.with_suffix(".h")
    # Neither file takes its place until both are complete.
    with writing(beside) as header, writing(path) as file, tempfile.TemporaryDirectory() as folder:
        header.write(c_api.header(interface, model.code.triple).encode())
        header.flush()
        built = library.build(model, interface, path.name, Path(folder), cc)
        with built.open("rb") as content:
            shutil.copyfileobj(content, file)
        os.fchmod(file.fileno(), built.stat().st_mode)
    return Exported((path, beside), interface.prefix)
