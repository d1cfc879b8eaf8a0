"""The `.mill` file: a manifest, object code and constants. docs/formats.md gives the layout."""

from __future__ import annotations

import json
import mmap
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.base.errors import FileError
from tensormill.base.files import PathLike, reading, writing

MAGIC = b"\x89MILL\r\n\x1a"
FORMAT_VERSION = 1
_HEADER = struct.Struct("<8sIIQ")  # magic, version, the manifest's CRC-32, its length
_SECTION_ALIGNMENT = 64


def write(path: PathLike, manifest: dict[str, Any], sections: Sequence[bytes | np.ndarray]) -> None:
    views = [memoryview(section) for section in sections]  # type: ignore[arg-type]
    table = [{"size": view.nbytes, "crc32": zlib.crc32(view)} for view in views]
    text = json.dumps({**manifest, "sections": table}).encode()
    with writing(path) as file:
        file.write(_HEADER.pack(MAGIC, FORMAT_VERSION, zlib.crc32(text), len(text)) + text)
        for view in views:
            file.write(bytes(-file.tell() % _SECTION_ALIGNMENT))
            file.write(view)


def read(path: PathLike) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The manifest, and the sections as bytes that are mapped, not copied. All are checked."""
    with reading(path) as file:
        if not MAGIC.startswith(file.read(len(MAGIC))):
            raise FileError(
                f"{path} is not a .mill file", hint="a model is compiled with compile_model"
            )
        content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def checked(start: int, size: int, crc32: int | None = None) -> np.ndarray:
        part = content[start : start + size]
        if start + size > len(content):
            raise damaged(path, "it is cut off")
        if crc32 is not None and zlib.crc32(part.data) != crc32:
            raise damaged(path, "a checksum does not match")
        return part

    _, version, crc32, length = _HEADER.unpack(checked(0, _HEADER.size).data)
    if version != FORMAT_VERSION:
        raise FileError(
            f"{path} has format version {version}, and this tensormill reads {FORMAT_VERSION}",
            hint="upgrade tensormill, or compile the model again",
        )
    text = checked(_HEADER.size, length, crc32).tobytes()
    sections, position = [], _HEADER.size + length
    try:
        manifest = json.loads(text)
        for entry in manifest["sections"]:
            position += -position % _SECTION_ALIGNMENT
            sections.append(checked(position, entry["size"], entry["crc32"]))
            position += entry["size"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, "its manifest cannot be read") from error
    return manifest, sections


def damaged(path: PathLike, reason: str) -> FileError:
    return FileError(
        f"{path} is damaged: {reason}", hint="copy it again, or compile the model again"
    )
