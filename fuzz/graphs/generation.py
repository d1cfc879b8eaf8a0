"""The graph of a seed."""

import os
import platform
import random

import numpy as np
import onnx

from fuzz.graphs.builder import Builder
from fuzz.graphs.graph import Graph, Tensor, is_float
from fuzz.graphs.shrinking import pruned
from fuzz.graphs.steps import OPERATORS, PATTERNS

# SSE has half the lanes of AVX2. On Arm the default is the narrowest already.
_NARROW = "llvm -mcpu=nehalem" if platform.machine() == "x86_64" else "llvm -mcpu=generic"
_USUAL_TARGETS = ("llvm", _NARROW, "llvm", "c", "llvm", "opencl", "llvm", _NARROW)
TARGETS = (only,) if (only := os.environ.get("TENSORMILL_TESTED_TARGET")) else _USUAL_TARGETS
_DTYPES = {
    "float32": 40, "float16": 6, "float64": 6, "bfloat16": 2, "int32": 6, "int64": 6, "uint8": 3,
    "int8": 3, "bool": 2, "int16": 1, "uint16": 1, "uint32": 1, "uint64": 1,
}  # fmt: skip
# Compiling takes nearly all of a case's time, and these most of that. Two are enough to meet.
_DEAR = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Attention", "RNN", "GRU", "LSTM", "Unique"}
_OLDEST_OPSET, _MOST_FIRST_ELEMENTS, _MOST_TRIES = 7, 5000, 200


def _first_input(g: Builder) -> Tensor:
    [dtype] = g.r.choices(list(_DTYPES), list(_DTYPES.values()))
    rank = g.one_of(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5)
    while True:
        shape = [g.extent() for _ in range(rank)]
        if np.max(g.product(shape)) <= _MOST_FIRST_ELEMENTS:
            return g.data(
                shape, dtype if g.opset >= 13 else dtype.replace("bf", "f"), g.chance(0.9)
            )


def _grow(g: Builder, steps: int) -> None:
    g.values.append(last := _first_input(g))
    pattern_at = g.r.randrange(min(steps, 2)) if g.chance(0.3) else None
    done = 0
    for tries in range(_MOST_TRIES):
        if done == steps or sum(node.kind in _DEAR for node in g.graph.nodes) >= 2:
            return
        with g.attempt():
            step = g.r.choice(PATTERNS if done == pattern_at and tries < 20 else OPERATORS)
            last = step(g, last if g.chance(0.85) else g.r.choice(g.values))
            g.graph.outputs.append(last.name)
            done += 1


def _outputs(g: Builder) -> list[str]:
    """The ends of the graph, and now and then a tensor within it, an input or a constant."""
    graph = g.graph
    read = {name for node in graph.nodes for name in node.reads}
    ends = [name for name in graph.outputs if name not in read] or [g.values[-1].name]
    spare = [name for node in graph.nodes for name in node.outputs[1:] if g.chance(0.6)]
    inner = [x.name for x in g.r.choices(g.values, k=g.one_of(0, 0, 0, 1, 1, 2))]
    leaves = g.r.choices(list(graph.tensors), k=g.chance(0.05))
    return list(dict.fromkeys(ends + spare + inner + leaves))


def _is_finite(graph: Graph) -> bool:
    floats = (x for x in graph.tensors.values() if is_float(x.dtype))
    return all(np.isfinite(array).all() for x in floats for array in x.arrays)


def random_graph(seed: int) -> Graph:
    r, newest = random.Random(seed), onnx.defs.onnx_opset_version()
    opset = r.randint(r.choice([_OLDEST_OPSET, 11, 17]), newest)
    g = Builder(Graph(opset, r.choice([1, 1, 2, 3]), TARGETS[seed % len(TARGETS)]), r)
    with np.errstate(all="ignore"):
        _grow(g, r.choice([1, 2, 2, 3, 3, 4, 6]))
        g.graph.outputs = _outputs(g)
        graph = pruned(g.graph)
        # Winograd's method and folded scales may spread a NaN, as docs/models.md says.
        graph.exact = g.chance(0.1) or not _is_finite(graph)
    return graph
