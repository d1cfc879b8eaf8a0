"""What must be known of a model's inputs before it can be imported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tensormill.base.errors import UnsupportedError


class Need(NamedTuple):
    """What must be known of a graph input: its value, its rank, or the size of one axis."""

    name: str
    aspect: Literal["value", "rank"] | int

    def __str__(self) -> str:
        what = f"dimension {self.aspect}" if isinstance(self.aspect, int) else f"the {self.aspect}"
        return f"{what} of {self.name!r}"


class NeedsInputs(UnsupportedError):
    """The model can be compiled once these things are known of its inputs."""

    def __init__(self, what: str, needs: Iterable[Need]) -> None:
        self.needs = sorted(needs, key=str)
        listed = " and ".join(map(str, self.needs))
        super().__init__(f"{what} depends on {listed}", hint=how_to_fix(self.needs))
        self._what = what

    def __reduce__(self) -> tuple[object, ...]:
        return NeedsInputs, (self._what, self.needs), vars(self)


def how_to_fix(needs: Sequence[Need]) -> str:
    options: dict[str, set[str]] = {}
    for name, aspect in needs:
        options.setdefault("constants" if aspect == "value" else "shapes", set()).add(name)
    entries = {key: ", ".join(f"{x!r}: …" for x in sorted(names)) for key, names in options.items()}
    return "give " + " and ".join(f"{key}={{{text}}}" for key, text in entries.items())
