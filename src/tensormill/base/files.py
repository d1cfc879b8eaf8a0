"""Reading and writing files, so that a failure is a clear error and harms no earlier file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tensormill.base.errors import FileError, InvalidTypeError
from tensormill.base.temporary import temporary_file

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise InvalidTypeError(f"expected the path of a file, not {type(path).__name__}") from None
    if "\0" in text:
        raise FileError(f"{text!r} is no path, since it holds a zero byte")
    return Path(text)


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open `path`, which must exist and not be empty."""
    try:
        with open(as_path(path), "rb") as file:
            if not file.peek(1):
                raise FileError(f"{path} is empty")
            yield file
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path`, and its permissions, only once it is complete."""
    final = Path(os.path.realpath(as_path(path)))
    if os.fsdecode(path).endswith(os.sep):
        raise FileError(f"cannot write {path}: it names a folder, and not a file")
    try:
        if final.exists() and not final.is_file():
            raise FileError(f"cannot write {path}: it exists and is not a regular file")
        with temporary_file(final.parent) as (partial, descriptor):
            with suppress(OSError):
                os.fchmod(descriptor, final.stat().st_mode & 0o777)
            # Closing may be what reports a full disk, and the lock must outlast it.
            with open(os.dup(descriptor), "wb") as file:
                yield file
            partial.replace(final)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
