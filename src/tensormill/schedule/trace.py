"""The record of the steps that a schedule took, which can be replayed on another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


class Handle:
    """Names a loop or a block for as long as it exists, whatever changes round it."""

    prefix: str

    def __init__(self, key: object) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(other.key == self.key)

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Instruction:
    kind: str
    args: tuple[Any, ...]
    options: Mapping[str, Any]
    result: Any


def map_handles(value: Any, change: Callable[[Any], Any], kinds: Any = Handle) -> Any:
    """`value`, with `change` applied to it or to the items of it that are `kinds`."""
    if isinstance(value, list | tuple):
        return type(value)(map_handles(item, change, kinds) for item in value)
    if isinstance(value, dict):
        return {key: map_handles(item, change, kinds) for key, item in value.items()}
    return change(value) if isinstance(value, kinds) else value


def _handles(result: Any) -> list[Handle]:
    return result if isinstance(result, list) else [] if result is None else [result]


@dataclass
class Trace:
    insts: list[Instruction] = field(default_factory=list)

    def apply_to_schedule(self, sch: Any) -> None:
        """Take the same steps on `sch`, a schedule of an equal function."""
        renamed: dict[Handle, Handle] = {}
        for inst in self.insts:
            args, options = map_handles((inst.args, inst.options), renamed.__getitem__)
            result = getattr(sch, inst.kind)(*args, **options)
            renamed.update(zip(_handles(inst.result), _handles(result), strict=True))

    def __str__(self) -> str:
        names: dict[Handle, _Name] = {}
        lines = []
        for inst in self.insts:
            args, options = map_handles((inst.args, inst.options), names.__getitem__)
            words = [*map(repr, args), *(f"{key}={value!r}" for key, value in options.items())]
            for handle in _handles(inst.result):
                names.setdefault(handle, _Name(f"{handle.prefix}{len(names)}"))
            targets = repr(map_handles(inst.result, names.__getitem__)) + " = "
            lines.append(f"{targets if inst.result else ''}sch.{inst.kind}({', '.join(words)})")
        return "\n".join(lines)


class _Name(str):
    def __repr__(self) -> str:
        return str(self)
