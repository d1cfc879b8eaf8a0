"""Flags of the form NAME=VALUE, as people type them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensormill.base.errors import TVMError
from tensormill.cli.failures import UsageError


def parse_assignments(
    flag: str, texts: Iterable[str], parse: Callable[[str], Any], example: str, needs_name: bool
) -> dict[str, Any]:
    """`parse` reads a value, or raises ValueError. A name may hold `=`; one left out is ""."""
    values = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if value.startswith(" "):  # as in `x = 1`; or else the space may be the name's own
            name = name.strip()
        try:
            if needs_name and not name:
                raise ValueError
            parsed = parse(value)
        except (ValueError, RecursionError) as error:
            reason, hint = "", f"write {flag} {example}"
            if isinstance(error, TVMError):
                reason, hint = f": {error.message}", (name and error.hint) or hint
            raise UsageError(f"cannot understand {flag} {text!r}{reason}", hint=hint) from None
        if name in values:
            raise UsageError(f"{flag} is given twice for {name!r}")
        values[name] = parsed
    return values


def parse_size(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError
    return int(text)
