"""Shapes as people type them, and `.npz` files."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.base.errors import FileError, InvalidValueError
from tensormill.base.files import reading, writing


def parse_shapes(options: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """From NAME=1x3x224x224, also with commas or brackets."""
    shapes = {}
    for option in options:
        name, _, text = option.rpartition("=")
        inner = text.strip().strip("[]()").strip().removesuffix(",")
        sizes = re.split(r"\s*[xX×,]\s*", inner) if inner else []
        if not name or not text.strip() or not all(size.isdecimal() for size in sizes):
            raise InvalidValueError(
                f"cannot understand --shape {option!r}", hint="write NAME=1x3x224x224"
            )
        if name in shapes:
            raise InvalidValueError(f"--shape is given twice for {name!r}")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def parse_sizes(options: Iterable[str]) -> dict[str, int]:
    """From NAME=128."""
    sizes = {}
    for option in options:
        name, _, text = option.rpartition("=")
        if not name or not text.isdecimal():
            raise InvalidValueError(f"cannot understand --size {option!r}", hint="write batch=1")
        if name in sizes:
            raise InvalidValueError(f"--size is given twice for {name!r}")
        sizes[name] = int(text)
    return sizes


def parse_constants(options: Iterable[str]) -> dict[str, Any]:
    """From NAME=VALUE, where the value is a number, true or false, or a list as in JSON."""
    constants = {}
    for option in options:
        name, _, text = option.rpartition("=")
        try:
            if not name:
                raise ValueError
            value = json.loads(text)
        except ValueError:
            raise InvalidValueError(
                f"cannot understand --constant {option!r}", hint="write NAME=2 or NAME=[0,1]"
            ) from None
        if name in constants:
            raise InvalidValueError(f"--constant is given twice for {name!r}")
        constants[name] = value
    return constants


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with reading(path) as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                return dict(archive)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
            raise FileError(
                f"{path} is not an .npz file of arrays: {error}",
                hint="write it with numpy.savez, with each input under its name",
            ) from error


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise InvalidValueError(f"{name!r} is not a tensor, so an .npz file cannot hold it")
    # Not `savez`, which takes names as keywords and so has some that it cannot store.
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
