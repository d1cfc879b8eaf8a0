"""A file of JSON lines that only grows, and that several processes may write at once."""

from __future__ import annotations

import fcntl
import json
import os
import warnings
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tensormill.base.errors import FileError, InvalidValueError, TVMError
from tensormill.base.stored import parse_json

_BAD_ENTRY = (TVMError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class TuningWarning(UserWarning):
    """Something that tuning stored or needs is passed over. No result is wrong for it."""


@dataclass(frozen=True)
class Journal:
    """Each line starts with `"format": version`, so files can be joined with `cat`."""

    path: Path
    format: str
    version: int

    def line_of(self, entry: dict[str, Any]) -> str:
        return json.dumps({self.format: self.version, **entry}, separators=(",", ":"))

    def append(self, entry: dict[str, Any]) -> None:
        """The line is in the file when this returns. If it raises, no part of the line is."""
        text = self.line_of(entry)
        with self._locked("a+b", fcntl.LOCK_EX) as file:
            size = os.fstat(file.fileno()).st_size
            is_cut_off = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            rest = memoryview(b"\n" * bool(is_cut_off) + text.encode() + b"\n")
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException:
                file.truncate(size)
                raise

    def require_writable(self) -> None:
        with self._locked("ab", fcntl.LOCK_SH):
            pass

    def read(self, take: Callable[[dict[str, Any]], None]) -> None:
        with self._locked("rb", fcntl.LOCK_SH) as file:
            content = file.read()
        self.parse(content, take)

    def parse(self, content: bytes, take: Callable[[dict[str, Any]], None]) -> None:
        """Give each entry to `take`. What it or JSON refuses is skipped, with a warning."""
        lines = [line.removeprefix(BOM_UTF8) for line in content.split(b"\n")]
        written = [line for line in lines if line.strip()]
        if written and not any(self._starts_as_ours(x) or _is_of_tvm(x) for x in written):
            raise FileError(f"{self.path} is not a file of the format {self.format}")
        skipped: dict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(lines, 1):
            if line.strip() and (reason := self._fault_of(line, number, take)):
                skipped[reason].append(number)
        for reason, (first, *others) in skipped.items():
            where = f"line {first}" + (f" and {len(others)} more" if others else "")
            warnings.warn(f"{self.path}: skipping {where}: {reason}", TuningWarning, stacklevel=2)

    def _starts_as_ours(self, line: bytes) -> bool:
        start = f'{{"{self.format}":'.encode()
        return line.startswith(start) or start.startswith(line)

    def _fault_of(self, line: bytes, number: int, take: Callable[[Any], None]) -> str | None:
        try:
            entry = parse_json(line)
        except InvalidValueError:
            return "it is cut off or damaged"
        version = entry.get(self.format) if isinstance(entry, dict) else None
        if not isinstance(version, int):
            is_of_tvm = _is_of_tvm(line)
            return "Apache TVM wrote it; tune again here" if is_of_tvm else "it is not a record"
        if version > self.version:
            raise FileError(
                f"line {number} of {self.path} has format version {version}, "
                f"and we read up to {self.version}",
                hint="upgrade tensormill",
            )
        try:
            take(entry)
        except _BAD_ENTRY as error:
            return str(error).partition("\n")[0] if isinstance(error, TVMError) else "it is damaged"
        return None

    @contextmanager
    def _locked(self, mode: str, lock: int) -> Iterator[BinaryIO]:
        try:
            if self.path.exists() and not self.path.is_file():
                raise OSError("it is not a regular file")
            with open(self.path, mode, buffering=0) as file:
                fcntl.flock(file, lock)
                yield file  # type: ignore[misc]
        except OSError as error:
            verb = "read" if mode == "rb" else "write"
            raise FileError(f"cannot {verb} {self.path}: {error.strerror or error}") from error


def _is_of_tvm(line: bytes) -> bool:
    """Whether it is from a log of AutoTVM or auto_scheduler, or a database of MetaSchedule."""
    try:
        entry = parse_json(line)
    except InvalidValueError:
        return False
    match entry:
        case {"input": _, "config": _, "result": _} | {"i": _, "r": _, "v": _}:
            return True
        case [int(), list()] | [str(), str()]:
            return True
    return False
