"""The tree as it is, with the class and the fields of each node."""

from __future__ import annotations

from collections.abc import Mapping

from tensormill.ir.module import IRModule
from tensormill.ir.nodes import Node


def dump(root: Node | IRModule) -> str:
    """One line for each node, indented under its parent. A node met again is not opened again."""
    lines = []
    opened = set()
    stack: list[tuple[int, str, object]] = [(0, "", root)]
    while stack:
        depth, label, current = stack.pop()
        parts = _parts(current)
        below = [(name, part) for name, part in parts if isinstance(part, Node)]
        data = ", ".join(f"{name}={part!r}" for name, part in parts if not isinstance(part, Node))
        is_repeat = bool(below) and id(current) in opened
        lines.append(f"{'  ' * depth}{label}{type(current).__name__}({data}){' ...' * is_repeat}")
        if not is_repeat:
            opened.add(id(current))
            stack += [(depth + 1, f"{name}: ", part) for name, part in reversed(below)]
    return "\n".join(lines)


def _parts(current: object) -> list[tuple[str, object]]:
    if isinstance(current, IRModule):
        return [(name, current[name]) for name in current]
    assert isinstance(current, Node)
    parts: list[tuple[str, object]] = []
    for field in current.node_fields:
        value = getattr(current, field.name)
        if isinstance(value, Mapping):
            parts += [(f"{field.name}[{key!r}]", item) for key, item in value.items()]
        elif isinstance(value, tuple) and all(isinstance(item, Node) for item in value):
            parts += [(f"{field.name}[{at}]", item) for at, item in enumerate(value)]
        elif value is not None and field.name != "uid":
            parts.append((field.name, value))
    return parts
