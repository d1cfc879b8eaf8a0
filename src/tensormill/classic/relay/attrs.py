"""The attributes of a call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.aliases import MissingName
from tensormill.base.errors import InvalidTypeError, did_you_mean
from tensormill.ir import Binds, Node, node
from tensormill.ir.nodes import AnyNode


class Integer(int):
    """Scripts read TVM's integer attributes both as numbers and through `value`."""

    @property
    def value(self) -> int:
        return int(self)


class Array(tuple[Any, ...]):
    """Scripts compare these with lists."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(list(self))

    __hash__ = tuple.__hash__


@node
class Attrs(Node):
    """`attrs.strides` is `attrs["strides"]`, and `**attrs` gives them all to an operator."""

    entries: Mapping[str, Any]

    @staticmethod
    def coerce(entries: Mapping[str, Any]) -> Attrs:
        if not isinstance(entries, Mapping):
            raise InvalidTypeError(f"the attributes of a call are a dict, not {entries!r}")
        return Attrs({key: plain(value) for key, value in entries.items()})

    def __getitem__(self, key: str) -> Any:
        if key not in self.entries:
            hint = did_you_mean(key, self.entries) or f"it has {', '.join(self.entries)}"
            raise MissingName(f"the call has no attribute {key!r}", hint=hint)
        return _shown(self.entries[key])

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def keys(self) -> list[str]:
        return list(self.entries)

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self]

    get_int = get_int_tuple = get_str = __getitem__

    def __repr__(self) -> str:
        return f"Attrs({self.entries})"


@node
class Opaque(Attrs):
    """Of a call that Relay has no name for: its Relax `value`, of the arguments `operands`."""

    operands: Binds[tuple[AnyNode, ...]]
    value: AnyNode


def make_node(type_key: str, **entries: Any) -> Any:
    """Attributes, of a function if `type_key` is "DictAttrs", or else of a call."""
    if not type_key.endswith("Attrs"):
        raise InvalidTypeError(f"make_node makes only attributes, and not a {type_key}")
    return entries if type_key == "DictAttrs" else Attrs.coerce(entries)


def plain(value: Any) -> Any:
    """An attribute in Python's own types, whether it came from NumPy or from the IR."""
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, tir.IntImm | tir.FloatImm | tir.StringImm | Integer):
        return value.value
    if isinstance(array := getattr(value, "array", None), np.ndarray):
        return plain(array)
    if isinstance(value, Node):
        raise InvalidTypeError(
            f"an attribute must be known before the program runs, and {value} is not",
            hint="reshape_like, broadcast_to_like and slice_like take a shape from a tensor",
        )
    return str(value) if isinstance(value, str) else value


def _shown(value: Any) -> Any:
    if type(value) is tuple:
        return Array(map(_shown, value))
    return Integer(value) if type(value) is int else value
