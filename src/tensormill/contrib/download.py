"""Fetching files. A download that fails leaves no file, and harms no earlier one."""

from __future__ import annotations

import http.client
import os
import shutil
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from tensormill.base.errors import FileError, InvalidValueError
from tensormill.base.files import PathLike, writing

__all__ = ["download_testdata"]

_TIMEOUT = 60  # seconds of silence
_FAILURES = (OSError, ValueError, http.client.HTTPException)


def download(
    url: str,
    path: PathLike,
    overwrite: bool = False,
    size_compare: bool = False,
    retries: int = 3,
    verbose: int = 0,
) -> None:
    """Fetch `url` to `path`. A file that is there stays, unless `size_compare` finds it differs.

    `retries` counts every attempt. Nothing is printed, whatever `verbose` says.
    """
    if not isinstance(url, str) or not url.lower().startswith(("http://", "https://", "file:")):
        raise InvalidValueError(f"cannot download {url!r}: it is not an http, https or file URL")
    target = Path(path)
    is_kept = target.is_file() and not overwrite
    if is_kept and not size_compare:
        return
    for attempts_left in reversed(range(max(retries, 1))):
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
                size = _announced_size(response)
                if not (is_kept and size == target.stat().st_size):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with writing(target) as file:
                        _receive(response, file, size)
                return
        except _FAILURES as error:
            is_refusal = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if is_refusal or not attempts_left:
                raise FileError(f"cannot download {url}: {error}") from error


def _announced_size(response: Any) -> int | None:
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else None


def _receive(response: Any, file: BinaryIO, size: int | None) -> None:
    shutil.copyfileobj(response, file)
    if size is not None and file.tell() != size:
        raise FileError(f"only {file.tell()} of {size} bytes arrived")


def download_testdata(
    url: str,
    relpath: PathLike,
    module: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> str:
    """Fetch `url` once, into TEST_DATA_ROOT_PATH or the user's data folder, and give its path."""
    # Not in the compile cache, whose files may go at any time.
    usual = Path(platformdirs.user_data_dir("tensormill"), "test_data")
    root = os.path.abspath(os.environ.get("TEST_DATA_ROOT_PATH") or usual)
    folders = [module] if isinstance(module, str) else module or []
    path = os.path.abspath(Path(root, *folders, relpath))
    if not Path(path).parent.is_relative_to(root):
        raise InvalidValueError(f"{Path(*folders, relpath)} lies outside the folder of test data")
    download(url, path, overwrite=overwrite)
    return path
