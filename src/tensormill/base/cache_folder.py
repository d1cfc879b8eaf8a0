"""The folder of the disk cache.

An entry that is damaged is a miss, and one that cannot be written is left out.
"""

from __future__ import annotations

import functools
import hashlib
import os
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite
import platformdirs

from tensormill.base.errors import FileError
from tensormill.base.files import writing


def root() -> Path:
    return Path(os.environ.get("TENSORMILL_CACHE_DIR") or platformdirs.user_cache_dir("tensormill"))


@functools.cache
def compiler_digest() -> str:
    """Part of every key, so that an edit of the compiler never meets stale code."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    package = os.path.dirname(os.path.dirname(__file__))  # pathlib would take three times as long
    for folder, _, names in sorted(os.walk(package)):
        for name in sorted(name for name in names if name.endswith((".py", ".ll"))):
            with open(f"{folder}/{name}", "rb", buffering=0) as source:
                digest.update(f"{folder.removeprefix(package)}/{name}\0".encode() + source.read())
    return digest.hexdigest()


@dataclass
class Shelf:
    """A folder of `.mill` files. Those used longest ago make room, and the newest always stays."""

    name: str
    capacity: int  # bytes

    def find(self, key: str) -> Path | None:
        path = self._path(key)
        with suppress(OSError):
            os.utime(path)
        return path if os.path.isfile(path) else None

    def write(self, key: str, save: Callable[[Path], None]) -> None:
        newest, room = self._path(key), self.capacity
        store(newest, save)
        with suppress(OSError):  # another process may be trimming too
            entries = [(path.stat(), path) for path in newest.parent.glob("*.mill")]
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                room -= status.st_size
                if room < 0 and path != newest:
                    path.unlink()

    def _path(self, key: str) -> Path:
        return root() / self.name / f"{key}.mill"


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
