"""The refusal of a schedule step."""

from __future__ import annotations

from tensormill.base.errors import TVMError
from tensormill.tir import BlockRealize, Buffer, For


class ScheduleError(TVMError):
    """A step is illegal, or cannot be shown to be legal. The schedule is unchanged."""

    def describe(self, subject: object) -> str:
        match subject:
            case For():
                return subject.loop_var.name
            case BlockRealize():
                return f'"{subject.block.name_hint}"'
            case Buffer():
                return f'"{subject.name}"'
        return str(subject)
