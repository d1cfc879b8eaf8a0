"""The global symbols of ELF and Mach-O object files, and archives of such files.

Objects come from the cache under names that every model shares. Each gets its prefix here, since
no one `objcopy` reads the objects of all targets.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tensormill.base.errors import UnsupportedError

_ELF, _MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"


class Symbol(NamedTuple):
    name: str  # as in C
    is_defined: bool
    at: int  # where its entry lies in the file; the entry starts with the offset of its name


class ObjectFile:
    """It starts as `image`, and `bytes` of it gives what it has become."""

    mangling = ""  # what comes before the name of a C function
    _strings: bytearray

    def __init__(self, image: bytes) -> None:
        self._image = bytearray(image)

    @staticmethod
    def read(image: bytes) -> ObjectFile:
        if image.startswith((_ELF, _MACH_O)):
            return (_Elf if image.startswith(_ELF) else _MachO)(image)
        raise UnsupportedError("the model's code is neither ELF nor Mach-O")

    def symbols(self) -> Iterator[Symbol]:
        raise NotImplementedError

    def loaded_bytes(self) -> tuple[int, int]:
        """What its sections take of a microcontroller's flash, and of its RAM."""
        raise NotImplementedError

    def make_private(self, rename: Callable[[str], str | None]) -> None:
        """Give symbols their new names, and keep those from being exported."""
        for symbol in list(self.symbols()):
            if (name := rename(symbol.name)) is not None:
                struct.pack_into("<I", self._image, symbol.at, len(self._strings))
                self._strings += f"{self.mangling}{name}\0".encode(errors="surrogateescape")
                self._hide(symbol)

    def __bytes__(self) -> bytes:
        """The names go at the end, so that nothing else moves."""
        self._image += bytes(-len(self._image) % 8)
        self._move_strings(len(self._image))
        return bytes(self._image + self._strings)

    def _symbol(self, at: int, is_defined: bool) -> Symbol:
        (start,) = struct.unpack_from("<I", self._image, at)
        name = self._strings[start : self._strings.index(0, start)].decode(errors="surrogateescape")
        return Symbol(name.removeprefix(self.mangling), is_defined, at)

    def _hide(self, symbol: Symbol) -> None:
        raise NotImplementedError

    def _move_strings(self, offset: int) -> None:
        raise NotImplementedError


class _Elf(ObjectFile):
    _SYMBOL_TABLE, _HIDDEN = 2, 2
    _BITS, _WRITTEN, _LOADED = 1, 1, 2  # a kind of section, and two flags

    def __init__(self, image: bytes) -> None:
        super().__init__(image)
        is_wide = image[4] == 2
        word = "Q" if is_wide else "I"
        self._extent = struct.Struct(f"<2{word}")  # of a section: its offset and its size
        self._extent_at, self._info_at = (24, 4) if is_wide else (16, 12)
        table, size, count = struct.unpack_from("<40xQ10xHH" if is_wide else "<32xI10xHH", image)
        layout = f"<II4{word}II2{word}"
        sections = [struct.unpack_from(layout, image, table + n * size) for n in range(count)]
        self._sections = sections
        found = next(section for section in sections if section[1] == self._SYMBOL_TABLE)
        start, length, strings, first_global, _, step = found[4:]
        self._entries = range(start + first_global * step, start + length, step)
        self._strings_header = table + strings * size
        start, length = sections[strings][4:6]
        self._strings = self._image[start : start + length]

    def symbols(self) -> Iterator[Symbol]:
        for at in self._entries:
            (section,) = struct.unpack_from("<2xH", self._image, at + self._info_at)
            yield self._symbol(at, section != 0)

    def loaded_bytes(self) -> tuple[int, int]:
        loaded = [(kind, flags, size) for _, kind, flags, _, _, size, *_ in self._sections]
        flash = sum(n for kind, flags, n in loaded if flags & self._LOADED and kind == self._BITS)
        return flash, sum(n for _, flags, n in loaded if flags & self._WRITTEN)

    def _hide(self, symbol: Symbol) -> None:
        other = symbol.at + self._info_at + 1
        self._image[other] = self._image[other] & ~3 | self._HIDDEN

    def _move_strings(self, offset: int) -> None:
        at = self._strings_header + self._extent_at
        self._extent.pack_into(self._image, at, offset, len(self._strings))


class _MachO(ObjectFile):
    mangling = "_"
    _SYMBOL_TABLE, _EXTERNAL, _PLACE, _PRIVATE = 2, 0x01, 0x0E, 0x10

    def __init__(self, image: bytes) -> None:
        super().__init__(image)
        self._command = 32
        while (command := struct.unpack_from("<II", image, self._command))[0] != self._SYMBOL_TABLE:
            self._command += command[1]
        table, count, start, length = struct.unpack_from("<8x4I", image, self._command)
        self._entries = range(table, table + 16 * count, 16)
        self._strings = self._image[start : start + length]

    def symbols(self) -> Iterator[Symbol]:
        for at in self._entries:
            if (kind := self._image[at + 4]) & self._EXTERNAL:
                yield self._symbol(at, kind & self._PLACE != 0)

    def _hide(self, symbol: Symbol) -> None:
        if symbol.is_defined:
            self._image[symbol.at + 4] |= self._PRIVATE

    def _move_strings(self, offset: int) -> None:
        struct.pack_into("<II", self._image, self._command + 16, offset, len(self._strings))


def archive(images: Sequence[bytes]) -> Iterator[bytes]:
    """The pieces of a static library: GNU's for ELF, and BSD's for Mach-O."""
    is_bsd = images[0].startswith(_MACH_O)
    defined = [
        (f"{file.mangling}{symbol.name}\0".encode(errors="surrogateescape"), member)
        for member, file in enumerate(map(ObjectFile.read, images))
        for symbol in file.symbols()
        if symbol.is_defined
    ]
    names = b"".join(name for name, _ in defined)
    names += bytes(-len(names) % 8)

    def member(name: str, content: bytes) -> list[bytes]:
        # BSD's name follows the header, and 12 bytes of it leave the content aligned to 8.
        field, prefix = ("#1/12", name.encode().ljust(12, b"\0")) if is_bsd else (f"{name}/", b"")
        padding = bytes(-len(content) % 8)
        size = len(prefix) + len(content) + len(padding)
        return [
            f"{field:16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n".encode(),
            prefix,
            content,
            padding,
        ]

    def index(offsets: Sequence[int]) -> list[bytes]:
        if not is_bsd:
            table = struct.pack(
                f">{1 + len(defined)}I", len(defined), *(offsets[n] for _, n in defined)
            )
            return member("", table + names)
        entries, at = [], 0
        for name, number in defined:
            entries += [at, offsets[number]]
            at += len(name)
        table = struct.pack(f"<{2 + len(entries)}I", 4 * len(entries), *entries, len(names))
        return member("__.SYMDEF", table + names)

    magic, members = b"!<arch>\n", [member(f"{n}.o", image) for n, image in enumerate(images)]
    offsets = [len(magic) + sum(map(len, index([0] * len(images))))]
    for pieces in members:
        offsets.append(offsets[-1] + sum(map(len, pieces)))
    yield from (magic, *index(offsets), *(piece for pieces in members for piece in pieces))
