"""IR as a flat table, and the digest of its content. Neither recurses, however deep the tree."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensormill.ir.module import IRModule
from tensormill.ir.node import NODE_CLASSES, Node, Variable


class Row(NamedTuple):
    """A field's reference to an earlier row of the table."""

    number: int


Table = list[tuple[str, list[Any], Any]]


def to_table(root: Node) -> Table:
    """A row of (class, fields, span) for each node, children first. It can be pickled."""
    rows: dict[int, Row] = {}
    table: Table = []
    for current in _children_first(root):
        values = [getattr(current, field.name) for field in current.node_fields]
        encoded = [_convert(value, Node, lambda child: rows[id(child)]) for value in values]
        rows[id(current)] = Row(len(table))
        table.append((current.type_key, encoded, current.span))
    return table


def from_table(table: Table) -> Any:
    nodes: list[Node] = []
    for type_key, encoded, span in table:
        values = [_convert(value, Row, lambda row: nodes[row.number]) for value in encoded]
        kind = NODE_CLASSES[type_key]
        names = (field.name for field in kind.node_fields)
        nodes.append(kind.from_fields(**dict(zip(names, values, strict=True)), span=span))
    return nodes[-1]


def digest(root: Node | IRModule) -> str:
    """A hash that is the same in every process for structurally equal IR.

    Variables count by the order in which they first appear, and floats by their exact value.
    """
    if isinstance(root, IRModule):
        return _sha256(repr([(name, digest(root[name])) for name in sorted(root)]).encode())
    numbers: dict[int, Row] = {}
    distinct: dict[str, Row] = {}  # equal subtrees get one number, whether shared or not
    for current in _children_first(root):
        content = [
            _canonical(_convert(getattr(current, field.name), Node, lambda n: numbers[id(n)]))
            for field in current.node_fields
            if not field.is_hint
        ]
        identity = len(distinct) if isinstance(current, Variable) else ""
        text = f"{current.type_key}{identity}{content}"
        numbers[id(current)] = distinct.setdefault(text, Row(len(distinct)))
    return _sha256("\n".join(distinct).encode())


def structural_hash(root: Node | IRModule) -> int:
    return int(digest(root)[:15], 16)


def _children_first(root: Node) -> Iterator[Node]:
    seen = {id(root)}
    stack = [(root, iter(root.children()))]
    while stack:
        for child in stack[-1][1]:
            if id(child) not in seen:
                seen.add(id(child))
                stack.append((child, iter(child.children())))
                break
        else:
            yield stack.pop()[0]


def _convert(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A field's value, with `change` applied to each `kind` in it."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is tuple:
        return tuple([_convert(item, kind, change) for item in value])
    if isinstance(value, Mapping):
        return dict(_convert(item, kind, change) for item in value.items())
    return value


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted(map(repr, value.items()))
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, _sha256(value.tobytes())
    return value


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
