"""The script of a module after each pass, and how it differs from the one before."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensormill.ir import BaseFunc, IRModule, Node, Variable

Change = tuple[int, int, int, int]  # the old lines from and to, and the new lines from and to

# One constant or variable more renumbers all the later ones, which is not worth showing.
_NUMBERING = re.compile(r'(?<=Constant"\])\[\d+\]|(?<=\b[lg]v)[\d_]+\b')


def script_of(func: BaseFunc, name: str) -> str:
    return func.script(name=name, show_derived=False)


@dataclass(frozen=True)
class PassRecord:
    name: str
    seconds: float
    functions: Mapping[str, str]  # the script of each, afterwards


class PassLog:
    def __init__(self, titles: Mapping[str, str] | None = None) -> None:
        """`titles` has other names to show for some functions."""
        self.records: list[PassRecord] = []
        self._titles = titles or {}
        self._printed: dict[str, tuple[BaseFunc, str]] = {}

    def add(self, name: str, seconds: float, mod: IRModule) -> None:
        """Most passes leave most functions as they are, and those are not printed again."""
        earlier, self._printed = self._printed, {}
        for key in mod:
            func, title = mod[key], self._titles.get(key, key)
            old, script = earlier.get(title, (None, ""))
            self._printed[title] = func, script if _is_copy(old, func) else script_of(func, title)
        scripts = {title: script for title, (_, script) in self._printed.items()}
        self.records.append(PassRecord(name, seconds, scripts))


def _is_copy(old: object, new: object) -> bool:
    """Whether a pass has only rebuilt a function round the same variables and constants.

    `structural_equal` would take longer than printing, since it looks into all that is shared.
    """
    pairs: list[tuple[Any, Any]] = [(old, new)]
    while pairs:
        a, b = pairs.pop()
        if a is b:
            continue
        if type(a) is not type(b) or isinstance(a, Variable):
            return False
        if isinstance(a, Node):
            pairs += ((getattr(a, x.name), getattr(b, x.name)) for x in a.node_fields)
        elif isinstance(a, tuple) and len(a) == len(b):
            pairs += zip(a, b)
        elif isinstance(a, Mapping) and a.keys() == b.keys():
            pairs += ((a[key], b[key]) for key in a)
        elif not (isinstance(a, int | str) and a == b):
            return False
    return True


class Texts:
    """Each distinct text once, by number."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers))


def passes_as_json(records: list[PassRecord], texts: Texts) -> list[dict[str, Any]]:
    """Each pass lists only the functions that it has made, changed or removed."""
    rows, before = [], dict[str, str]()
    for record in records:
        pairs = {
            name: (before.get(name, ""), record.functions.get(name, ""))
            for name in {**record.functions, **before}
        }
        edits = [
            {"name": name, "text": texts.number(new), "changes": changes(old, new)}
            for name, (old, new) in pairs.items()
            if old != new
        ]
        rows.append({"name": record.name, "seconds": record.seconds, "edits": edits})
        before = dict(record.functions)
    return rows


def changes(old: str, new: str) -> list[Change]:
    """Lines that differ only in indentation or in numbering count as the same, if others differ."""
    exact = old.splitlines(), new.splitlines()
    loose = ([_NUMBERING.sub("", line).lstrip() for line in lines] for lines in exact)
    return _changes(*loose) or _changes(*exact)


def _changes(old: list[str], new: list[str]) -> list[Change]:
    """Not by difflib, which is lost among the equal lines of equal layers, or else very slow."""
    from rapidfuzz.distance import Indel

    numbers = Texts()
    sides = ([numbers.number(line) for line in lines] for lines in (old, new))
    found, old_end, new_end = [], 0, 0
    for run in Indel.editops(*sides).as_matching_blocks():
        if (old_end, new_end) != (run.a, run.b):
            found.append((old_end, run.a, new_end, run.b))
        old_end, new_end = run.a + run.size, run.b + run.size
    return found
