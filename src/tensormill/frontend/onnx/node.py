"""One ONNX node as a converter sees it, and the table of converters."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.builder import GraphBuilder
from tensormill.frontend.onnx.builder import rank_of as rank_of
from tensormill.frontend.onnx.builder import shape_of as shape_of
from tensormill.frontend.onnx.builder import simplify as simplify
from tensormill.frontend.onnx.source import OnnxSource
from tensormill.frontend.onnx.values import Value
from tensormill.relax import Constant, Expr
from tensormill.relax.operator import Operator
from tensormill.tir import PrimExpr, op
from tensormill.topi.broadcast import broadcast_shape
from tensormill.topi.checks import (
    collecting_requirements,
    normalize_axis,
    required_shape,
    shape_text,
)

Converter = Callable[["Node"], Value | Sequence[Value]]
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


class Node:
    def __init__(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Expr | None],
        opset: int,
        builder: GraphBuilder,
        source: OnnxSource,
        call: Callable[[onnx.GraphProto, Sequence[Any]], list[Any]],
    ) -> None:
        self.op_type = proto.op_type
        self.opset = opset
        self.output_count = len(proto.output)
        self.unread = {attribute.name: attribute for attribute in proto.attribute}
        self.builder = builder
        self.proto = proto
        self.call = call  # converts a branch or a body, given its inputs
        self._inputs = inputs
        self._source = source

    @property
    def inputs(self) -> list[Expr]:
        return self.inputs_from(0)

    def inputs_from(self, first: int) -> list[Any]:
        """Tensors, unless the operator's schema also allows sequences or optionals."""
        return [self[position] for position in range(first, len(self._inputs))]

    def __getitem__(self, position: int) -> Expr:
        tensor = self.optional(position)
        if tensor is None:
            raise InvalidValueError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Expr | None:
        return self._inputs[position] if position < len(self._inputs) else None

    def with_inputs(self, *inputs: Expr) -> Node:
        """A node with other inputs, which shares the attributes of this one."""
        other = copy.copy(self)
        other._inputs = inputs
        return other

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute. One that no converter reads is an error, so that none is ignored."""
        if name not in self.unread:  # a float is a float32, whether it is stated or not
            return float(np.float32(default)) if isinstance(default, float) else default
        value = onnx.helper.get_attribute_value(self.unread.pop(name))
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._source.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def ignore(self, *names: str) -> None:
        """Pass over attributes that cannot change the result."""
        for name in names:
            self.unread.pop(name, None)

    def axis(self, default: int, rank: int) -> int:
        return normalize_axis(self.attr("axis", default), rank)

    def emit(self, operator: Operator, *args: Any) -> Expr:
        """Constants and shape arithmetic are worked out, and sizes that depend on data named."""
        return self.builder.apply(operator, *args)

    def require(self, condition: PrimExpr, message: str, *shown: PrimExpr) -> None:
        """Refuse the model now if `condition` is false, or each run in which it turns out so."""
        self.builder.check(condition, message, *shown)

    def require_broadcasts_to(self, tensor: Expr, target: Expr) -> None:
        """ONNX's one-way broadcasting, in which `tensor` must not make the result any larger."""
        shapes = (
            f"{shape_text(shape_of(tensor))} does not broadcast to {shape_text(shape_of(target))}"
        )
        pairs = zip(shape_of(tensor)[::-1], shape_of(target)[::-1])
        fits = (op.any(extent == 1, extent == whole) for extent, whole in pairs)
        self.require(op.all(rank_of(tensor) <= rank_of(target), *fits), op.literal(shapes))

    def broadcast_shape(self, tensor: Expr, shape: Sequence[PrimExpr]) -> list[PrimExpr]:
        """Both ways: a 1 in `shape` keeps the size that `tensor` has there."""
        with collecting_requirements() as requirements:
            result = broadcast_shape(shape_of(tensor), required_shape(shape, "cannot broadcast"))
        self.builder.require(requirements)
        return result

    def tensor_of(self, values: Sequence[PrimExpr], shape: tuple[int, ...]) -> Expr:
        return self.builder.tensor_of(values, shape)

    def reshape(self, tensor: Expr, shape: Sequence[Any]) -> Expr:
        return self.builder.reshape(tensor, shape)

    def scalar(self, value: float, like: Expr) -> Constant:
        return Constant(np.asarray(value).astype(like.struct_info.dtype.numpy))

    def elements(self, position: int) -> Sequence[PrimExpr]:
        """The elements of an input that gives sizes, in terms of dimensions.

        One that depends on data is a new dimension, which may have any sign.
        """
        return self.builder.elements(self[position], f"input {position}")

    def extents(self, position: int) -> list[PrimExpr]:
        return [self.builder.simplest(value) for value in self.elements(position)]

    def integers(self, position: int, attribute: str | None = None) -> list[int] | None:
        """Whole numbers from an input, or else from the attribute that older opsets use."""
        if self.optional(position) is None:
            return self.attr(attribute) if attribute else None
        return [int(number) for number in self.constant(position).ravel().tolist()]

    def constant(self, position: int) -> np.ndarray:
        """An input that decides axes, rank or mode. A model specialises on what is behind it."""
        return self.builder.constant(self[position], f"input {position}")

    def fixed(self, extent: PrimExpr, what: str = "the result's rank") -> int:
        """A size that decides `what`. If it is open, a model specialises on it."""
        return self.builder.fixed(extent, what)

    def wants(self, position: int) -> bool:
        """Whether the node has this optional output."""
        return position < self.output_count and bool(self.proto.output[position])
