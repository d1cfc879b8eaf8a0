"""How a command fails: with one message for people, a record for scripts, and a status."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NoReturn

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.cli.output import remark, say_json
from tensormill.cli.status import Status


class UsageError(TVMError):
    """The command line itself is at fault."""


class FailedCheckError(TVMError):
    """The command did its work, and found that a result is wrong."""


class InternalError(TVMError):
    """Stands for an exception that nobody raised on purpose."""


_STATUSES = {
    UsageError: Status.BAD_USAGE,
    UnsupportedError: Status.UNSUPPORTED,
    FailedCheckError: Status.FAILED_CHECK,
    InternalError: Status.INTERNAL_ERROR,
}


def asks_for_json(arguments: Sequence[str]) -> bool:
    """Without parsing them, since a line that cannot be parsed is answered in JSON too."""
    return "--json" in takewhile(lambda argument: argument != "--", arguments)


def fail(error: TVMError, as_json: bool, found: Mapping[str, object] | None = None) -> NoReturn:
    """End with `error`. In JSON, it joins what the command has `found` so far."""
    kinds = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    status = next(kinds, Status.BAD_INPUT)
    remark(f"error: {error}")
    if as_json:
        described = {
            "kind": status.name.lower(),
            "status": status.value,
            "message": error.message,
            "at": None if error.at is None else str(error.at),
            "hint": error.hint and error.filled(error.hint),
        }
        say_json({**(found or {}), "error": described})
    sys.exit(status)


def crash(error: Exception, as_json: bool) -> NoReturn:
    import traceback

    remark("".join(traceback.format_exception(error)).rstrip())
    hint = "this is a fault in tensormill; please report it with the lines above"
    fail(InternalError(f"{type(error).__name__}: {error}", hint=hint), as_json)
