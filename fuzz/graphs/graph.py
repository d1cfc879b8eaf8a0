"""A case: an ONNX graph, with the right value of each of its tensors in each of a few runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

IR_VERSION = 10

# An open extent is its size in each run. So shapes need no algebra: the oracles work them out.
Extent = int | tuple[int, ...]
Shape = tuple[Extent, ...]


def extent_of(sizes: Iterable[int]) -> Extent:
    first, *others = sizes
    return first if all(size == first for size in others) else (first, *others)


def size_in(run: int, extent: Extent) -> int:
    return extent if isinstance(extent, int) else extent[run]


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    arrays: tuple[np.ndarray, ...]  # one for each run

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    @property
    def shape(self) -> Shape:
        return tuple(map(extent_of, zip(*(array.shape for array in self.arrays))))

    @property
    def size(self) -> int:
        return max(array.size for array in self.arrays)

    def least(self, axis: int) -> int:
        return min(array.shape[axis] for array in self.arrays)


@dataclass(frozen=True)
class Node:
    kind: str
    inputs: tuple[str, ...]  # "" is one that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    captured: tuple[str, ...] = ()  # what its branches or its body take from outside

    @property
    def reads(self) -> list[str]:
        return [name for name in dict.fromkeys(self.inputs + self.captured) if name]

    def proto(self) -> onnx.NodeProto:
        return helper.make_node(self.kind, self.inputs, self.outputs, **self.attributes)


@dataclass
class Graph:
    """A tensor that no node makes is an input if it is in `declared`, and else a constant."""

    opset: int
    runs: int
    target: str
    exact: bool = False
    tensors: dict[str, Tensor] = field(default_factory=dict)
    declared: dict[str, list[int | str | None]] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    disputes: list[str] = field(default_factory=list)  # why nodes had to be left out

    @property
    def constants(self) -> list[str]:
        made = {name for node in self.nodes for name in node.outputs}
        return [name for name in self.tensors if name not in made and name not in self.declared]

    def feeds(self, run: int) -> dict[str, np.ndarray]:
        return {name: self.tensors[name].arrays[run].copy() for name in self.declared}

    def proto(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, element_type(self.tensors[name].dtype), shape)
            for name, shape in self.declared.items()
        ]
        weights = [numpy_helper.from_array(self.tensors[x].arrays[0], x) for x in self.constants]
        return model_of(self.nodes, inputs, self.outputs, self.opset, weights)


def declaration(shape: Shape) -> list[int | str | None]:
    """Open extents that are equal in every run share a name."""
    return [n if isinstance(n, int) else "n" + "_".join(map(str, n)) for n in shape]


def model_of(
    nodes: Iterable[Node],
    inputs: list[onnx.ValueInfoProto],
    outputs: Iterable[str],
    opset: int,
    weights: Iterable[onnx.TensorProto] = (),
) -> onnx.ModelProto:
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph([x.proto() for x in nodes], "main", inputs, results, list(weights))
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
