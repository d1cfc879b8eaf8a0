"""The exit statuses. Scripts rely on them, and docs/cli.md lists them."""

from enum import IntEnum


class Status(IntEnum):
    DONE = 0
    BAD_INPUT = 1
    BAD_USAGE = 2
    UNSUPPORTED = 3
    FAILED_CHECK = 4
    INTERNAL_ERROR = 70  # EX_SOFTWARE
    INTERRUPTED = 130  # as a shell reports SIGINT
    CLOSED_PIPE = 141  # and SIGPIPE
