"""Temporary folders, and finding programs."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensormill.base.errors import FileError
from tensormill.base.files import PathLike

__all__ = ["TempDirectory", "is_source_path", "tempdir", "which"]


class TempDirectory:
    """A folder that goes with this object, at `remove()`, or at the end of a `with`."""

    _keeps_by_default = False

    def __init__(
        self, custom_path: PathLike | None = None, keep_for_debug: bool | None = None
    ) -> None:
        try:
            if custom_path is not None:
                os.mkdir(custom_path)  # one that exists is refused, since it would be deleted
            folder = os.path.abspath(custom_path or tempfile.mkdtemp())
        except OSError as error:
            raise FileError(f"cannot make the folder {error.filename}: {error.strerror}") from error
        self.temp_dir: str | None = folder
        self._cleanup = weakref.finalize(self, _remove, folder, os.getpid())
        if self._keeps_by_default if keep_for_debug is None else keep_for_debug:
            self._cleanup.detach()

    @classmethod
    @contextmanager
    def set_keep_for_debug(cls, set_to: bool = True) -> Iterator[None]:
        """Keep the folders that the body makes."""
        before, cls._keeps_by_default = cls._keeps_by_default, set_to
        try:
            yield
        finally:
            cls._keeps_by_default = before

    @property
    def path(self) -> Path:
        if self.temp_dir is None:
            raise FileError("the temporary folder has been removed")
        return Path(self.temp_dir)

    def relpath(self, name: PathLike) -> str:
        """The full path of `name` in this folder."""
        return str(self / name)

    def __truediv__(self, name: PathLike) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.path)

    def remove(self) -> None:
        self._cleanup()
        self.temp_dir = None

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's folder alone
        shutil.rmtree(folder, ignore_errors=True)


def tempdir(
    custom_path: PathLike | None = None, keep_for_debug: bool | None = None
) -> TempDirectory:
    return TempDirectory(custom_path, keep_for_debug)


def which(exec_name: str) -> str | None:
    return shutil.which(exec_name)


def is_source_path(path: PathLike) -> bool:
    """Whether `path` names a file, and is not itself source text."""
    return os.path.exists(path) or ("\n" not in str(path) and bool(Path(path).suffix))
