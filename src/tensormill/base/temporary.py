"""Temporary files and folders, which do not outlast a process that is killed.

Their maker holds a lock on each, and the system lifts it however the maker ends. So one that is
not locked is a left-over, and whoever next makes one in the same place removes it.
"""

from __future__ import annotations

import fcntl
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensormill.base.errors import FileError

_NAME = re.compile(r"\.tensormill-[0-9a-f]{16}\.partial")
_NAMES_READ_PER_FILE = 256  # on average; a larger folder is swept less often
_sweeps_to_skip: dict[Path, int] = {}


@contextmanager
def temporary_file(folder: Path) -> Iterator[tuple[Path, int]]:
    """An empty file in `folder`, and its descriptor. Rename it to keep it."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with _held(folder, lambda path: os.open(path, flags, 0o666)) as held:
        yield held


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder in TMPDIR. What the system refuses in the body becomes a `FileError`."""

    def make(path: Path) -> int:
        while True:
            path.mkdir(0o700)
            with suppress(FileNotFoundError):  # a sweep may come in between
                return os.open(path, os.O_RDONLY)

    try:
        with _held(Path(tempfile.gettempdir()), make) as (path, _):
            yield path
    except OSError as error:
        if error.errno is None:
            raise
        raise FileError(
            f"cannot use a temporary folder: {error}", hint="make room in TMPDIR, or set it"
        ) from error


@contextmanager
def _held(folder: Path, make: Callable[[Path], int]) -> Iterator[tuple[Path, int]]:
    if skips := _sweeps_to_skip.pop(folder, 0):
        _sweeps_to_skip[folder] = skips - 1
    else:
        sweep(folder)
    while True:
        path, descriptor = folder / f".tensormill-{secrets.token_hex(8)}.partial", None
        try:
            descriptor = make(path)
            with suppress(OSError):  # where there are no locks, nothing is swept either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.exists(path):  # or else a sweep came before the lock
                yield path, descriptor
                return
        finally:
            _remove(path)
            if descriptor is not None:
                os.close(descriptor)


def sweep(folder: Path) -> None:
    """Remove what this user's dead processes have left in `folder`."""
    with suppress(OSError):
        names = os.listdir(folder)
        if skips := len(names) // _NAMES_READ_PER_FILE:
            _sweeps_to_skip[folder] = skips
        for name in filter(_NAME.fullmatch, names):
            with suppress(OSError):
                _remove_if_abandoned(folder / name)


def _remove_if_abandoned(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if os.fstat(descriptor).st_uid == os.geteuid():
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            _remove(path)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
