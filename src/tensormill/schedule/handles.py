"""The handles that users hold, and the loops and blocks that a primitive gets for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from enum import IntEnum
from types import UnionType
from typing import Any, SupportsIndex, get_args, get_origin

from tensormill.base.errors import InvalidTypeError
from tensormill.base.stored import require_type
from tensormill.base.surface import internal
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.queries import get_block
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    For,
    PrimExpr,
)


class Handle:
    """Names a loop or a block for as long as it exists, whatever changes round it."""

    prefix: str

    def __init__(self, key: object) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(other.key == self.key)

    def __hash__(self) -> int:
        return hash(self.key)


@internal("__init__ key prefix")
class LoopRV(Handle):
    prefix = "l"


@internal("__init__ key prefix")
class BlockRV(Handle):
    prefix = "b"


class Sample(Handle):
    """In a trace, the variable that a `sample_*` step returned."""

    prefix = "v"


def map_items(value: Any, change: Callable[[Any], Any], kinds: Any = Handle) -> Any:
    """`value`, with `change` applied to it or to the items of it that are `kinds`."""
    if isinstance(value, list | tuple):
        items = [map_items(item, change, kinds) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: map_items(item, change, kinds) for key, item in value.items()}
    return change(value) if isinstance(value, kinds) else value


class Location(IntEnum):
    """The places, other than a loop, that `sample_compute_location` can choose."""

    INLINE = -2
    ROOT = -1


def handle_of(node: For | Block | BlockRealize | Location) -> Handle:
    if isinstance(node, For | Location):
        return LoopRV(node.loop_var if isinstance(node, For) else node)
    return BlockRV((node if isinstance(node, Block) else node.block).uid)


def node_of(handle: Handle, tree: Tree) -> Any:
    if isinstance(handle.key, Location):
        return handle.key
    table: dict[Any, Any] = tree.loops if isinstance(handle, LoopRV) else tree.blocks
    if handle.key not in table:
        what = "loop" if isinstance(handle, LoopRV) else "block"
        raise ScheduleError(f"this {what} is gone: an earlier step replaced or removed it")
    return table[handle.key]


_HANDLE_FOR = {BlockRealize: (BlockRV, "a block"), For: (LoopRV, "a loop")}


# What a parameter with such an annotation takes. A sampled number is an expression.
_PLAIN_TYPES: dict[object, Any] = {int: int | PrimExpr | SupportsIndex, str: str}


class StepParameter:
    """A parameter of a primitive. Its type says which handles it takes, alone or in a list."""

    def __init__(self, step: str, parameter: inspect.Parameter, annotation: object) -> None:
        self._step, self._name = step, parameter.name
        self._is_variadic = parameter.kind is parameter.VAR_POSITIONAL
        choices = get_args(annotation) if get_origin(annotation) is UnionType else (annotation,)
        self._alone = set(choices)
        self._plain = _PLAIN_TYPES.get(annotation, Any)
        self._listed = {get_args(each)[0] for each in choices if get_origin(each) is Sequence}

    def nodes_for(self, value: Any, tree: Tree) -> Any:
        """`value`, with nodes in place of handles and of the names of blocks."""
        require_type(value, self._plain, f"{self._step}: {self._name}")
        if self._is_variadic:
            return tuple(self._node_for(item, self._alone, tree) for item in value)
        is_list = isinstance(value, list | tuple)
        if BlockRealize in self._listed and (is_list or isinstance(value, BlockRV | str)):
            items = value if is_list else [value]
            return [self._node_for(item, self._listed, tree) for item in items]
        return self._node_for(value, self._alone, tree)

    def _node_for(self, value: Any, allowed: set[Any], tree: Tree) -> Any:
        wanted = {kind: words for node, (kind, words) in _HANDLE_FOR.items() if node in allowed}
        if BlockRV in wanted and isinstance(value, str):
            return get_block(tree, value)
        if type(value) in wanted:
            if isinstance(value.key, Location) and Location not in allowed:
                raise ScheduleError(
                    "{step} needs a loop, and this sampled place is none", step=self._step
                )
            return node_of(value, tree)
        if wanted or (BlockRealize in self._listed and value is not None):
            what = " or ".join(wanted.values()) or "a block"
            raise InvalidTypeError(f"{self._step}: {self._name} must be the handle of {what}")
        return map_items(value, lambda handle: node_of(handle, tree))
