"""The folders of the disk cache, each with a cap on its size.

An entry that is damaged is a miss, and one that cannot be written is left out. Entries are code
that will run, so only those that no other user could have written count.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import llvmlite
import platformdirs

from tensormill.base.errors import FileError, InvalidValueError
from tensormill.base.files import writing
from tensormill.base.temporary import sweep

SIZE_VARIABLE = "TENSORMILL_CACHE_SIZE"
_SIZE = re.compile(r"(?:([a-z_-]+)\s*=)?\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?")
_ENTRIES_COUNTED_PER_WRITE = 64  # on average; a larger folder is counted less often


def root() -> Path:
    named = os.environ.get("TENSORMILL_CACHE_DIR")
    return Path(os.path.expanduser(named) if named else platformdirs.user_cache_dir("tensormill"))


@functools.cache
def compiler_digest() -> str:
    """Part of every key, so that an edit of the compiler never meets stale code."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    package = os.path.dirname(os.path.dirname(__file__))  # pathlib would take three times as long
    for folder, _, names in sorted(os.walk(package)):
        for name in sorted(name for name in names if name.endswith((".py", ".ll", ".wgsl"))):
            with open(f"{folder}/{name}", "rb", buffering=0) as source:
                digest.update(f"{folder.removeprefix(package)}/{name}\0".encode() + source.read())
    return digest.hexdigest()


class Entry(NamedTuple):
    last_used: float
    size: int
    path: str


@dataclass
class Shelf:
    """One folder. The entries that were used longest ago make room.

    An entry ends with its own name, so that one which is copied over another does not pass for it.
    """

    name: str
    suffix: str
    default_capacity: int  # bytes
    # What may be written before the folder is counted again, and where and under which cap.
    _bytes_left: int = 0
    _writes_left: int = 0
    _counted: tuple[Path, int] | None = None

    @property
    def folder(self) -> Path:
        return root() / self.name

    @property
    def capacity(self) -> int:
        return _chosen_capacities().get(self.name, self.default_capacity)

    def find(self, key: str) -> Path | None:
        """The file of an entry. Its reader checks the content."""
        path = self._path(key)
        with suppress(OSError):
            status = path.lstat()
            if self.capacity and stat.S_ISREG(status.st_mode) and self._is_private(status):
                with open(path, "rb", buffering=0) as file:
                    file.seek(-len(path.name), os.SEEK_END)
                    if file.read() != path.name.encode():
                        return None
                with suppress(OSError):
                    os.utime(path)
                return path
        return None

    def write(self, key: str, save: Callable[[Path], None]) -> None:
        if not self.capacity:
            return
        path = self._path(key)
        try:
            for folder in (root(), self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private():
                raise FileError(f"other users may write to {self.folder}")
            _vacate(path)
            save(path)
            with (
                suppress(FileNotFoundError),
                open(path, "r+b") as file,
            ):  # unless it is trimmed
                os.fchmod(file.fileno(), 0o600)
                file.seek(0, os.SEEK_END)
                file.write(path.name.encode())
                self._bytes_left -= file.tell()
        except OSError as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
            reason = cause.strerror or cause
            warnings.warn(
                f"cannot write to the compile cache in {root()} ({reason}); going on without",
                stacklevel=1,
            )
        self._writes_left -= 1
        is_new = self._counted != (self.folder, self.capacity)
        if is_new or min(self._bytes_left, self._writes_left) < 0:
            self._trim(os.fspath(path))

    def read_bytes(self, key: str) -> bytes | None:
        with suppress(OSError):
            if path := self.find(key):
                content = path.read_bytes()[: -len(path.name)]
                if content[:4] == _checksum(content[4:]):
                    return content[4:]
        return None

    def write_bytes(self, key: str, content: bytes) -> None:
        def save(path: Path) -> None:
            with writing(path) as file:
                file.write(_checksum(content) + content)

        self.write(key, save)

    def entries(self) -> list[Entry]:
        """The oldest first. A file that is not named as ours are is none of our business."""
        name, found = re.compile(f"[0-9a-f]{{32}}{re.escape(self.suffix)}"), []
        with suppress(OSError), os.scandir(self.folder) as files:
            for file in files:
                with suppress(OSError):  # another process may be trimming
                    if name.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                        status = file.stat()
                        found.append(Entry(status.st_mtime, status.st_size, file.path))
        return sorted(found)

    def clear(self) -> list[Entry]:
        """Remove the entries, and give them."""
        sweep(self.folder)
        for entry in (entries := self.entries()):
            try:
                Path(entry.path).unlink(missing_ok=True)
            except OSError as error:
                raise FileError(f"cannot remove {entry.path}: {error.strerror}") from error
        return entries

    def _trim(self, newest: str) -> None:
        """Once over the cap, it goes well under, so that the next write need not count again."""
        capacity, entries = self.capacity, self.entries()
        total = sum(entry.size for entry in entries)
        goal = capacity if total <= capacity else capacity - capacity // 8
        is_strict = self.name in _chosen_capacities()
        for entry in sorted(entries, key=lambda entry: entry.size <= capacity):
            is_spared = entry.path == newest and not (is_strict and entry.size > capacity)
            if total > goal and not is_spared:
                with suppress(OSError):
                    os.unlink(entry.path)
                total -= entry.size
        self._counted, self._bytes_left = (self.folder, capacity), capacity - total
        self._writes_left = len(entries) // _ENTRIES_COUNTED_PER_WRITE

    def _is_private(self, *entries: os.stat_result) -> bool:
        """What root has made counts too, as in an image that comes with a full cache."""
        statuses = (self.folder.stat(), *entries)
        return all(x.st_uid in (os.geteuid(), 0) and not x.st_mode & 0o022 for x in statuses)

    def _path(self, key: str) -> Path:
        name = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:32]
        return self.folder / f"{name}{self.suffix}"


KERNELS = Shelf("kernels", ".kernel", 256 << 20)
MODELS = Shelf("models", ".mill", 4 << 30)
LANGUAGE_MODELS = Shelf("language-models", ".mill", 16 << 30)
SHELVES = (KERNELS, MODELS, LANGUAGE_MODELS)


def _chosen_capacities() -> dict[str, int]:
    """The caps that the user has set. A size without a folder is for all that are not named."""
    text, names = os.environ.get(SIZE_VARIABLE, ""), [shelf.name for shelf in SHELVES]
    sizes = {}
    for part in filter(None, map(str.strip, text.lower().split(","))):
        match = _SIZE.fullmatch(part)
        name = match and match[1] and match[1].replace("_", "-")
        if not match or name not in (None, *names) or name in sizes:
            raise InvalidValueError(
                f"cannot understand {SIZE_VARIABLE}={text!r}",
                hint=f"give a size such as 2G, or sizes such as 500M,models=2G; "
                f"the folders are {', '.join(names)}",
            )
        sizes[name] = int(float(match[2]) * 1024 ** " kmgt".index(match[3] or " "))
    return {name: size for name in names if (size := sizes.get(name, sizes.get(None))) is not None}


def _vacate(path: Path) -> None:
    """Whatever has an entry's place goes. A link would lead the write out of the cache."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(path.lstat().st_mode):
            path.rmdir()
        else:
            path.unlink()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
