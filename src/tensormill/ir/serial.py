"""IR as a flat table, and the digest of its content. Neither recurses, however deep the tree."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensormill.ir.module import IRModule
from tensormill.ir.nodes import NODE_CLASSES, Node, Variable
from tensormill.ir.rewriting import children_first


class Row(NamedTuple):
    """A field's reference to an earlier row of the table."""

    number: int


Table = list[tuple[str, list[Any], Any]]


def to_table(root: Node) -> Table:
    """A row of (class, fields, span) for each node, children first. It can be pickled."""
    rows: dict[int, Row] = {}
    table: Table = []
    for current in children_first(root):
        values = [getattr(current, field.name) for field in current.node_fields]
        encoded = [_convert(value, Node, lambda child: rows[id(child)]) for value in values]
        rows[id(current)] = Row(len(table))
        table.append((current.type_key, encoded, current.span))
    return table


def from_table(table: Table, check: Callable[[type[Node], Any], None] | None = None) -> Any:
    """`check` sees the class and the fields of each node, before that is made."""
    nodes: list[Node] = []
    for type_key, encoded, span in table:
        values = [_convert(value, Row, lambda row: nodes[row.number]) for value in encoded]
        kind = NODE_CLASSES[type_key]
        names = (field.name for field in kind.node_fields)
        fields = dict(zip(names, values, strict=True))
        if check:
            check(kind, fields)
        nodes.append(kind.from_fields(**fields, span=span))
    return nodes[-1]


def digest(root: Node | IRModule) -> str:
    """A hash of the content: the same in every process, and different for IR that differs.

    Variables count by the order in which they first appear, and floats by their exact value.
    """
    return _digest(root, tells_variables_apart=True)


def _digest(root: Node | IRModule, tells_variables_apart: bool) -> str:
    if isinstance(root, IRModule):
        root = root.as_node(sorted(root))
    numbers: dict[int, Row] = {}
    distinct: dict[str, Row] = {}  # equal subtrees get one number, whether shared or not
    for current in children_first(root):
        content = [
            _canonical(_convert(getattr(current, field.name), Node, lambda n: numbers[id(n)]))
            for field in current.node_fields
            if not field.is_hint
        ]
        identity = len(distinct) if tells_variables_apart and isinstance(current, Variable) else ""
        text = f"{current.type_key}{identity}{content}"
        numbers[id(current)] = distinct.setdefault(text, Row(len(distinct)))
    return _sha256("\n".join(distinct).encode())


def structural_hash(node: Node | IRModule, map_free_vars: bool = False) -> int:
    """The same for any two that are structurally equal, however their variables are paired."""
    return int(_digest(node, tells_variables_apart=False)[:15], 16)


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
