"""What is in an ONNX model, without compiling it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from tensormill.base.errors import UnsupportedError
from tensormill.frontend.onnx import OnnxSource
from tensormill.frontend.onnx.coverage import is_supported, kind_of, opsets_of, used_nodes
from tensormill.frontend.onnx.signature import Declared, declared_inputs


@dataclass(frozen=True)
class Summary:
    opsets: dict[str, int]  # by domain
    inputs: list[Declared]
    outputs: list[Declared]
    parameters: dict[str, int]  # by dtype, the most first
    operators: dict[str, int]  # the nodes of each, the most first
    unsupported: list[str]

    @staticmethod
    def of(source: OnnxSource) -> Summary:
        model, opsets = source.model, opsets_of(source.model)
        sizes: Counter[str] = Counter()
        for tensor in source.tensors():
            sizes[_type_name(tensor.data_type)] += math.prod(tensor.dims)
        nodes = list(used_nodes(model))
        return Summary(
            dict(opsets),
            declared_inputs(model.graph, {}, {})[0],
            [Declared.of(info) for info in model.graph.output],
            dict(sizes.most_common()),
            dict(Counter(map(kind_of, nodes)).most_common()),
            sorted({kind_of(proto) for proto in nodes if not is_supported(proto, opsets)}),
        )

    def lines(self) -> Iterator[str]:
        versions = (f"{domain} {version}".strip() for domain, version in self.opsets.items())
        yield f"opset {', '.join(versions)}"
        yield from (f"input  {each}" for each in self.inputs)
        yield from (f"output {each}" for each in self.outputs)
        parts = ", ".join(f"{size:,} {name}" for name, size in self.parameters.items())
        yield f"{sum(self.parameters.values()):,} parameters" + (f": {parts}" if parts else "")
        yield f"{sum(self.operators.values()):,} nodes"
        for kind, count in self.operators.items():
            yield f"{count:8,} {kind}" + " (not supported)" * (kind in self.unsupported)

    def record(self) -> dict[str, object]:
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        return vars(self) | {side: list(map(_record, each)) for side, each in sides.items()}


def _record(declared: Declared) -> dict[str, object]:
    try:
        return vars(declared.spec)
    except UnsupportedError:
        return {"name": declared.name, "dtype": _type_name(declared.element)}


def _type_name(element: int) -> str:
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(element))
    except KeyError:
        return "of an unknown type"
