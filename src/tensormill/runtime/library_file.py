"""The description inside an exported library. docs/formats.md gives the layout.

It is read from the file's bytes, so that nothing in a foreign or damaged file ever runs.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any, TypedDict

from tensormill.base.errors import FileError, InvalidTypeError, InvalidValueError
from tensormill.base.files import PathLike
from tensormill.base.stored import Count, parse_json, require_type
from tensormill.runtime.manifest import require_our_abi, require_sound

MAGIC = b"\x89tensormill\r\n\x1a\n\0"
FORMAT_VERSION = 1
# magic, version, the CRC-32 of the loaded segments, the CRC-32 of the rest, its length
_HEADER = struct.Struct("<16sIIIQ")
_SEAL = slice(20, 24)
_UNSEALED = bytes(4)
_HOW_MADE = "a library is made by export_library; a .mill file is loaded by load_model"

_ELF = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_MACH_O = b"\xcf\xfa\xed\xfe"
# The file's type, where its table of segments lies, the size of an entry, and their count.
_ELF_HEADER = struct.Struct("<16xH14xQ14xHH6x")
_SEGMENT = struct.Struct("<I4xQ16xQ")  # type, offset, size in the file
_SHARED_OBJECT, _LOADED = 3, 1


class _Contents(TypedDict):
    sections: tuple[Count, Count]  # the constants, and the support library


def description(manifest: dict[str, Any], sections: Sequence[bytes]) -> bytes:
    text = json.dumps({**manifest, "sections": [len(section) for section in sections]}).encode()
    rest = b"".join([text, b"\0", *sections])
    return _HEADER.pack(MAGIC, FORMAT_VERSION, 0, zlib.crc32(rest), len(rest)) + rest


def sealed(content: bytes, path: PathLike) -> bytes:
    """A freshly linked library, with the checksum of its code put into its description."""
    start = content.find(MAGIC)
    if start < 0 or not content.startswith(_ELF):  # the user's `fcompile` made something else
        return content
    return _with_seal(content, start, _checksum(content, path))


def read(content: bytes, path: PathLike) -> tuple[dict[str, Any], list[bytes]]:
    """The manifest and the sections. All that can be checked is."""
    if not content.startswith((_ELF, _MACH_O)):
        raise FileError(f"{path} is not a shared library", hint=_HOW_MADE)
    _segments(content, path)
    return read_description(content, path)


def read_description(content: bytes, path: PathLike) -> tuple[dict[str, Any], list[bytes]]:
    """The same, of code that need not be linked yet."""
    start = content.find(MAGIC)
    if start < 0 or len(content) < start + _HEADER.size:
        raise FileError(f"{path} was not exported by tensormill", hint=_HOW_MADE)
    _, version, _, crc32, length = _HEADER.unpack_from(content, start)
    if version != FORMAT_VERSION:
        raise FileError(
            f"{path} has format version {version}, and this tensormill reads {FORMAT_VERSION}",
            hint="upgrade tensormill, or export the library again",
        )
    rest = content[start + _HEADER.size :][:length]
    seal = content[start : start + _HEADER.size][_SEAL]
    if zlib.crc32(rest) != crc32 or (
        seal != _UNSEALED and seal != _checksum(_with_seal(content, start, _UNSEALED), path)
    ):
        raise damaged(path, "a checksum does not match")
    text, _, rest = rest.partition(b"\0")
    try:
        require_type(manifest := parse_json(text), _Contents, "manifest")
        require_our_abi(manifest, path)
        require_sound(manifest)
    except (InvalidTypeError, InvalidValueError) as error:
        raise damaged(path, f"its description cannot be read: {error.message}") from None
    if sum(sizes := manifest["sections"]) != len(rest):
        raise damaged(path, "its sections do not have the sizes that it states")
    return manifest, [rest[: sizes[0]], rest[sizes[0] :]]


def damaged(path: PathLike, reason: str) -> FileError:
    return FileError(f"{path} is damaged: {reason}", hint="copy it again, or export it again")


def _with_seal(content: bytes, start: int, seal: bytes) -> bytes:
    return content[: start + _SEAL.start] + seal + content[start + _SEAL.stop :]


def _checksum(content: bytes, path: PathLike) -> bytes:
    """It leaves out the file's header and its symbols, so that it survives `strip`."""
    crc32 = 0
    for start, end in _segments(content, path):
        crc32 = zlib.crc32(content[max(start, _ELF_HEADER.size) : end], crc32)
    return crc32.to_bytes(4, "little")


def _segments(content: bytes, path: PathLike) -> list[tuple[int, int]]:
    """The parts of an ELF file that the loader maps. Touching one that is cut off is a crash."""
    if not content.startswith(_ELF):
        return []
    try:
        kind, table, entry_size, count = _ELF_HEADER.unpack_from(content)
        entries = [_SEGMENT.unpack_from(content, table + n * entry_size) for n in range(count)]
    except (struct.error, OverflowError):
        raise damaged(path, "it is cut off") from None
    if kind != _SHARED_OBJECT:
        raise FileError(
            f"{path} is not a shared library", hint="link it with contrib.cc.create_shared"
        )
    segments = [(start, start + size) for use, start, size in entries if use == _LOADED]
    if not segments or any(end > len(content) for _, end in segments):
        raise damaged(path, "it is cut off")
    return segments
