"""What a library of `relay.build` says of its graph. The JSON only describes the code."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import FileError, InvalidTypeError, InvalidValueError
from tensormill.base.stored import Count, require_type
from tensormill.runtime.gpu.arrays import read_only
from tensormill.runtime.graph_abi import FACTORY
from tensormill.runtime.module import Module
from tensormill.runtime.ndarray import Tensor

# The `op` of a node: an input or a constant, a kernel or a view, and any other step of the host.
ARGUMENT, KERNEL, HOST = "null", "tvm_op", "host"
VIEW = "__nop"  # the `func_name` of a reshape, which calls nothing
OPEN = -1  # a size or an offset that only a run knows


@dataclass(frozen=True)
class Entry:
    """A tensor that a node gives."""

    shape: tuple[int, ...]
    dtype: DataType

    @property
    def is_static(self) -> bool:
        return OPEN not in self.shape

    def admits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.shape, shape)
        return len(shape) == len(self.shape) and all(own in (OPEN, given) for own, given in pairs)

    def __str__(self) -> str:
        return f"{self.dtype} ({', '.join('?' if n == OPEN else str(n) for n in self.shape)})"


class _Node(TypedDict):
    op: str
    name: str
    inputs: list[tuple[Count, Count, int]]
    attrs: NotRequired[dict[str, str]]


class _Entries(TypedDict):
    dltype: tuple[str, list[str]]
    shape: tuple[str, list[list[Count | Literal[-1]]]]


class _Json(TypedDict):
    nodes: list[_Node]
    arg_nodes: list[Count]
    heads: list[tuple[Count, Count, int]]
    attrs: _Entries
    node_row_ptr: list[Count]


class _Factory(TypedDict):
    name: str
    graph: _Json
    constants: dict[str, Count]
    folded: dict[str, tuple[str, str]]


class Graph:
    """`inputs` are the parameters of the host function, in order. `constants` lie in the library.

    `folded` has the dtype and the digest of each array that the build got in `params`.
    """

    def __init__(self, lib: Module) -> None:
        if not isinstance(lib, Module):
            raise InvalidTypeError(f"expected a module of relay.build, not a {type(lib).__name__}")
        if FACTORY not in lib.code.graphs:
            raise InvalidValueError(
                "the module was not built for the graph executor",
                hint="build it with relay.build, or run it with a VirtualMachine",
            )
        own = lib.code.graphs[FACTORY]
        require_type(own, _Factory, "the library's graph")
        self.name: str = own["name"]
        self.json: dict[str, Any] = own["graph"]
        self.folded: dict[str, list[str]] = own["folded"]
        self.nodes: list[dict[str, Any]] = self.json["nodes"]
        try:
            self.inputs: list[str] = lib.code.graphs["functions"]["main"]["names"]
            self.arguments = {self.nodes[at]["name"]: at for at in self.json["arg_nodes"]}
            self.outputs = [self.entries(node)[at] for node, at, _ in self.json["heads"]]
            self.constants = {
                name: _view(lib.constants[offset:], self.argument(name))
                for name, offset in own["constants"].items()
            }
            for name in (*self.inputs, *self.arguments):
                self.argument(name)
            if len(self.json["node_row_ptr"]) != len(self.nodes) + 1:
                raise IndexError
        except LookupError:
            raise FileError("the library's graph is damaged: it names what it lacks") from None

    def entries(self, node: int) -> list[Entry]:
        starts, attrs = self.json["node_row_ptr"], self.json["attrs"]
        rows = slice(starts[node], starts[node + 1])
        pairs = zip(attrs["shape"][1][rows], attrs["dltype"][1][rows])
        return [Entry(tuple(shape), DataType(dtype)) for shape, dtype in pairs]

    def argument(self, name: str) -> Entry:
        return self.entries(self.arguments[name])[0]


def is_kernel(node: dict[str, Any]) -> bool:
    return node["op"] == KERNEL and node["attrs"]["func_name"] != VIEW


def digest(array: np.ndarray) -> str:
    whole = hashlib.sha256(repr(array.shape).encode())
    whole.update(np.ravel(array).view(np.uint8).data)
    return whole.hexdigest()


def _view(memory: np.ndarray, entry: Entry) -> Tensor:
    size = math.prod(entry.shape) * entry.dtype.itemsize
    if min(entry.shape, default=0) < 0 or entry.dtype.lanes > 1 or size > len(memory):
        raise FileError(f"the library's graph is damaged: it holds no constant of {entry}")
    data = memory[:size]
    return Tensor(read_only(data.view(entry.dtype.numpy).reshape(entry.shape)))
