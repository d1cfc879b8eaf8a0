"""A module's object files as a .tar file, for the machine that loads it to link."""

from __future__ import annotations

import gzip
import io
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike, reading
from tensormill.runtime.library_file import damaged


def write(output: str, inputs: Sequence[str], **options: Any) -> None:
    """An `fcompile`. The file is gzipped, as TVM's is, and so has a checksum."""
    if options:
        raise InvalidValueError(f"a .tar file is not linked, so {next(iter(options))} cannot apply")
    with tarfile.open(output, "w:gz", compresslevel=1) as archive:
        for path in inputs:
            with reading(path) as file:
                content = file.read()
            member = tarfile.TarInfo(Path(path).name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def read(content: bytes, path: PathLike) -> list[tuple[str, bytes]]:
    """The suffix and the content of each file."""
    try:
        with tarfile.open(fileobj=io.BytesIO(gzip.decompress(content))) as archive:
            files = [(member, archive.extractfile(member)) for member in archive if member.isfile()]
            return [(Path(member.name).suffix, file.read()) for member, file in files if file]
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise damaged(path, "it is not a whole, gzipped archive") from error
