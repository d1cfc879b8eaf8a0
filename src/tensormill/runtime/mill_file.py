"""The `.mill` file: a manifest, object code and constants. docs/formats.md gives the layout."""

from __future__ import annotations

import json
import mmap
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, TypedDict

import numpy as np

from tensormill.base.errors import FileError, InvalidTypeError, InvalidValueError
from tensormill.base.files import PathLike, reading, writing
from tensormill.base.stored import Count, parse_json, require_type
from tensormill.runtime import checksum

MAGIC = b"\x89MILL\r\n\x1a"
FORMAT_VERSION = 1
_HEADER = struct.Struct("<8sIIQ")  # magic, version, the manifest's CRC-32, its length
_SECTION_ALIGNMENT = 64
# Linux caches a file in the pieces that it was written in, and maps a whole piece at a touch. With
# large ones, looking up a few rows would make all of an embedding table resident.
_PIECE = 64 << 10
_HUGE_PAGE = 2 << 20
_MISMATCH = "a checksum does not match"


class _Section(TypedDict):
    size: Count
    checksum: int


class _Contents(TypedDict):
    sections: list[_Section]


def write(
    path: PathLike,
    manifest: dict[str, Any],
    sections: Sequence[bytes | np.ndarray],
    is_read_whole: bool = False,
) -> None:
    """A file that `is_read_whole` in each run goes in large pieces, which are quicker to read."""
    size = _HUGE_PAGE if is_read_whole else _PIECE
    arrays = [np.frombuffer(section, np.uint8) for section in sections]
    table = [{"size": array.size, "checksum": checksum.of_array(array)} for array in arrays]
    text = json.dumps({**manifest, "sections": table}).encode()
    with writing(path) as file:
        file.write(_HEADER.pack(MAGIC, FORMAT_VERSION, zlib.crc32(text), len(text)) + text)
        for array in arrays:
            file.write(bytes(-file.tell() % _SECTION_ALIGNMENT))
            for piece in np.split(array, range(-file.tell() % size, array.size, size)):
                file.write(piece.data)


def is_mill_file(path: PathLike) -> bool:
    with reading(path) as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def read_manifest(path: PathLike) -> dict[str, Any]:
    with reading(path) as file:
        return _manifest(_mapped(file, path), path)[0]


def read(path: PathLike) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The manifest, and the sections as bytes that are mapped, not copied. All are checked."""
    with reading(path) as file:
        content, sections = _mapped(file, path), []
        manifest, position = _manifest(content, path)
        for entry in manifest["sections"]:
            position += -position % _SECTION_ALIGNMENT
            sections.append(_part(content, position, entry["size"], path))
            if checksum.of_file(file.fileno(), position, entry["size"]) != entry["checksum"]:
                raise damaged(path, _MISMATCH)
            position += entry["size"]
    return manifest, sections


def _mapped(file: BinaryIO, path: PathLike) -> np.ndarray:
    if not MAGIC.startswith(file.read(len(MAGIC))):
        raise FileError(
            f"{path} is not a .mill file", hint="a model is compiled with compile_model"
        )
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def _manifest(content: np.ndarray, path: PathLike) -> tuple[dict[str, Any], int]:
    """The manifest, and where it ends."""
    _, version, crc32, length = _HEADER.unpack(_part(content, 0, _HEADER.size, path).data)
    if version != FORMAT_VERSION:
        raise FileError(
            f"{path} has format version {version}, and this tensormill reads {FORMAT_VERSION}",
            hint="upgrade tensormill, or compile the model again",
        )
    text = _part(content, _HEADER.size, length, path).tobytes()
    if zlib.crc32(text) != crc32:
        raise damaged(path, _MISMATCH)
    with checking(path):
        require_type(manifest := parse_json(text), _Contents, "manifest")
    return manifest, _HEADER.size + length


def _part(content: np.ndarray, start: int, size: int, path: PathLike) -> np.ndarray:
    if start + size > len(content):
        raise damaged(path, "it is cut off")
    return content[start : start + size]


@contextmanager
def checking(path: PathLike) -> Iterator[None]:
    """A value that the body refuses is damage to the file."""
    try:
        yield
    except (InvalidTypeError, InvalidValueError) as error:
        raise damaged(path, f"its manifest cannot be read: {error.message}") from None


def damaged(path: PathLike, reason: str) -> FileError:
    return FileError(
        f"{path} is damaged: {reason}", hint="copy it again, or compile the model again"
    )
