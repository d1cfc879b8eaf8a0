"""Which operators a model uses, and which of them cannot be compiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.functions import has_body, key_of, local_functions, nested_nodes
from tensormill.frontend.onnx.node import CONVERTERS
from tensormill.frontend.onnx.validation import domain_of, schema_of

_LEFT_OUT = {
    "ai.onnx.ml": "classical machine learning",
    "ai.onnx.training": "training",
    "ai.onnx.preview.training": "training",
}


def kind_of(proto: onnx.NodeProto) -> str:
    """The operator's name, after its domain unless that is the standard one."""
    return f"{domain}.{proto.op_type}" if (domain := domain_of(proto)) else proto.op_type


def name_of(proto: onnx.NodeProto) -> str:
    output = next(filter(None, proto.output), "")
    return repr(proto.name) if proto.name else f"with output {output!r}"


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    ordered = sorted(owner.opset_import, key=lambda each: each.version)
    for each in ordered:
        if not 0 <= each.version < 2**31:
            raise InvalidValueError(f"the model is damaged: there is no opset {each.version}")
    return {domain_of(each): each.version for each in ordered}


def used_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of the graph, its branches and bodies, and once of each function that it calls."""
    functions = local_functions(model)
    unseen, pending = dict(functions), [model.graph.node]
    while pending:
        for proto in nested_nodes(pending.pop()):
            if key_of(proto) in unseen:
                pending.append(unseen.pop(key_of(proto)).node)
            elif key_of(proto) not in functions:
                yield proto


def is_supported(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    if kind_of(proto) in CONVERTERS:
        return True
    opset = opsets.get(domain_of(proto), onnx.defs.onnx_opset_version())
    return domain_of(proto) not in _LEFT_OUT and has_body(schema_of(proto, opset))


def require_supported(model: onnx.ModelProto, opsets: Mapping[str, int]) -> None:
    missing: dict[str, list[str]] = {}
    for proto in used_nodes(model):
        if not is_supported(proto, opsets):
            reason = _LEFT_OUT.get(domain_of(proto))
            kind = kind_of(proto) + (f" (an operator for {reason})" if reason else "")
            missing.setdefault(kind, []).append(name_of(proto))
    lines = [
        f"  {kind}: node {', '.join(names[:10])}"
        + (f" and {len(names) - 10} more" if names[10:] else "")
        for kind, names in missing.items()
    ]
    if lines:
        raise UnsupportedError(
            "\n".join(["the model uses operators that are not supported:", *lines])
        )
