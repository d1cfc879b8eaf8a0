"""Refusals, in the terms of stages and axes, at the user's line."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Span


def refusal(message: str, hint: str | None = None, at: Span | None = None) -> InvalidValueError:
    """`at` is the line that recorded the faulty step; by default, the one that is running."""
    return InvalidValueError(message, hint=hint, at=at or Span.of_caller())
