"""Where a node came from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """A place in the user's input: a line of a source file, or a node of a model."""

    source_name: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source_name}:{self.line}" if self.line else self.source_name

    @staticmethod
    def join(spans: Iterable[Span | None]) -> Span | None:
        """One span that names each of `spans`, for a node made from several."""
        names = dict.fromkeys(str(span) for span in spans if span is not None)
        return Span(", ".join(names)) if names else None
