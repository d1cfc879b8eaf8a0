"""TVM's `runtime.convert`, which takes containers as well as what can be an expression."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.ir import Node
from tensormill.tir import op


def convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [convert(each) for each in value]
    if isinstance(value, Mapping):
        return {key: convert(each) for key, each in value.items()}
    return value if value is None or isinstance(value, Node) else op.convert(value)
