"""Inputs and outputs in NumPy's `.npy` and `.npz` files."""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import FileError, InvalidValueError
from tensormill.base.files import reading, writing
from tensormill.cli.failures import UsageError
from tensormill.runtime.tensor_spec import TensorSpec

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    SyntaxError,
    TypeError,
    ValueError,
    EOFError,
    RuntimeError,  # an archive that is encrypted, or compressed in an unknown way
)


@dataclass(frozen=True)
class GivenInputs:
    named: dict[str, np.ndarray]
    unnamed: list[np.ndarray]

    def feeds(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        """An array with no name goes to the one input that is left. No order is guessed at."""
        arrays = dict(self.named)
        if self.unnamed:
            left = [spec for spec in specs if spec.name not in arrays]
            left = [spec for spec in left if not spec.is_optional] or left
            if len(left) != 1 or len(self.unnamed) > 1:
                names = ", ".join(repr(spec.name) for spec in specs) or "none"
                raise UsageError(
                    "cannot tell which input an .npy file is for",
                    hint=f"write --input NAME=FILE.npy; the inputs are {names}",
                )
            arrays[left[0].name] = self.unnamed[0]
        for spec in specs:
            if spec.name in arrays:
                arrays[spec.name] = _as_saved(arrays[spec.name], spec)
        return arrays


def _as_saved(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """These files have no name for bfloat16, which comes back as raw bytes."""
    if spec.dtype == "bfloat16" and array.dtype == np.dtype("V2"):
        return array.view(DataType(spec.dtype).numpy)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_inputs(arguments: Iterable[str]) -> GivenInputs:
    """Each argument is FILE.npz, FILE.npy or NAME=FILE.npy."""
    given = GivenInputs({}, [])
    for argument in arguments:
        name, path = _name_and_path(argument)
        content = _read(path)
        if isinstance(content, dict) and name:
            raise UsageError(f"{path} has names of its own", hint=f"write --input {path}")
        if not isinstance(content, dict) and not name:
            given.unnamed.append(content)
            continue
        for key, array in content.items() if isinstance(content, dict) else [(name, content)]:
            if key in given.named:
                raise UsageError(f"--input is given twice for {key!r}")
            given.named[key] = array
    return given


def _name_and_path(argument: str) -> tuple[str, str]:
    """Either may hold `=`, so the first reading whose file exists is taken."""
    cuts = [(argument[:at], argument[at + 1 :]) for at, c in enumerate(argument) if c == "="]
    cuts += [(name.strip(), path.strip()) for name, path in cuts]
    readings = [(name, os.path.expanduser(path)) for name, path in [("", argument), *cuts]]
    return next((each for each in readings if os.path.exists(each[1])), readings[-1])


def _read(path: str) -> np.ndarray | dict[str, np.ndarray]:
    with reading(path) as file:
        start = file.peek(6)  # type: ignore[attr-defined]
        try:
            if start.startswith(np.lib.format.MAGIC_PREFIX):
                return np.lib.format.read_array(file, allow_pickle=False)
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            if others := [name for name, x in arrays.items() if not isinstance(x, np.ndarray)]:
                raise ValueError(f"{others[0]!r} is something else")
            return arrays
        except _DAMAGE as error:
            raise FileError(
                f"{path} is not an .npz file of arrays, nor an .npy file: {error}",
                hint="write it with numpy.savez, with each input under its name, or numpy.save",
            ) from error


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An `.npy` file if `path` is named so, and otherwise an `.npz` file."""
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise InvalidValueError(f"{name!r} is not a tensor, so {path} cannot hold it")
    if path.suffix.lower() == ".npy":
        if len(arrays) != 1:
            raise UsageError(
                f"{path} can hold one array, and there are {len(arrays)}", hint="name an .npz file"
            )
        with writing(path) as file:
            np.lib.format.write_array(file, next(iter(arrays.values())), allow_pickle=False)
        return
    # Not `savez`, which takes names as keywords and so has some that it cannot store.
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
