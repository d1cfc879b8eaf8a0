"""Where a node came from."""

from __future__ import annotations

import linecache
import sys
import unicodedata
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from tensormill.base.surface import internal

_OUR_MODULES = ("tensormill.", "contextlib", "functools")


@internal("excerpt join of_caller")
class Span(NamedTuple):
    """A place in the user's input: some characters of a source file, or a node of a model.

    Lines and columns count from 1, and `end_column` is the first column after the place. `text`
    is the first line, kept because a notebook cell or a string cannot be read again later.
    """

    source_name: str
    line: int = 0
    end_line: int = 0
    column: int = 0
    end_column: int = 0
    text: str = ""
    joined: tuple[str, ...] = ()  # the places of a node that was made from several

    def __str__(self) -> str:
        return f"{self.source_name}:{self.line}" if self.line else self.source_name

    def excerpt(self) -> str:
        """The place as an error shows it: the source line over a row of carets, if it is known."""
        if not self.text:
            return f"  at {self}"
        text = self.text.rstrip().replace("\t", " ")
        indent, start = len(text) - len(text.lstrip()), max(self.column - 1, 0)
        end = self.end_column - 1 if self.end_line == self.line else len(text)
        carets = " " * _width(text[indent:start]) + "^" * max(_width(text[start:end]), 1)
        return f"  {self} | {text[indent:]}\n  {' ' * _width(str(self))} | {carets}"

    @staticmethod
    def of_caller() -> Span | None:
        """The line of the user's program that is running: the nearest outside this package."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
            frame = frame.f_back
        if frame is None:
            return None
        name, line = frame.f_code.co_filename, frame.f_lineno
        text = linecache.getline(name, line).rstrip()
        return Span(name, line, line, len(text) - len(text.lstrip()) + 1, len(text) + 1, text)

    @staticmethod
    def join(spans: Iterable[Span | None]) -> Span | None:
        """One span that names each of `spans`, for a node made from several."""
        places = tuple(dict.fromkeys(place for span in spans for place in places_of(span)))
        return Span(", ".join(places), joined=places) if places else None


def places_of(span: Span | None) -> tuple[str, ...]:
    """Each place that `span` names. Its text cannot be split, since a name may hold anything."""
    return () if span is None else span.joined or (str(span),)


def _width(text: str) -> int:
    """How many cells of a terminal `text` fills."""
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
