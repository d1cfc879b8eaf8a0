"""Reading and writing files, so that a failure is a clear error and harms no earlier file."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tensormill.base.errors import FileError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open `path`, which must exist and not be empty."""
    try:
        with open(path, "rb") as file:
            if not file.peek(1):
                raise FileError(f"{path} is empty")
            yield file
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    final = Path(os.path.realpath(path))
    partial = final.parent / f".{secrets.token_hex(8)}.partial"
    try:
        if final.exists() and not final.is_file():
            raise FileError(f"cannot write {path}: it exists and is not a regular file")
        with open(partial, "xb") as file:
            yield file
        partial.replace(final)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
