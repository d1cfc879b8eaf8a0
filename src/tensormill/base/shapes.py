"""Shapes as people type them."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from typing import Any

from tensormill.base.errors import InvalidValueError, located

_SEPARATOR = re.compile(r"\s*([x×*,])\s*|\s+")


def read_shapes(shapes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `shapes`, with each that is text as a tuple."""
    read = {name: copy.copy(shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if isinstance(shape, str):
            with located(f"shapes[{name!r}], which is {shape!r}"):
                read[name] = parse_shape(shape)
    return read


def parse_shape(text: str) -> tuple[int, ...]:
    """From 1x3x224x224, 1,3,224,224, 1 3 224 224 or [1, 3, 224, 224]. A scalar's is `[]`."""

    inner = text.strip().lower()
    if inner[:1] + inner[-1:] in ("[]", "()"):
        if not (inner := inner[1:-1].strip()):
            return ()
    elif inner.startswith(("[", "(")):
        raise InvalidValueError(
            "the shape's bracket is not closed", hint="in a shell, quote a shape that has spaces"
        )
    parts = _SEPARATOR.split(inner.removesuffix(",").strip())
    sizes, separators = parts[::2], set(parts[1::2])
    for size in sizes:
        if not size.isdecimal() or len(size) > 19:
            raise InvalidValueError(
                f"{size!r} is not a size", hint="write whole numbers, as in 1x3x224x224"
            )
    has_zeros = any(size.startswith("0") and len(size) > 1 for size in sizes[1:])
    if "," in separators and (has_zeros or len(separators) > 1):
        raise InvalidValueError(
            "a comma may part two sizes, or the digits of one", hint="write it as 1x3x1024"
        )
    return tuple(map(int, sizes))
