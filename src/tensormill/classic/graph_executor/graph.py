"""What a library of `relay.build` says of its graph. The JSON only describes the code."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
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
        self.name: str = own["name"]
        self.json: dict[str, Any] = own["graph"]
        self.folded: dict[str, list[str]] = own["folded"]
        self.nodes: list[dict[str, Any]] = self.json["nodes"]
        self.inputs: list[str] = lib.code.graphs["functions"]["main"]["names"]
        self.arguments = {self.nodes[at]["name"]: at for at in self.json["arg_nodes"]}
        self.outputs = [self.entries(node)[at] for node, at, _ in self.json["heads"]]
        self.constants = {
            name: _view(lib.constants[offset:], self.argument(name))
            for name, offset in own["constants"].items()
        }

    def entries(self, node: int) -> list[Entry]:
        rows, attrs = slice(*self.json["node_row_ptr"][node : node + 2]), self.json["attrs"]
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
    data = memory[: math.prod(entry.shape) * entry.dtype.itemsize]
    return Tensor(read_only(data.view(entry.dtype.numpy).reshape(entry.shape)))
