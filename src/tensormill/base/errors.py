"""The errors that a user can cause. Each says what is wrong, where, and what to do."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensormill.base.text import printable

__all__ = [
    "Diagnostic", "DiagnosticError", "ExecutionError", "FileError", "InvalidTypeError",
    "InvalidValueError", "TVMError", "UnsupportedError",
]  # fmt: skip


class Diagnostic(NamedTuple):
    """One fault: what it is, and its span, if that is known."""

    location: Any
    message: str


class TVMError(RuntimeError):
    """The base of every error that tensormill raises on purpose.

    `at` is the place: anything whose `str` describes it, usually a span. When `subjects` are
    given, `message` is a format string over them, and is filled in only if someone reads it.
    """

    _internal = frozenset({"at", "describe", "filled", "subjects"})  # `surface` stands on this

    def __init__(
        self, message: str, *, at: object = None, hint: str | None = None, **subjects: object
    ) -> None:
        super().__init__(message)
        self.at = at
        self.hint = hint
        self.subjects = subjects

    def describe(self, subject: object) -> str:
        return str(subject)

    @property
    def message(self) -> str:
        """What is wrong, without the place and the hint."""
        return self.filled(self.args[0])

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [Diagnostic(self.at, self.message)]

    def filled(self, template: str) -> str:
        names = {key: self.describe(subject) for key, subject in self.subjects.items()}
        return template.format(**names) if names else template

    def __str__(self) -> str:
        lines = [self.message]
        if self.at is not None:
            lines.append(self.at.excerpt() if hasattr(self.at, "excerpt") else f"  at {self.at}")
        if self.hint:
            lines.append(f"hint: {self.filled(self.hint)}")
        return printable("\n".join(lines), kept="\n\t")


class DiagnosticError(TVMError):
    """A script is at fault. `diagnostics` says where and why."""


class InvalidValueError(TVMError, ValueError):
    """An argument, shape or attribute has a value that cannot work."""


class InvalidTypeError(TVMError, TypeError):
    """An argument has the wrong Python type or dtype."""


class UnsupportedError(TVMError, NotImplementedError):
    """The input is valid, but tensormill cannot handle it."""


class FileError(TVMError, OSError):
    """A file cannot be read or written, or does not hold what it should."""


class ExecutionError(TVMError):
    """Generated code refused its arguments, or failed while it ran."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Point at `place` every error from the body that has no place of its own."""
    try:
        yield
    except TVMError as error:
        if error.at is None:
            error.at = place
        raise


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of `known`, if one is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else None
