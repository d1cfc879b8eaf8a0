"""The folder of the disk cache.

An entry that is damaged is a miss, and one that cannot be written is left out.
"""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from tensormill.base.errors import FileError
from tensormill.base.files import writing


def root() -> Path:
    return Path(os.environ.get("TENSORMILL_CACHE_DIR") or platformdirs.user_cache_dir("tensormill"))


def read_kernel(name: str) -> bytes | None:
    with suppress(OSError):
        content = (root() / "kernels" / name).read_bytes()
        if len(content) > 4 and content[:4] == _checksum(content[4:]):
            return content[4:]
    return None


def write_kernel(name: str, image: bytes) -> None:
    def write(path: Path) -> None:
        with writing(path) as file:
            file.write(_checksum(image) + image)

    store(root() / "kernels" / name, write)


def _checksum(image: bytes) -> bytes:
    return zlib.crc32(image).to_bytes(4)


def store(path: Path, write: Callable[[Path], None]) -> None:
    try:
        for folder in (root(), path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write(path)
    except (OSError, FileError):
        warnings.warn(
            f"cannot write to the compile cache in {root()}; going on without", stacklevel=1
        )
