"""Checks against ONNX's own rules, so that a converter meets only well-formed nodes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from google.protobuf.message import Message

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.relax import Expr

DEFAULT_DOMAINS = ("", "ai.onnx")


def require_readable_names(graph: onnx.GraphProto) -> None:
    """Protobuf hands out a string field that is not UTF-8 as bytes, where text is expected."""
    names: list[object] = [tensor.name for tensor in graph.initializer]
    pending: list[Message] = [*graph.input, *graph.output, *graph.node]
    pending += [entry for tensor in graph.initializer for entry in tensor.external_data]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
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


def require_valid_node(proto: onnx.NodeProto, opset: int) -> None:
    """The count of inputs and outputs, and the names and types of attributes, fit the schema."""
    bare = onnx.NodeProto(op_type=proto.op_type, input=proto.input, output=proto.output)
    for attribute in proto.attribute:
        if attribute.ref_attr_name:
            raise InvalidValueError(f"the attribute {attribute.name!r} has no value of its own")
        # Tensors are checked when read; the checker would seek their files in the wrong folder.
        if attribute.HasField("t"):
            empty = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[0])
            attribute = onnx.AttributeProto(name=attribute.name, type=attribute.type, t=empty)
        bare.attribute.append(attribute)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset}
    try:
        onnx.checker.check_node(bare, context)
    except onnx.checker.ValidationError as error:
        raise InvalidValueError(f"the node is not valid: {str(error).splitlines()[0]}") from None


def require_valid_dtypes(op_type: str, opset: int, inputs: Sequence[Expr | None]) -> None:
    """Each input has a dtype that the schema allows, and those that it ties together agree."""
    schema = onnx.defs.get_schema(op_type, opset)
    first_of: dict[str, tuple[int, str]] = {}
    for position, tensor in enumerate(inputs):
        if tensor is None:
            continue
        formal, dtype = (
            schema.inputs[min(position, len(schema.inputs) - 1)],
            tensor.struct_info.dtype,
        )
        spelling = {"float32": "float", "float64": "double"}.get(dtype, dtype)
        if f"tensor({spelling})" not in formal.types:
            raise InvalidTypeError(
                f"input {position} ({formal.name}) cannot be {dtype} at opset {opset}"
            )
        earlier, expected = first_of.setdefault(formal.type_str, (position, dtype))
        if dtype != expected:
            raise InvalidTypeError(
                f"inputs {earlier} and {position} must have one dtype, not {expected} and {dtype}"
            )
