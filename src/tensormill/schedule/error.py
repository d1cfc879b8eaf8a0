"""The refusal of a schedule step, which shows the loop or block at fault."""

from __future__ import annotations

import re

from tensormill.base.errors import TVMError
from tensormill.ir import Node, substitute, walk
from tensormill.tir import BlockRealize, Buffer, For, PrimFunc

_MARK = "at_fault_here"
_CONTEXT_LINES = 2


class ScheduleError(TVMError):
    """A step is illegal, or cannot be shown to be legal. The schedule is unchanged."""

    func: PrimFunc | None = None  # the one that the step was tried on; None shows no place

    def describe(self, subject: object) -> str:
        match subject:
            case For():
                return subject.loop_var.name
            case BlockRealize():
                return f'"{subject.block.name_hint}"'
            case Buffer():
                return f'"{subject.name}"'
        return str(subject)

    def __str__(self) -> str:
        culprits = (s for s in self.subjects.values() if isinstance(s, For | BlockRealize))
        culprit = next(culprits, None)
        if self.func is not None and culprit is not None and not getattr(self.at, "text", ""):
            own = culprit.loop_var if isinstance(culprit, For) else culprit.block
            spans = [own.span, culprit.span, self.at]
            source = next((span for span in spans if getattr(span, "text", "")), None)
            self.at = source or _Printed(self.func, culprit, self.at or culprit.span or own.span)
        return super().__str__()


class _Printed:
    """The place of a loop or a block that has no source line: its lines in the printed function."""

    def __init__(self, func: PrimFunc, culprit: For | BlockRealize, origin: object) -> None:
        self.func, self.culprit, self.origin = func, culprit, origin

    def __str__(self) -> str:
        return str(self.origin or "the function being scheduled")

    def excerpt(self) -> str:
        # Printing under a name that nothing else has finds the place, whatever the layout.
        marked: dict[Node, Node]
        if isinstance(self.culprit, For):
            old = self.culprit.loop_var
            name, marked = old.name, {old: old.replace(name=_MARK)}
        else:
            name, blocks = self.culprit.block.name_hint, walk(self.func, BlockRealize)
            same = (r.block for r in blocks if r.block.uid == self.culprit.block.uid)
            marked = {block: block.replace(name_hint=_MARK) for block in same}
        lines = substitute(self.func, marked).script().splitlines()
        row = next((at for at, line in enumerate(lines) if _MARK in line), None)
        if row is None:
            return f"  at {self}"
        first = max(row - _CONTEXT_LINES, 0)
        shown = lines[first : row + _CONTEXT_LINES + 1]
        shown.insert(row - first + 1, " " * lines[row].index(_MARK) + "^" * max(len(name), 1))
        margin = min(len(re.findall("^ *", line)[0]) for line in shown if line.strip())
        excerpt = [f"  | {line[margin:].replace(_MARK, name)}".rstrip() for line in shown]
        return "\n".join([f"  at {self.origin}", *excerpt] if self.origin else excerpt)
