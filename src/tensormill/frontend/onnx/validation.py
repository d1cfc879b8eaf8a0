"""Checks against ONNX's own rules, so that a converter meets only well-formed nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from google.protobuf.message import Message

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.values import Maybe, Value
from tensormill.relax import Expr

_OLDEST_OPSET = 7
# ONNX Runtime's optimiser writes these into older models, with the meaning that they later got.
_AHEAD_OF_THEIR_TIME = {"LayerNormalization": 17}

# ONNX's checker sees these in place of tensors and graphs, whose files it would seek in the working
# folder. They are checked as they are read.
_TENSOR = onnx.TensorProto(name="stub", data_type=onnx.TensorProto.FLOAT, dims=[0])
_SPARSE, _GRAPH = onnx.SparseTensorProto(values=_TENSOR, dims=[1]), onnx.GraphProto(name="stub")
_STUBS: dict[str, Any] = {
    "t": _TENSOR, "sparse_tensor": _SPARSE, "g": _GRAPH,
    "tensors": [_TENSOR], "sparse_tensors": [_SPARSE], "graphs": [_GRAPH],
}  # fmt: skip


class MalformedModel(InvalidValueError):
    """The model breaks ONNX's rules, whatever its inputs are."""


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def require_readable_names(model: onnx.ModelProto) -> None:
    """Protobuf hands out a string field that is not UTF-8 as bytes, where text is expected."""
    names: list[object] = []
    pending: list[Message] = [model.graph, *model.functions, *model.opset_import]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
            names.append(message.name)
            pending += message.external_data
            continue
        for field, value in message.ListFields():
            values = [value] if isinstance(value, Message | str | bytes) else value
            if field.type == field.TYPE_MESSAGE:
                pending += values
            elif field.type == field.TYPE_STRING and field.name != "doc_string":
                names += values
    for name in names:
        if isinstance(name, bytes):
            raise InvalidValueError(f"the model is damaged: the name {name!r} is not UTF-8")


def schema_of(proto: onnx.NodeProto, opset: int) -> Any:
    """None if the standard has no such operator at this opset."""
    if not onnx.defs.has(proto.op_type, opset, domain_of(proto)):
        return None
    return onnx.defs.get_schema(proto.op_type, opset, domain_of(proto))


def checked_schema(proto: onnx.NodeProto, opset: int) -> Any:
    """The schema that the node fits. None for an operator from outside the standard."""
    if not onnx.defs.has(proto.op_type, domain_of(proto)):
        return None
    opset = max(opset, _AHEAD_OF_THEIR_TIME.get(proto.op_type, opset))
    schema = schema_of(proto, opset)
    if opset < _OLDEST_OPSET and not domain_of(proto):
        later = schema_of(proto, _OLDEST_OPSET)
        if schema is None or schema.since_version != later.since_version:
            raise UnsupportedError(
                f"the model has opset {opset}, and {proto.op_type} is supported from opset "
                f"{_OLDEST_OPSET} on",
                hint="onnx.version_converter brings a model up to date",
            )
    if schema is not None and schema.deprecated and schema.has_context_dependent_function:
        return schema  # it was withdrawn later, and the checker refuses it at its own opset too
    _require_valid_node(proto, opset)
    return schema


def _require_valid_node(proto: onnx.NodeProto, opset: int) -> None:
    """The count of inputs and outputs, and the names and types of attributes, fit the schema."""
    bare = onnx.NodeProto(
        op_type=proto.op_type, domain=domain_of(proto), input=proto.input, output=proto.output
    )
    for attribute in proto.attribute:
        if attribute.ref_attr_name:
            raise MalformedModel(f"the attribute {attribute.name!r} has no value of its own")
        held = (field.name for field, _ in attribute.ListFields())
        if stubs := {name: _STUBS[name] for name in held if name in _STUBS}:
            attribute = onnx.AttributeProto(name=attribute.name, type=attribute.type, **stubs)
        bare.attribute.append(attribute)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {domain_of(proto): opset}
    try:
        onnx.checker.check_node(bare, context)
    except onnx.checker.ValidationError as error:
        raise MalformedModel(f"the node is not valid: {str(error).splitlines()[0]}") from None


def require_valid_dtypes(schema: Any, opset: int, inputs: Sequence[Value | None]) -> None:
    """Each input has a type that the schema allows, and those that it ties together agree."""
    first_of: dict[str, tuple[int, str]] = {}
    for position, value in enumerate(inputs):
        if value is None or isinstance(value, Maybe):
            continue
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        dtype = value.struct_info.dtype if isinstance(value, Expr) else value.dtype
        element = onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
        spelling = f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"
        if not isinstance(value, Expr):
            spelling, dtype = f"seq({spelling})", f"a sequence of {dtype}"
        if not {spelling, f"optional({spelling})"} & set(formal.types):
            raise InvalidTypeError(
                f"input {position} ({formal.name}) cannot be {dtype} at opset {opset}"
            )
        earlier, expected = first_of.setdefault(formal.type_str, (position, dtype))
        if dtype != expected and formal.is_homogeneous:
            raise InvalidTypeError(
                f"inputs {earlier} and {position} must have one dtype, not {expected} and {dtype}"
            )
