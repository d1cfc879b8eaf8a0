"""Identifiers and string literals. Whatever a user's name holds, it stays a name."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tensormill.codegen.c.dialect import Dialect

_OURS = r"(tm|tensormill)_\w*"


def is_free(name: str, dialect: Dialect) -> bool:
    """Whether `name` is an identifier that means nothing yet."""
    return (
        re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) is not None
        and name not in dialect.reserved_words
        and re.fullmatch(f"{_OURS}|{dialect.reserved_pattern}", name) is None
    )


def readable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:120]


def mangled(name: str) -> str:
    """The tail of an identifier. Different names give different ones."""
    if readable(name) == name:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{readable(name)}_{digest[:16]}_"


def string_literal(text: str) -> str:
    data = text.replace("\0", "\\0").encode(errors="backslashreplace")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


class Names:
    """The names in use. None hides another, and each is free again when its block ends."""

    def __init__(self, dialect: Dialect, taken: Iterable[str]) -> None:
        self._dialect = dialect
        self._taken = set(taken)
        self._in_order: list[str] = []
        self._next_number: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        stem = readable(hint) or "v"
        if not is_free(f"{stem}_1", self._dialect):  # no number would help
            stem = f"v_{stem}"
        for number in itertools.count(self._next_number.get(stem, 0)):
            name = f"{stem}_{number}" if number else stem
            if name not in self._taken and is_free(name, self._dialect):
                break
        self._next_number[stem] = number + 1
        self._taken.add(name)
        self._in_order.append(name)
        return name

    @contextmanager
    def block(self) -> Iterator[None]:
        count, numbers = len(self._in_order), dict(self._next_number)
        yield
        self._taken.difference_update(self._in_order[count:])
        del self._in_order[count:]
        self._next_number = numbers
