"""Flags of the form NAME=VALUE, as people type them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from tensormill.cli.failures import UsageError


def parse_assignments(
    flag: str, texts: Iterable[str], parse: Callable[[str], Any], example: str
) -> dict[str, Any]:
    """`parse` reads a value, or raises ValueError. A name may hold `=` itself."""
    values = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            if not name:
                raise ValueError
            parsed = parse(value)
        except (ValueError, RecursionError):
            raise UsageError(
                f"cannot understand {flag} {text!r}", hint=f"write {flag} {example}"
            ) from None
        if name in values:
            raise UsageError(f"{flag} is given twice for {name!r}")
        values[name] = parsed
    return values


def parse_shape(text: str) -> tuple[int, ...]:
    """From 1x3x224x224, also with commas or brackets. A scalar's is `[]`."""
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    if not text.strip():
        raise ValueError
    return tuple(map(parse_size, re.split(r"\s*[xX×,]\s*", inner))) if inner else ()


def parse_size(text: str) -> int:
    if not text.isdecimal():
        raise ValueError
    return int(text)
