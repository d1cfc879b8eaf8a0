"""IR as JSON: the flat table of `ir.serial`, with a version. docs/formats.md describes it.

Loading builds nodes of registered classes from plain values, and runs nothing from the text.
"""

from __future__ import annotations

import base64
import importlib
import json
from contextlib import suppress
from enum import Enum
from typing import Any, NotRequired, TypedDict

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, TVMError
from tensormill.base.stored import Count, parse_json, require_type
from tensormill.ir.field_types import require_fields
from tensormill.ir.module import IRModule, Module
from tensormill.ir.nodes import NODE_CLASSES, Node, node
from tensormill.ir.op import Op
from tensormill.ir.printer import metadata_key
from tensormill.ir.rewriting import children_first
from tensormill.ir.serial import Row, from_table, to_table
from tensormill.ir.span import Span

FORMAT = "tensormill-ir"
FORMAT_VERSION = 1
_HOMES = ("tir", "te", "relax")  # the packages that define nodes


@node
class Metadata(Node):
    """The nodes that a printed script has no text for. It asks for them by class, then by place."""

    nodes: tuple[Node, ...]

    def __getitem__(self, key: str) -> list[Node]:
        return [each for each in self.nodes if metadata_key(each) == key]


class _Row(TypedDict):
    type: str
    fields: dict[str, Any]
    span: NotRequired[tuple[str, Count, Count, Count, Count, str, list[str]]]


class _Document(TypedDict):
    nodes: list[_Row]


def save_json(node: Node | IRModule) -> str:
    """The text that `load_json` reads back, with any constants' data."""
    if not isinstance(node, Node | IRModule):
        raise InvalidTypeError(f"cannot save a {type(node).__name__}: give a node or a module")
    root = node.as_node() if isinstance(node, IRModule) else node
    rows = []
    for type_key, values, span in to_table(root):
        names = (field.name for field in NODE_CLASSES[type_key].node_fields)
        row = {"type": type_key, "fields": dict(zip(names, map(_encode, values)))}
        rows.append({**row, "span": list(span)} if span else row)
    return json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "nodes": rows})


def load_json(json_str: str) -> Any:
    """The node or module that `save_json` wrote. Nothing in the text is run."""
    try:
        document = parse_json(json_str, "the saved IR")
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InvalidValueError("this JSON is not IR that tensormill saved")
        if document["version"] != FORMAT_VERSION:
            raise InvalidValueError(
                f"the IR has format version {document['version']}, and we read {FORMAT_VERSION}",
                hint="upgrade tensormill",
            )
        require_type(document, _Document, "the saved IR")
        root = from_table(list(map(_read_row, document["nodes"])), require_fields)
        _try_operators(root)
        return IRModule(root.functions, root.attrs) if isinstance(root, Module) else root
    except TVMError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        raise InvalidValueError(f"the saved IR is damaged: {type(e).__name__}: {e}") from e


def _read_row(row: dict[str, Any]) -> tuple[str, list[Any], Span | None]:
    package = row["type"].partition(".")[0]
    if package in _HOMES:
        importlib.import_module(f"tensormill.{package}")
    fields = NODE_CLASSES[row["type"]].node_fields
    # A field that a later release has added takes its default.
    values = [
        _decode(row["fields"][f.name]) if f.name in row["fields"] else f.required_default()
        for f in fields
    ]
    return row["type"], values, _span(*row["span"]) if "span" in row else None


def _span(*fields: Any) -> Span:
    span = Span(*fields)
    return span._replace(joined=tuple(span.joined))


def _try_operators(root: Node) -> None:
    """Only an operator can judge its attributes. An error of ours is left for whoever uses it."""
    for each in children_first(root):
        if hasattr(each, "infer_struct_info"):
            with suppress(TVMError):
                each.struct_info  # type: ignore[attr-defined]  # noqa: B018


def _encode(value: Any) -> Any:
    match value:
        case Row():
            return {"node": value.number}
        case DataType():
            return {"dtype": str(value)}
        case Enum():
            return _encode(value.value)
        case None | bool() | int() | str():
            return value
        case float():
            return {"float": value.hex()}  # exact, and JSON itself has no NaN
        case np.generic():
            return _encode(value.item())
        case tuple() | list():
            return [_encode(item) for item in value]
        case dict():
            return {"map": [_encode(item) for item in value.items()]}
        case Op():
            return {"op": value.name}
        case type() if issubclass(value, Node):
            return {"class": value.type_key}
        case np.ndarray():
            data = base64.b64encode(value.tobytes()).decode()
            return {"array": [value.dtype.name, value.shape, data]}
    raise InvalidTypeError(f"cannot save a {type(value).__name__} as part of the IR")


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"node": int(number)} if number >= 0:
            return Row(number)
        case {"dtype": str(name)}:
            return DataType(name)
        case {"float": str(digits)}:
            return float.fromhex(digits)
        case {"map": list(items)}:
            return dict(map(_decode, items))
        case {"op": str(name)}:
            return Op.get(name)
        case {"class": str(type_key)}:
            return NODE_CLASSES[type_key]
        case {"array": [str(dtype), list(shape), str(data)]}:
            return np.frombuffer(base64.b64decode(data), DataType(dtype).numpy).reshape(shape)
        case dict():
            raise ValueError(f"cannot understand {value}")
    return value
